//! Makes a librdkafka client fit for async code: its calls and its drop block, and it
//! tells why a call fails only through a callback.

use std::fmt::Display;
use std::fs::File;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::{Error, ErrorKind, Result};

/// How long one request may take.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a call of several requests may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A producer, consumer or admin client, and what it has said of its connections.
pub(super) struct Client<T: Send + Sync + 'static> {
    /// Taken only on drop.
    native: Option<Arc<T>>,
    pub(super) health: Health,
}

impl<T: FromClientConfigAndContext<Health> + Send + Sync + 'static> Client<T> {
    pub(super) fn new(config: &ClientConfig) -> Result<Client<T>> {
        // OpenSSL's own complaint names neither the file nor what is wrong with it.
        for setting in ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location"] {
            if let Some((path, Err(error))) = config.get(setting).map(|at| (at, File::open(at))) {
                return Err(failed(format_args!("cannot read the TLS file {path}: {error}")));
            }
        }
        let health = Health::default();
        let native = config.create_with_context(health.clone()).map_err(failed)?;
        Ok(Client { native: Some(Arc::new(native)), health })
    }

    pub(super) fn native(&self) -> &Arc<T> {
        self.native.as_ref().expect("the client is not dropped")
    }

    /// Runs a blocking call. It gets a thread of its own, as a runtime's shutdown
    /// would wait for a call in its blocking pool.
    pub(super) async fn call<R: Send + 'static>(
        &self,
        what: impl Display,
        call: impl FnOnce(&T) -> Result<R, KafkaError> + Send + 'static,
    ) -> Result<R> {
        let (native, (answer, answered)) = (self.native().clone(), oneshot::channel());
        thread::Builder::new().spawn(move || drop(answer.send(call(&native)))).map_err(failed)?;
        tokio::select! {
            answer = timeout(CALL_TIMEOUT, answered) => match answer {
                Ok(Ok(Ok(value))) => Ok(value),
                Ok(Ok(Err(error))) => Err(self.health.explain(what, cause(&error))),
                _ => Err(self.health.explain(what, "no answer in time")),
            },
            error = self.health.down() => Err(error),
        }
    }
}

impl<T: Send + Sync + 'static> Drop for Client<T> {
    fn drop(&mut self) {
        let native = self.native.take();
        let _ = thread::Builder::new().spawn(move || drop(native));
    }
}

/// What a client has reported of its connections.
#[derive(Clone, Default)]
pub(super) struct Health(watch::Sender<Reports>);

#[derive(Default)]
struct Reports {
    last: Option<String>,
    /// No broker can be reached, or the client has given up. It is then replaced.
    down: bool,
}

impl Health {
    pub(super) fn is_down(&self) -> bool {
        self.0.borrow().down
    }

    /// Waits until the client is down, and says why.
    pub(super) async fn down(&self) -> Error {
        let _ = self.0.subscribe().wait_for(|reports| reports.down).await;
        failed(self.0.borrow().last.as_deref().unwrap_or("no broker can be reached"))
    }

    /// An error with the last trouble of a connection, which is often the real cause.
    pub(super) fn explain(&self, what: impl Display, cause: impl Display) -> Error {
        match &self.0.borrow().last {
            Some(last) => failed(format_args!("cannot {what}: {cause}; earlier: {last}")),
            None => failed(format_args!("cannot {what}: {cause}")),
        }
    }
}

impl ClientContext for Health {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!(facility, "{}", crate::error::clean(text));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        let all_down = code == Some(RDKafkaErrorCode::AllBrokersDown);
        self.0.send_modify(|reports| {
            if !all_down && !reports.down {
                reports.last = Some(reason.to_owned());
            }
            reports.down |= all_down || code == Some(RDKafkaErrorCode::Fatal);
        });
    }
}

impl ConsumerContext for Health {}

pub(super) fn failed(reason: impl Display) -> Error {
    Error::new(ErrorKind::Transport, format_args!("Kafka: {reason}"))
}

/// The error without the name of the call, which is often another call's.
pub(super) fn cause(error: &KafkaError) -> String {
    error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string())
}
