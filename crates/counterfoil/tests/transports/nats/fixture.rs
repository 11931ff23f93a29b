//! A NATS server for the conformance suite, and a plain client to look at it with.

use async_nats::{Client, ConnectOptions};
use counterfoil::Message;
use counterfoil::transport::{Endpoint, NatsDestination, NatsInput};
use counterfoil_testkit::{Nats, Proxy};
use serde_json::Value;

use crate::suite::{self, Fixture, Network, Readable, SECRET};

pub(super) fn destination(nats: &Nats, subject: &str) -> NatsDestination {
    NatsDestination::new(&Endpoint::new(nats.url()).subject(subject)).unwrap()
}

pub(super) fn input(nats: &Nats, subject: &str, name: &str) -> NatsInput {
    NatsInput::new(&Endpoint::new(nats.url()).subject(subject), name).unwrap()
}

pub(super) fn signed_in(url: &str, login: &str) -> Endpoint {
    Endpoint::new(url.replace("://", &format!("://{login}@")))
}

/// A server without users ignores the password.
pub(super) async fn client(nats: &Nats) -> Client {
    let options = ConnectOptions::with_user_and_password("app".into(), SECRET.into());
    let patience = std::time::Duration::from_secs(60);
    options.connection_timeout(patience).connect(nats.url()).await.unwrap()
}

/// Calls JetStream's API, which must agree.
pub(super) async fn api(nats: &Nats, operation: &str, body: Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let answer = client(nats).await.request(format!("$JS.API.{operation}"), body.into()).await;
    let answer: Value = serde_json::from_slice(&answer.unwrap().payload).unwrap();
    assert_eq!(answer["error"], Value::Null);
    answer
}

pub(super) async fn stream_info(nats: &Nats, stream: &str) -> Value {
    api(nats, &format!("STREAM.INFO.{stream}"), Value::Null).await
}

/// Makes a stream as an operator would.
pub(super) async fn add_stream(nats: &Nats, config: Value) {
    api(nats, &format!("STREAM.CREATE.{}", config["name"].as_str().unwrap()), config.clone()).await;
}

struct Server<const PACK: usize = 1> {
    nats: Nats,
    proxy: Proxy,
}

impl<const PACK: usize> Server<PACK> {
    fn endpoint(&self, password: &str) -> Endpoint {
        signed_in(&self.proxy.url(&self.nats.url()), &format!("app:{password}"))
    }
}

impl<const PACK: usize> Fixture for Server<PACK> {
    type Destination = NatsDestination;

    // The data alone would fit, but not with its headers.
    const TOO_BIG: Option<usize> = Some((1 << 20) - 10);

    async fn start() -> Self {
        let users = format!("authorization {{ user: app, password: {SECRET} }}");
        let nats = Nats::start_with(&users).await.unwrap();
        Server { proxy: Proxy::start(nats.port()).await.unwrap(), nats }
    }

    fn destination(&self) -> NatsDestination {
        self.stranger(SECRET)
    }

    async fn arrived(&mut self) -> Vec<Message> {
        let reader = uuid::Uuid::now_v7().to_string();
        let mut input = NatsInput::new(&self.endpoint(SECRET), &reader).unwrap();
        suite::read_all(&mut input).await
    }
}

impl<const PACK: usize> Network for Server<PACK> {
    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn stranger(&self, password: &str) -> NatsDestination {
        NatsDestination::new(&self.endpoint(password).pack(PACK)).unwrap()
    }
}

impl<const PACK: usize> Readable for Server<PACK> {
    type Input = NatsInput;

    fn input(&self) -> NatsInput {
        NatsInput::new(&self.endpoint(SECRET), "readers").unwrap()
    }

    async fn publish_foreign(&mut self, content_type: Option<&str>, body: &[u8]) {
        let jetstream = async_nats::jetstream::new(client(&self.nats).await);
        let mut headers = async_nats::HeaderMap::new();
        content_type.into_iter().for_each(|value| headers.insert("Content-Type", value));
        let publishing =
            jetstream.publish_with_headers("counterfoil.audit", headers, body.to_vec().into());
        publishing.await.unwrap().await.unwrap();
    }
}

suite::conformance!(Server: destination, network, input);

mod packed {
    crate::suite::conformance!(super::Server<{ crate::suite::PACK }>: destination, network, input);
}
