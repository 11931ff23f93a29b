//! The half of `verify` that asks whether anything is missing.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use counterfoil::Database;
use counterfoil::outbox::DestinationStatus;
use counterfoil::trail::{Arrivals, Trail};
use serde::Serialize;

use super::holes;
use crate::config::{Config, Destination};
use crate::output::count;

/// On a running system some events are always on their way. They get this long to arrive.
const SECOND_LOOK: Duration = Duration::from_secs(3);
const HOLES_TOLD: usize = 10;

/// The rates are shares from 0 to 1.
#[derive(Serialize)]
pub(crate) struct Completeness {
    /// Every event that was staged has arrived once, or its absence is explained. None if that cannot be told.
    pub(crate) complete: Option<bool>,
    pub(crate) missing: u64,
    pub(crate) conflicts: u64,
    /// Records that repeat another's source and id.
    pub(crate) duplicates: u64,
    /// Known only if the config has the outbox.
    pub(crate) pending: Option<u64>,
    /// None until a position should have arrived.
    pub(crate) completeness_rate: Option<f64>,
    pub(crate) duplicate_rate: f64,
    pub(crate) pending_rate: Option<f64>,
    pub(crate) arrivals: Vec<Arrivals>,
    /// The losses that would not show, in words.
    #[serde(skip)]
    unchecked: Vec<String>,
}

pub(crate) async fn check(
    config: &Config,
    outbox: Option<&Database>,
    trail: &Trail,
) -> Result<Completeness> {
    let (source, feeders) = holes::feeders(config, outbox).await?;
    let sent = holes::sent(config, &source, &feeders);
    let mut arrivals = trail.arrivals(&sent).await?;
    if arrivals.iter().any(|arrivals| arrivals.missing > 0) {
        tokio::time::sleep(SECOND_LOOK).await;
        let before = std::mem::replace(&mut arrivals, trail.arrivals(&sent).await?);
        for now in &mut arrivals {
            let then =
                before.iter().find(|then| (&then.source, &then.topic) == (&now.source, &now.topic));
            let seen_to = then.map_or(0, |then| then.last);
            // A hole that has opened since is as young as those were.
            let young =
                now.holes.extract_if(.., |hole| hole.explanation.is_none() && hole.first > seen_to);
            now.missing -= young.map(|hole| hole.last - hole.first + 1).sum::<u64>();
        }
    }
    let (conflicts, duplicates) =
        (trail.count_conflicts().await?, trail.count_stored_twice().await?);
    let (arrived, missing) = arrivals
        .iter()
        .fold((0, 0), |(arrived, missing), of| (arrived + of.arrived, missing + of.missing));
    let pending = (!feeders.is_empty())
        .then(|| feeders.iter().map(DestinationStatus::undelivered).sum::<u64>());
    let staged: u64 = feeders
        .iter()
        .map(|feeder| (feeder.position + feeder.pending).max(feeder.head) - feeder.skipped)
        .sum();
    let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    let unchecked = blind_spots(config, &source, &feeders, &arrivals);
    Ok(Completeness {
        complete: match missing + conflicts + duplicates + pending.unwrap_or(0) {
            0 => unchecked.is_empty().then_some(true),
            _ => Some(false),
        },
        completeness_rate: (arrived + missing > 0).then(|| 1.0 - share(missing, arrived + missing)),
        duplicate_rate: share(duplicates, trail.size().await?),
        pending_rate: pending.map(|pending| share(pending, staged).min(1.0)),
        conflicts,
        missing,
        duplicates,
        pending,
        arrivals,
        unchecked,
    })
}

fn blind_spots(
    config: &Config,
    source: &str,
    feeders: &[DestinationStatus],
    arrivals: &[Arrivals],
) -> Vec<String> {
    if feeders.is_empty() {
        let what =
            "whether each topic's last events arrived, which takes the outbox in this config";
        return vec![what.to_owned()];
    }
    let is_fed = |of: &&Arrivals| {
        of.source == source && feeders.iter().any(|feeder| feeder.topic == of.topic)
    };
    let others = arrivals.iter().filter(|of| !is_fed(of));
    let others = others.map(|Arrivals { source, topic, .. }| {
        format!(
            "whether the last events of {source} ({topic}) arrived, which this config does not send"
        )
    });
    let unconfirmed = feeders.iter().filter(|feeder| feeder.unconfirmed != Some(0));
    let filtered: BTreeSet<_> = unconfirmed
        .filter_map(|feeder| feeder.name.as_ref())
        .filter(|name| config.destinations.get(*name).is_some_and(Destination::is_filtered))
        .collect();
    let filtered = filtered.into_iter().map(|name| {
        format!("whether all that {name} sent arrived: it is filtered, so only `confirm` can tell")
    });
    filtered.chain(others).collect()
}

impl Completeness {
    /// Nothing is known to be wrong. An event that is on its way is no fault.
    pub(crate) fn is_sound(&self) -> bool {
        self.missing + self.conflicts + self.duplicates == 0
    }

    fn verdict(&self) -> String {
        match (self.complete, self.pending) {
            _ if !self.is_sound() => "INCOMPLETE".to_owned(),
            (Some(true), _) => "Complete".to_owned(),
            (_, Some(pending @ 1..)) => format!("Waiting for {}", count(pending, "event")),
            _ => "No loss found".to_owned(),
        }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        // Rounding must not make 100% of a loss, or 0% of a duplicate.
        let percent = |rate: f64| {
            format!(
                "{:.2}%",
                if rate > 0.0 && rate < 1.0 { rate.clamp(0.0001, 0.9999) } else { rate } * 100.0
            )
        };
        let mut lines = vec![format!(
            "{}: completeness {}, duplicates {}, pending {}.",
            self.verdict(),
            self.completeness_rate.map_or("unknown".to_owned(), percent),
            percent(self.duplicate_rate),
            self.pending_rate.map_or("unknown".to_owned(), percent),
        )];
        for Arrivals { source, topic, missing, explained, holes, .. } in &self.arrivals {
            let spans: Vec<_> = holes
                .iter()
                .filter(|hole| hole.explanation.is_none())
                .take(HOLES_TOLD)
                .map(holes::span)
                .collect();
            lines.extend((*missing > 0).then(|| {
                format!(
                    "  {source} ({topic}) lacks {}, at {}",
                    count(*missing, "event"),
                    spans.join(", ")
                )
            }));
            lines.extend((*explained > 0).then(|| format!("  {source} ({topic}): the absence of {} is explained; see `counterfoil trail holes`", count(*explained, "event"))));
        }
        lines.extend((self.conflicts > 0).then(|| {
            format!("  {} with another's source and id", count(self.conflicts, "conflicting event"))
        }));
        lines.extend(self.unchecked.iter().map(|what| format!("Not checked: {what}.")));
        lines
    }
}
