//! One destination's dealings with the database: loading, reading and saving.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::reads::{LOOK_AHEAD, READ_BYTES};
use super::scheduler::Progress;
use super::sender::Cargo;
use super::{Recorder, Settings};
use crate::event::{DISCARD, State};
use crate::outbox::{self, Plan};
use crate::store::{
    Batch, Budget, CursorRow, DestinationRow, EventRow, ParkedRow, Parking, Seqs, Session, Stamp,
    Ticket,
};
use crate::transport::{Capacity, Delivery};
use crate::{Database, Result};

const DUE_EVENTS: usize = 1000;

pub(super) struct Ledger {
    pub(super) database: Database,
    pub(super) settings: Settings,
    pub(super) plan: Plan,
    pub(super) capacity: Capacity,
    pub(super) buffers: bool,
    pub(super) recorder: Arc<Recorder>,
}

/// Each cursor, and the last position ahead of it that was discarded.
pub(super) type Cursors = Vec<(CursorRow, i64)>;

/// The right to write for a destination, and its state when that was granted.
pub(super) struct Loaded {
    pub(super) grant: Grant,
    pub(super) destination: DestinationRow,
    pub(super) cursors: Cursors,
    pub(super) has_parked: bool,
}

#[derive(Clone)]
pub(super) struct Grant {
    pub(super) fence: i64,
    source: Arc<str>,
}

/// A lane's next batches, or why it must halt.
pub(super) type Located = Result<Vec<Batch>, String>;

/// What one read covers: the positions in `batches` that come after `after`.
pub(super) struct Stretch {
    pub(super) topic: String,
    pub(super) after: i64,
    pub(super) batches: Vec<Batch>,
    pub(super) discarded_to: i64,
}

/// A lane's next positions.
pub(super) struct Chunk {
    pub(super) events: Vec<Option<(Ticket, Cargo)>>,
    /// Why the position after these cannot be read.
    pub(super) halted: Option<String>,
}

pub(super) struct Due {
    pub(super) events: Vec<(ParkedRow, Cargo)>,
    /// How long until another row is due.
    pub(super) next: Option<Duration>,
}

/// One write of all that has changed.
pub(super) struct Save {
    pub(super) stamp: Stamp,
    /// With each lane's progress: its cursor as it is to be, and whether to leave a mark.
    pub(super) lanes: Vec<(Progress, CursorRow, bool)>,
    /// Whether the destination is unavailable, and its last error.
    pub(super) health: Option<(bool, Option<String>)>,
}

/// What was granted no longer holds, and the worker must load again.
pub(super) struct Stale;

impl Ledger {
    pub(super) async fn register(&self) -> Result<()> {
        self.plan.register(&mut self.database.session().await?).await
    }

    /// Gives a cursor to each of the destination's topics that has none.
    pub(super) async fn subscribe(&self) -> Result<Cursors> {
        let mut session = self.database.begin().await?;
        session.lock_pruning().await?;
        if session.lock_destination(&self.plan.name).await?.is_some() {
            self.plan.start_cursors(&mut session, false).await?;
        }
        let cursors = self.cursors(&mut session).await?;
        session.commit().await.map(|()| cursors)
    }

    async fn cursors(&self, session: &mut Session) -> Result<Cursors> {
        let mut cursors = Vec::new();
        for cursor in session.cursors(Some(&self.plan.name)).await? {
            let (_, discarded_to) =
                session.parked_ahead((&self.plan.name, &cursor.topic), cursor.position).await?;
            cursors.push((cursor, discarded_to));
        }
        Ok(cursors)
    }

    /// Whether a cursor is behind or a row is due, in the topics that the destination takes now.
    pub(super) async fn has_work(&self, session: &mut Session) -> Result<bool> {
        let mut heads = session.heads().await?.topics;
        heads.retain(|topic, _| self.plan.route.takes_topic(topic));
        let cursors = session.cursors(Some(&self.plan.name)).await?;
        let caught_up = cursors
            .iter()
            .filter(|cursor| heads.get(&cursor.topic).is_some_and(|&head| cursor.position >= head));
        let topics: Vec<_> = heads.keys().map(String::as_str).collect();
        Ok(caught_up.count() < heads.len() || session.is_due(&self.plan.name, &topics).await?)
    }

    /// Takes over the destination, if `owner` has its lease.
    pub(super) async fn load(&self, owner: &str) -> Result<Option<Loaded>> {
        let mut session = self.database.begin().await?;
        let stored = session.lock_destination(&self.plan.name).await?;
        let Some(destination) = stored.filter(|stored| stored.owner.as_deref() == Some(owner))
        else {
            return session.commit().await.map(|()| None);
        };
        self.plan.store_route(&mut session, Some(&destination)).await?;
        let grant = Grant {
            fence: session.raise_fence(&self.plan.name).await?,
            source: session.settings().await?.source.into(),
        };
        let cursors = self.cursors(&mut session).await?;
        let has_parked = self.has_parked(&mut session).await?;
        session.commit().await?;
        // The last owner may have had other settings.
        self.plan.release_held(&mut session).await?;
        Ok(Some(Loaded { grant, destination, cursors, has_parked }))
    }

    async fn has_parked(&self, session: &mut Session) -> Result<bool> {
        Ok(session
            .tallies(Some(&self.plan.name))
            .await?
            .iter()
            .any(|tally| !tally.state.is_settled()))
    }

    async fn is_stale(&self, session: &mut Session, grant: &Grant) -> Result<bool> {
        let stored = session.destinations(Some(&self.plan.name)).await?;
        Ok(stored.iter().all(|stored| stored.fence != grant.fence))
    }

    /// The batches after `after`, no further than the one that holds `head`, or why the first is not there.
    pub(super) async fn locate(
        &self,
        grant: &Grant,
        topic: &str,
        after: i64,
        head: i64,
    ) -> Result<Result<Located, Stale>> {
        let mut session = self.database.session().await?;
        let batches = session.batches_up_to(topic, after, head.min(after + LOOK_AHEAD)).await?;
        if batches.first().is_some_and(|batch| batch.first_position <= after + 1) {
            return Ok(Ok(Ok(batches)));
        }
        if self.is_stale(&mut session, grant).await? {
            return Ok(Err(Stale));
        }
        Ok(Ok(Err(format!(
            "the batch that holds position {} was deleted; put it back from a backup",
            after + 1
        ))))
    }

    pub(super) async fn read(
        &self,
        grant: &Grant,
        stretch: Stretch,
    ) -> Result<Result<Chunk, Stale>> {
        let Stretch { topic, after, batches, discarded_to } = stretch;
        let (topic, mut members) = (topic.as_str(), Vec::new());
        for batch in &batches {
            members.extend(batch.members()?.filter(|&(position, _)| position > after));
        }
        let last = after + members.len() as i64;
        let mut session = self.database.session().await?;
        let discarded = if after < discarded_to {
            session.parked_between((&self.plan.name, topic), after, last).await?
        } else {
            Vec::new()
        };
        let mut seqs: Vec<_> = members.iter().map(|&(_, seq)| seq).collect();
        // Within a batch they rise, but a late commit puts a low one into a later batch.
        seqs.sort_unstable();
        let rows = session.events_for((&self.plan.name, grant.fence), Seqs::Exactly(&seqs)).await?;
        if rows.len() < seqs.len() && self.is_stale(&mut session, grant).await? {
            return Ok(Err(Stale));
        }
        drop(session);

        let seqs: Vec<_> = rows.iter().map(|row| row.seq).collect();
        let mut rows: Vec<_> = rows.into_iter().map(Some).collect();
        let mut chunk = Chunk { events: Vec::with_capacity(members.len()), halted: None };
        for (position, seq) in members {
            if discarded.binary_search(&position).is_ok() {
                chunk.events.push(None);
                continue;
            }
            let Some(row) = seqs.binary_search(&seq).ok().and_then(|index| rows[index].take())
            else {
                chunk.halted = Some(missing(&self.plan.name, topic, position));
                break;
            };
            let (size, since_us) = (row.size, row.staged_us);
            let delivery = self.delivery(grant, row, position, 0);
            chunk.events.push(self.plan.route.takes(&delivery.message).then(|| {
                let chain = outbox::chain(&self.plan.name, &delivery.message, false);
                (
                    Ticket { position, seq, size, chain, resend: 0, attempts: 0, since_us },
                    Cargo::new(delivery),
                )
            }));
        }
        Ok(Ok(chunk))
    }

    fn delivery(&self, grant: &Grant, row: EventRow, position: i64, resend: i64) -> Delivery {
        // A receiver would take the positions that a filter leaves out for lost events.
        let mut message =
            row.into_message(&grant.source, (!self.plan.route.filters()).then_some(position));
        message.via = (message.r#type == DISCARD).then(|| self.plan.name.to_string());
        Delivery { message, destination: self.plan.name.clone(), resend: resend.cast_unsigned() }
    }

    pub(super) async fn chain_ends(&self, chunk: &Chunk) -> Result<HashMap<i64, i64>> {
        let chains: HashSet<_> =
            chunk.events.iter().flatten().map(|(ticket, _)| ticket.chain).collect();
        self.database.session().await?.chain_ends(&Vec::from_iter(chains)).await
    }

    /// Loads the rows that are due, each with some of those held behind it.
    pub(super) async fn due(
        &self,
        grant: &Grant,
        topics: &[String],
        mut busy: Vec<i64>,
    ) -> Result<Result<Due, Stale>> {
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        let mut session = self.database.session().await?;
        let mut rows =
            session.due((&self.plan.name, grant.fence), &topics, &busy, DUE_EVENTS).await?;
        // Few entities with long chains would otherwise get one event through per save.
        let firsts: Vec<_> =
            rows.iter().map(|row| row.ticket).filter(|ticket| ticket.chain != 0).collect();
        if (1..=DUE_EVENTS / 4).contains(&firsts.len()) {
            let mut followers = session.followers(&firsts, DUE_EVENTS / firsts.len()).await?;
            followers.sort_by_key(|row| row.ticket.position);
            // A row in any other state is not ours to send, and those behind it wait for it.
            let mut stopped = HashSet::new();
            rows.extend(followers.into_iter().filter(|row| {
                if row.state != State::Held {
                    stopped.insert(row.ticket.chain);
                }
                !stopped.contains(&row.ticket.chain)
            }));
        }
        let mut budget = Budget::new(2 * READ_BYTES);
        rows.retain(|row| budget.admits(row.ticket.size));

        let mut seqs: Vec<_> = rows.iter().map(|row| row.ticket.seq).collect();
        seqs.sort_unstable();
        seqs.dedup();
        let events =
            if seqs.is_empty() { Vec::new() } else { session.events(Seqs::Exactly(&seqs)).await? };
        let mut events: HashMap<_, _> =
            events.into_iter().map(|event| (event.seq, event)).collect();
        if let Some(row) = rows.iter().find(|row| !events.contains_key(&row.ticket.seq)) {
            return self.fail_missing(&mut session, row).await.map(Err);
        }
        busy.extend(&seqs);
        let next = session.next_due(&self.plan.name, &topics, &busy).await?;
        if rows.is_empty() && self.is_stale(&mut session, grant).await? {
            return Ok(Err(Stale));
        }
        let events = rows.into_iter().filter_map(|row| {
            let delivery = self.delivery(
                grant,
                events.remove(&row.ticket.seq)?,
                row.ticket.position,
                row.ticket.resend,
            );
            Some((row, Cargo::new(delivery)))
        });
        Ok(Ok(Due { events: events.collect(), next }))
    }

    async fn fail_missing(&self, session: &mut Session, row: &ParkedRow) -> Result<Stale> {
        let error = missing(&self.plan.name, &row.topic, row.ticket.position);
        if let Some(events) = self.recorder.deleted.admit(1) {
            tracing::error!(destination = &*self.plan.name, events, "{error}");
        }
        session.begin().await?;
        session.lock_destination(&self.plan.name).await?;
        // An operator may have discarded it since it was read, and pruning may have followed.
        let now = session.parked_at(&row.topic, &[row.ticket.position]).await?;
        if now.iter().any(|now| *now.destination == *self.plan.name && !now.state.is_settled()) {
            // No list can show an event that has no row, so status must.
            session.set_health(&self.plan.name, false, Some(&error)).await?;
            let failed = Parking {
                ticket: row.ticket,
                state: State::Failed,
                error: Some(error),
                delay: None,
            };
            session.park(&self.plan.name, &row.topic, &[failed]).await?;
        }
        session.commit().await.map(|()| Stale)
    }

    /// Writes all of it or nothing. If it wrote any parked row, it tells whether one is left unsettled.
    pub(super) async fn save(
        &self,
        grant: &Grant,
        save: &Save,
    ) -> Result<Result<Option<bool>, Stale>> {
        let mut session = self.database.begin().await?;
        if !session.still_owns(&self.plan.name, grant.fence, save.stamp).await? {
            return Ok(Err(Stale));
        }
        let route = self.plan.route.filters().then(|| self.plan.route.to_json());
        for (progress, cursor, mark) in &save.lanes {
            if !session.move_cursor(cursor, progress.from).await? {
                return Ok(Err(Stale));
            }
            if *mark {
                session
                    .mark(&self.plan.name, &cursor.topic, progress.from + 1, route.as_deref())
                    .await?;
            }
            session.park(&self.plan.name, &cursor.topic, &progress.parkings).await?;
        }
        if let Some((unavailable, error)) = &save.health {
            session.set_health(&self.plan.name, *unavailable, error.as_deref()).await?;
        }
        let parked = save.lanes.iter().any(|(progress, ..)| !progress.parkings.is_empty());
        let has_parked = if parked { Some(self.has_parked(&mut session).await?) } else { None };
        session.commit().await?;
        Ok(Ok(has_parked))
    }
}

fn missing(destination: &str, topic: &str, position: i64) -> String {
    format!(
        "the event at position {position} was deleted; put its row back, or give it up with \
         `counterfoil outbox discard --destination {destination} --topic {topic} --position {position} --reason …`"
    )
}
