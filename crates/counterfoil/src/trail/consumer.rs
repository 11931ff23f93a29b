//! Feeding the trail from a broker.

use super::confirm::Watched;
use super::{CONSUMER, Trail};
use crate::inbox::reading::{self, Sink, Turn};
use crate::logging::Throttle;
use crate::store::Standing;
use crate::transport::{Input, Received, Unreadable};
use crate::{Database, Message, Result};

/// Reads an [`Input`] into the trail. It acknowledges a batch only after the commit that stored it.
///
/// Any number may read the same input at once, in any number of processes. What the trail
/// cannot take is kept in the [`Inbox`](crate::inbox::Inbox).
pub struct Consumer<I> {
    gate: Gate,
    input: Watched<I>,
}

/// The way into the trail from one input.
#[derive(Debug)]
struct Gate {
    trail: Trail,
    name: String,
    sources: Vec<String>,
    kept_apart: Throttle,
}

impl Trail {
    /// A consumer that feeds this trail. Nothing starts until it is run.
    ///
    /// An event that it refused and an operator retries goes to a consumer of the same `name`.
    pub fn consumer<I: Input>(&self, name: &str, input: I) -> Consumer<I> {
        let gate = Gate {
            trail: self.clone(),
            name: name.to_owned(),
            sources: Vec::new(),
            kept_apart: Throttle::default(),
        };
        Consumer { gate, input: Watched::new(self, name, input) }
    }
}

impl<I: Input> Consumer<I> {
    /// Lets only these sources speak here. Another's event is kept as a bad message.
    pub fn sources(mut self, sources: impl IntoIterator<Item = impl Into<String>>) -> Consumer<I> {
        self.gate.sources = sources.into_iter().map(Into::into).collect();
        self
    }

    /// Reads until `stop` completes. It waits out any failure of the broker or the database.
    pub async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        reading::run(&self.gate, &mut self.input, stop, false).await
    }

    /// Reads until every message so far is acknowledged, or `stop` completes.
    pub async fn run_until_idle(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        reading::run(&self.gate, &mut self.input, stop, true).await
    }
}

impl Gate {
    fn refusal(&self, Message { source, .. }: &Message) -> Option<Standing> {
        let name = &self.name;
        (!self.sources.is_empty() && !self.sources.contains(source)).then(|| {
            Standing::failed(format_args!(
                "the source {source:?} may not speak on the input {name}"
            ))
        })
    }

    async fn append(&self, batch: Vec<Received>, refused: usize) -> Result<()> {
        let appended = self.trail.append(batch).await?;
        if let Some(messages) =
            self.kept_apart.admit(appended.conflicts + appended.unreadable + refused)
        {
            tracing::warn!(
                input = self.name,
                messages,
                "messages were kept apart from the trail; see `counterfoil status`"
            );
        }
        Ok(())
    }
}

impl Sink for Gate {
    const ORDERED: bool = false;

    fn database(&self) -> &Database {
        &self.trail.database
    }

    fn names(&self) -> (&str, &str) {
        (CONSUMER, &self.name)
    }

    async fn turn(&self, _: &mut impl Input) -> Result<Turn> {
        Ok(Turn::Continue)
    }

    async fn store(&self, batch: &[Received]) -> Result<bool> {
        let (mut admitted, mut refused) = (Vec::with_capacity(batch.len()), Vec::new());
        for received in batch.iter().cloned() {
            match received.as_ref().ok().and_then(|message| self.refusal(message)) {
                None => admitted.push(received),
                Some(refusal) => match received.and_then(Unreadable::unless_storable) {
                    Ok(message) => refused.push((message, refusal)),
                    unstorable => admitted.push(unstorable),
                },
            }
        }
        let count = refused.len();
        if count > 0 {
            self.trail.keep_refused(&self.name, refused).await?;
        }
        self.append(admitted, count).await.map(|()| true)
    }

    async fn retry(&self, numbers: Vec<i64>) -> Result<bool> {
        for number in numbers {
            let due = self.database().session().await?.due_event(number).await?;
            let Some((row, message)) = due else { continue };
            let refusal = self.refusal(&message);
            if refusal.is_none() {
                self.append(vec![Ok(message)], 0).await?;
            }
            let mut session = self.database().begin().await?;
            match refusal {
                Some(refusal) => session.failed_again(&row, &refusal).await?,
                None => session.remove_applied(&row).await?,
            }
            session.commit().await?;
        }
        Ok(true)
    }
}

impl<I> std::fmt::Debug for Consumer<I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Consumer").field("gate", &self.gate).finish_non_exhaustive()
    }
}
