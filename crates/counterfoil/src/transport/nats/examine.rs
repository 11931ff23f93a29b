//! Examines a server and the streams that take a subject. It makes no stream and no consumer.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::connection::{Connection, Failure};
use super::server::Servers;
use super::{stream, subjects};
use crate::doctor::Finding;
use crate::transport::examine::{risk, unreachable};
use crate::transport::{Subject, Traffic};

/// A relay that is replaced sends again within its lease and a timeout, which this covers.
const MIN_DUPLICATE_WINDOW_NS: i64 = 30_000_000_000;

#[derive(Deserialize)]
struct Info {
    config: Config,
    state: State,
}

/// A limit that is not above 0 is none.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    name: String,
    storage: String,
    retention: String,
    discard: String,
    persist_mode: String,
    num_replicas: i64,
    max_age: i64,
    max_bytes: i64,
    max_msgs: i64,
    max_msgs_per_subject: i64,
    discard_new_per_subject: bool,
    max_msg_size: i64,
    duplicate_window: i64,
    no_ack: bool,
    sealed: bool,
}

#[derive(Deserialize)]
struct State {
    messages: i64,
    bytes: i64,
    consumer_count: i64,
}

pub(super) async fn destination(
    servers: &Servers,
    subject: &Subject,
    traffic: &Traffic,
) -> Vec<Finding> {
    let pattern = |subject: String| subjects::of_template(&subject.replace('*', "{}"));
    let patterns = traffic.subjects(subject).into_iter().filter_map(pattern).collect();
    let mut findings = examine(servers, patterns, traffic).await;
    findings.extend(traffic.unconfirmed());
    findings
}

pub(super) async fn input(servers: &Servers, pattern: &str) -> Vec<Finding> {
    examine(servers, [pattern.to_owned()].into(), &Traffic::of_input()).await
}

async fn examine(servers: &Servers, patterns: BTreeSet<String>, traffic: &Traffic) -> Vec<Finding> {
    let connection = match Connection::open(servers).await {
        Ok(connection) => connection,
        Err(failure) => return vec![unreachable(failure)],
    };
    let mut findings =
        vec![Finding::ok("connection", format_args!("NATS at {}", servers.describe()))];
    match streams(&connection, patterns, traffic, &mut findings).await {
        Ok(()) => {}
        // A user who may only publish cannot look, and need not.
        Err(failure @ Failure::Refused(_)) => findings.push(risk(
            format_args!("the stream's settings cannot be read: {failure}"),
            "allow $JS.API.STREAM.NAMES and $JS.API.STREAM.INFO.*, or check the stream yourself",
        )),
        Err(failure) => {
            findings.push(Finding::failure(
                "connection",
                failure,
                "turn JetStream on for this account",
            ));
        }
    }
    // Only now, after an answer, is it the account's own.
    findings.insert(1, traffic.size("the server's max_payload", connection.max_payload() as u64));
    findings
}

async fn streams(
    connection: &Connection,
    patterns: BTreeSet<String>,
    traffic: &Traffic,
    findings: &mut Vec<Finding>,
) -> Result<(), Failure> {
    let mut names = BTreeSet::new();
    for pattern in patterns {
        let takers = stream::taking(connection, &pattern).await?;
        if takers.is_empty() {
            let message = format_args!("no stream takes {pattern} yet; `run` makes one on disk");
            findings.push(Finding::ok("durability", message));
        }
        names.extend(takers);
    }
    for name in names {
        let info: Info = connection.call(format!("STREAM.INFO.{name}"), &Value::Null).await?;
        let fine = format_args!("the stream {name} is on disk and replicated, and trims nothing");
        findings.extend(Finding::ok("durability", fine).unless(problems(&info, traffic)));
        if let Ok(limit @ 1..) = info.config.max_msg_size.try_into() {
            findings.push(traffic.size(format_args!("max_msg_size of the stream {name}"), limit));
        }
    }
    Ok(())
}

fn problems(Info { config, state }: &Info, traffic: &Traffic) -> Vec<Finding> {
    let stream = |what: &str| format!("the stream {} {what}", config.name);
    let is_near = |used: i64, limit: i64| limit > 0 && used >= limit - limit / 10;
    let refuses = config.discard == "new";
    let problems = [
        (config.no_ack || config.sealed).then(|| {
            let message = stream("is sealed or has no_ack, so it acknowledges nothing");
            Finding::failure("durability", message, "give the subject to another stream")
        }),
        (config.storage == "memory").then(|| {
            traffic.loss(
                stream("is in memory, so a restart empties it"),
                "make it again with storage \"file\"",
            )
        }),
        (config.persist_mode == "async").then(|| {
            traffic.loss(
                stream("acknowledges before it writes, so a crash loses its last messages"),
                "make it again without persist_mode \"async\"",
            )
        }),
        (config.retention == "interest" && state.consumer_count == 0).then(|| {
            traffic.loss(
                stream("keeps messages only for its consumers, and has none"),
                "make its consumers first, or make it again with retention \"limits\"",
            )
        }),
        (config.num_replicas < 2).then(|| {
            risk(
                stream("has one replica, so it is lost with that server's disk"),
                "run a cluster, and set num_replicas to 3",
            )
        }),
        (!refuses && (config.max_bytes > 0 || config.max_msgs > 0)).then(|| {
            risk(
                stream("drops its oldest messages at its limits, read or not"),
                "set discard to \"new\"",
            )
        }),
        (config.max_msgs_per_subject > 0 && !config.discard_new_per_subject).then(|| {
            risk(
                stream("drops a subject's oldest messages, read or not"),
                "remove max_msgs_per_subject",
            )
        }),
        (config.max_age > 0).then(|| {
            risk(
                stream(&format!(
                    "drops messages after {} s, read or not",
                    config.max_age / 1_000_000_000
                )),
                "remove max_age, or keep it well above a reader's longest outage",
            )
        }),
        (refuses
            && (is_near(state.bytes, config.max_bytes)
                || is_near(state.messages, config.max_msgs)))
        .then(|| {
            risk(
                stream("is over 90% full, and refuses events when it is full"),
                "raise max_bytes and max_msgs, or purge what has been read",
            )
        }),
        (config.duplicate_window < MIN_DUPLICATE_WINDOW_NS).then(|| {
            risk(
                stream("has a duplicate window under 30 s, so a resend may be stored twice"),
                "set duplicate_window to 2 minutes",
            )
        }),
    ];
    problems.into_iter().flatten().collect()
}
