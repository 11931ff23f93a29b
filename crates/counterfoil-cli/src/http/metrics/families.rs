//! Every metric, with its meaning and its labels.
//!
//! Writers and senders choose topics and sources, and applications name consumers. So a topic is
//! a label only if the config names it, a source never is, and consumers are capped.

use counterfoil::capture::{self, Watched};
use counterfoil::inbox::{self, TRAIL};
use counterfoil::outbox::{Condition, DestinationStatus, State};
use counterfoil::relay::{Counts, Meter};
use counterfoil::trail;

use super::reading::Reading;
use super::sheet::Sheet;
use crate::config::Config;

const MAX_CONSUMERS: usize = 50;
/// No name has parentheses.
const OTHER: &str = "(other)";
const NONE: &str = "(none)";

pub(super) fn sheet(config: &Config, meter: &Meter, reading: &Reading) -> Sheet {
    let Reading { databases, status: all } = reading;
    let mut sheet = Sheet::default();
    sheet
        .gauge("build_info", "Always 1, with the version as a label.")
        .add(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    sheet.gauge("healthy", "Whether status finds no problem.").all(&[], all.healthy);
    for &(database, was_read) in databases {
        sheet
            .gauge("database_up", "Whether the database could be read for this scrape.")
            .all(&[("database", database)], was_read);
    }
    for (destination, counts) in meter.read() {
        sends(&mut sheet, &destination, counts);
    }
    for status in &all.destinations {
        let mut named = config.destinations.values().flat_map(|destination| &destination.topics);
        let is_named = !status.topic.contains('*') && named.any(|topic| *topic == status.topic);
        backlog(&mut sheet, status, if is_named { &status.topic } else { OTHER });
        if let Some(name) = &status.name {
            destination(&mut sheet, name, status);
        }
    }
    for (index, status) in all.consumers.iter().enumerate() {
        consumer(&mut sheet, if index < MAX_CONSUMERS { &status.name } else { OTHER }, status);
    }
    if all.source.is_some() {
        watches(&mut sheet, &all.watches);
    }
    if let Some(status) = &all.trail {
        trail(&mut sheet, status);
        for name in config.inputs.keys().chain(status.input_errors.keys()) {
            sheet
                .gauge("input_up", "0 while an input of the trail cannot read.")
                .all(&[("input", name)], !status.input_errors.contains_key(name));
        }
    }
    sheet
}

fn sends(sheet: &mut Sheet, destination: &str, counts: Counts) {
    let labels = &[("destination", destination)];
    sheet
        .counter("delivered", "Events that this process sent and had acknowledged.")
        .add(labels, counts.delivered);
    let failures = [
        ("failed", counts.failed),
        ("rejected", counts.rejected),
        ("unavailable", counts.unavailable),
    ];
    for (reason, count) in failures {
        sheet
            .counter("publish_failures", "Sends of an event by this process that failed.")
            .add(&[labels[0], ("reason", reason)], count);
    }
    sheet
        .counter("deferred", "Sends of an event by this process that were postponed.")
        .add(labels, counts.deferred);
    sheet
        .counter(
            "resent",
            "Acknowledged events that the trail lacked and this process queued again.",
        )
        .add(labels, counts.resent);
    sheet
        .histogram("delivery_latency_seconds", "The time from staging to acknowledgement.")
        .latency(labels, counts);
}

fn backlog(sheet: &mut Sheet, status: &DestinationStatus, topic: &str) {
    let labels = &[("destination", status.name.as_deref().unwrap_or(NONE)), ("topic", topic)];
    for state in State::ALL.into_iter().filter(|&state| state != State::Delivered) {
        sheet
            .gauge("outbox_events", "Undelivered events in each state.")
            .add(&[labels[0], labels[1], ("state", state.as_str())], status.count(state));
    }
    sheet
        .gauge(
            "oldest_pending_seconds",
            "The age of the oldest pending, retrying or deferred event.",
        )
        .oldest(labels, status.oldest_pending_seconds);
    sheet.counter("retries", "Attempts that failed, on any instance.").add(labels, status.retries);
    if let Some(unconfirmed) = status.unconfirmed {
        sheet
            .gauge("unconfirmed_events", "Delivered events that the trail has not confirmed.")
            .add(labels, unconfirmed);
        sheet
            .gauge("oldest_unconfirmed_seconds", "The time since the first of those was delivered.")
            .oldest(labels, status.oldest_unconfirmed_seconds);
    }
}

fn destination(sheet: &mut Sheet, name: &str, status: &DestinationStatus) {
    let (labels, state) = (&[("destination", name)], status.state);
    sheet
        .gauge("destination_up", "0 while events wait for a destination that is unavailable.")
        .all(labels, state != Condition::Unavailable);
    sheet
        .gauge("destination_paused", "Whether it is paused or disabled.")
        .any(labels, matches!(state, Condition::Paused | Condition::Disabled));
    sheet
        .gauge("destination_unowned", "Whether no relay serves it.")
        .all(labels, status.owner.is_none());
    sheet
        .gauge("destination_halted", "Whether a deleted event stops one of its topics.")
        .any(labels, state == Condition::Halted);
    if status.unconfirmed.is_some() {
        sheet
            .gauge("confirm_up", "0 while the trail cannot be asked about its deliveries.")
            .all(labels, status.confirm_error.is_none());
    }
}

fn consumer(sheet: &mut Sheet, name: &str, status: &inbox::Status) {
    let states = [
        (State::Pending, status.pending),
        (State::RetryableFailure, status.retryable_failure),
        (State::Held, status.held),
        (State::Failed, status.failed),
        (State::DeadLettered, status.dead_lettered),
    ];
    intake(sheet, name, (status.failures, status.duplicates), &states);
    sheet
        .gauge("consumer_up", "0 while a running consumer cannot read.")
        .all(&[("consumer", name)], status.input_error.is_none());
}

/// What consumers and the trail have in common.
fn intake(
    sheet: &mut Sheet,
    name: &str,
    (failures, duplicates): (u64, u64),
    states: &[(State, u64)],
) {
    let labels = &[("consumer", name)];
    sheet
        .counter("consumer_failures", "Attempts that failed, and messages that were not events.")
        .add(labels, failures);
    sheet
        .counter("consumer_duplicates", "Events that came again and changed nothing.")
        .add(labels, duplicates);
    for (state, count) in states {
        sheet
            .gauge("inbox_messages", "Messages that a consumer has set aside, in each state.")
            .add(&[labels[0], ("state", state.as_str())], *count);
    }
}

fn watches(sheet: &mut Sheet, watches: &[Watched]) {
    use capture::Condition::{Gone, Stale, Watching};

    for (label, state) in [("watching", Watching), ("stale", Stale), ("gone", Gone)] {
        let tables = watches.iter().filter(|watched| watched.state == state).count();
        sheet
            .gauge("watched_tables", "Watched tables, by the state of their triggers.")
            .add(&[("state", label)], tables as u64);
    }
}

fn trail(sheet: &mut Sheet, status: &trail::Status) {
    let set_aside = [(State::Failed, status.bad_messages)];
    intake(sheet, TRAIL, (status.failures, status.duplicates), &set_aside);
    sheet.gauge("trail_records", "The size of the trail.").add(&[], status.size);
    sheet
        .gauge("trail_missing_events", "Positions that have not arrived although a later one has.")
        .add(&[], status.missing);
    sheet
        .gauge("trail_oldest_missing_seconds", "How long the oldest of those has been known.")
        .oldest(&[], status.oldest_missing_seconds);
    sheet
        .gauge("trail_conflicts", "Events that came with the identity of another.")
        .add(&[], status.conflicts);
    sheet
        .gauge("trail_damaged", "Whether the trail does not start with what was signed.")
        .any(&[], status.damaged);
    sheet
        .gauge("trail_unsigned_records", "Records that no checkpoint covers.")
        .add(&[], status.size.saturating_sub(status.signed.unwrap_or(0)));
    sheet
        .gauge("trail_oldest_unsigned_seconds", "The time since the first of those was stored.")
        .oldest(&[], status.oldest_unsigned_seconds);
    if status.checkpoint_age_seconds.is_some() {
        sheet
            .gauge("trail_checkpoint_age_seconds", "The time since the last checkpoint was signed.")
            .oldest(&[], status.checkpoint_age_seconds);
    }
    sheet
        .gauge("signer_up", "0 while a running signer cannot sign.")
        .all(&[], status.signer_error.is_none());
}
