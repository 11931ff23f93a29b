//! The seam between Counterfoil and brokers: a [`Destination`] takes events from
//! the relay, and an [`Input`] hands them to the trail or an inbox.

mod destination;
mod endpoint;
mod input;
mod subject;
mod wire;

pub use destination::{Capacity, Delivery, Destination, Outcome};
pub use endpoint::{Endpoint, Format, Tls};
pub use input::{Input, Received, Unreadable};
pub use subject::Subject;
pub use wire::Binding;
