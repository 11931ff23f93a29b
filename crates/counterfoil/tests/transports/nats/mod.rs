//! NATS JetStream on the system's `nats-server`.

mod fixture;

fn stopped_server() -> counterfoil_testkit::Nats {
    counterfoil_testkit::Nats::stopped().unwrap()
}
