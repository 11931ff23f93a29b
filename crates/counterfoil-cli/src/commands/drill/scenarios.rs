//! What goes wrong in each scenario.

use std::fmt;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use counterfoil_testkit::workload::{self, SERVICES, Step};
use futures_util::{TryStreamExt, stream};

use super::rig::Rig;

const LOAD_WORKFLOWS: usize = 946;
const LOAD_WRITERS: usize = 16;
const LOAD_SAMPLE_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Scenario {
    /// The broker is killed, 20 events are committed, and it starts again
    BrokerOutage,
    /// The relay is cut off from the broker while 10 events are committed
    NetworkCut,
    /// The relay gets kill -9 with 10 events pending, and starts again
    ProcessKill,
    /// The broker acknowledges 20 events and loses its disk before the trail has read them
    DiskLoss,
    /// Three services with their own outboxes run 946 workflows of seven events
    Load,
}

impl Scenario {
    pub(super) fn about(self) -> String {
        crate::output::cell(self.to_possible_value().as_ref().and_then(|value| value.get_help()))
    }

    pub(super) fn services(self) -> &'static [&'static str] {
        match self {
            Scenario::Load => &SERVICES,
            _ => &["tasks"],
        }
    }

    /// Whether the relays have the trail confirm their deliveries.
    pub(super) fn confirms(self) -> bool {
        matches!(self, Scenario::DiskLoss)
    }

    /// Causes the failure, sees it, and ends it. Returns the events that were seen pending meanwhile.
    pub(super) async fn play(self, rig: &mut Rig) -> Result<u64> {
        match self {
            Scenario::BrokerOutage => broker_outage(rig).await,
            Scenario::NetworkCut => network_cut(rig).await,
            Scenario::ProcessKill => process_kill(rig).await,
            Scenario::DiskLoss => disk_loss(rig).await,
            Scenario::Load => load(rig).await,
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

async fn broker_outage(rig: &mut Rig) -> Result<u64> {
    rig.broker.kill().await?;
    let pending = commit_in_outage(rig, 20).await?;
    rig.broker.start_again().await?;
    Ok(pending)
}

async fn network_cut(rig: &mut Rig) -> Result<u64> {
    rig.network.cut();
    let pending = commit_in_outage(rig, 10).await?;
    rig.network.heal().await?;
    Ok(pending)
}

async fn process_kill(rig: &mut Rig) -> Result<u64> {
    // The cut keeps the events pending until the relay is dead.
    rig.network.cut();
    commit_in_outage(rig, 10).await?;
    rig.services[0].relay.kill().await?;
    rig.network.heal().await?;
    let pending = rig.pending().await?;
    rig.services[0].relay.start()?;
    Ok(pending)
}

/// Nothing is pending here, so it returns the events that the trail had not confirmed.
async fn disk_loss(rig: &mut Rig) -> Result<u64> {
    rig.trail_process.terminate().await?;
    commit(rig, 20).await?;
    let unconfirmed = rig.see_acknowledged().await?;
    rig.broker.kill().await?;
    rig.broker.wipe()?;
    rig.broker.start_again().await?;
    rig.trail_process.start()?;
    Ok(unconfirmed)
}

/// Nothing fails here, so it returns the largest backlog that it saw.
async fn load(rig: &Rig) -> Result<u64> {
    let workflows = stream::iter((1..=LOAD_WORKFLOWS).map(Ok));
    let mut writing = pin!(workflows.try_for_each_concurrent(LOAD_WRITERS, async |number| {
        for step in workload::workflow(number) {
            rig.commit(&step).await?;
        }
        anyhow::Ok(())
    }));
    let mut most = 0;
    loop {
        let sample = async {
            tokio::time::sleep(LOAD_SAMPLE_EVERY).await;
            rig.pending().await
        };
        tokio::select! {
            written = &mut writing => return written.map(|()| most),
            pending = sample => most = most.max(pending?),
        }
    }
}

/// Commits `count` steps, and waits until the relay has tried to send them and failed.
async fn commit_in_outage(rig: &Rig, count: usize) -> Result<u64> {
    commit(rig, count).await?;
    rig.see_outage().await?;
    rig.pending().await
}

async fn commit(rig: &Rig, count: usize) -> Result<()> {
    for step in (1..).flat_map(workload::workflow).take(count) {
        rig.commit(&Step { service: 0, ..step }).await?;
    }
    Ok(())
}
