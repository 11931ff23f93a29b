//! The Kafka transport against a real broker. `scripts/all/kafka.sh` runs these.

mod broker;
mod conformance;
mod debezium;
mod destination;
mod examining;
mod faults;
#[path = "../transports/findings.rs"]
mod findings;
mod input;
mod packs;
#[path = "../transports/relayed.rs"]
mod relayed;
mod security;
mod settings;
#[path = "../transports/suite/mod.rs"]
mod suite;
