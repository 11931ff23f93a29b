//! `counterfoil trail holes` and `trail explain`.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use counterfoil::Paging;
use counterfoil::outbox::{Action, DestinationStatus, Outbox};
use counterfoil::trail::{Arrivals, Hole, Sent, Trail};
use jiff::Timestamp;
use serde_json::json;

use crate::config::Config;
use crate::output::{self, cell};
use crate::wiring;

#[derive(clap::Args)]
pub(crate) struct Explain {
    /// The outbox that the events were staged in
    #[arg(long)]
    source: String,
    /// Their topic
    #[arg(long)]
    topic: String,
    /// A position, or a run of them such as 97-99
    #[arg(long, value_parser = positions)]
    positions: RangeInclusive<u64>,
    /// Why they will never arrive; it is kept in the trail
    #[arg(long)]
    reason: String,
    /// Who says so, for the record [default: your login name]
    #[arg(long, value_name = "NAME", env = "COUNTERFOIL_OPERATOR")]
    by: Option<String>,
}

fn positions(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    first
        .trim()
        .parse()
        .and_then(|first| Ok(first..=last.trim().parse()?))
        .map_err(|_| "write a position, or a run such as 97-99")
}

/// The outbox's name, and how this config's destinations that lead to its trail are doing.
pub(in crate::commands) async fn feeders(
    config: &Config,
) -> Result<(String, Vec<DestinationStatus>)> {
    let leads_here = |name: &String| {
        config
            .destinations
            .get(name)
            .is_some_and(|destination| destination.leads_to_trail(&config.inputs))
    };
    if !config.destinations.keys().any(leads_here) {
        return Ok(Default::default());
    }
    let database = config.connect_outbox().await?;
    let mut status = wiring::outbox(config, &database)?.status().await?;
    database.close().await;
    status.destinations.retain(|destination| destination.name.as_ref().is_some_and(leads_here));
    Ok((status.source, status.destinations))
}

/// What those destinations have passed, where they send positions.
pub(in crate::commands) fn sent(
    config: &Config,
    source: &str,
    feeders: &[DestinationStatus],
) -> Vec<Sent> {
    let is_whole = |name: &String| {
        config.destinations.get(name).is_some_and(|destination| !destination.is_filtered())
    };
    let whole = feeders.iter().filter(|feeder| feeder.name.as_ref().is_some_and(is_whole));
    whole
        .map(|feeder| Sent {
            source: source.to_owned(),
            topic: feeder.topic.clone(),
            positions: feeder.skipped + 1..=feeder.position,
        })
        .collect()
}

pub(in crate::commands) fn span(Hole { first, last, .. }: &Hole) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

pub(super) async fn list(config: &Config, trail: &Trail, json: bool) -> Result<()> {
    let (source, feeders) = feeders(config).await?;
    let arrivals = trail.arrivals(&sent(config, &source, &feeders)).await?;
    if json {
        return output::json(&json!({ "items": arrivals }));
    }
    if arrivals.iter().all(|arrivals| arrivals.holes.is_empty()) {
        return output::line("There are no holes.");
    }
    let rows = arrivals.iter().flat_map(|Arrivals { source, topic, holes, .. }| {
        holes.iter().map(|hole| {
            let (events, state) = (
                hole.last - hole.first + 1,
                if hole.explanation.is_some() { "explained" } else { "missing" },
            );
            [
                source.clone(),
                topic.clone(),
                span(hole),
                events.to_string(),
                state.to_owned(),
                output::time(hole.since),
                cell(hole.explanation.as_ref()),
            ]
        })
    });
    output::table(["SOURCE", "TOPIC", "POSITIONS", "EVENTS", "STATE", "SINCE", "WHY"], rows)
}

pub(super) async fn explain(
    Explain { source, topic, positions, reason, by }: Explain,
    config: &Config,
    trail: &Trail,
    json: bool,
) -> Result<()> {
    let operator = crate::commands::operator(by.as_ref());
    let (own_source, feeders) = feeders(config).await?;
    let (lost, sent) = ([Sent { source, topic, positions }], sent(config, &own_source, &feeders));
    let count = trail.explain(&lost, &sent, &operator, &reason).await?;
    ensure!(count > 0, "none of those positions is missing; see `counterfoil trail holes`");
    if json {
        return output::json(&json!({ "action": "explain", "count": count }));
    }
    output::line(format_args!("Put {} on record as given up.", output::count(count, "position")))
}

/// Tells this config's trail of the discards after `since`. A discard's own event would, but only
/// through a destination that takes the default topic.
pub(in crate::commands) async fn explain_discards(
    config: &Config,
    outbox: &Outbox,
    since: Option<Timestamp>,
) -> Result<()> {
    let (source, feeders) = feeders(config).await?;
    let feeds = |name: &Option<String>| feeders.iter().any(|feeder| feeder.name == *name);
    let mut paging = Paging::default();
    while !feeders.is_empty() {
        let page = outbox.actions(&paging).await?;
        for Action { at, operator, action, destination, details, .. } in &page.items {
            if *at <= since {
                return Ok(());
            }
            let default_topic = config.default_topic.as_deref().unwrap_or("audit");
            let is_told = feeders
                .iter()
                .any(|feeder| feeder.name == *destination && feeder.topic == default_topic);
            if action != "discard" || !feeds(destination) || is_told {
                continue;
            }
            let ranges: Vec<[u64; 2]> = serde_json::from_value(details["positions"].clone())?;
            let topic = details["topic"].as_str().unwrap_or_default();
            let lost: Vec<_> = ranges
                .iter()
                .map(|&[first, last]| Sent {
                    source: source.clone(),
                    topic: topic.into(),
                    positions: first..=last,
                })
                .collect();
            let reason = format!("discarded: {}", details["reason"].as_str().unwrap_or_default());
            Trail::new(&config.connect_trail().await?)
                .explain(&lost, &lost, operator, &reason)
                .await?;
        }
        paging.after = page.next;
        if paging.after.is_none() {
            break;
        }
    }
    Ok(())
}
