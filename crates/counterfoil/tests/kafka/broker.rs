//! The broker that most tests share, and plain clients to see what it holds.

use std::fs;
use std::sync::Mutex;
use std::time::Duration;

use counterfoil::transport::{
    Delivery, Destination, Endpoint, Input, KafkaDestination, KafkaInput, Outcome, Received,
};
use counterfoil::{Event, Message};
use counterfoil_testkit::{
    Certificates, Kafka, KafkaListener, Proxy, Record, eventually, free_port,
};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use crate::suite::SECRET;

/// One for each test of the conformance suite, and some to spare.
const PROXIES: usize = 38;
const GUEST_PASSWORD: &str = "p@ss/word";
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A broker with every kind of listener. `app` may do anything, and `guest` nothing.
pub(crate) struct Shared {
    pub(crate) kafka: Kafka,
    pub(crate) certificates: Certificates,
    /// Wants a client certificate.
    pub(crate) tls_port: u16,
    pub(crate) sasl_port: u16,
    pub(crate) sasl_tls_port: u16,
    /// A broker tells clients where to connect, so each proxy needs a listener from the start.
    pub(crate) proxies: Mutex<Vec<Proxy>>,
}

pub(crate) async fn shared() -> &'static Shared {
    static SHARED: OnceCell<Shared> = OnceCell::const_new();
    SHARED.get_or_init(start_shared).await
}

async fn start_shared() -> Shared {
    let certificates = Certificates::new().unwrap();
    let keystore = certificates.server_key.with_file_name("keystore.pem");
    let parts = [&certificates.server_key, &certificates.server_cert];
    fs::write(&keystore, parts.map(|path| fs::read(path).unwrap()).concat()).unwrap();

    let listener = |name: &str, protocol| {
        let port = free_port().unwrap();
        KafkaListener { name: name.to_owned(), protocol, port, public_port: port }
    };
    let direct = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"].map(|name| listener(name, name));
    let [tls_port, sasl_port, sasl_tls_port] = direct.each_ref().map(|listener| listener.port);
    let (mut listeners, mut proxies) = (direct.to_vec(), Vec::new());
    // Each test's own runtime ends with it.
    let lasting = Box::leak(Box::new(Runtime::new().unwrap()));
    for number in 0..PROXIES {
        let hidden = listener(&format!("PROXIED{number}"), "SASL_PLAINTEXT");
        let proxy = lasting.spawn(Proxy::start(hidden.port)).await.unwrap().unwrap();
        listeners.push(KafkaListener { public_port: proxy.port(), ..hidden });
        proxies.push(proxy);
    }

    let logins = logins(&listeners);
    let mut settings = vec![
        ("ssl.keystore.type", "PEM"),
        ("ssl.keystore.location", keystore.to_str().unwrap()),
        ("ssl.truststore.type", "PEM"),
        ("ssl.truststore.location", certificates.ca.to_str().unwrap()),
        ("listener.name.ssl.ssl.client.auth", "required"),
        ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("super.users", "User:ANONYMOUS;User:app;User:CN=client"),
    ];
    settings.extend(logins.iter().map(|(name, login)| (name.as_str(), login.as_str())));
    let users = [("app", SECRET), ("guest", GUEST_PASSWORD)];
    let kafka = Kafka::start_with(&listeners, &settings, &users).await.unwrap();
    Shared { kafka, certificates, tls_port, sasl_port, sasl_tls_port, proxies: proxies.into() }
}

/// The settings by which each listener checks each mechanism.
fn logins(listeners: &[KafkaListener]) -> Vec<(String, String)> {
    let plain = format!(r#"plain.PlainLoginModule required user_app="{SECRET}""#);
    let scram = "scram.ScramLoginModule required";
    let mut logins = Vec::new();
    for name in listeners.iter().map(|listener| listener.name.to_lowercase()) {
        for (mechanism, module) in
            [("plain", &*plain), ("scram-sha-256", scram), ("scram-sha-512", scram)]
        {
            let setting = format!("listener.name.{name}.{mechanism}.sasl.jaas.config");
            logins.push((setting, format!("org.apache.kafka.common.security.{module};")));
        }
    }
    logins
}

/// A destination and an input for one topic.
pub(crate) fn ends(kafka: &Kafka, topic: &str) -> (KafkaDestination, KafkaInput) {
    let endpoint = Endpoint::new(kafka.url()).subject(topic);
    (KafkaDestination::new(&endpoint).unwrap(), KafkaInput::new(&endpoint, topic).unwrap())
}

/// An event of the one entity, so that all share a partition.
pub(crate) fn event(id: impl ToString) -> Event {
    Event::new("task.approved").id(id.to_string()).entity("task/1").data("{}")
}

pub(crate) async fn send(
    destination: &KafkaDestination,
    events: impl IntoIterator<Item = Event>,
) -> Vec<Outcome> {
    let deliver = |event| Delivery::new("kafka", Message::new("tasks", event));
    destination.send(&events.into_iter().map(deliver).collect::<Vec<_>>()).await
}

/// Sends as the relay does: again, for as long as the broker is unavailable.
pub(crate) async fn settle(
    destination: &KafkaDestination,
    events: impl IntoIterator<Item = Event>,
) -> Vec<Outcome> {
    let events: Vec<_> = events.into_iter().collect();
    let mut outcomes = vec![Outcome::unavailable("not sent"); events.len()];
    eventually("the broker to answer", async || {
        let is_open = |index: &usize| matches!(outcomes[*index], Outcome::Unavailable { .. });
        let open: Vec<_> = (0..events.len()).filter(is_open).collect();
        let answers = send(destination, open.iter().map(|&index| events[index].clone())).await;
        open.iter().zip(answers).for_each(|(&index, answer)| outcomes[index] = answer);
        open.is_empty()
    })
    .await;
    outcomes
}

pub(crate) async fn deliver(
    destination: &KafkaDestination,
    events: impl IntoIterator<Item = Event>,
) {
    for outcome in settle(destination, events).await {
        assert_eq!(outcome, Outcome::Delivered);
    }
}

/// Why the destination is unavailable, which it must be.
pub(crate) async fn outage(destination: &KafkaDestination, event: Event) -> String {
    match send(destination, [event]).await.remove(0) {
        Outcome::Unavailable { reason, .. } => reason,
        other => panic!("not an outage: {other:?}"),
    }
}

/// Reads and acknowledges until nothing is left, going on after errors as a reader does.
pub(crate) async fn drain(input: &mut KafkaInput) -> Vec<Received> {
    let mut all = Vec::new();
    eventually("the input to drain", async || {
        all.extend(input.receive().await.unwrap_or_default());
        input.acknowledge().await.is_ok() && input.is_drained().await.unwrap_or(false)
    })
    .await;
    all
}

pub(crate) fn ids(received: &[Received]) -> Vec<&str> {
    received.iter().map(|message| message.as_ref().map_or("?", |message| &message.id)).collect()
}

pub(crate) fn config(kafka: &Kafka) -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", kafka.address()).clone()
}

pub(crate) fn admin(kafka: &Kafka) -> AdminClient<DefaultClientContext> {
    config(kafka).create().unwrap()
}

pub(crate) async fn create_topic(kafka: &Kafka, name: &str, partitions: i32, set: &[(&str, &str)]) {
    let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
    let topic = set.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
    let admin = admin(kafka);
    admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    eventually("the topic", async || admin.inner().fetch_watermarks(name, 0, PATIENCE).is_ok())
        .await;
}

/// Every record of a topic, with its partition.
pub(crate) fn stored(kafka: &Kafka, topic: &str) -> Vec<(i32, Record)> {
    let mut config = config(kafka);
    config.set("group.id", "onlooker").set("enable.auto.commit", "false");
    config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
    let consumer: BaseConsumer = config.create().unwrap();
    let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap();
    let mut unread = metadata.topics()[0].partitions().len();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(topic, 0, unread as i32 - 1);
    partitions.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    let mut records = Vec::new();
    while unread > 0 {
        let record = match consumer.poll(PATIENCE).expect("a record, or the end") {
            Err(KafkaError::PartitionEOF(_)) => {
                unread -= 1;
                continue;
            }
            other => other.unwrap(),
        };
        let headers = record.headers().into_iter().flat_map(Headers::iter);
        let headers =
            headers.map(|header| (header.key.into(), header.value.map(Vec::from))).collect();
        let (key, value) = (record.key().map(Vec::from), record.payload().map(Vec::from));
        records.push((record.partition(), Record { topic: topic.into(), key, value, headers }));
    }
    records
}
