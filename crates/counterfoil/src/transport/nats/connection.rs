//! One connection, never reconnected, and pipelined requests over it.
//!
//! Left to itself the client would reconnect and send what it had queued, after the
//! relay has given those events up. So a broken connection is replaced, queue and all.

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::{
    AuthError, Client, ConnectErrorKind, ConnectOptions, Event, HeaderMap, Message, ServerError,
    StatusCode, Subject, Subscriber,
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{broadcast, watch};

use super::server::Servers;
use crate::error::clean;
use crate::sync::lock;

/// How long a server may say nothing while it owes an answer.
const PATIENCE: Duration = Duration::from_secs(5);
/// The slowest link on which large messages are not mistaken for silence.
const MIN_BYTES_PER_SECOND: usize = 1 << 20;

/// Why a request got no good answer.
#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// The server cannot be reached, or the connection is gone.
    Unreachable(String),
    /// Nothing listens on the subject.
    NoResponders,
    /// JetStream answered with an error.
    Api(ApiError),
    /// The server is there, and will not do it.
    Refused(String),
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct ApiError {
    #[serde(default)]
    pub(super) err_code: u32,
    description: String,
}

impl Failure {
    /// JetStream's number for this error.
    pub(super) fn code(&self) -> Option<u32> {
        if let Failure::Api(error) = self { Some(error.err_code) } else { None }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&clean(&match self {
            Failure::Unreachable(reason) | Failure::Refused(reason) => reason.clone(),
            Failure::NoResponders => "JetStream does not answer: it is off (start nats-server \
                with -js), has no leader, or has lost the stream or the consumer"
                .to_owned(),
            Failure::Api(error) => format!("JetStream: {} ({})", error.description, error.err_code),
        }))
    }
}

/// A message to publish.
pub(super) struct Request {
    pub(super) subject: Subject,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

impl Request {
    pub(super) fn new(subject: impl Into<Subject>, body: impl Into<Bytes>) -> Request {
        Request { subject: subject.into(), headers: HeaderMap::new(), body: body.into() }
    }

    /// A request to JetStream's API. `null` is sent as no body.
    pub(super) fn api(operation: impl Display, body: &Value) -> Request {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Request::new(format!("$JS.API.{operation}"), body)
    }
}

/// What the server says apart from its answers.
struct Notices {
    /// Why the connection is of no more use.
    broken: watch::Sender<Option<Failure>>,
    /// Publishes that the user has no permission for. They get no other answer.
    denied: broadcast::Sender<String>,
}

impl Notices {
    /// Keeps the first failure, which is the cause of any later one.
    fn fail(&self, failure: Failure) -> Failure {
        let mut first = failure.clone();
        self.broken.send_modify(|broken| first = broken.get_or_insert(failure).clone());
        first
    }

    fn lost(&self) -> Failure {
        self.fail(Failure::Unreachable("the connection to NATS was lost".into()))
    }

    fn hear(&self, event: Event) {
        match event {
            Event::ServerError(ServerError::Other(text)) if text.contains("for Publish to") => {
                drop(self.denied.send(text));
            }
            Event::ServerError(error) => drop(self.fail(Failure::Refused(error.to_string()))),
            Event::Disconnected | Event::Closed | Event::SlowConsumer(_) => drop(self.lost()),
            _ => {}
        }
    }
}

pub(super) struct Connection {
    client: Client,
    notices: Arc<Notices>,
    idle: Mutex<Vec<Inbox>>,
}

/// A subscription for answers. Each request gets a new number, so a late answer is never
/// taken for that of another.
pub(super) struct Inbox {
    prefix: String,
    requests: u64,
    answers: Subscriber,
    denied: broadcast::Receiver<String>,
}

impl Inbox {
    /// How many requests have been sent: the number of the next one.
    pub(super) fn requests(&self) -> u64 {
        self.requests
    }

    /// The number of the request that a message answers.
    pub(super) fn number(&self, answer: &Message) -> Option<u64> {
        answer.subject.strip_prefix(&self.prefix)?.parse().ok()
    }
}

/// What an inbox hears.
pub(super) enum Heard {
    Message(Message),
    /// The server's words on refusing a publish, by anyone on this connection.
    Denial(String),
}

impl Connection {
    pub(super) async fn open(servers: &Servers) -> Result<Connection, Failure> {
        let notices = Arc::new(Notices {
            broken: watch::Sender::new(None),
            denied: broadcast::Sender::new(256),
        });
        let opened = Arc::new(AtomicBool::new(false));
        let (login, reconnecting, listener) = (servers.clone(), opened.clone(), notices.clone());
        // The client has no switch for reconnecting. It gives up when it may not sign in.
        let options = ConnectOptions::with_auth_callback(move |nonce| {
            std::future::ready(match reconnecting.load(Ordering::Relaxed) {
                true => Err(AuthError::new("this connection is retired")),
                false => login.sign_in(&nonce),
            })
        })
        .max_reconnects(servers.addresses.len())
        .reconnect_delay_callback(|_| Duration::ZERO)
        .skip_subject_validation(true)
        .event_callback(move |event| {
            listener.hear(event);
            std::future::ready(())
        });
        let options =
            servers.configure(options).map_err(|error| Failure::Refused(error.to_string()))?;
        let connecting = options.connect(&servers.addresses[..]);
        // The client's own timeout leaves out the name look-up.
        let limit = PATIENCE * servers.addresses.len() as u32;
        let connected = tokio::time::timeout(limit, connecting).await;
        let connected = connected.unwrap_or_else(|_| Err(ConnectErrorKind::TimedOut.into()));
        let client = connected.map_err(|error| {
            let reason = format!("cannot connect to NATS at {}: {error}", servers.describe());
            match error.kind() {
                ConnectErrorKind::Io | ConnectErrorKind::TimedOut | ConnectErrorKind::Dns => {
                    Failure::Unreachable(reason)
                }
                _ => Failure::Refused(reason),
            }
        })?;
        opened.store(true, Ordering::Relaxed);
        Ok(Connection { client, notices, idle: Mutex::default() })
    }

    /// The most bytes of headers and body that one message may have.
    ///
    /// An account's or a user's lower limit is known only after the first answer.
    pub(super) fn max_payload(&self) -> usize {
        self.client.max_payload()
    }

    pub(super) fn is_broken(&self) -> bool {
        self.notices.broken.borrow().is_some()
    }

    /// Ends every wait on this connection, and marks it for replacement.
    pub(super) fn abandon(&self) -> Failure {
        self.notices.fail(Failure::Unreachable("NATS did not answer in time".into()))
    }

    /// Runs `work` until the connection breaks, or is silent for longer than `bytes` explain.
    async fn watch<T>(
        &self,
        bytes: usize,
        work: impl Future<Output = Option<T>>,
    ) -> Result<T, Failure> {
        // Most work is done at once, and needs no timer.
        let mut work = std::pin::pin!(work);
        if let Some(done) = work.as_mut().now_or_never() {
            return done.ok_or_else(|| self.notices.lost());
        }
        let mut broken = self.notices.broken.subscribe();
        let patience = PATIENCE + Duration::from_secs((bytes / MIN_BYTES_PER_SECOND) as u64);
        tokio::select! {
            biased;
            done = work => done.ok_or_else(|| self.notices.lost()),
            () = broken.wait_for(Option::is_some).map(drop) => Err(self.notices.lost()),
            () = tokio::time::sleep(patience) => Err(self.abandon()),
        }
    }

    pub(super) async fn inbox(&self) -> Result<Inbox, Failure> {
        let prefix = self.client.new_inbox() + ".";
        let subscribing = async { self.client.subscribe(format!("{prefix}*")).await.ok() };
        let answers = self.watch(0, subscribing).await?;
        Ok(Inbox { prefix, requests: 0, answers, denied: self.notices.denied.subscribe() })
    }

    /// Publishes a request that is answered to `inbox`. It must fit [`Self::max_payload`].
    pub(super) async fn ask(&self, inbox: &mut Inbox, request: Request) -> Result<(), Failure> {
        self.watch(0, self.publish(inbox, request)).await
    }

    async fn publish(&self, inbox: &mut Inbox, request: Request) -> Option<()> {
        let Request { subject, headers, body } = request;
        let reply = format!("{}{}", inbox.prefix, inbox.requests);
        inbox.requests += 1;
        self.client.publish_with_reply_and_headers(subject, reply, headers, body).await.ok()
    }

    /// Publishes empty messages that ask for no answer.
    pub(super) async fn tell(&self, subjects: &[Subject]) -> Result<(), Failure> {
        let publishing = async {
            for subject in subjects {
                self.client.publish(subject.clone(), Bytes::new()).await.ok()?;
            }
            Some(())
        };
        self.watch(0, publishing).await
    }

    /// The next thing that `inbox` hears, with up to `bytes` still on their way.
    pub(super) async fn hear(&self, inbox: &mut Inbox, bytes: usize) -> Result<Heard, Failure> {
        let hearing = async {
            tokio::select! {
                biased;
                message = inbox.answers.next() => message.map(Heard::Message),
                // Falling behind loses denials, but they repeat, and silence has a deadline.
                denial = inbox.denied.recv() => Some(Heard::Denial(denial.unwrap_or_default())),
            }
        };
        self.watch(bytes, hearing).await
    }

    /// Publishes all the requests at once, and returns their answers in the same order.
    ///
    /// Anyone may subscribe to a subject and reply, so `read` says which reply is the answer.
    pub(super) async fn exchange<T>(
        &self,
        mut requests: impl Iterator<Item = Request>,
        read: impl Fn(&[u8]) -> Option<Result<T, Failure>>,
    ) -> Vec<Result<T, Failure>> {
        let (mut subjects, mut answers) = (Vec::new(), Vec::new());
        let ended = async {
            let idle = lock(&self.idle).pop();
            let mut inbox = if let Some(inbox) = idle { inbox } else { self.inbox().await? };
            inbox.denied = inbox.denied.resubscribe();
            let (first, mut bytes) = (inbox.requests, 0);
            for request in requests.by_ref() {
                subjects.push(request.subject.clone());
                answers.push(None);
                bytes += request.body.len();
                self.watch(bytes, self.publish(&mut inbox, request)).await?;
            }
            let mut open = answers.len();
            while open > 0 {
                match self.hear(&mut inbox, bytes).await? {
                    Heard::Message(reply) => {
                        let index =
                            inbox.number(&reply).and_then(|number| number.checked_sub(first));
                        if let Some(answer @ None) = index.and_then(|i| answers.get_mut(i as usize))
                        {
                            *answer = match reply.status {
                                Some(StatusCode::NO_RESPONDERS) => Some(Err(Failure::NoResponders)),
                                _ => read(&reply.payload),
                            };
                            open -= usize::from(answer.is_some());
                        }
                    }
                    Heard::Denial(text) => {
                        for (subject, answer) in subjects.iter().zip(&mut answers) {
                            if answer.is_none() {
                                *answer = denial(&text, subject).map(Err);
                                open -= usize::from(answer.is_some());
                            }
                        }
                    }
                }
            }
            lock(&self.idle).push(inbox);
            Ok(())
        };
        let ended: Result<(), Failure> = ended.await;
        if let Err(failure) = ended {
            answers.extend(requests.map(|_| None));
            for answer in &mut answers {
                answer.get_or_insert_with(|| Err(failure.clone()));
            }
        }
        answers.into_iter().flatten().collect()
    }

    /// One request to JetStream's API.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        operation: impl Display,
        body: &Value,
    ) -> Result<T, Failure> {
        let request = Request::api(operation, body);
        self.exchange(std::iter::once(request), api_answer).await.remove(0)
    }
}

/// Reads an answer of JetStream's: an error, or a `T`.
pub(super) fn api_answer<T: DeserializeOwned>(body: &[u8]) -> Option<Result<T, Failure>> {
    #[derive(Deserialize)]
    struct Answer {
        error: Option<ApiError>,
    }
    match serde_json::from_slice::<Answer>(body).ok()?.error {
        Some(error) => Some(Err(Failure::Api(error))),
        None => serde_json::from_slice(body).ok().map(Ok),
    }
}

/// The failure, if the server's `text` denies publishing to `subject`.
pub(super) fn denial(text: &str, subject: &str) -> Option<Failure> {
    (text.split('"').nth(1) == Some(subject))
        .then(|| Failure::Refused(format!("the NATS user may not publish to {subject}")))
}
