//! The demo's second part: `run` for the tasks service, with its console, while all three services go on working.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use clap::Parser;
use counterfoil::capture::{Capture, Watch};
use counterfoil::trail::Trail;
use counterfoil_testkit::workload::{self, SERVICES, Step};
use futures_util::future::{pending, try_join_all};
use sqlx::{Connection, SqliteConnection};
use tokio::net::TcpListener;

use super::{WORKFLOWS, commit, event, open, relay, url};
use crate::Cli;

/// The service whose console is shown.
const TASKS: usize = 2;
const TENANTS: [&str; 2] = ["acme", "globex"];
/// Billing refuses the submission of every so many tasks, and takes it when it is retried.
const REFUSED_EVERY: usize = 100;

/// A table that is audited by `watch`. Its rows are the entities `task/1`, `task/2` and so on.
const CREATE_TASK: &str = "CREATE TABLE task (id integer PRIMARY KEY, state text, assignee text)";
const CHANGE_TASK: &str = "
    INSERT INTO counterfoil_context (actor, tenant, correlation_id) VALUES ($1, $2, $3);
    INSERT INTO task VALUES ($4, $5, CASE $5 WHEN 'assigned' THEN 'inspector' WHEN 'submitted' THEN 'approver' END)
      ON CONFLICT (id) DO UPDATE SET state = excluded.state, assignee = excluded.assignee;
    DELETE FROM counterfoil_context";

/// Runs until a signal.
pub(super) async fn run(folder: &Path, listen: &str) -> Result<()> {
    let billing = TcpListener::bind("127.0.0.1:0").await?;
    let mut config = toml::Table::new();
    config.insert("database".into(), url(folder, SERVICES[TASKS]).into());
    let (audit, hook) = (url(folder, "audit"), format!("http://{}/", billing.local_addr()?));
    config.extend(toml::toml! {
        trail.database = audit
        destinations.trail = { url = "trail:", topics = ["audit"] }
    });
    if let Some(destinations) =
        config["destinations"].as_table_mut().filter(|_| cfg!(feature = "webhook"))
    {
        destinations.extend(toml::toml! { billing = { url = hook, topics = ["audit"] } });
    }
    let file = folder.join("counterfoil.toml");
    std::fs::write(&file, config.to_string())?;

    let mut connections = Vec::new();
    for service in SERVICES {
        connections.push(SqliteConnection::connect(&url(folder, service)).await?);
    }
    sqlx::query(CREATE_TASK).execute(&mut connections[TASKS]).await?;
    let tasks = open(folder, SERVICES[TASKS]).await?;
    Capture::new(&tasks).watch(&Watch::new("task")).await?;
    tasks.close().await;

    let trail = Trail::new(&open(folder, "audit").await?);
    let other_relays = SERVICES[..TASKS].iter().map(async |service| {
        anyhow::Ok(relay(&open(folder, service).await?, &trail)?.run(pending()).await?)
    });
    let file = file.to_str().context("the folder's name is not UTF-8")?;
    let Cli { global, command } = Cli::parse_from([
        "counterfoil",
        "run",
        &format!("--config={file}"),
        &format!("--listen={listen}"),
    ]);
    tokio::select! {
        ran = Box::pin(command.run(&global)) => ran.map(drop),
        failed = try_join_all(other_relays) => failed.map(drop),
        failed = work(connections) => failed,
        failed = bill(billing) => failed,
    }
}

async fn work(mut connections: Vec<SqliteConnection>) -> Result<()> {
    for number in WORKFLOWS + 1.. {
        let tenant = TENANTS[number % TENANTS.len()];
        for step @ Step { service, actor, correlation_id, state, .. } in &workload::workflow(number)
        {
            let mut tx = connections[*service].begin().await?;
            if step.entity.starts_with("task/") {
                let change = sqlx::query(CHANGE_TASK).bind(actor).bind(tenant).bind(correlation_id);
                change.bind(number as i64).bind(state).execute(&mut *tx).await?;
            }
            commit(tx, step, event(step).tenant(tenant)).await?;
            // Busier and quieter spells, so that the charts have a shape.
            let pause_ms = 220.0 + 140.0 * (number as f64 / 3.0).cos();
            tokio::time::sleep(Duration::from_millis(pause_ms as u64)).await;
        }
    }
    Ok(())
}

/// A webhook's receiver.
async fn bill(listener: TcpListener) -> Result<()> {
    let refused = Arc::new(Mutex::new(HashSet::new()));
    let answer = async move |headers: HeaderMap| {
        let text =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let task =
            text("ce-subject").strip_prefix("task/").and_then(|task| task.parse::<usize>().ok());
        let task = task.filter(|task| {
            task % REFUSED_EVERY == WORKFLOWS + 1 && text("ce-type") == "task.submitted"
        });
        match task.is_some_and(|task| refused.lock().is_ok_and(|mut refused| refused.insert(task)))
        {
            true => StatusCode::UNPROCESSABLE_ENTITY,
            false => StatusCode::NO_CONTENT,
        }
    };
    Ok(axum::serve(listener, post(answer).into_make_service()).await?)
}
