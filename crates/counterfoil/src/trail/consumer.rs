//! Feeding the trail from a broker.

use std::pin::pin;
use std::time::Duration;

use super::Trail;
use crate::Result;
use crate::transport::{Input, Received, Unreadable};
use crate::trouble::Trouble;

/// How long a stop waits for the batch in hand.
const STOP_GRACE: Duration = Duration::from_secs(3);

/// Reads an [`Input`] into the trail. It acknowledges a batch only after the commit that stored it.
///
/// Any number may read the same input at once, in any number of processes.
pub struct Consumer<I> {
    trail: Trail,
    input: I,
    sources: Vec<String>,
    reading: Trouble,
    storing: Trouble,
}

impl Trail {
    /// A consumer that feeds this trail. `name` is for logs. Nothing starts until it is run.
    pub fn consumer<I: Input>(&self, name: &str, input: I) -> Consumer<I> {
        Consumer {
            trail: self.clone(),
            input,
            sources: Vec::new(),
            reading: Trouble::new(format!("read the input {name}")),
            storing: Trouble::new(format!("store the events of the input {name}")),
        }
    }
}

impl<I: Input> Consumer<I> {
    /// Lets only these sources speak here. Another's event is kept as a bad message.
    pub fn sources(self, sources: impl IntoIterator<Item = impl Into<String>>) -> Consumer<I> {
        Consumer { sources: sources.into_iter().map(Into::into).collect(), ..self }
    }

    /// Reads until `stop` completes. It waits out any failure of the broker or the database.
    pub async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        self.read(stop, false).await
    }

    /// Reads until every message so far is acknowledged, or `stop` completes.
    pub async fn run_until_idle(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        self.read(stop, true).await
    }

    async fn read(&mut self, stop: impl Future<Output = ()>, until_idle: bool) -> Result<()> {
        let mut stop = pin!(stop);
        loop {
            let batch = tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                batch = self.receive(until_idle) => batch?,
            };
            let Some(batch) = batch else { return Ok(()) };
            let mut store = pin!(self.store(batch));
            tokio::select! {
                stored = &mut store => stored?,
                () = &mut stop => return tokio::time::timeout(STOP_GRACE, store).await.unwrap_or(Ok(())),
            }
        }
    }

    /// The next batch, or none if the input is drained and that is the end.
    async fn receive(&mut self, until_idle: bool) -> Result<Option<Vec<Received>>> {
        loop {
            let next = async {
                if until_idle && self.input.is_drained().await? {
                    return Ok(None);
                }
                self.input.receive().await.map(Some)
            };
            let next = next.await;
            match self.reading.absorb(next).await? {
                Some(None) => return Ok(None),
                Some(Some(batch)) if !batch.is_empty() => return Ok(Some(batch)),
                _ => {}
            }
        }
    }

    async fn store(&mut self, batch: Vec<Received>) -> Result<()> {
        let batch: Vec<_> = batch.into_iter().map(|received| self.admit(received)).collect();
        let appended = loop {
            let appended = self.trail.append(batch.clone()).await;
            if let Some(appended) = self.storing.absorb(appended).await? {
                break appended;
            }
        };
        if appended.conflicts + appended.unreadable > 0 {
            tracing::warn!(
                conflicts = appended.conflicts,
                bad_messages = appended.unreadable,
                "messages were kept apart from the trail"
            );
        }
        // If this fails the batch comes again, as duplicates.
        let acknowledged = self.input.acknowledge().await;
        self.reading.absorb(acknowledged).await.map(drop)
    }

    fn admit(&self, received: Received) -> Received {
        let message = received?;
        if self.sources.is_empty() || self.sources.contains(&message.source) {
            return Ok(message);
        }
        Err(Unreadable::of(
            &message,
            format!("the source {:?} may not speak on this input", message.source),
        ))
    }
}

impl<I> std::fmt::Debug for Consumer<I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Consumer").field("sources", &self.sources).finish_non_exhaustive()
    }
}
