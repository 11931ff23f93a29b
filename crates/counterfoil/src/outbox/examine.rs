//! Holding a config's destinations against what the outbox has stored.

use std::collections::BTreeSet;

use super::overview::{Overview, stored_destinations};
use super::{DestinationStatus, Outbox, Plan, Status, backlog};
use crate::Result;
use crate::doctor::Finding;
use crate::store::{EventFilter, Seqs, Session};
use crate::transport::Traffic;

impl Outbox {
    /// Looks for topics that nobody takes, and for destinations that no relay serves. It only reads.
    ///
    /// Take the outbox from [`Relay::outbox`](crate::relay::Relay::outbox), so that it knows which destinations are meant.
    pub async fn examine(&self) -> Result<Vec<Finding>> {
        let Status { destinations: lanes, .. } = self.status().await?;
        let stored = stored_destinations(&mut self.database.session().await?).await?;
        let meant = if self.is_default && !stored.is_empty() {
            let plans = stored.iter().map(|(row, route)| Plan {
                name: row.name.as_str().into(),
                route: route.clone(),
                enabled: row.enabled,
                starts_now: false,
            });
            Outbox::planning(&self.database, plans.collect())
        } else {
            self.clone()
        };
        let is_served = |name: &str| {
            lanes.iter().any(|lane| lane.name.as_deref() == Some(name) && lane.owner.is_some())
        };

        let untaken = lanes.iter().filter_map(|lane| meant.untaken(lane));
        let mut findings = Finding::ok("topics", "a destination takes each topic").unless(untaken);
        let names = stored.iter().map(|(row, _)| &*row.name);
        // One that a relay serves is in another process's config.
        findings.extend(names.filter(|name| meant.plan(name).is_none() && !is_served(name)).map(|name| {
            Finding::warning(
                "destinations",
                format_args!("{name} is stored but is not in this config, and no relay serves it, so its events are never pruned"),
                format_args!("put it back, or run `counterfoil outbox forget {name}`"),
            )
        }));
        let wanted = meant.planned.iter().filter(|plan| plan.enabled).map(|plan| &*plan.name);
        let (served, idle): (Vec<_>, Vec<_>) = wanted.partition(|name| is_served(name));
        if !idle.is_empty() {
            let message = format_args!("no relay serves {}", idle.join(", "));
            findings.push(Finding::warning("relay", message, "start `counterfoil run`"));
        } else if !served.is_empty() {
            findings.push(Finding::ok("relay", "a relay serves each destination"));
        }
        Ok(findings)
    }

    fn plan(&self, name: &str) -> Option<&Plan> {
        self.planned.iter().find(|plan| &*plan.name == name)
    }

    fn untaken(
        &self,
        lane @ DestinationStatus { topic, .. }: &DestinationStatus,
    ) -> Option<Finding> {
        let (message, fix) = match &lane.name {
            None if lane.deferred > 0
                && !self.planned.iter().any(|plan| plan.route.takes_topic(topic)) =>
            {
                (
                    format!(
                        "no destination takes {topic}, so its events wait: {} so far",
                        lane.deferred
                    ),
                    format!(
                        "add it to a destination's `topics`, or run `counterfoil outbox discard --topic {topic} --reason WHY`"
                    ),
                )
            }
            // Before its first event, a lane's topic may be a pattern.
            Some(name) if !topic.contains('*') && !self.plan(name)?.route.takes_topic(topic) => (
                format!("{name} no longer takes {topic}, whose events are kept for it"),
                format!(
                    "add it to `topics` again, or run `counterfoil outbox forget {name} --topic {topic}`"
                ),
            ),
            _ => return None,
        };
        Some(Finding::warning("topics", message, fix))
    }

    /// Adds what waits for a destination to `traffic`, and returns the source's name.
    pub(crate) async fn measure(&self, plan: &Plan, traffic: &mut Traffic) -> Result<String> {
        let mut session = self.database.session().await?;
        let overview = self.overview(&mut session).await?;
        let unsealed = backlog::unsealed(&mut session).await?.topics;
        let topics: BTreeSet<_> = overview.heads.keys().chain(unsealed.keys()).collect();
        let mut sizes = Vec::from_iter(session.largest_parked(&plan.name).await?);
        for topic in topics.into_iter().filter(|topic| plan.route.takes_topic(topic)) {
            let sealed = first_owed(&mut session, &overview, plan, topic).await?;
            let waiting = unsealed.get(topic).map(|count| count.low_seq);
            for from_seq in sealed.into_iter().chain(waiting) {
                let mut seqs = session.largest_events(topic, from_seq).await?;
                seqs.sort_unstable();
                let all = EventFilter::default();
                for row in session.find_events(Seqs::Exactly(&seqs), &all, seqs.len()).await? {
                    let size = row.size;
                    let is_taken = plan.route.takes(&row.into_message(&overview.source, None));
                    sizes.extend(is_taken.then_some(size));
                }
            }
        }
        traffic.largest_event_bytes = sizes.into_iter().max().unwrap_or(0).unsigned_abs();
        Ok(overview.source)
    }
}

/// The row number of the first event after a destination's cursor, if it has a position.
async fn first_owed(
    session: &mut Session,
    overview: &Overview,
    plan: &Plan,
    topic: &str,
) -> Result<Option<i64>> {
    let lane = overview.lanes(topic).into_iter().find(|lane| lane.name() == Some(&plan.name));
    let cursor = lane.map_or(0, |lane| lane.position);
    let Some(batch) = session.batches(topic, cursor, 1).await?.pop() else { return Ok(None) };
    Ok(batch.members()?.find(|&(position, _)| position > cursor).map(|(_, seq)| seq))
}
