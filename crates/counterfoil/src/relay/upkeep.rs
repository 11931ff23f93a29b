//! Slow work in the background: pruning, and the sweep that checks sealing.

use std::time::Duration;

use crate::outbox::Pruner;
use crate::trouble::Trouble;
use crate::{Database, Result};

const SWEEP_ROWS: usize = 10_000;

pub(super) async fn run(database: Database, retention: Duration) -> Result<()> {
    let mut trouble = Trouble::new(&database, "prune");
    let mut pruner = Pruner::new(database.clone());
    let mut sweep_from = 0;
    loop {
        let round = async {
            // This also stops a relay whose database a newer release has migrated.
            database.session().await?.settings().await?;
            sweep_from = sweep(&database, sweep_from).await?;
            pruner.round(retention, Duration::from_secs(5), None).await
        };
        let round = round.await;
        if trouble.absorb(round).await?.is_some_and(|round| round.finished) {
            tokio::time::sleep(retention.clamp(Duration::from_secs(1), Duration::from_secs(5)))
                .await;
        }
    }
}

/// Checks that some rows which sealing has passed are in a batch, and returns where to go on.
async fn sweep(database: &Database, from: i64) -> Result<i64> {
    let mut session = database.session().await?;
    // Rows commit in order there, so sealing cannot pass one, and it forgets old seals as it goes.
    if database.has_one_writer() {
        return Ok(0);
    }
    let sealed_to = session.sealed_to().await?;
    let seqs = session.seqs_between(from, sealed_to, SWEEP_ROWS).await?;
    let located = session.locate(&seqs).await?;
    let suspects: Vec<_> = seqs.iter().copied().filter(|seq| !located.contains_key(seq)).collect();
    let strays = session.sweep(&suspects).await?;
    if strays > 0 {
        tracing::warn!(
            events = strays,
            "the sweep found committed events that had no position; they get one now"
        );
    }
    session.prune_seals().await?;
    Ok(seqs.get(SWEEP_ROWS - 1).map_or(0, |last| last + 1))
}
