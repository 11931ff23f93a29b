//! Getting a current checkpoint, and noticing that signing has stopped.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use counterfoil::ErrorKind;
use counterfoil::trail::{Checkpoint, Status, Trail};

use crate::config::Config;

/// How long a command without the key waits for a running signer.
const SIGNER_WAIT: Duration = Duration::from_secs(12);
/// A record that is unsigned this long after the next checkpoint was due shows that signing has stopped.
const UNSIGNED_WAIT: Duration = Duration::from_secs(60);

/// A checkpoint of the whole trail, or at least up to the record at `index`. Whoever has the key signs it.
pub(crate) async fn current(
    config: &Config,
    trail: &Trail,
    index: Option<u64>,
) -> Result<Checkpoint> {
    let signer = config.keeping.signer(trail);
    let mut refusal = None;
    if config.keeping.names_key
        || !signer.verifier_keys().await?.is_empty()
        || trail.checkpoint().await?.is_none()
    {
        match signer.sign().await {
            // A reader's login cannot store a checkpoint, even with the key at hand.
            Err(error) if error.kind() == ErrorKind::Database => refusal = Some(error),
            signed => return Ok(signed?),
        }
    }
    let size = match index {
        Some(index) => index + 1,
        None => trail.size().await?,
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
    if let Some(refusal) = refusal {
        return Err(refusal.into());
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
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let error = error.to_string();
                if !status.problems.iter().any(|problem| problem.contains(&error)) {
                    status.problems.push(error);
                }
                status.damaged = true;
            }
            // Only the signer's own user may read its files.
            Err(error) if error.kind() == ErrorKind::Database => return Err(error.into()),
            _ => {}
        }
    }
    // A trail that was never signed may be an embedded one that nobody means to sign.
    let has_key =
        config.keeping.signer(trail).verifier_keys().await.is_ok_and(|keys| !keys.is_empty());
    let patience = UNSIGNED_WAIT + config.keeping.every.unwrap_or_default();
    if let Some(waited) = status.oldest_unsigned_seconds
        && waited > patience.as_secs_f64()
        && (has_key || status.signed.is_some())
        && status.signer_error.is_none()
    {
        status.problems.push(format!(
            "a record has waited {waited:.0} s to be signed; check that `counterfoil run` is running with the key"
        ));
    }
    Ok(status)
}
