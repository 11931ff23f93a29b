//! What can be measured, at what size, and against whom.

mod backlog;
mod drain;
mod healing;
pub(crate) mod idle;
mod latency;
mod receipt;
mod recovery;
mod snapshot;
mod trail;
mod watching;
pub(crate) mod writers;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::arena::{Arena, Work};
use crate::broker::Broker;
use crate::contender::Contender::{self, *};
use crate::figures::Figures;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scenario {
    /// 200,000 pending events to JetStream, beside every peer
    Drain,
    /// 200,000 pending events to Redis
    Redis,
    /// 200,000 pending events through JetStream into the trail
    ToTrail,
    /// A million pending events to JetStream, beside Debezium
    Million,
    /// Commit to subscriber at 200 events a second, beside every peer
    Latency,
    /// The cost of ten idle destinations, and the delay of the next event
    Idle,
    /// Commits a second with staging through SQL and Rust, beside a plain insert
    Writers,
    /// Memory with a backlog of 8 MiB events
    Memory,
    /// Two million events, and then the latency, while an old snapshot is held
    Snapshot,
    /// Delivery after a broker outage, and after the owner is killed or stopped
    Recovery,
    /// Sending again what the broker lost, with `confirm`
    Healing,
    /// Five million pending events: status, the first delivery, and memory
    Backlog,
    /// Five million records in the trail: appends, verify, a proof and searches
    Trail,
    /// A single-row update on a watched table, beside a hand-written audit trigger
    Watching,
    /// A million-row update on a watched table: its capture, its receipt, and memory
    Receipt,
}

use Scenario::*;

/// The scenarios that have targets.
pub(crate) const COMPARISON: &[Scenario] =
    &[Drain, Redis, ToTrail, Million, Latency, Idle, Writers, Memory, Snapshot];

/// A scenario's defaults.
pub(crate) struct Plan {
    /// `{}` stands for the number of events.
    pub(crate) title: &'static str,
    pub(crate) events: usize,
    pub(crate) runs: u32,
    pub(crate) contenders: &'static [Contender],
}

impl Scenario {
    pub(crate) fn plan(self) -> Plan {
        let plan = |title, events, runs, contenders| Plan { title, events, runs, contenders };
        match self {
            Drain => plan(
                "A backlog of {} events to JetStream",
                200_000,
                3,
                &[
                    Counterfoil,
                    Packed,
                    Obix,
                    SkipLockedTwo,
                    SkipLocked,
                    Debezium,
                    RowByRow,
                    Ceiling,
                ],
            ),
            Redis => plan(
                "A backlog of {} events to Redis",
                200_000,
                3,
                &[Counterfoil, Packed, SkipLockedTwo, SkipLocked],
            ),
            ToTrail => plan(
                "{} events through JetStream into the trail",
                200_000,
                3,
                &[Counterfoil, Packed],
            ),
            Million => plan(
                "A backlog of {} events to JetStream, beside Debezium",
                1_000_000,
                2,
                &[Counterfoil, Packed, Debezium],
            ),
            Latency => plan(
                "From commit to subscriber at 200 events/s",
                latency::EVENTS,
                3,
                &[
                    Counterfoil,
                    LowestPoll,
                    Debezium,
                    Obix,
                    SkipLocked,
                    SkipLockedLowestPoll,
                    SkipLockedNotify,
                    RowByRow,
                ],
            ),
            Idle => plan("Idle, with ten destinations", 0, 1, &[]),
            Writers => plan("Writers", 0, 7, &[]),
            Memory => plan("A backlog of large events", drain::LARGE_EVENTS, 1, &[Counterfoil]),
            Snapshot => plan(
                "{} events under an old snapshot, then 200 events/s",
                2_000_000,
                1,
                &[Counterfoil, NoSnapshot, Obix, SkipLocked, Debezium],
            ),
            Recovery => plan("Recovery", 0, 3, &[]),
            Healing => plan("Healing", 50_000, 3, &[]),
            Backlog => plan("{} pending events", 5_000_000, 3, &[]),
            Trail => plan("{} records in the trail", 5_000_000, 3, &[]),
            Watching => plan("Change capture", 0, 3, &[]),
            Receipt => plan("A receipt for {} rows", 1_000_000, 1, &[]),
        }
    }

    /// One turn of a contender, or all `runs` of a scenario that has none.
    pub(crate) async fn run(
        self,
        arena: &mut Arena,
        contender: Option<Contender>,
        events: usize,
        runs: u32,
    ) -> Result<Figures> {
        let (who, work) = (contender.unwrap_or(Counterfoil), Work::of(events));
        match self {
            Drain | Million => drain::run(arena, who, work).await,
            Redis => drain::run(arena, who, Work { broker: Broker::Redis, ..work }).await,
            ToTrail => drain::to_trail(arena, who, work).await,
            Memory => drain::large(arena, who, work).await,
            Latency => latency::run(arena, who, events).await,
            Snapshot => snapshot::run(arena, who, work).await,
            Idle => idle::run(runs).await,
            Writers => writers::run(runs).await,
            Watching => watching::run(runs).await,
            Receipt => receipt::run(events).await,
            Recovery => recovery::run(runs).await,
            Healing => healing::run(events, runs).await,
            Backlog => backlog::run(events, runs).await,
            Trail => trail::run(events, runs).await,
        }
    }
}
