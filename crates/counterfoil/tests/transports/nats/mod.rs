//! NATS JetStream, on the first `nats-server` on `PATH`.

mod examining;
mod fixture;
mod packs;
mod publishing;
mod reading;
mod sign_in;
mod streams;
