//! The seam between Counterfoil and brokers: a [`Destination`] takes events from
//! the relay, and an [`Input`] hands them to the trail or an inbox. A
//! [`Confirmation`] tells the relay what a broker has lost on the way.

#[cfg(feature = "amqp")]
mod amqp;
mod confirmation;
#[cfg(feature = "kafka")]
mod debezium;
mod destination;
mod endpoint;
mod examine;
#[cfg(feature = "file")]
mod file;
mod input;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "nats")]
mod nats;
pub(crate) mod pack;
#[cfg(feature = "redis")]
mod redis;
mod subject;
#[cfg(any(feature = "amqp", feature = "nats", feature = "redis", feature = "webhook"))]
mod tls;
#[cfg(feature = "webhook")]
mod webhook;
mod wire;

#[cfg(feature = "amqp")]
pub use amqp::AmqpDestination;
pub use confirmation::{Answer, Confirmation, Question, Verdict};
pub use destination::{Capacity, Delivery, Destination, Outcome};
pub use endpoint::{Endpoint, Format, Tls};
pub use examine::Traffic;
#[cfg(feature = "file")]
pub use file::FileDestination;
pub use input::Input;
#[cfg(feature = "kafka")]
pub use kafka::{KafkaDestination, KafkaInput};
#[cfg(feature = "nats")]
pub use nats::{NatsDestination, NatsInput};
#[cfg(feature = "redis")]
pub use redis::{RedisDestination, RedisInput};
use subject::Subject;
#[cfg(feature = "webhook")]
pub use webhook::{RemoteTrail, WebhookDestination};
pub use wire::{Binding, Header};

pub use crate::event::{Received, Unreadable};
