//! What this config's outbox has sent to its trail, which shows the holes at a topic's end.

use anyhow::Result;
use counterfoil::outbox::{Action, DestinationStatus, Outbox};
use counterfoil::trail::{Arrivals, Hole, Sent, Trail};
use counterfoil::{Database, Paging};
use jiff::Timestamp;

use crate::config::Config;
use crate::wiring;

/// The outbox's name, and how this config's destinations that lead to its trail are doing.
///
/// It connects to the outbox only if it has to, and `open` is none.
pub(crate) async fn feeders(
    config: &Config,
    open: Option<&Database>,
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
    let database = match open {
        Some(database) => database.clone(),
        None => config.connect_outbox().await?,
    };
    let mut status = wiring::outbox(config, &database)?.status().await?;
    if open.is_none() {
        database.close().await;
    }
    status.destinations.retain(|destination| destination.name.as_ref().is_some_and(leads_here));
    Ok((status.source, status.destinations))
}

/// What those destinations have passed, where they send positions.
pub(crate) fn sent(config: &Config, source: &str, feeders: &[DestinationStatus]) -> Vec<Sent> {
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

pub(crate) fn span(Hole { first, last, .. }: &Hole) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

/// What has arrived from each source and topic, and what has not.
pub(crate) async fn list(
    config: &Config,
    outbox: Option<&Database>,
    trail: &Trail,
) -> Result<Vec<Arrivals>> {
    let (source, feeders) = feeders(config, outbox).await?;
    Ok(trail.arrivals(&sent(config, &source, &feeders)).await?)
}

/// Tells this config's trail of the discards after `since`. A discard's own event would, but only
/// through a destination that takes the default topic.
pub(crate) async fn explain_discards(
    config: &Config,
    database: &Database,
    since: Option<Timestamp>,
) -> Result<()> {
    let (source, feeders) = feeders(config, Some(database)).await?;
    let default_topic = Outbox::new(database).default_topic().await?;
    let is_untold = |Action { action, destination, .. }: &Action| {
        let mut lanes = feeders.iter().filter(|feeder| feeder.name == *destination).peekable();
        action == "discard"
            && lanes.peek().is_some()
            && lanes.all(|lane| lane.topic != default_topic)
    };
    let (mut discards, mut paging) = (Vec::new(), Paging::default());
    while !feeders.is_empty() {
        let mut page = Outbox::new(database).actions(&paging).await?;
        let newer = page.items.iter().take_while(|action| action.at > since).count();
        paging.after = page.next.filter(|_| newer == page.items.len());
        discards.extend(page.items.drain(..newer).filter(is_untold));
        if paging.after.is_none() {
            break;
        }
    }
    if discards.is_empty() {
        return Ok(());
    }
    let trail = config.connect_trail().await?;
    let told = explain(&Trail::new(&trail), &source, &discards).await;
    trail.close().await;
    told
}

async fn explain(trail: &Trail, source: &str, discards: &[Action]) -> Result<()> {
    for Action { operator, details, .. } in discards {
        let ranges: Vec<[u64; 2]> = serde_json::from_value(details["positions"].clone())?;
        let topic = details["topic"].as_str().unwrap_or_default();
        let lost = ranges.iter().map(|&[first, last]| Sent {
            source: source.into(),
            topic: topic.into(),
            positions: first..=last,
        });
        let lost: Vec<_> = lost.collect();
        let reason = format!("discarded: {}", details["reason"].as_str().unwrap_or_default());
        trail.explain(&lost, &lost, operator, &reason).await?;
    }
    Ok(())
}
