//! From just before the commit to a subscriber, with default settings.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use counterfoil::Event;
use futures_util::StreamExt;
use sqlx::{Connection, PgConnection};

use crate::figures::Figures;
use crate::rig::{self, Rig, SUBJECT};

const IDLE: Duration = Duration::from_secs(10);

pub(super) async fn run(events: usize, runs: u32) -> Result<Figures> {
    let (rig, mut figures) = (Rig::start().await?, Figures::default());
    let relay = rig.run()?;
    let mut app = PgConnection::connect(&rig.url).await?;
    let mut subscriber = rig.client().await?.subscribe(SUBJECT).await?;
    let start = Instant::now();
    let mut commit = async |number: usize| {
        let mut tx = app.begin().await?;
        let event = Event::new("order.paid")
            .entity(format!("order/{number}"))
            .data(format!("\"{:254}\"", ""));
        counterfoil::stage(&mut tx, &event).await?;
        let at = start.elapsed();
        tx.commit().await?;
        anyhow::Ok(at)
    };
    let mut receive = async || {
        let message = tokio::time::timeout(Duration::from_secs(30), subscriber.next()).await?;
        message.map(|_| start.elapsed()).context("the subscription ended")
    };
    commit(0).await?;
    receive().await?;

    for _ in 0..runs {
        let write = async {
            let (mut ticks, mut times) =
                (tokio::time::interval(Duration::from_millis(5)), Vec::new());
            for number in 0..events {
                ticks.tick().await;
                times.push(commit(number).await?);
            }
            anyhow::Ok(times)
        };
        let read = async {
            let mut times = Vec::new();
            for _ in 0..events {
                times.push(receive().await?);
            }
            anyhow::Ok(times)
        };
        let (committed, received) = tokio::try_join!(write, read)?;
        // The first tenth wakes the relay from its idle poll, which is measured below.
        let mut waits: Vec<_> = received
            .iter()
            .zip(&committed)
            .skip(events / 10)
            .map(|(&end, &start)| end - start)
            .collect();
        waits.sort();
        figures.add_time("at 200/s, median", waits[waits.len() / 2]);
        figures.add_time("at 200/s, 99th percentile", waits[waits.len() * 99 / 100]);

        tokio::time::sleep(Duration::from_secs(1)).await;
        let before = rig::processor_time(&relay)?;
        tokio::time::sleep(IDLE).await;
        figures.add(
            "idle relay, % of a core",
            (rig::processor_time(&relay)? - before).div_duration_f64(IDLE) * 100.0,
        );
        let committed = commit(0).await?;
        figures.add_time("first event after being idle", receive().await? - committed);
    }
    Ok(figures)
}
