//! What can be measured, one file each.

mod backlog;
mod drain;
mod healing;
mod latency;
mod receipt;
mod recovery;
mod trail;
mod watching;
mod writers;

use crate::Args;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Scenario {
    /// 200,000 pending events to JetStream, beside a textbook relay, and on into the trail
    Drain,
    /// Commit to subscriber at 200 events a second, and the cost of being idle
    Latency,
    /// Commits a second with staging, beside a plain insert
    Writers,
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

impl Scenario {
    pub(crate) async fn run(self, args: &Args) -> anyhow::Result<()> {
        let figures = match self {
            Scenario::Drain => drain::run(args.events.unwrap_or(200_000), args.runs).await,
            Scenario::Latency => latency::run(args.events.unwrap_or(1000), args.runs).await,
            Scenario::Writers => writers::run(args.runs).await,
            Scenario::Watching => watching::run(args.runs).await,
            Scenario::Receipt => receipt::run(args.events.unwrap_or(1_000_000)).await,
            Scenario::Recovery => recovery::run(args.runs).await,
            Scenario::Healing => healing::run(args.events.unwrap_or(50_000), args.runs).await,
            Scenario::Backlog => backlog::run(args.events.unwrap_or(5_000_000), args.runs).await,
            Scenario::Trail => trail::run(args.events.unwrap_or(5_000_000), args.runs).await,
        };
        figures.map(crate::figures::Figures::print)
    }
}
