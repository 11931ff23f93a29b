//! A backlog and then a steady flow, while a report's old snapshot keeps every dead row alive.

use std::time::Duration;

use anyhow::{Result, ensure};
use sqlx::{Connection, Executor, PgConnection};

use super::latency;
use crate::arena::{Arena, Work};
use crate::contender::Contender;
use crate::figures::Figures;

/// A relay that deletes its rows slows down with each batch, and would take many minutes.
const SKIP_LOCKED_LIMIT: Duration = Duration::from_secs(30);

pub(super) async fn run(arena: &mut Arena, who: Contender, work: Work) -> Result<Figures> {
    let mut turn = arena.turn(who, work).await?;
    let mut report = PgConnection::connect(&turn.rig.url).await?;
    if who != Contender::NoSnapshot {
        report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await?;
    }
    let limit = if who == Contender::SkipLocked { SKIP_LOCKED_LIMIT } else { Duration::MAX };
    let (mut figures, arrived) = turn.drain_for(limit).await?;
    figures.add("events timed", arrived as f64);
    if arrived < work.events {
        // The rest become dead rows, as if it had relayed them. The lock waits for its last batch.
        turn.rig.sql("BEGIN; LOCK outbox; DELETE FROM outbox; COMMIT").await?;
    }
    figures.0.extend(latency::measure(&turn, work.events.min(2 * latency::EVENTS)).await?.0);

    let held = "SELECT count(*) FROM pg_stat_activity
                WHERE state = 'idle in transaction' AND backend_xmin IS NOT NULL";
    ensure!(
        who == Contender::NoSnapshot || turn.rig.sql(held).await? != "0",
        "no snapshot was held"
    );
    Ok(figures)
}
