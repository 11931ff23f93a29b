//! The far end of each transport: where to send, and how many events have come.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use counterfoil_testkit::{Kafka, Nats, RabbitMq, Redis};
use lapin::options::QueueDeclareOptions;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::broker::Stream;
use crate::rig::SUBJECT;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Transport {
    Trail,
    Nats,
    Redis,
    Webhook,
    File,
    Kafka,
    Rabbitmq,
}

impl Transport {
    /// As [`Shape::fraction`](super::Shape::fraction).
    pub(super) fn fraction(self) -> usize {
        if self == Transport::Webhook { 6 } else { 1 }
    }

    /// Kafka tells its clients its own address, so they would go round a proxy.
    pub(super) fn can_be_delayed(self) -> bool {
        ![Transport::Trail, Transport::File, Transport::Kafka].contains(&self)
    }
}

/// The brokers that take seconds to start, and so serve every case.
#[derive(Default)]
pub(super) struct Slow {
    kafka: Option<Kafka>,
    rabbitmq: Option<RabbitMq>,
}

pub(super) struct Receiver {
    pub(super) url: String,
    /// The subject, stream, topic or queue.
    pub(super) subject: Option<String>,
    end: End,
}

enum End {
    /// The trail counts for itself, and Kafka's acknowledgements are taken on trust.
    Uncounted,
    Nats {
        _server: Nats,
    },
    Redis {
        _server: Redis,
    },
    Webhook {
        hook: Arc<Hook>,
        _server: JoinSet<std::io::Result<()>>,
    },
    File(PathBuf),
    Queue(String),
}

#[derive(Default)]
struct Hook {
    refusing: AtomicBool,
    accepted: AtomicUsize,
}

impl Receiver {
    pub(super) async fn start(
        transport: Transport,
        folder: &Path,
        slow: &mut Slow,
    ) -> Result<Self> {
        let unique = format!("bench-{}", uuid::Uuid::now_v7());
        let (url, subject, end) = match transport {
            Transport::Trail => ("trail:".into(), None, End::Uncounted),
            Transport::Nats => {
                let _server = Nats::start().await?;
                (_server.url(), Some(SUBJECT.into()), End::Nats { _server })
            }
            Transport::Redis => {
                let _server = Redis::start().await?;
                (_server.url(), Some(SUBJECT.into()), End::Redis { _server })
            }
            Transport::Webhook => {
                let (listener, hook) = (TcpListener::bind("127.0.0.1:0").await?, Arc::default());
                let url = format!("http://{}/", listener.local_addr()?);
                let app = axum::Router::new().fallback(answer).with_state(Arc::clone(&hook));
                let _server = JoinSet::from_iter([axum::serve(listener, app).into_future()]);
                (url, None, End::Webhook { hook, _server })
            }
            Transport::File => {
                let path = folder.join("delivered.jsonl");
                (format!("file:{}", path.display()), None, End::File(path))
            }
            Transport::Kafka => {
                let kafka = match &mut slow.kafka {
                    Some(kafka) => kafka,
                    empty => empty.insert(Kafka::start().await?),
                };
                (kafka.url(), Some(unique), End::Uncounted)
            }
            Transport::Rabbitmq => {
                let rabbitmq = match &mut slow.rabbitmq {
                    Some(rabbitmq) => rabbitmq,
                    empty => empty.insert(RabbitMq::start_with("").await?),
                };
                (rabbitmq.url(), Some(unique.clone()), End::Queue(unique))
            }
        };
        let receiver = Receiver { url, subject, end };
        // Looking makes the stream or the queue.
        receiver.count().await?;
        Ok(receiver)
    }

    pub(super) async fn count(&self) -> Result<Option<usize>> {
        Ok(Some(match &self.end {
            End::Uncounted => return Ok(None),
            End::Nats { .. } | End::Redis { .. } => Stream::open(&self.url).await?.state().await?.0,
            End::Webhook { hook, .. } => hook.accepted.load(Relaxed),
            End::File(path) => std::fs::read_to_string(path).map_or(0, |text| text.lines().count()),
            End::Queue(name) => {
                let connection = lapin::Connection::connect(&self.url, Default::default()).await?;
                let channel = connection.create_channel().await?;
                let durable = QueueDeclareOptions { durable: true, ..Default::default() };
                let queue =
                    channel.queue_declare(name.as_str().into(), durable, Default::default());
                queue.await?.message_count() as usize
            }
        }))
    }

    /// Makes a webhook reject every event for good, or accept them again.
    pub(super) fn refuse(&self, refusing: bool) {
        if let End::Webhook { hook, .. } = &self.end {
            hook.refusing.store(refusing, Relaxed);
        }
    }
}

async fn answer(State(hook): State<Arc<Hook>>, _body: Bytes) -> StatusCode {
    if hook.refusing.load(Relaxed) {
        return StatusCode::UNPROCESSABLE_ENTITY;
    }
    hook.accepted.fetch_add(1, Relaxed);
    StatusCode::NO_CONTENT
}
