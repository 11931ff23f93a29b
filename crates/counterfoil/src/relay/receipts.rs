//! Stages the receipts of transactions that changed a table watched with receipts.
//!
//! The trigger lists the batch in the writer's transaction, so a listed batch is whole. Its
//! receipt is staged in the transaction that takes it off the list, so there is exactly one.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::sealer::View;
use crate::capture::receipt_of;
use crate::logging::Throttle;
use crate::store::{Due, Session, StagedReceipt};
use crate::trouble::Trouble;
use crate::{Database, ErrorKind, Result};

const AT_ONCE: usize = 200;
/// The least pause after a pass that found receipts, and after one that found none.
const BUSY_PAUSE: Duration = Duration::from_millis(20);
const IDLE_PAUSE: Duration = Duration::from_millis(200);

pub(super) async fn run(database: Database, mut view: watch::Receiver<View>) -> Result<()> {
    let mut trouble = Trouble::new(&database, "stage receipts");
    let damaged = Throttle::default();
    loop {
        view.mark_unchanged();
        let Some(pause) = trouble.absorb(pass(&database, &damaged).await).await? else { continue };
        tokio::time::sleep(pause).await;
        // A listed batch comes with new events.
        if view.changed().await.is_err() {
            return Ok(());
        }
    }
}

/// Goes through the list once, and returns how long to pause.
async fn pass(database: &Database, damaged: &Throttle) -> Result<Duration> {
    let mut session = database.session().await?;
    let started = Instant::now();
    let mut due = session.due_receipts(&Due::default(), AT_ONCE).await?;
    // An old snapshot keeps the list's deleted rows, and makes the search slow.
    let least = if due.is_empty() { IDLE_PAUSE } else { BUSY_PAUSE };
    let pause = (started.elapsed() * 20).clamp(least, Duration::from_secs(5));
    while let Some(last) = due.last().cloned() {
        let mut receipts = Vec::new();
        for due in &due {
            receipts.extend(make(&mut session, due, damaged).await?);
        }
        if !receipts.is_empty() {
            session.stage_due(receipts).await?;
            database.nudge();
        }
        due = session.due_receipts(&last, AT_ONCE).await?;
    }
    Ok(pause)
}

async fn make(
    session: &mut Session,
    due: &Due,
    damaged: &Throttle,
) -> Result<Option<StagedReceipt>> {
    match receipt_of(session, &due.batch).await {
        Ok(Some(receipt)) => return receipt.staged(&due.topic).map(Some),
        Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
        _ => {}
    }
    // If it is no longer due, another relay has staged it and the changes are pruned.
    if session.give_up_receipt(due).await?
        && let Some(receipts) = damaged.admit(1)
    {
        tracing::error!(
            batch = due.batch,
            receipts,
            "a receipt cannot be made, because its changes were altered outside Counterfoil"
        );
    }
    Ok(None)
}
