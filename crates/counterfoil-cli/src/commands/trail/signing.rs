//! `counterfoil trail checkpoint`, and the signing and the retention that `run` sees to.

use std::time::Duration;

use anyhow::{Context, Result};
use counterfoil::Error;
use counterfoil::trail::{Signer, Trail};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::commands::operator;
use crate::config::{Config, Databases};
use crate::operations::signing::current;
use crate::{output, wiring};

/// How long a stop waits for the last checkpoint.
const STOP_GRACE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Sign nothing, and print the latest checkpoint in the database, which may not cover the newest records
    #[arg(long, conflicts_with = "start_over")]
    stored: bool,
    /// Go on with a new key after the old one was lost, or the database lost signed records
    #[arg(long, requires = "reason")]
    start_over: bool,
    /// Why, for the record
    #[arg(long, requires = "start_over")]
    reason: Option<String>,
    /// Who does this, for the record [default: your login name]
    #[arg(long, value_name = "NAME", env = "COUNTERFOIL_OPERATOR")]
    by: Option<String>,
}

pub(super) async fn run(args: Args, config: &Config, trail: &Trail, json: bool) -> Result<()> {
    let checkpoint = match &args.reason {
        Some(reason) => {
            config.keeping.signer(trail).start_over(&operator(args.by.as_ref()), reason).await?
        }
        None if args.stored => {
            trail.checkpoint().await?.context("the trail has never been signed")?
        }
        None => current(config, trail, None).await?,
    };
    if json { output::json(&checkpoint) } else { output::line(checkpoint.to_string().trim_end()) }
}

/// What `run` does for a trail beside feeding it.
#[derive(Clone)]
pub(crate) struct Upkeep {
    trail: Trail,
    signer: Signer,
    retention: Option<Duration>,
}

impl Upkeep {
    pub(crate) async fn new(config: &Config, databases: &Databases) -> Result<Option<Upkeep>> {
        let Some(trail) = databases.trail.as_ref().map(Trail::new) else { return Ok(None) };
        let outbox = databases.outbox.iter().filter(|_| config.keeping.has_witnesses);
        let signer = outbox.fold(config.keeping.signer(&trail), Signer::witnessed_through);
        signer.verifier_keys().await.context("`trail.signing_key`")?;
        Ok(Some(Upkeep { trail, signer, retention: config.keeping.retention }))
    }

    pub(crate) async fn run(
        self,
        stop: CancellationToken,
        finish: CancellationToken,
    ) -> Result<(), Error> {
        let ended = || async { _ = stop.run_until_cancelled(finish.cancelled()).await };
        let expiring = async {
            match self.retention {
                Some(retention) => self.trail.run_retention(retention, ended()).await,
                None => Ok(()),
            }
        };
        let signing = self.signer.run(ended()).map(Ok);
        tokio::try_join!(expiring, signing).map(drop)
    }

    /// Signs what the run has added. A run that ended by being idle also delivers that checkpoint.
    pub(crate) async fn finish(
        self,
        config: &Config,
        databases: &Databases,
        stop: &CancellationToken,
    ) -> Result<()> {
        let sign = async || {
            if let Err(error) = self.signer.sign().await {
                tracing::error!(%error, "the trail's newest records are not signed");
            }
        };
        let last_round = async {
            if let Some(retention) = self.retention {
                self.trail.expire(retention).await?;
            }
            sign().await;
            if let Some(outbox) = databases.outbox.as_ref().filter(|_| config.keeping.has_witnesses)
            {
                wiring::relay(config, outbox, databases.trail.as_ref())?.run_until_idle().await?;
            }
            Ok(())
        };
        if let Some(result) = stop.run_until_cancelled(last_round).await {
            return result;
        }
        _ = tokio::time::timeout(STOP_GRACE, sign()).await;
        Ok(())
    }
}
