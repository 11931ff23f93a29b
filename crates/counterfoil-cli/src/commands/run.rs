//! `counterfoil run`.

use anyhow::{Context, Result};
use counterfoil::Setup;
use counterfoil::trail::Trail;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::trail::signing::Upkeep;
use crate::config::Config;
use crate::http::Server;
use crate::wiring;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Refuse a database that needs a migration, instead of applying it
    #[arg(long)]
    no_migrate: bool,
    /// Exit when nothing is left to do. An outage or a retry is waited for
    #[arg(long)]
    until_idle: bool,
}

pub(super) async fn run(args: Args, config: &Config) -> Result<()> {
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
    let server = match config.http.clone() {
        Some(settings) => {
            Some(Server::bind(settings, databases.trail.as_ref().map(Trail::new)).await?)
        }
        None => None,
    };
    if args.no_migrate {
        for (database, setup) in
            [(&databases.outbox, &config.setup), (&databases.trail, &Setup::new())]
        {
            if let Some(database) = database {
                database.check(setup).await?;
            }
        }
    } else if stop.run_until_cancelled(config.migrate(&databases)).await.transpose()? == Some(true)
    {
        tracing::info!("migrated the database");
    }
    if config.destinations.is_empty() && config.inputs.is_empty() {
        tracing::warn!("the config has no [destinations.NAME], so this process delivers nothing");
    }
    tracing::info!(
        destinations = config.destinations.len(),
        inputs = config.inputs.len(),
        "running"
    );

    let _serving = JoinSet::from_iter(server.map(Server::serve));
    let mut parts = JoinSet::from_iter(inputs.into_iter().flatten());
    parts.extend(upkeep.clone().map(|upkeep| upkeep.run(stop.clone(), finish.clone())));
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
    if let (Ok(()), Some(upkeep)) = (&result, upkeep) {
        result = upkeep.finish(config, &databases, &stop).await;
    }
    databases.close().await;
    result.inspect(|()| tracing::info!("stopped"))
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
