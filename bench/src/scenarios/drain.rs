//! A backlog to JetStream, timed from the start of the process to the last message in the stream.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::figures::Figures;
use crate::rig::{self, Rig, SUBJECT};
use crate::textbook;

pub(super) async fn run(events: usize, runs: u32) -> Result<Figures> {
    let mut figures = Figures::default();
    let rate = |started: Instant| events as f64 / started.elapsed().as_secs_f64();
    for _ in 0..runs {
        let rig = Rig::start().await?;
        rig.stage(events).await?;
        let (started, mut relay) = (Instant::now(), rig.run()?);
        rig.arrived(events).await?;
        let ours = rate(started);
        figures.add("Counterfoil, events/s", ours);
        figures.add("Counterfoil, peak MB", rig::peak_memory(&relay)?);
        figures.add(
            "Counterfoil, processor µs an event",
            rig::processor_time(&relay)?.as_secs_f64() * 1e6 / events as f64,
        );
        relay.terminate().await?;
        ensure!(
            rig.arrived(0).await? == events
                && rig.status().await?["destinations"][0]["pending"] == 0
        );
        drop(rig);

        let rig = Rig::start().await?;
        textbook::fill(&rig, events).await?;
        let started = Instant::now();
        textbook::drain(&rig).await?;
        let theirs = rate(started);
        ensure!(rig.arrived(0).await? == events);
        figures.add("textbook relay, events/s", theirs);
        figures.add("Counterfoil / textbook", ours / theirs);
        drop(rig);

        let rig = Rig::start().await?;
        rig.configure(&format!(
            "[trail.inputs.all]\nurl = '{}'\nsubject = '{SUBJECT}'",
            rig.nats.url()
        ))?;
        rig.stage(events).await?;
        let started = Instant::now();
        rig.counterfoil(&["run", "--until-idle"]).await?;
        figures.add("on through JetStream into the trail, events/s", rate(started));
        ensure!(rig.status().await?["trail"]["size"] == events);
    }
    Ok(figures)
}
