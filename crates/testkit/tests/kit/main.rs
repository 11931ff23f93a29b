//! The test kit against the real servers: each fault must really happen, and really end.

mod brokers;
mod postgres;
mod process;
mod proxy;
