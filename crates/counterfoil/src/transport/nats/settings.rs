//! A consumer's settings: those that we make it with, those that would lose messages, and its limits on a pull.

use std::time::Duration;

use serde_json::{Value, json};

/// After this, what a reader holds goes to another even without a rewind.
const ACK_WAIT: Duration = Duration::from_secs(30);

/// The settings of a new consumer.
pub(super) fn ours(name: &str, pattern: &str) -> Value {
    json!({
        "durable_name": name,
        "filter_subject": pattern,
        "deliver_policy": "all",
        "ack_policy": "explicit",
        "ack_wait": ACK_WAIT.as_nanos() as u64,
        "max_deliver": -1,
        // Readers bound what they hold, and a dead one must not stall the rest.
        "max_ack_pending": -1,
    })
}

/// The setting that an existing consumer lacks, if it would skip or lose messages.
pub(super) fn unfit(config: &Value, pattern: &str) -> Option<String> {
    let filters =
        config["filter_subject"] == pattern || config["filter_subjects"] == json!([pattern]);
    let needs = [
        (filters, &*format!("the filter subject {pattern}")),
        (config["deliver_subject"].is_null(), "to be a pull consumer"),
        (config["ack_policy"] == "explicit", "explicit acknowledgements"),
        (config["max_deliver"].as_i64().is_none_or(|most| most < 0), "unlimited deliveries"),
        (config["headers_only"] != true, "to deliver bodies"),
    ];
    needs.into_iter().find(|(met, _)| !met).map(|(_, setting)| setting.to_owned())
}

/// The most that one pull may ask for. The server refuses a pull that asks for more, and puts
/// its own `max_request_batch` into every consumer, also ours.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) messages: usize,
    pub(super) bytes: usize,
    pub(super) wait: Duration,
}

impl Limits {
    /// These limits, lowered to those of a consumer.
    pub(super) fn within(self, config: &Value) -> Limits {
        let limit =
            |name: &str| config[name].as_u64().filter(|&limit| limit > 0).unwrap_or(u64::MAX);
        // A pull for more than `max_ack_pending` is taken, but then waits until it expires.
        let messages = limit("max_batch").min(limit("max_ack_pending"));
        Limits {
            messages: messages.min(self.messages as u64) as usize,
            bytes: limit("max_bytes").min(self.bytes as u64) as usize,
            wait: Duration::from_nanos(limit("max_expires")).min(self.wait),
        }
    }
}
