//! The events that every contender relays, and the table that each keeps them in.

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::rig::Rig;

pub(crate) const ENTITIES: usize = 1000;
/// The usual size of an event's data.
pub(crate) const BYTES: usize = 256;

pub(crate) const TEXTBOOK_TABLE: &str = "
    CREATE TABLE outbox (
      seq bigserial PRIMARY KEY, id uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(), type text NOT NULL, entity text,
      data json, occurred_at timestamptz NOT NULL DEFAULT now())";

/// The data of the event `n`.
pub(crate) fn order(n: usize) -> String {
    format!(r#"{{"order":"{n:010}","note":"{}"}}"#, format!("{n:08x}").repeat(28))
}

/// Where events wait.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Table {
    Counterfoil,
    Textbook,
    Obix,
}

impl Table {
    /// A statement that adds an event with `bytes` of JSON for each `n` of the query `numbers`.
    pub(crate) fn insert(self, numbers: &str, bytes: usize) -> String {
        let entity = format!("'order/' || n % {ENTITIES}");
        let data = format!(
            r#"('{{"order":"' || lpad(n::text, 10, '0') || '","note":"' || rpad('', {bytes} - 32, md5(n::text)) || '"}}')::json"#
        );
        let head = match self {
            Table::Counterfoil => {
                format!("SELECT count(counterfoil.stage('order.paid', {entity}, {data}))")
            }
            Table::Textbook => {
                format!("INSERT INTO outbox (type, entity, data) SELECT 'order.paid', {entity}, {data}")
            }
            Table::Obix => format!(
                "INSERT INTO persistent_outbox_events (payload)
                 SELECT jsonb_build_object('type', 'order.paid', 'entity', {entity}, 'data', {data})"
            ),
        };
        format!("{head} FROM ({numbers}) AS numbers (n);")
    }

    /// Adds events in transactions of up to 10,000, and lets the server write them out.
    pub(crate) async fn fill(self, rig: &Rig, events: usize, bytes: usize) -> Result<()> {
        // Two loaders draw from one sequence, so the entities still take turns.
        rig.sql("CREATE SEQUENCE IF NOT EXISTS numbers").await?;
        let step = (100_000_000 / bytes).min(10_000);
        let load = async |first: usize| {
            let count = step.min(events - first);
            let numbers = format!("SELECT nextval('numbers') FROM generate_series(1, {count})");
            rig.sql(&self.insert(&numbers, bytes)).await
        };
        let loads = stream::iter((0..events).step_by(step)).map(load).buffer_unordered(2);
        loads.try_collect::<Vec<_>>().await?;
        rig.sql("CHECKPOINT").await.map(drop)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Table::Counterfoil => "counterfoil.events",
            Table::Textbook => "outbox",
            Table::Obix => "persistent_outbox_events",
        }
    }
}

/// A set of UUIDs, as their number and the sum of their last 48 bits, which are random.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Ids {
    pub(crate) count: usize,
    pub(crate) sum: u128,
}

impl Ids {
    pub(crate) async fn in_table(rig: &Rig, table: &str) -> Result<Ids> {
        let bits = "('x' || right(id::text, 12))::bit(48)::bigint";
        let row =
            rig.sql(&format!("SELECT count(*), coalesce(sum({bits}), 0) FROM {table}")).await?;
        let (count, sum) = row.split_once('|').context("no ids")?;
        Ok(Ids { count: count.parse()?, sum: sum.parse()? })
    }

    pub(crate) fn add(&mut self, id: &str) -> Result<()> {
        self.count += 1;
        self.sum += u128::from_str_radix(id.get(24..).context("an id is no UUID")?, 16)?;
        Ok(())
    }
}
