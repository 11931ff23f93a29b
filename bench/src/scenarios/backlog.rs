//! A very large backlog that no relay has seen, on a server that cancels any statement after 3 s.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::figures::{Figures, MEMORY};
use crate::rig::Rig;
use crate::usage::peak_memory;

pub(super) async fn run(events: usize, runs: u32) -> Result<Figures> {
    let (rig, mut figures) = (Rig::start().await?, Figures::default());
    rig.stage(events).await?;
    rig.sql("ALTER ROLE CURRENT_USER SET statement_timeout = '3s'").await?;
    time_status(&rig, &mut figures, "all pending", events, runs).await?;

    let (started, mut relay) = (Instant::now(), rig.run()?);
    rig.arrived(1).await?;
    figures.add_time("from the start to the first event", started.elapsed());
    rig.arrived(events / 2).await?;
    let halfway = started.elapsed();
    rig.arrived(events).await?;
    figures.add("first half, events/s", events as f64 / 2.0 / halfway.as_secs_f64());
    figures.add(
        "second half, events/s",
        events as f64 / 2.0 / (started.elapsed() - halfway).as_secs_f64(),
    );
    figures.add(MEMORY, peak_memory(&relay)?);
    relay.terminate().await?;
    ensure!(rig.arrived(0).await? == events);
    time_status(&rig, &mut figures, "all delivered and retained", 0, runs).await?;

    let started = Instant::now();
    rig.counterfoil(&["outbox", "list", "--entity", "order/nowhere"]).await?;
    figures.add_time("outbox list that reads every event", started.elapsed());
    let started = Instant::now();
    rig.counterfoil(&["outbox", "prune", "--older-than", "0s"]).await?;
    figures.add("outbox prune, events/s", events as f64 / started.elapsed().as_secs_f64());
    Ok(figures)
}

async fn time_status(
    rig: &Rig,
    figures: &mut Figures,
    when: &str,
    pending: usize,
    runs: u32,
) -> Result<()> {
    for _ in 0..runs {
        let started = Instant::now();
        let status = rig.status().await?;
        figures.add_time(&format!("status, {when}"), started.elapsed());
        ensure!(status["destinations"][0]["pending"] == pending, "{status}");
    }
    Ok(())
}
