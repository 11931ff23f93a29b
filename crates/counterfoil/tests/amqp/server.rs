//! The broker that the tests share, and declaring and reading its queues.

use counterfoil::Message;
use counterfoil::transport::AmqpDestination;
use counterfoil_testkit::{Certificates, RabbitMq, free_port};
use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{Channel, Connection};
use tokio::sync::OnceCell;

use crate::suite::SECRET;

pub(crate) const MAX_MESSAGE_BYTES: usize = 2 << 20;

/// The broker of all tests that do not stop or block it.
pub(crate) struct Shared {
    pub(crate) broker: RabbitMq,
    pub(crate) certificates: Certificates,
    pub(crate) tls_port: u16,
}

pub(crate) async fn shared() -> &'static Shared {
    static SHARED: OnceCell<Shared> = OnceCell::const_new();
    let start = async || {
        let (certificates, tls_port) = (Certificates::new().unwrap(), free_port().unwrap());
        let Certificates { ca, server_cert, server_key, .. } = &certificates;
        let config = [
            format!("default_user = app\ndefault_pass = {SECRET}"),
            format!("max_message_size = {MAX_MESSAGE_BYTES}"),
            format!("listeners.ssl.1 = 127.0.0.1:{tls_port}"),
            format!("ssl_options.cacertfile = {}", ca.display()),
            format!("ssl_options.certfile = {}", server_cert.display()),
            format!("ssl_options.keyfile = {}", server_key.display()),
            "ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true".into(),
        ];
        let broker = RabbitMq::start_with(&config.join("\n")).await.unwrap();
        Shared { broker, certificates, tls_port }
    };
    SHARED.get_or_init(start).await
}

/// The shared broker's URL, once it has this queue.
pub(crate) async fn with_queue(queue: &str) -> String {
    let url = shared().await.broker.url().replace("//", &format!("//app:{SECRET}@"));
    declare(&url, queue, FieldTable::default()).await;
    url
}

pub(crate) async fn channel(url: &str) -> Channel {
    Connection::connect(url, Default::default()).await.unwrap().create_channel().await.unwrap()
}

pub(crate) async fn declare(url: &str, queue: &str, arguments: FieldTable) {
    let options = QueueDeclareOptions { durable: true, ..Default::default() };
    channel(url).await.queue_declare(queue.into(), options, arguments).await.unwrap();
}

/// Empties a queue.
pub(crate) async fn take(url: &str, queue: &str) -> Vec<Message> {
    let (channel, mut messages) = (channel(url).await, Vec::new());
    let options = BasicGetOptions { no_ack: true };
    while let Some(got) = channel.basic_get(queue.into(), options).await.unwrap() {
        let table = got.properties.headers().as_ref().unwrap().inner();
        let mut headers = Vec::from_iter(table.iter().filter_map(|(name, value)| {
            Some((name.as_str(), str::from_utf8(value.as_long_string()?.as_bytes()).unwrap()))
        }));
        let content_type = got.properties.content_type().as_ref();
        headers.extend(content_type.map(|value| ("content-type", value.as_str())));
        messages.push(AmqpDestination::BINDING.decode(&headers, got.data.clone().into()).unwrap());
    }
    messages
}
