//! `counterfoil trail holes` and `trail explain`.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use counterfoil::trail::{Arrivals, Sent, Trail};
use serde_json::json;

use crate::commands::who::By;
use crate::config::Config;
use crate::operations::holes::{self, feeders, sent, span};
use crate::output::{self, cell};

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
    #[command(flatten)]
    by: By,
}

fn positions(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    first
        .trim()
        .parse()
        .and_then(|first| Ok(first..=last.trim().parse()?))
        .map_err(|_| "write a position, or a run such as 97-99")
}

pub(super) async fn list(config: &Config, trail: &Trail, json: bool) -> Result<()> {
    let arrivals = holes::list(config, None, trail).await?;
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
    let operator = by.name();
    let (own_source, feeders) = feeders(config, None).await?;
    let (lost, sent) = ([Sent { source, topic, positions }], sent(config, &own_source, &feeders));
    let count = trail.explain(&lost, &sent, &operator, &reason).await?;
    ensure!(count > 0, "none of those positions is missing; see `counterfoil trail holes`");
    if json {
        return output::json(&json!({ "action": "explain", "count": count }));
    }
    output::line(format_args!("Put {} on record as given up.", output::count(count, "position")))
}
