//! Pausing, resuming and forgetting a destination.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;

use super::overview::Overview;
use super::{Outbox, Request, State, backlog};
use crate::store::Session;
use crate::{Error, ErrorKind, Result};

const HEARTBEAT_WAIT: Duration = Duration::from_secs(3);

impl Outbox {
    /// Stops sending to a destination, on every instance and across restarts. Its events wait.
    pub async fn pause(&self, destination: &str, request: Request<'_>) -> Result<()> {
        self.set_paused(destination, true, &request).await
    }

    /// Ends a pause.
    pub async fn resume(&self, destination: &str, request: Request<'_>) -> Result<()> {
        self.set_paused(destination, false, &request).await
    }

    async fn set_paused(&self, name: &str, paused: bool, request: &Request<'_>) -> Result<()> {
        let mut session = self.database.session().await?;
        let overview = self.lock(&mut session, &BTreeSet::from([name]), request).await?;
        if overview.destination(name)?.0.paused == paused || request.dry_run {
            return Ok(());
        }
        session.set_paused(name, paused).await?;
        session.raise_fence(name).await?;
        request
            .record(
                &mut session,
                &overview,
                if paused { "pause" } else { "resume" },
                name,
                json!({}),
            )
            .await?;
        session.commit().await
    }

    /// Stops keeping events for a destination that is gone, or for a topic that it
    /// no longer takes. Returns about how many undelivered events it gave up.
    ///
    /// It is refused while a relay serves the destination, which would only store it again.
    pub async fn forget(
        &self,
        destination: &str,
        topic: Option<&str>,
        request: Request<'_>,
    ) -> Result<u64> {
        let mut session = self.database.session().await?;
        if topic.is_none() && self.database.has_one_writer() {
            wake_idle_owner(&mut session, destination).await?;
        }
        let mut given_up = None;
        loop {
            let mut overview =
                self.lock(&mut session, &BTreeSet::from([destination]), &request).await?;
            check_unused(&overview, destination, topic)?;
            let first_step = given_up.is_none();
            let count = match given_up {
                Some(count) => count,
                None => *given_up
                    .insert(undelivered(&mut session, &overview, destination, topic).await?),
            };
            if request.dry_run {
                return Ok(count);
            }
            // Parked rows may be millions. The record goes with the first of them, and the cursors with the last.
            let is_last = !session.forget_parked(destination, topic, 5000).await?;
            if is_last {
                session.forget(destination, topic).await?;
            }
            if first_step {
                overview.destinations.retain(|(row, _)| row.name != destination || topic.is_some());
                request
                    .record(
                        &mut session,
                        &overview,
                        "forget",
                        destination,
                        json!({ "topic": topic, "count": count }),
                    )
                    .await?;
            }
            session.raise_fence(destination).await?;
            session.commit().await?;
            if is_last {
                return Ok(count);
            }
        }
    }
}

/// An idle relay on SQLite lets its lease run out, and so looks like one that was killed.
/// If it is alive, it takes a lease that has no owner at its next heartbeat.
async fn wake_idle_owner(session: &mut Session, name: &str) -> Result<()> {
    let lapsed = session.destinations(Some(name)).await?.pop().filter(|row| row.lease_left_us <= 0);
    let Some(owner) = lapsed.and_then(|row| row.owner) else { return Ok(()) };
    session.release_leases(&owner).await?;
    let asked_at = Instant::now();
    while asked_at.elapsed() < HEARTBEAT_WAIT
        && session.destinations(Some(name)).await?.iter().any(|row| row.owner.is_none())
    {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

fn check_unused(overview: &Overview, name: &str, topic: Option<&str>) -> Result<()> {
    let (row, route) = overview.destination(name)?;
    match (topic, &row.owner) {
        (Some(topic), _) if route.takes_topic(topic) => Err(Error::invalid(format_args!(
            "{name} still takes {topic}; take it out of `topics` and restart the relay first"
        ))),
        (Some(topic), _) if overview.lanes(topic).iter().all(|lane| lane.name() != Some(name)) => {
            Err(Error::new(
                ErrorKind::NotFound,
                format_args!("nothing of {topic} is kept for {name}"),
            ))
        }
        (None, Some(owner)) if row.lease_left_us > 0 => Err(Error::invalid(format_args!(
            "the relay {owner} still serves {name}; take it out of that relay's config and restart it first"
        ))),
        _ => Ok(()),
    }
}

async fn undelivered(
    session: &mut Session,
    overview: &Overview,
    name: &str,
    topic: Option<&str>,
) -> Result<u64> {
    let unsealed = backlog::unsealed(session).await?;
    let topics: BTreeSet<_> = overview.heads.keys().chain(unsealed.topics.keys()).collect();
    let lanes = topics.into_iter().flat_map(|topic| overview.lanes(topic));
    let lanes: Vec<_> = lanes
        .filter(|lane| lane.name() == Some(name) && topic.is_none_or(|topic| topic == lane.topic))
        .collect();
    let mut count = 0;
    for lane in lanes {
        let parked = State::OWED.iter().filter_map(|&state| overview.tally(&lane, state));
        count += parked.map(|tally| tally.count).sum::<i64>();
        count += backlog::ahead(session, overview, &unsealed, &lane).await?.count;
    }
    Ok(count.unsigned_abs())
}
