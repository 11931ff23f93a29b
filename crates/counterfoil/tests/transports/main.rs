//! The transports against real servers: one conformance suite, and each one's own tests.

#[cfg(feature = "file")]
mod file;
#[cfg(any(feature = "nats", feature = "redis", feature = "webhook"))]
mod findings;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "nats", feature = "webhook"))]
mod relayed;
mod suite;
#[cfg(feature = "webhook")]
mod webhook;
