//! Claims and consumers, on both stores and against real NATS and Redis servers.

mod claims;
mod faults;
mod fixture;
mod operating;
mod packs;
mod retries;
