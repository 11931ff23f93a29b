//! How soon pending events arrive once the way is clear again.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use counterfoil_testkit::{Process, eventually};

use crate::figures::Figures;
use crate::rig::Rig;

pub(super) async fn run(runs: u32) -> Result<Figures> {
    let (mut rig, mut figures) = (Rig::start().await?, Figures::default());
    let mut relay = rig.run()?;
    let mut sent = 0;
    for _ in 0..runs {
        for seconds in [1, 15] {
            rig.nats.kill().await?;
            rig.stage(20).await?;
            sent += 20;
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            ensure!(rig.status().await?["destinations"][0]["pending"] == 20);
            let port = rig.nats.port();
            let (started, accepting) = tokio::join!(rig.nats.start_again(), accepting(port));
            started?;
            rig.arrived(sent).await?;
            figures.add_time(
                &format!("20 events after the broker was away for {seconds} s"),
                accepting.elapsed(),
            );
        }
        for how in ["killed", "stopped"] {
            let standby = stand_by(&rig).await?;
            let started = Instant::now();
            if how == "killed" {
                relay.kill().await?
            } else {
                relay.terminate().await.map(drop)?
            }
            relay = standby;
            rig.sql("SELECT counterfoil.stage(type => 'order.paid')").await?;
            sent += 1;
            rig.arrived(sent).await?;
            figures
                .add_time(&format!("the next event after the owner was {how}"), started.elapsed());
            eventually("the save", async || {
                rig.status().await.is_ok_and(|status| status["destinations"][0]["pending"] == 0)
            })
            .await;
        }
    }
    Ok(figures)
}

async fn accepting(port: u16) -> Instant {
    while tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_err() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Instant::now()
}

async fn stand_by(rig: &Rig) -> Result<Process> {
    let mut standby = rig.run()?;
    standby.wait_for_log("running").await?;
    tokio::time::sleep(Duration::from_millis(500)).await;
    Ok(standby)
}
