//! The health of each destination, with causes.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::backlog::{self, Backlog};
use super::overview::{Lane, Overview, stand_in};
use super::{DEFAULT_RETENTION, Outbox, State};
use crate::Result;
use crate::store::Part;

/// An event that has been pending or failing for longer than this makes its destination unhealthy.
const LATE_SECONDS: f64 = 60.0;
/// How long a new event may wait before an idle relay has taken its lease again.
const UNNOTICED_US: i64 = 2_000_000;
const NEVER_RUN: &str = "it is in the config but has never run, so events are pruned without waiting for it; \
                         restart `counterfoil run` with this config";

/// The health of an outbox.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// No destination has a problem.
    pub healthy: bool,
    /// The name that this outbox's events carry.
    pub source: String,
    /// How long delivered events are kept.
    pub retention_seconds: f64,
    /// One entry for each destination and topic, and one for each topic that no destination takes.
    pub destinations: Vec<DestinationStatus>,
}

/// How one destination is doing with one topic.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct DestinationStatus {
    /// The destination, or none if no destination takes the topic.
    pub name: Option<String>,
    /// The topic.
    pub topic: String,
    /// What it is doing.
    pub state: Condition,
    /// What needs an operator, in words. Empty when it is healthy.
    pub problems: Vec<String>,
    /// A relay has started with this destination. Until one has, pruning does not wait for it.
    pub has_run: bool,
    /// The relay that serves it, as `host:pid:run`.
    pub owner: Option<String>,
    /// Events that are committed and not yet acknowledged, apart from those counted below.
    pub pending: u64,
    /// `pending`, or `deferred` where there is no destination, comes from a sample.
    pub estimated: bool,
    /// The age of the oldest event that is pending, awaits a retry or is deferred.
    pub oldest_pending_seconds: Option<f64>,
    /// The failed attempts so far, of all its events together.
    pub retries: u64,
    /// Events that await a retry.
    pub retryable_failure: u64,
    /// Events that are postponed, or that no destination takes.
    pub deferred: u64,
    /// Events that wait behind an earlier one of their entity.
    pub held: u64,
    /// Events that were rejected.
    pub failed: u64,
    /// Events that used up their attempts.
    pub dead_lettered: u64,
    /// Events that an operator gave up, while they are retained.
    pub discarded: u64,
    /// With `confirm`: about how many delivered events the trail has not confirmed yet.
    pub unconfirmed: Option<u64>,
    /// How long ago the first of those was delivered.
    pub oldest_unconfirmed_seconds: Option<f64>,
    /// Why the relay cannot ask the trail about them.
    pub confirm_error: Option<String>,
    /// The topic's first events, which came before this destination started.
    pub skipped: u64,
    /// The position up to which every event is delivered or counted above.
    pub position: u64,
    /// The topic's last position.
    pub head: u64,
    /// The position up to which the topic is pruned.
    pub pruned_to: u64,
    /// Why this destination keeps events past their retention, if it does.
    pub holds_pruning: Option<String>,
    /// Since when the destination has been unavailable.
    pub unavailable_since: Option<Timestamp>,
    /// The destination's last error, which may be long past.
    pub last_error: Option<String>,
    /// When that error was first seen.
    pub last_error_at: Option<Timestamp>,
}

/// What a destination is doing with a topic.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = DestinationCondition))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Condition {
    /// A relay serves it.
    Running,
    /// No relay serves it.
    Stopped,
    /// It is down, and events wait for it.
    Unavailable,
    /// An operator paused it.
    Paused,
    /// Its settings say `enabled = false`.
    Disabled,
    /// An event was deleted from outside, and the topic cannot go past it.
    Halted,
    /// It no longer takes this topic, whose events are kept for it until it is forgotten.
    Dropped,
    /// No destination takes the topic.
    Deferred,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Outbox {
    /// The topic of the events that name none, Counterfoil's own among them.
    pub async fn default_topic(&self) -> Result<String> {
        Ok(self.database.session().await?.settings().await?.default_topic)
    }

    /// The health of every destination. It only reads, and takes about as long with millions of events as with none.
    ///
    /// A destination is healthy unless it is unavailable or halted, has a failed or
    /// dead-lettered event, or has one that has been pending or failing for over a minute.
    /// The wait of a paused or disabled destination, and of a deferred event, is no problem.
    pub async fn status(&self) -> Result<Status> {
        let mut session = self.database.snapshot().await?;
        let mut overview = self.overview(&mut session).await?;
        let stored = session.destinations(None).await?;
        let never_run: Vec<_> = self
            .planned
            .iter()
            .filter(|_| stored.is_empty() || !self.is_default)
            .filter(|plan| stored.iter().all(|row| *row.name != *plan.name))
            .collect();
        if !stored.is_empty() {
            overview.destinations.extend(never_run.iter().copied().map(stand_in));
        }
        let confirm_errors = session.troubles(Part::Confirm).await?;
        let unsealed = backlog::unsealed(&mut session).await?;
        let retention_us = session.settings().await?.retention_us;
        let now_us = session.now_us().await?;

        let mut topics: BTreeSet<_> =
            overview.heads.keys().chain(unsealed.topics.keys()).map(String::as_str).collect();
        // A destination shows before its first event, too.
        let patterns = overview
            .destinations
            .iter()
            .filter(|(_, route)| !topics.iter().any(|topic| route.takes_topic(topic)));
        let patterns: Vec<_> = patterns.flat_map(|(_, route)| &route.topics).collect();
        topics.extend(patterns.into_iter().map(String::as_str));

        let mut destinations = Vec::new();
        for lane in topics.iter().flat_map(|topic| overview.lanes(topic)) {
            let plan = never_run.iter().find(|plan| Some(&*plan.name) == lane.name());
            let backlog = match plan {
                Some(plan) if plan.starts_now => Backlog::default(),
                _ => backlog::ahead(&mut session, &overview, &unsealed, &lane).await?,
            };
            // An idle relay on SQLite lets its lease run out. Only work left undone shows that it is gone.
            let may_be_idle = self.database.has_one_writer()
                && lane.destination.is_some_and(|(row, _)| row.lease_left_us <= 0)
                && backlog.oldest_us.is_none_or(|since| now_us - since < UNNOTICED_US)
                && !session.is_due(lane.key().0, &[lane.topic]).await?;
            let mut status = describe(&overview, &lane, &backlog, may_be_idle, now_us);
            if let Some(unconfirmed) = backlog::unconfirmed(&mut session, &overview, &lane).await? {
                status.add_unconfirmed(&unconfirmed, confirm_errors.get(lane.key().0), now_us);
            }
            status.has_run &= plan.is_none();
            // Before the first run of all, that is only to be expected.
            if plan.is_some_and(|plan| plan.enabled) && !stored.is_empty() {
                status.problems = vec![NEVER_RUN.to_owned()];
            }
            destinations.push(status);
        }
        session.commit().await?;
        destinations.sort_by(|a, b| (a.name.is_none(), &a.name).cmp(&(b.name.is_none(), &b.name)));
        Ok(Status {
            healthy: destinations.iter().all(|destination| destination.problems.is_empty()),
            source: overview.source,
            retention_seconds: retention_us
                .map_or(DEFAULT_RETENTION.as_secs_f64(), |micros| micros as f64 / 1e6),
            destinations,
        })
    }
}

fn describe(
    overview: &Overview,
    lane: &Lane<'_>,
    backlog: &Backlog,
    may_be_idle: bool,
    now_us: i64,
) -> DestinationStatus {
    let count = |state| overview.tally(lane, state).map_or(0, |tally| tally.count.unsigned_abs());
    let age = |states: &[State]| {
        let parked = states.iter().filter_map(|&state| overview.tally(lane, state)?.oldest_us);
        parked.chain(backlog.oldest_us).min().map(|since| (now_us - since).max(0) as f64 / 1e6)
    };
    let row = lane.destination.map(|(row, _)| row);
    let (ahead, nobody) = if row.is_some() { (backlog.count, 0) } else { (0, backlog.count) };
    let pending = ahead.unsigned_abs() + count(State::Pending);
    let is_owed = pending + count(State::RetryableFailure) > 0;
    let is_served = row.is_some_and(|row| row.lease_left_us > 0 || may_be_idle);
    let owner = row.and_then(|row| row.owner.clone()).filter(|_| is_served);
    let halted = lane.cursor.and_then(|cursor| cursor.halted.clone()).filter(|_| ahead > 0);
    let state = match row {
        None => Condition::Deferred,
        Some(_) if lane.is_dropped() => Condition::Dropped,
        Some(row) if !row.enabled => Condition::Disabled,
        Some(row) if row.paused => Condition::Paused,
        Some(_) if halted.is_some() => Condition::Halted,
        Some(row) if row.unavailable_us.is_some() && is_owed => Condition::Unavailable,
        Some(_) if owner.is_none() => Condition::Stopped,
        Some(_) => Condition::Running,
    };
    let time = |micros: Option<i64>| Timestamp::from_microsecond(micros?).ok();
    let mut status = DestinationStatus {
        name: lane.name().map(str::to_owned),
        topic: lane.topic.to_owned(),
        state,
        problems: Vec::new(),
        has_run: row.is_some(),
        owner,
        pending,
        estimated: backlog.estimated,
        oldest_pending_seconds: age(&[State::Pending, State::RetryableFailure, State::Deferred]),
        retries: lane.cursor.map_or(0, |cursor| cursor.retries.unsigned_abs()),
        retryable_failure: count(State::RetryableFailure),
        deferred: nobody.unsigned_abs() + count(State::Deferred),
        held: count(State::Held),
        failed: count(State::Failed),
        dead_lettered: count(State::DeadLettered),
        discarded: count(State::Discarded),
        skipped: lane.cursor.map_or(0, |cursor| cursor.skipped_to.unsigned_abs()),
        position: lane.position.unsigned_abs(),
        head: overview.head(lane.topic).unsigned_abs(),
        pruned_to: overview.pruned_to.get(lane.topic).map_or(0, |position| position.unsigned_abs()),
        unconfirmed: None,
        oldest_unconfirmed_seconds: None,
        confirm_error: None,
        holds_pruning: None,
        unavailable_since: time(row.and_then(|row| row.unavailable_us))
            .filter(|_| state == Condition::Unavailable),
        last_error: halted.or(row.and_then(|row| row.last_error.clone())),
        last_error_at: time(row.and_then(|row| row.last_error_us)),
    };
    status.holds_pruning = status.pruning_hold();
    status.problems = status.find_problems(age(&[State::Pending, State::RetryableFailure]));
    status
}

impl DestinationStatus {
    /// How many of its events are in a state. Delivered ones are not counted.
    pub fn count(&self, state: State) -> u64 {
        match state {
            State::Pending => self.pending,
            State::Delivered => 0,
            State::RetryableFailure => self.retryable_failure,
            State::Deferred => self.deferred,
            State::Failed => self.failed,
            State::DeadLettered => self.dead_lettered,
            State::Held => self.held,
            State::Discarded => self.discarded,
        }
    }

    /// The events that it has neither delivered nor given up, for whatever reason.
    pub fn undelivered(&self) -> u64 {
        State::OWED.into_iter().map(|state| self.count(state)).sum()
    }

    fn add_unconfirmed(
        &mut self,
        Backlog { count, oldest_us, .. }: &Backlog,
        error: Option<&String>,
        now_us: i64,
    ) {
        self.unconfirmed = Some(count.unsigned_abs());
        let Some(seconds) = oldest_us.map(|since| (now_us - since) as f64 / 1e6) else { return };
        self.holds_pruning.get_or_insert(format!(
            "{count} delivered events are kept until the trail confirms them"
        ));
        self.oldest_unconfirmed_seconds = Some(seconds.max(0.0));
        if matches!(self.state, Condition::Paused | Condition::Disabled) {
            return;
        }
        self.confirm_error = error.cloned();
        if let Some(error) = error {
            self.problems.push(format!("its deliveries cannot be confirmed: {error}"));
        } else if seconds > LATE_SECONDS {
            self.problems.push(format!(
                "the trail has not confirmed an event that was delivered {seconds:.0} s ago; \
                 check that it runs and reads this destination, and see the relay's log"
            ));
        }
    }

    fn pruning_hold(&self) -> Option<String> {
        let counts = State::OWED.into_iter().map(|state| (self.count(state), state));
        let owed: Vec<_> = counts
            .filter(|(count, _)| *count > 0)
            .map(|(count, state)| format!("{count} {state}"))
            .collect();
        (!owed.is_empty()).then(|| format!("undelivered events are kept: {}", owed.join(", ")))
    }

    fn find_problems(&self, waited_seconds: Option<f64>) -> Vec<String> {
        let (name, error) = (
            self.name.as_deref().unwrap_or_default(),
            self.last_error.as_deref().unwrap_or_default(),
        );
        let late = waited_seconds.filter(|&seconds| seconds > LATE_SECONDS);
        let mut problems = Vec::from_iter(match (self.state, late) {
            (Condition::Unavailable, _) if self.owner.is_none() => {
                Some(format!("it was unavailable when its relay stopped: {error}"))
            }
            (Condition::Unavailable, _) => Some(format!("it is unavailable: {error}")),
            (Condition::Halted, _) => Some(error.to_owned()),
            (Condition::Dropped, Some(_)) => Some(format!(
                "it no longer takes this topic; add it again, or run `counterfoil outbox forget {name} --topic {}`",
                self.topic
            )),
            (Condition::Stopped, Some(seconds)) => Some(format!(
                "no relay serves it, and an event has waited {seconds:.0} s; start `counterfoil run`, \
                 or run `counterfoil outbox forget {name}` if it is gone"
            )),
            (Condition::Running, Some(seconds)) => {
                Some(format!("an event has waited {seconds:.0} s"))
            }
            _ => None,
        });
        for (count, state) in
            [(self.failed, State::Failed), (self.dead_lettered, State::DeadLettered)]
        {
            if count > 0 {
                problems.push(format!("{count} {state}; see `counterfoil outbox list --state {state}`, then retry or discard"));
            }
        }
        problems
    }
}
