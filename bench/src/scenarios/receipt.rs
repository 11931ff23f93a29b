//! One statement that updates a very large table, and the relay's receipt for it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sqlx::{Connection, Executor, PgConnection};

use super::watching::create;
use crate::figures::Figures;
use crate::rig::Rig;
use crate::usage::peak_memory;

pub(super) async fn run(rows: usize) -> Result<Figures> {
    let (rig, mut figures) = (Rig::start().await?, Figures::default());
    rig.sql(&create("tasks", rows)).await?;
    rig.counterfoil(&["watch", "tasks", "--receipts", "receipts"]).await?;

    // It can take longer than the rig waits for a statement.
    let (mut writer, started) = (PgConnection::connect(&rig.url).await?, Instant::now());
    writer.execute("UPDATE tasks SET state = 'closed', updated_at = now()").await?;
    figures.add("captured, rows/s", rows as f64 / started.elapsed().as_secs_f64());

    let (started, mut relay) = (Instant::now(), rig.run()?);
    while rig.sql("SELECT count(*) FROM counterfoil.due_receipts").await?.trim() != "0" {
        ensure!(started.elapsed() < Duration::from_secs(900), "no receipt came");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    figures.add_time("to the receipt, while delivering the changes", started.elapsed());
    ensure!(rig.arrived(rows).await? == rows);
    figures.add("the relay's peak MB", peak_memory(&relay)?);
    relay.terminate().await?;

    let counts =
        "SELECT data::json -> 'auditRecordCount' FROM counterfoil.events WHERE topic = 'receipts'";
    ensure!(rig.sql(counts).await?.trim() == rows.to_string(), "the receipt is wrong");
    Ok(figures)
}
