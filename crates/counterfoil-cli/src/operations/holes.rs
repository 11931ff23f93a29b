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
    let feeds = |name: &Option<String>| feeders.iter().any(|feeder| feeder.name == *name);
    let mut paging = Paging::default();
    while !feeders.is_empty() {
        let page = Outbox::new(database).actions(&paging).await?;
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
