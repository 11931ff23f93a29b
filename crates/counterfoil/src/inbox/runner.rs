//! Applying a batch and retrying what failed: entities side by side, each one in order.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinSet;

use super::attempt::{Attempt, Outcome};
use super::lease::{Lease, RENEW_EVERY};
use super::reading::{self, Sink, Turn};
use super::{Settings, State};
use crate::error::clean;
use crate::logging::Throttle;
use crate::store::{Standing, chain_of, fingerprint_of};
use crate::transport::{Input, Received, Unreadable};
use crate::trouble::joined;
use crate::{Database, Message, Result};

pub(super) struct Runner {
    database: Database,
    name: String,
    settings: Settings,
    handler: Arc<dyn Attempt>,
    pub(super) lease: Lease,
    /// One for each handler that may run.
    slots: Semaphore,
    not_applied: Throttle,
    not_events: Throttle,
}

/// What a batch leaves to be written down.
#[derive(Default)]
struct Leftovers {
    duplicates: usize,
    kept: Vec<(Message, Standing)>,
}

impl Runner {
    pub(super) fn new(
        database: &Database,
        name: &str,
        mut settings: Settings,
        handler: Arc<dyn Attempt>,
    ) -> Arc<Runner> {
        if database.has_one_writer() {
            settings.concurrency = 1;
        }
        let (lease, slots) = (Lease::new(database, name), Semaphore::new(settings.concurrency));
        let (database, name) = (database.clone(), name.to_owned());
        let (not_applied, not_events) = Default::default();
        Arc::new(Runner {
            database,
            name,
            settings,
            handler,
            lease,
            slots,
            not_applied,
            not_events,
        })
    }

    /// Renews the lease, also while a batch takes long. The reader reports any trouble with it.
    pub(super) async fn heartbeat(&self) -> Infallible {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            if !self.database.has_one_writer() || self.slots.available_permits() == 0 {
                let _ = self.hold_lease().await;
            }
        }
    }

    async fn hold_lease(&self) -> Result<bool> {
        let _slot = self.slot_for_writing().await;
        self.lease.is_held(true).await
    }

    /// SQLite's writers wait by sleeping, so one that did not queue with the handlers could starve.
    async fn slot_for_writing(&self) -> Option<SemaphorePermit<'_>> {
        if self.database.has_one_writer() { self.slots.acquire().await.ok() } else { None }
    }

    /// Gives whether the event was a duplicate, or where its failure leaves it.
    async fn attempt(&self, message: &Message, attempts: i64) -> Result<Result<bool, Standing>> {
        let _slot = self.slots.acquire().await;
        let standing =
            match self.handler.attempt(&self.name, message, self.settings.timeout).await? {
                Outcome::Applied => return Ok(Ok(false)),
                Outcome::Duplicate => return Ok(Ok(true)),
                Outcome::Failed(reason) => self.settings.after_failure(attempts + 1, reason),
                Outcome::Refused(reason) => Standing::failed(reason),
            };
        if (standing.attempts == 1 || standing.state != State::RetryableFailure)
            && let Some(events) = self.not_applied.admit(1)
        {
            let (id, reason) = (clean(&message.id), clean(&standing.reason));
            let state = standing.state.as_str();
            tracing::warn!(
                consumer = self.name,
                events,
                id,
                state,
                reason,
                "an event was not applied"
            );
        }
        Ok(Err(standing))
    }

    /// Applies one entity's events up to the first failure, and holds the rest.
    async fn apply_chain(
        self: Arc<Self>,
        events: Vec<Message>,
        blocked: bool,
    ) -> Result<Leftovers> {
        let mut left = Leftovers::default();
        for message in events {
            if blocked || !left.kept.is_empty() {
                left.kept.push((message, Standing::held()));
                continue;
            }
            match self.attempt(&message, 0).await? {
                Ok(duplicate) => left.duplicates += usize::from(duplicate),
                Err(standing) => left.kept.push((message, standing)),
            }
        }
        Ok(left)
    }

    async fn apply_all(self: &Arc<Self>, events: Vec<Message>) -> Result<Leftovers> {
        let (kept, blocked) = self.database.session().await?.in_inbox(&self.name, &events).await?;
        let (mut left, mut chains, mut places) = (Leftovers::default(), Vec::new(), HashMap::new());
        for message in events {
            if kept.contains(&fingerprint_of(&message)[..]) {
                left.duplicates += 1;
                continue;
            }
            let chain = chain_of(&message);
            let place = *places.entry(chain).or_insert_with(|| {
                chains.push((Vec::new(), blocked.contains(&chain[..])));
                chains.len() - 1
            });
            chains[place].0.push(message);
        }
        // Tasks of their own, so that a handler that blocks its thread does not stop the heartbeat.
        let (mut chains, mut tasks) = (chains.into_iter(), JoinSet::new());
        loop {
            for (events, blocked) in chains.by_ref().take(self.settings.concurrency - tasks.len()) {
                tasks.spawn(Box::pin(self.clone().apply_chain(events, blocked)));
            }
            let Some(ended) = tasks.join_next().await else { return Ok(left) };
            let Leftovers { duplicates, kept } = joined(ended)??;
            left.duplicates += duplicates;
            left.kept.extend(kept);
        }
    }

    async fn retry_one(self: Arc<Self>, number: i64) -> Result<()> {
        let due = self.database.session().await?.due_event(number).await?;
        let Some((row, message)) = due else { return Ok(()) };
        let outcome = self.attempt(&message, row.attempts).await?;
        let _slot = self.slot_for_writing().await;
        let mut session = self.database.begin().await?;
        match outcome {
            Ok(duplicate) => {
                session.remove_applied(&row).await?;
                session.count_for(&self.name, duplicate.into(), 0).await?;
            }
            Err(standing) => session.failed_again(&row, &standing).await?,
        }
        session.commit().await
    }
}

impl Sink for Arc<Runner> {
    const ORDERED: bool = true;

    fn database(&self) -> &Database {
        &self.database
    }

    fn names(&self) -> (&str, &str) {
        (&self.name, "")
    }

    async fn turn(&self, input: &mut impl Input) -> Result<Turn> {
        if self.lease.is_held(!self.database.has_one_writer()).await? {
            return Ok(Turn::Continue);
        }
        let has_work = async {
            Ok(!reading::due(self, false).await?.is_empty() || !input.is_drained().await?)
        };
        Ok(if self.lease.take(has_work).await? { Turn::Begin } else { Turn::Wait })
    }

    async fn store(&self, batch: &[Received]) -> Result<bool> {
        if !self.hold_lease().await? {
            return Ok(false);
        }
        let (mut events, mut unreadable) = (Vec::new(), Vec::new());
        for received in batch {
            match received.clone().and_then(Unreadable::unless_storable) {
                Ok(message) => events.push(message),
                Err(message) => unreadable.push(message),
            }
        }
        let left = self.apply_all(events).await?;
        if left.duplicates + left.kept.len() + unreadable.len() > 0 {
            let _slot = self.slot_for_writing().await;
            let mut session = self.database.begin().await?;
            session.keep_events(&self.name, "", true, &left.kept).await?;
            session.keep_unreadable(&self.name, &unreadable).await?;
            session.count_for(&self.name, left.duplicates, 0).await?;
            session.commit().await?;
        }
        if let Some(count) = self.not_events.admit(unreadable.len()) {
            tracing::warn!(consumer = self.name, count, "messages that are not events were kept");
        }
        Ok(true)
    }

    async fn retry(&self, numbers: Vec<i64>) -> Result<bool> {
        if !self.hold_lease().await? {
            return Ok(false);
        }
        // Retries that hang must leave slots for new events.
        let at_once = self.settings.concurrency.div_ceil(2);
        let runner = self.clone();
        let retries = stream::iter(numbers).map(move |number| {
            let mut task = JoinSet::from_iter([Box::pin(runner.clone().retry_one(number))]);
            async move { task.join_next().await.map_or(Ok(()), |ended| joined(ended)?) }
        });
        retries.buffer_unordered(at_once).try_collect::<()>().await.map(|()| true)
    }
}
