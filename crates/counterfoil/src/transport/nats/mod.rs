//! NATS JetStream, as a destination and as an input.

mod connection;
mod consumer;
mod destination;
mod examine;
mod input;
mod server;
mod settings;
mod stream;
mod subjects;

pub use destination::NatsDestination;
pub use input::NatsInput;

use super::Binding;

const BINDING: Binding = Binding {
    prefix: "ce-",
    content_type: "ce-datacontenttype",
    escapes: true,
    reserved: &["nats-*"],
};
