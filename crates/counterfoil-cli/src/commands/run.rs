//! `counterfoil run`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use counterfoil::relay::Relay;
use counterfoil::trail::Trail;
use counterfoil::{Database, Error, ErrorKind, Setup};
use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::http::Server;
use crate::operations::upkeep::Upkeep;
use crate::wiring;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Refuse a database that needs a migration, instead of applying it
    #[arg(long)]
    no_migrate: bool,
    /// Exit when nothing is left to do. An outage or a retry is waited for
    #[arg(long)]
    until_idle: bool,
    /// Serve the console and the API here, such as 127.0.0.1:7171 [default: `http.listen`, if the config has [http]]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
}

pub(super) async fn run(args: Args, config: &Arc<Config>, json: bool) -> Result<()> {
    config.check_files()?;
    let (stop, finish) = (stop_on_signal()?, CancellationToken::new());
    let Some(databases) = stop.run_until_cancelled(config.connect()).await.transpose()? else {
        return Ok(());
    };

    // A wrong setting is found before anything is changed.
    let relay = databases
        .outbox
        .as_ref()
        .map(|outbox| wiring::relay(config, outbox, databases.trail.as_ref()))
        .transpose()?;
    let inputs = databases
        .trail
        .as_ref()
        .map(|trail| wiring::inputs(config, &Trail::new(trail), &stop, &finish))
        .transpose()?;
    let upkeep = Upkeep::new(config, &databases).await?;
    let meter = relay.as_ref().map(Relay::meter).unwrap_or_default();
    let server = match config.http.is_some() || args.listen.is_some() {
        true => Some(Server::bind(config, &databases, meter, args.listen.as_deref()).await?),
        false => None,
    };
    for (name, destination) in &config.destinations {
        if destination.names_trail()
            && !wiring::is_trail(&destination.url)
            && config.inputs.is_empty()
        {
            tracing::warn!(
                destination = name,
                "its `confirm` names a trail that has no input here; events are kept until another process feeds it"
            );
        }
    }
    if let Some(outbox) = &databases.outbox {
        stop.run_until_cancelled(prepare(outbox, &config.setup, args.no_migrate))
            .await
            .transpose()?;
    }
    let trail_ready = CancellationToken::new();
    let mut parts = JoinSet::new();
    if let Some(trail) = databases.trail.clone() {
        let prepared =
            stop.run_until_cancelled(prepare(&trail, &Setup::new(), args.no_migrate)).await;
        match prepared.transpose().context("`trail.database`") {
            Err(error) if config.is_trail_outage(&error) => {
                tracing::warn!(
                    error = crate::describe(&error),
                    "the trail's database is unavailable; trying again"
                );
                parts.spawn(prepare_later(
                    trail,
                    args.no_migrate,
                    stop.clone(),
                    trail_ready.clone(),
                ));
            }
            prepared => prepared.map(|_| trail_ready.cancel())?,
        }
    }
    let is_fed_by_http = server.is_some() && databases.trail.is_some();
    if config.destinations.is_empty() && config.inputs.is_empty() && !is_fed_by_http {
        tracing::warn!("the config has no [destinations.NAME], so this process delivers nothing");
    }
    tracing::info!(
        destinations = config.destinations.len(),
        inputs = config.inputs.len(),
        "running"
    );

    let stop_serving = stop.child_token();
    if let Some(server) = &server {
        server.welcome(json)?;
    }
    let serving = JoinSet::from_iter(server.map(|server| server.serve(stop_serving.clone())));
    let keeping = upkeep.clone().map(|upkeep| upkeep.run(stop.clone(), finish.clone()).boxed());
    for part in inputs.into_iter().flatten().chain(keeping) {
        let (stop, ready) = (stop.clone(), trail_ready.clone());
        parts.spawn(async move {
            if stop.run_until_cancelled(ready.cancelled()).await.is_some() {
                part.await
            } else {
                Ok(())
            }
        });
    }
    let stopping = stop.clone();
    parts.spawn(async move {
        let mut idle = Ok(());
        match (&relay, args.until_idle) {
            (Some(relay), true) => {
                relay
                    .run(async {
                        idle = stopping.run_until_cancelled(relay.idle()).await.unwrap_or(Ok(()))
                    })
                    .await?
            }
            (Some(relay), false) => relay.run(stopping.cancelled()).await?,
            (None, true) => {}
            (None, false) => stopping.cancelled().await,
        }
        // Only now does the broker have all that the trail's inputs are to wait for.
        finish.cancel();
        idle
    });
    let mut result = Ok(());
    while let Some(ended) = parts.join_next().await {
        result = result.and(ended.context("a task failed").and_then(|ended| Ok(ended?)));
        if result.is_err() {
            stop.cancel();
        }
    }
    // What the last requests have added is signed too.
    stop_serving.cancel();
    serving.join_all().await;
    if let (Ok(()), Some(upkeep)) = (&result, upkeep) {
        result = upkeep.finish(config, &databases, &stop).await;
    }
    databases.close().await;
    result.inspect(|()| tracing::info!("stopped"))
}

async fn prepare(database: &Database, setup: &Setup, no_migrate: bool) -> Result<(), Error> {
    if no_migrate {
        return database.check(setup).await;
    }
    if database.migrate(setup).await? {
        tracing::info!("migrated the database");
    }
    Ok(())
}

/// Cancels `ready` once the trail's database has come up and has its schema.
async fn prepare_later(
    trail: Database,
    no_migrate: bool,
    stop: CancellationToken,
    ready: CancellationToken,
) -> Result<(), Error> {
    let waiting = async {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            match prepare(&trail, &Setup::new(), no_migrate).await {
                Err(error) if error.kind() == ErrorKind::Database => {}
                prepared => {
                    prepared?;
                    tracing::info!("the trail's database is available again");
                    ready.cancel();
                    return Ok(());
                }
            }
        }
    };
    stop.run_until_cancelled(waiting).await.unwrap_or(Ok(()))
}

/// The first SIGINT or SIGTERM asks for a clean stop. A second one ends the process, which loses nothing either.
pub(super) fn stop_on_signal() -> Result<CancellationToken> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if stopping.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("stopping");
            stopping.cancel();
        }
    });
    Ok(stop)
}
