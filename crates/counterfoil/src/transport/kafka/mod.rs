//! Apache Kafka, through librdkafka: a destination and an input.

mod client;
mod config;
mod destination;
mod examine;
mod input;
mod producer;
mod record;
mod session;
mod topic;

pub use destination::KafkaDestination;
pub use input::KafkaInput;
