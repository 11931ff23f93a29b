//! What ten destinations cost while nothing happens, and how soon the next event reaches them all.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::latency::{Reader, Writer};
use crate::backlog::Table;
use crate::figures::{Figures, LOAD, milliseconds};
use crate::rig::Rig;
use crate::usage::processor_time;

pub(crate) const QUERIES: &str = "queries/s";
pub(crate) const SLOWEST: &str = "the slowest of eight next events, ms";

const DESTINATIONS: usize = 10;
const WINDOW: Duration = Duration::from_secs(10);
/// Long enough for the relay to slow down to its idle poll.
const SETTLE: Duration = Duration::from_secs(1);

pub(super) async fn run(runs: u32) -> Result<Figures> {
    let rig = Rig::start_with(&[("shared_preload_libraries", "pg_stat_statements")]).await?;
    rig.sql("CREATE EXTENSION pg_stat_statements").await?;
    let others: String = (1..DESTINATIONS).map(|n| rig.destination(&format!("out{n}"))).collect();
    rig.configure(&others)?;
    let (relay, mut figures) = (rig.run()?, Figures::default());
    let mut writer = Writer::connect(&rig, Table::Counterfoil).await?;
    let mut reader = Reader::subscribe(&rig).await?;
    let mut next_event = async || {
        let (committed, mut arrived) = (writer.commit(0).await?, Duration::ZERO);
        for _ in 0..DESTINATIONS {
            arrived = reader.next().await?.1;
        }
        anyhow::Ok(arrived.saturating_sub(committed))
    };
    let used = || anyhow::Ok([processor_time(relay.id())?, processor_time(rig.postgres.id())?]);
    next_event().await?;

    for _ in 0..runs {
        sleep(2 * SETTLE).await;
        rig.sql("SELECT pg_stat_statements_reset()").await?;
        sleep(SETTLE / 10).await;
        let before = used()?;
        sleep(WINDOW).await;
        let after = used()?;
        // A SET is no query: it travels in the message of the one that it is for.
        let calls = "SELECT sum(calls) - 1 FROM pg_stat_statements WHERE query NOT LIKE 'SET %'";
        let queries: f64 = rig.sql(calls).await?.parse()?;
        let [own, database] =
            [0, 1].map(|i| after[i].saturating_sub(before[i]).div_duration_f64(WINDOW) * 100.0);
        figures.add("relay, % of a core", own);
        figures.add(LOAD, own + database);
        figures.add(QUERIES, queries / (WINDOW + SETTLE / 10).as_secs_f64());

        let mut slowest = Duration::ZERO;
        for sample in 0..8 {
            // Each commit falls in another part of the poll.
            sleep(SETTLE + Duration::from_millis(11 * sample)).await;
            let delay = next_event().await?;
            figures.add_time("the next event", delay);
            slowest = slowest.max(delay);
        }
        figures.add(SLOWEST, milliseconds(slowest));
    }
    Ok(figures)
}
