//! `counterfoil status`.

use std::process::ExitCode;

use anyhow::Result;
use counterfoil::capture::Watched;
use counterfoil::inbox;
use counterfoil::outbox::DestinationStatus;

use crate::config::Config;
use crate::operations::status::{self, Status};
use crate::output::{self, cell, printable};

pub(super) async fn run(config: &Config, json: bool) -> Result<ExitCode> {
    let databases = config.connect().await?;
    let status = status::read(config, &databases).await?;
    databases.close().await;
    let printed = if json { output::json(&status) } else { print(&status) };
    output::verdict(printed, status.healthy)
}

fn print(status: &Status) -> Result<()> {
    let of = status.source.as_ref().map(|source| format!(": {source}")).unwrap_or_default();
    output::line(format_args!("{}{of}", if status.healthy { "Healthy" } else { "Not healthy" }))?;
    if !status.destinations.is_empty() {
        output::line("")?;
        let header = [
            "DESTINATION",
            "TOPIC",
            "STATE",
            "PENDING",
            "OLDEST",
            "RETRYING",
            "DEFERRED",
            "HELD",
            "FAILED",
            "DEAD",
            "RETRIES",
            "OWNER",
        ];
        output::table(header, status.destinations.iter().map(row))?;
    }
    if !status.consumers.is_empty() {
        output::line("")?;
        let header = [
            "CONSUMER",
            "PENDING",
            "RETRYING",
            "HELD",
            "FAILED",
            "DEAD",
            "FAILURES",
            "DUPLICATES",
            "OWNER",
        ];
        output::table(header, status.consumers.iter().map(consumer_row))?;
    }
    let mut notes = Vec::new();
    for destination in &status.destinations {
        let place = format!(
            "{} ({})",
            destination.name.as_deref().unwrap_or("no destination"),
            destination.topic
        );
        let is_told =
            |error: &&String| destination.problems.iter().any(|problem| problem.contains(*error));
        let last_error = destination.last_error.as_ref().filter(|error| !is_told(error));
        let last_error = last_error.map(|error| {
            format!("last error, at {}: {error}", output::time(destination.last_error_at))
        });
        let skipped = (destination.skipped > 0).then(|| {
            format!("it started after the first {}", output::count(destination.skipped, "event"))
        });
        let is_new =
            destination.name.is_some() && !destination.has_run && destination.problems.is_empty();
        let new = is_new.then(|| "no relay has run it yet".to_owned());
        let told = destination
            .problems
            .iter()
            .chain(&new)
            .chain(&last_error)
            .chain(&destination.holds_pruning)
            .chain(&skipped);
        notes.extend(told.map(|note| format!("{place}: {note}")));
    }
    for inbox::Status { name, problems, .. } in &status.consumers {
        notes.extend(problems.iter().map(|problem| format!("{name}: {problem}")));
    }
    for Watched { table, problems, receipts_due, .. } in &status.watches {
        let due = (*receipts_due > 0).then(|| output::count(*receipts_due, "receipt") + " due");
        let told = problems.iter().chain(&due);
        notes.extend(told.map(|note| format!("watched table {table}: {note}")));
    }
    if let Some(trail) = &status.trail {
        notes.push(format!(
            "trail: {}, {} missing, {} absorbed, {}, {} signed",
            output::count(trail.size, "record"),
            trail.missing,
            output::count(trail.duplicates, "duplicate"),
            output::count(trail.failures, "failure"),
            trail.signed.unwrap_or(0)
        ));
        notes.extend(trail.problems.iter().map(|problem| format!("trail: {problem}")));
    }
    if !notes.is_empty() {
        output::line("")?;
    }
    notes.iter().try_for_each(|note| output::line(printable(note)))
}

fn consumer_row(consumer: &inbox::Status) -> [String; 9] {
    [
        consumer.name.clone(),
        consumer.pending.to_string(),
        consumer.retryable_failure.to_string(),
        consumer.held.to_string(),
        consumer.failed.to_string(),
        consumer.dead_lettered.to_string(),
        consumer.failures.to_string(),
        consumer.duplicates.to_string(),
        cell(consumer.owner.as_ref()),
    ]
}

fn row(destination: &DestinationStatus) -> [String; 12] {
    let about = |count: u64| {
        format!("{}{count}", if destination.estimated && count > 0 { "~" } else { "" })
    };
    let oldest = destination
        .oldest_pending_seconds
        .map(|seconds| format!("{:#}", jiff::SignedDuration::from_secs(seconds as i64)));
    [
        cell(destination.name.as_ref()),
        destination.topic.clone(),
        destination.state.to_string(),
        about(destination.pending),
        cell(oldest),
        destination.retryable_failure.to_string(),
        if destination.name.is_none() {
            about(destination.deferred)
        } else {
            destination.deferred.to_string()
        },
        destination.held.to_string(),
        destination.failed.to_string(),
        destination.dead_lettered.to_string(),
        destination.retries.to_string(),
        cell(destination.owner.as_ref()),
    ]
}
