//! The suite that every transport passes.

use counterfoil::Message;
use counterfoil::transport::{Endpoint, KafkaDestination, KafkaInput};
use counterfoil_testkit::{Kafka, Proxy};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::broker::{PATIENCE, config, drain, shared};
use crate::suite::{self, Fixture, Network, Readable, SECRET};

struct Topic<const PACK: usize = 1> {
    kafka: &'static Kafka,
    proxy: Proxy,
    name: String,
    onlooker: KafkaInput,
    arrived: Vec<Message>,
}

impl<const PACK: usize> Topic<PACK> {
    fn endpoint(&self, password: &str) -> Endpoint {
        let url = format!("kafka://app:{password}@127.0.0.1:{}", self.proxy.port());
        Endpoint::new(url).subject(&self.name)
    }
}

impl<const PACK: usize> Fixture for Topic<PACK> {
    type Destination = KafkaDestination;

    const TOO_BIG: Option<usize> = Some(2 << 20);

    async fn start() -> Self {
        let shared = shared().await;
        let proxy = shared.proxies.lock().unwrap().pop().expect("PROXIES is too low");
        let name = format!("conformance-{}", proxy.port());
        let direct = Endpoint::new(shared.kafka.url()).subject(&name);
        let mut onlooker = KafkaInput::new(&direct, "onlooker").unwrap();
        // This waits out a broker that is still making its topic of offsets.
        suite::rewind(&mut onlooker).await;
        Topic { kafka: &shared.kafka, proxy, name, onlooker, arrived: Vec::new() }
    }

    fn destination(&self) -> KafkaDestination {
        self.stranger(SECRET)
    }

    async fn arrived(&mut self) -> Vec<Message> {
        self.arrived.extend(drain(&mut self.onlooker).await.into_iter().map(Result::unwrap));
        self.arrived.clone()
    }
}

impl<const PACK: usize> Network for Topic<PACK> {
    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn stranger(&self, password: &str) -> KafkaDestination {
        KafkaDestination::new(&self.endpoint(password).pack(PACK)).unwrap()
    }
}

impl<const PACK: usize> Readable for Topic<PACK> {
    type Input = KafkaInput;

    fn input(&self) -> KafkaInput {
        KafkaInput::new(&self.endpoint(SECRET), "trail").unwrap()
    }

    async fn publish_foreign(&mut self, content_type: Option<&str>, body: &[u8]) {
        let producer: FutureProducer = config(self.kafka).create().unwrap();
        let mut record = FutureRecord::to(&self.name).key("counter").payload(body);
        record.headers = content_type.map(|value| {
            OwnedHeaders::new().insert(Header { key: "content-type", value: Some(value) })
        });
        producer.send(record, PATIENCE).await.unwrap();
    }
}

suite::conformance!(Topic: destination, network, input);

mod packed {
    crate::suite::conformance!(super::Topic<{ crate::suite::PACK }>: destination, network, input);
}
