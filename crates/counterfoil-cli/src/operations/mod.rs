//! What the commands, the HTTP API and the console all do, apart from how each asks and shows it.

pub(crate) mod changes;
pub(crate) mod completeness;
pub(crate) mod filters;
pub(crate) mod holes;
pub(crate) mod proofs;
pub(crate) mod records;
pub(crate) mod signing;
pub(crate) mod status;
pub(crate) mod upkeep;
pub(crate) mod verify;
