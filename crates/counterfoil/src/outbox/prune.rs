//! Retention: deleting what every destination has had for long enough, in small steps.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::json;

use super::overview::{NOBODY, stored_destinations};
use super::{DEFAULT_RETENTION, Outbox, Request, Route};
use crate::store::{Batch, Bound, Budget, DestinationRow, Session};
use crate::{Database, Result};

pub(crate) struct Pruner {
    database: Database,
    /// For each topic, how far this pass has looked at the batches that earlier ones had to keep.
    revisited_to: HashMap<String, i64>,
}

pub(crate) struct Round {
    events: u64,
    /// Nothing more has newly expired.
    pub(crate) finished: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Limit {
    /// Every destination had the events up to this position longer ago than the retention.
    Expired(i64),
    /// No destination takes the topic, so only what an operator discarded may go.
    Discarded,
}

impl Limit {
    fn end(self) -> i64 {
        if let Limit::Expired(position) = self { position } else { i64::MAX }
    }
}

impl Outbox {
    /// Deletes the events whose retention has ended, and returns how many. A relay does this by itself.
    ///
    /// With no `retention`, it uses that of the relay that last started. Nothing undelivered is deleted.
    /// Each step is recorded among the [`actions`](Outbox::actions), but stages no event, which would only be more to prune.
    pub async fn prune(&self, retention: Option<Duration>, request: Request<'_>) -> Result<u64> {
        let stored = self.database.session().await?.settings().await?.retention_us;
        let stored =
            stored.map_or(DEFAULT_RETENTION, |micros| Duration::from_micros(micros.unsigned_abs()));
        let retention = retention.unwrap_or(stored);
        if request.dry_run {
            return count(&mut self.database.session().await?, retention).await;
        }
        let mut pruner = Pruner::new(self.database.clone());
        let mut events = 0;
        loop {
            let round = pruner.round(retention, Duration::MAX, Some(&request)).await?;
            events += round.events;
            if pruner.revisited_to.values().all(|&position| position == i64::MAX) {
                return Ok(events);
            }
        }
    }
}

impl Pruner {
    pub(crate) fn new(database: Database) -> Pruner {
        Pruner { database, revisited_to: HashMap::new() }
    }

    /// Prunes what has newly expired, for about `time` at most, and takes one step through the kept batches.
    pub(crate) async fn round(
        &mut self,
        retention: Duration,
        time: Duration,
        request: Option<&Request<'_>>,
    ) -> Result<Round> {
        if self.revisited_to.values().all(|&position| position == i64::MAX) {
            self.revisited_to.clear();
        }
        let (started, mut round) = (Instant::now(), Round { events: 0, finished: true });
        let mut session = self.database.session().await?;
        let limits = Limits::read(&mut session, retention, None).await?;
        for (topic, pruned_to) in session.pruned_to().await? {
            let limit = limits.of(&topic);
            let revisited_to = self.revisited_to.entry(topic.clone()).or_default();
            // What lies below `pruned_to` had expired, but was kept for a parked event.
            let revisited =
                step(&mut session, &topic, None, *revisited_to..pruned_to, retention, request)
                    .await?;
            round.events += revisited.map_or(0, |(_, events)| events);
            *revisited_to = revisited.map_or(i64::MAX, |(reached, _)| reached);

            let expired_to = limit.end();
            let mut after = pruned_to;
            while after < expired_to {
                let step_started = Instant::now();
                let Some((reached, events)) =
                    step(&mut session, &topic, Some(limit), after..expired_to, retention, request)
                        .await?
                else {
                    break;
                };
                (after, round.events) = (reached, round.events + events);
                // Writers and deliveries get at least half of the time.
                tokio::time::sleep(step_started.elapsed()).await;
                if started.elapsed() > time {
                    round.finished = false;
                    break;
                }
            }
        }
        Ok(round)
    }
}

/// How many events pruning would delete now.
async fn count(session: &mut Session, retention: Duration) -> Result<u64> {
    let (limits, mut events) = (Limits::read(session, retention, None).await?, 0);
    for (topic, pruned_to) in session.pruned_to().await? {
        let limit = limits.of(&topic);
        for (limit, mut range) in [(None, 0..pruned_to), (Some(limit), pruned_to..limit.end())] {
            while !range.is_empty() {
                let (batches, deletable) = look(session, &topic, limit, &range, retention).await?;
                range.start = batches.last().map_or(range.end, |batch| batch.last_position);
                let going = batches.iter().zip(deletable).filter(|(_, deletable)| *deletable);
                events += going.map(|(batch, _)| batch.len() as u64).sum::<u64>();
            }
        }
    }
    Ok(events)
}

/// How far the destinations let pruning go. These are all that the database knows, whoever serves them.
struct Limits {
    destinations: Vec<(DestinationRow, Route)>,
    /// By destination and topic.
    bounds: HashMap<(String, String), Bound>,
}

impl Limits {
    /// Reads them for one topic, or for all.
    async fn read(
        session: &mut Session,
        retention: Duration,
        topic: Option<&str>,
    ) -> Result<Limits> {
        let destinations = stored_destinations(session).await?;
        let bounds = session.bounds(retention, topic).await?.into_iter();
        let bounds = bounds.map(|bound| ((bound.destination.clone(), bound.topic.clone()), bound));
        Ok(Limits { destinations, bounds: bounds.collect() })
    }

    fn of(&self, topic: &str) -> Limit {
        let expired = self.destinations.iter().filter_map(|(row, route)| {
            let Some(bound) = self.bounds.get(&(row.name.clone(), topic.to_owned())) else {
                return route.takes_topic(topic).then_some(0);
            };
            Some(bound.expired_to.min(if route.confirm { bound.confirmed } else { bound.position }))
        });
        expired.min().map_or(Limit::Discarded, Limit::Expired)
    }
}

/// Deletes what it can of the first batches in a range. Returns how far it looked and how many events went.
/// A range that pruning has passed before has no `limit`.
async fn step(
    session: &mut Session,
    topic: &str,
    limit: Option<Limit>,
    mut range: Range<i64>,
    retention: Duration,
    request: Option<&Request<'_>>,
) -> Result<Option<(i64, u64)>> {
    if range.is_empty() {
        return Ok(None);
    }
    // Looking costs no lock, and on SQLite no write.
    let (looked, deletable) = look(session, topic, limit, &range, retention).await?;
    let Some(last) = looked.last() else { return Ok(None) };
    if limit.is_none() && !deletable.contains(&true) {
        return Ok(Some((last.last_position, 0)));
    }

    session.begin().await?;
    session.lock_pruning().await?;
    // A destination may have been added meanwhile.
    range.end = match (limit, Limits::read(session, retention, Some(topic)).await?.of(topic)) {
        (None, _) | (Some(Limit::Discarded), Limit::Discarded) => range.end,
        (Some(Limit::Expired(_)), Limit::Expired(position)) => range.end.min(position),
        _ => 0,
    };
    let (batches, deletable) = look(session, topic, limit, &range, retention).await?;
    let marked: Vec<_> = batches.iter().zip(deletable).collect();
    let mut events = 0;
    for run in marked.chunk_by(|a, b| a.1 == b.1).filter(|run| run[0].1) {
        let run: Vec<_> = run.iter().map(|&(batch, _)| batch).collect();
        session.delete_batches(&run).await?;
        events += run.iter().map(|batch| batch.len() as u64).sum::<u64>();
    }
    if let Some(Request { operator, reason, .. }) = request.filter(|_| events > 0) {
        let details = json!({ "topic": topic, "count": events, "retention_seconds": retention.as_secs_f64(), "reason": reason });
        session.record_action(operator, "prune", NOBODY, &details.to_string()).await?;
    }
    let reached = batches.last().map(|batch| batch.last_position);
    session.set_pruned_to(topic, reached.unwrap_or(0)).await?;
    session.commit().await?;
    Ok(reached.map(|reached| (reached, events)))
}

/// The first batches in a range, and for each whether it may go.
async fn look(
    session: &mut Session,
    topic: &str,
    limit: Option<Limit>,
    range: &Range<i64>,
    retention: Duration,
) -> Result<(Vec<Batch>, Vec<bool>)> {
    let mut budget = Budget::new(32 << 20);
    let confirming =
        stored_destinations(session).await?.into_iter().filter(|(_, route)| route.confirm);
    let confirming: Vec<_> = confirming.map(|(row, _)| row.name).collect();
    let mut candidates =
        session.candidates(topic, range.start, range.end, retention, &confirming).await?;
    candidates.retain(|candidate| budget.admits(candidate.batch.size));
    if limit == Some(Limit::Discarded)
        && let (Some(first), Some(last)) = (candidates.first(), candidates.last())
    {
        // Nothing may be passed here: a destination that comes later starts after what was.
        let discarded = session
            .parked_between(
                (NOBODY, topic),
                first.batch.first_position - 1,
                last.batch.last_position,
            )
            .await?;
        let count = |batch: &Batch| {
            discarded
                .iter()
                .filter(|position| (batch.first_position..=batch.last_position).contains(position))
                .count()
        };
        let whole = candidates
            .iter()
            .take_while(|candidate| {
                !candidate.kept && count(&candidate.batch) == candidate.batch.len()
            })
            .count();
        candidates.truncate(whole);
    }
    Ok(candidates.into_iter().map(|candidate| (candidate.batch, !candidate.kept)).unzip())
}
