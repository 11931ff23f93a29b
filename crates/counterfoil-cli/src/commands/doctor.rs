//! `counterfoil doctor`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use counterfoil::doctor::{Doctor, Finding, Level};
use counterfoil::relay::Relay;
use counterfoil::trail::Trail;
use counterfoil::transport::{Endpoint, Input};
use counterfoil::{Database, Error, ErrorKind, Setup};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture, join_all};
use serde::Serialize;
use serde_json::json;

use crate::config::{self, Config};
use crate::{output, wiring};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long the checks may take. They all run at once
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = crate::time::duration)]
    timeout: Duration,
}

/// A part of the config, and its checks.
type Part<'a> = (String, LocalBoxFuture<'a, Vec<Finding>>);

#[derive(Serialize)]
struct Line {
    part: String,
    #[serde(flatten)]
    finding: Finding,
}

pub(super) async fn run(Args { timeout }: Args, config: &Config, json: bool) -> Result<ExitCode> {
    let outbox = config.database.as_deref().map(|url| Doctor::new(url.trim())).transpose()?;
    let separate = config.separate_trail().map(|url| Doctor::new(url.trim())).transpose()?;
    let examined = parts(config, outbox.as_ref(), separate.as_ref()).into_iter();
    let examined = examined.map(|(part, checks)| async move {
        let findings = tokio::time::timeout(timeout, checks).await.unwrap_or_else(|_| {
            let message = format_args!("its checks did not end within {timeout:?}");
            let fix = "check that its server answers, or raise --timeout";
            vec![Finding::failure("connection", message, fix)]
        });
        Vec::from_iter(findings.into_iter().map(|finding| Line { part: part.clone(), finding }))
    });
    let lines: Vec<_> = join_all(examined).await.into_iter().flatten().collect();
    for doctor in outbox.iter().chain(&separate) {
        doctor.database().close().await;
    }

    let passed = lines.iter().all(|line| line.finding.level != Level::Failure);
    let printed = if json {
        output::json(&json!({ "ok": passed, "findings": lines }))
    } else {
        print(&lines)
    };
    output::verdict(printed, passed)
}

fn parts<'a>(
    config: &'a Config,
    outbox: Option<&'a Doctor>,
    separate: Option<&'a Doctor>,
) -> Vec<Part<'a>> {
    let trail =
        separate.or(outbox).filter(|_| config.trail_database.is_some()).map(Doctor::database);
    let mut parts: Vec<Part<'a>> = Vec::new();
    if let Some(doctor) = outbox {
        parts.push(("database".into(), doctor.examine(&config.setup).boxed_local()));
        parts.push(("outbox".into(), examine_outbox(config, doctor.database()).boxed_local()));
        for (name, destination) in &config.destinations {
            let checks = examine_destination(name, destination, doctor.database(), trail);
            parts.push((format!("destinations.{name}"), checks.boxed_local()));
        }
    }
    if let Some(doctor) = separate {
        let checks = async { doctor.examine(&Setup::new()).await };
        parts.push(("trail.database".into(), checks.boxed_local()));
    }
    if let Some(trail) = trail {
        let signer = config.keeping.signer(&Trail::new(trail));
        parts.push(("trail".into(), async move { signer.examine().await }.boxed_local()));
    }
    for (name, input) in &config.inputs {
        parts.push((format!("trail.inputs.{name}"), examine_input(input.endpoint()).boxed_local()));
    }
    if let Some(http) = &config.http {
        parts.push(("http".into(), async { http.examine() }.boxed_local()));
    }
    parts
}

async fn examine_outbox(config: &Config, database: &Database) -> Vec<Finding> {
    // A wrong setting is reported with its destination, and an outage or a missing schema with the database.
    let Ok(outbox) = wiring::outbox(config, database) else { return Vec::new() };
    let mut findings = match outbox.examine().await {
        Err(error) if error.kind() == ErrorKind::Schema => Vec::new(),
        Err(error) if error.kind() == ErrorKind::Database => {
            let message = format_args!("its topics and relays were not checked: {error}");
            vec![Finding::warning("topics", message, "fix the database first")]
        }
        Err(error) => vec![Finding::of_error("topics", error, "see `counterfoil status`")],
        Ok(findings) => findings,
    };
    if config.destinations.is_empty() && config.inputs.is_empty() {
        let message = "the config has no destination, so `run` delivers nothing";
        findings.push(Finding::warning("config", message, "add a [destinations.NAME]"));
    }
    findings
}

async fn examine_destination(
    name: &str,
    destination: &config::Destination,
    outbox: &Database,
    trail: Option<&Database>,
) -> Vec<Finding> {
    let mut findings = destination.endpoint().examine_files();
    match wiring::add_destination(Relay::new(outbox), name, destination, trail) {
        Err(error) => findings.push(misconfigured(error)),
        Ok(_) if !destination.settings().enabled => {
            let message = "it is disabled, so its events are kept and nothing is sent";
            findings.push(Finding::warning(
                "config",
                message,
                "remove `enabled = false` when it is back",
            ));
        }
        Ok(relay) => {
            findings.push(Finding::ok("config", "its settings are valid"));
            findings.extend(relay.examine().await);
        }
    }
    findings
}

async fn examine_input(endpoint: Endpoint) -> Vec<Finding> {
    let examined =
        wiring::with_input!(&endpoint, |mut input| async move { input.examine().await }.boxed());
    let checks = examined.unwrap_or_else(|error| -> BoxFuture<'_, _> {
        async { vec![misconfigured(error)] }.boxed()
    });
    [endpoint.examine_files(), checks.await].concat()
}

fn misconfigured(error: Error) -> Finding {
    Finding::of_error("config", error, "correct it in the config")
}

fn print(lines: &[Line]) -> Result<()> {
    for part in lines.chunk_by(|a, b| a.part == b.part) {
        output::line(output::printable(&part[0].part))?;
        for Line { finding: Finding { check, level, message, fix, .. }, .. } in part {
            let level = match level {
                Level::Ok => "ok",
                Level::Warning => "warn",
                Level::Failure => "FAIL",
            };
            output::line(format_args!("  {level:<4}  {check}: {message}"))?;
            fix.iter().try_for_each(|fix| output::line(format_args!("        fix: {fix}")))?;
        }
    }
    let count = |level| lines.iter().filter(|line| line.finding.level == level).count() as u64;
    output::line(format_args!(
        "\n{}, {}.",
        output::count(count(Level::Failure), "failure"),
        output::count(count(Level::Warning), "warning")
    ))
}
