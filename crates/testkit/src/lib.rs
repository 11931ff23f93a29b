//! Throwaway servers and a fault proxy, for tests, drills and benchmarks.
//!
//! Every server listens on loopback and keeps its files in a temporary directory.
//! Both go when the value is dropped or this process ends, however it ends.
//!
//! ```
//! use counterfoil_testkit::{Nats, Proxy};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let mut nats = Nats::start().await?;
//! let proxy = Proxy::start(nats.port()).await?;
//! proxy.cut();
//! nats.kill().await?;
//! nats.start_again().await?;
//! proxy.heal().await?;
//! # Ok(()) }
//! ```

mod broker;
#[cfg(feature = "tls")]
mod certificates;
mod debezium;
mod java;
mod kafka;
mod pgbouncer;
mod port;
mod postgres;
mod process;
mod proxy;
mod rabbitmq;
mod scratch;
mod wait;
mod watchdog;
pub mod workload;

pub use broker::{Broker, Nats, NatsServer, Redis, RedisServer};
#[cfg(feature = "tls")]
pub use certificates::Certificates;
pub use debezium::{DebeziumRouter, Record};
pub use kafka::{Kafka, KafkaListener};
pub use pgbouncer::PgBouncer;
pub use port::free_port;
pub use postgres::Postgres;
pub use process::{Process, find_program};
pub use proxy::Proxy;
pub use rabbitmq::RabbitMq;
pub use scratch::Scratch;
pub use wait::{Condition, eventually};
