//! `counterfoil trail checkpoint`, and the signing and the retention that `run` sees to.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use counterfoil::trail::{Checkpoint, Signer, Status, Trail};
use counterfoil::{Error, ErrorKind};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::commands::operator;
use crate::config::{Config, Databases};
use crate::{output, wiring};

/// How long a command without the key waits for a running signer.
const SIGNER_WAIT: Duration = Duration::from_secs(12);
/// A record that is unsigned this long after the next checkpoint was due shows that signing has stopped.
const UNSIGNED_WAIT: Duration = Duration::from_secs(60);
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

/// A checkpoint of the whole trail, or at least up to the record at `index`. Whoever has the key signs it.
pub(super) async fn current(
    config: &Config,
    trail: &Trail,
    index: Option<u64>,
) -> Result<Checkpoint> {
    let signer = config.keeping.signer(trail);
    if config.keeping.names_key
        || !signer.verifier_keys().await?.is_empty()
        || trail.checkpoint().await?.is_none()
    {
        return Ok(signer.sign().await?);
    }
    let size = match index {
        Some(index) => index + 1,
        None => trail.status().await?.size,
    };
    let started = Instant::now();
    while started.elapsed() < SIGNER_WAIT {
        if let Some(checkpoint) =
            trail.checkpoint().await?.filter(|checkpoint| checkpoint.size() >= size)
        {
            return Ok(checkpoint);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    bail!(
        "the signing key is not here, and no signer has signed the newest records; set `trail.signing_key`, \
         or take an older checkpoint from `counterfoil trail checkpoint --stored`"
    )
}

/// The trail's status, with what only the signer's own file can show.
pub(crate) async fn status(config: &Config, trail: &Trail) -> Result<Status> {
    let mut status = trail.status().await?;
    if config.keeping.names_key || status.signed.is_some() {
        match config.keeping.signer(trail).check().await {
            Err(error)
                if error.kind() == ErrorKind::Damaged
                    && !status.problems.contains(&error.to_string()) =>
            {
                status.problems.push(error.to_string());
            }
            // Only the signer's own user may read its files.
            Err(error) if error.kind() == ErrorKind::Database => return Err(error.into()),
            _ => {}
        }
    }
    // A trail that was never signed may be an embedded one that nobody means to sign.
    let has_key =
        config.keeping.signer(trail).verifier_keys().await.is_ok_and(|keys| !keys.is_empty());
    if let Some(signed) =
        status.signed.or(has_key.then_some(0)).filter(|&signed| signed < status.size)
    {
        let waited = trail
            .record(signed)
            .await?
            .recorded_at
            .duration_until(jiff::Timestamp::now())
            .as_secs();
        if waited > (UNSIGNED_WAIT + config.keeping.every.unwrap_or_default()).as_secs() as i64 {
            status.problems.push(format!(
                "a record has waited {waited} s to be signed; check that `counterfoil run` is running with the key, and see its log"
            ));
        }
    }
    Ok(status)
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
