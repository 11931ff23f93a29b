//! The conformance suite, each test with a queue of its own.

use counterfoil::Message;
use counterfoil::transport::{AmqpDestination, Endpoint};
use counterfoil_testkit::Proxy;

use crate::server::{MAX_MESSAGE_BYTES, shared, take, with_queue};
use crate::suite::{self, Fixture, Network, SECRET};

struct Queue {
    name: String,
    url: String,
    proxy: Proxy,
    taken: Vec<Message>,
}

impl Fixture for Queue {
    type Destination = AmqpDestination;
    const TOO_BIG: Option<usize> = Some(MAX_MESSAGE_BYTES + 1);

    async fn start() -> Queue {
        let proxy = Proxy::start(shared().await.broker.port()).await.unwrap();
        let name = uuid::Uuid::now_v7().to_string();
        Queue { url: with_queue(&name).await, name, proxy, taken: Vec::new() }
    }

    fn destination(&self) -> AmqpDestination {
        self.stranger(SECRET)
    }

    async fn arrived(&mut self) -> Vec<Message> {
        self.taken.extend(take(&self.url, &self.name).await);
        self.taken.clone()
    }
}

impl Network for Queue {
    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn stranger(&self, password: &str) -> AmqpDestination {
        let url = self.proxy.url(&self.url).replace(SECRET, password);
        AmqpDestination::new(&Endpoint::new(url).subject(&self.name)).unwrap()
    }
}

suite::conformance!(Queue: destination, network);
