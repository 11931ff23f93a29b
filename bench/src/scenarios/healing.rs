//! How soon the trail is whole again after the broker has lost a topic's last events.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::figures::Figures;
use crate::rig::Rig;

pub(super) async fn run(events: usize, runs: u32) -> Result<Figures> {
    let mut figures = Figures::default();
    for lost in (0..runs).flat_map(|_| [20, events]) {
        let mut rig = Rig::start().await?;
        rig.stage(lost).await?;
        rig.counterfoil(&["run", "--until-idle"]).await?;
        rig.nats.kill().await?;
        rig.nats.wipe()?;
        rig.nats.start_again().await?;

        rig.configure(&format!("confirm = 'trail:'\n{}", rig.trail_input()))?;
        let (started, _relay) = (Instant::now(), rig.run()?);
        while rig.status().await?["trail"]["size"] != lost {
            ensure!(started.elapsed() < Duration::from_secs(600), "the trail was never whole");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        figures.add_time(
            &format!("from the trail's start until it has {lost} lost events"),
            started.elapsed(),
        );
    }
    Ok(figures)
}
