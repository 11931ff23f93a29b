//! The signing and the retention that `run` sees to.

use std::time::Duration;

use anyhow::{Context, Result};
use counterfoil::Error;
use counterfoil::trail::{Signer, Trail};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Databases};
use crate::wiring;

/// How long a stop waits for the last checkpoint.
const STOP_GRACE: Duration = Duration::from_secs(2);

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
