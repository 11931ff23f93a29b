//! NATS tests that need Go: a cluster of a current release, and the CloudEvents SDK.
//! `scripts/all/nats.sh` builds both programs and puts them on `PATH`.

mod cluster;
#[path = "../transports/findings.rs"]
mod findings;
mod sdk;
mod streams;
#[allow(unused_macros, reason = "only the suite's helpers are used here")]
#[path = "../transports/suite/mod.rs"]
mod suite;
