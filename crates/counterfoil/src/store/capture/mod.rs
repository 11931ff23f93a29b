//! Change capture in the databases: watched tables, their triggers, and the changes that they stage.

mod audited;
mod changes;
mod plan;
mod postgres;
mod sqlite;

use std::collections::BTreeMap;

pub(crate) use changes::{ChangeRow, Changes, Due, RECEIPT, StagedReceipt};
pub use plan::Policy;
pub(crate) use plan::{Plan, Table};

use super::sql::{literal, sql};
use super::{Dialect, Session, damaged};
use crate::Result;

/// A watched table, and what has become of its triggers.
pub(crate) struct WatchRow {
    pub(crate) plan: Plan,
    /// The table that has the triggers now, if any has.
    pub(crate) table: Option<Table>,
    /// None of them is missing or disabled.
    pub(crate) whole: bool,
}

impl WatchRow {
    /// Whether its table is still as the triggers were made for.
    pub(crate) fn fits(&self) -> bool {
        self.table.as_ref().is_some_and(|table| table.is_shaped_like(&self.plan.table))
    }
}

impl Session {
    /// The user's table of that name, as it is spelled or as SQL would read it.
    pub(crate) async fn table(&mut self, name: &str) -> Result<Option<Table>> {
        match self.dialect() {
            Dialect::Postgres => postgres::table(self, name).await,
            Dialect::Sqlite => sqlite::table(self, name).await,
        }
    }

    pub(crate) async fn watches(&mut self) -> Result<Vec<WatchRow>> {
        let plans: Vec<String> =
            self.column(sql!("SELECT plan FROM counterfoil.watches ORDER BY name")).await?;
        let mut watches = Vec::new();
        for plan in plans {
            let plan: Plan = serde_json::from_str(&plan)
                .map_err(|_| damaged("a row of the table of watches is malformed"))?;
            let triggers = match self.dialect() {
                Dialect::Postgres => postgres::triggers(&plan),
                Dialect::Sqlite => sqlite::triggers(&plan),
            };
            let (table, whole) = match self.first::<(String, bool)>(triggers).await? {
                Some((name, whole)) => (self.table(&name).await?, whole),
                None => (None, false),
            };
            watches.push(WatchRow { plan, table, whole });
        }
        Ok(watches)
    }

    /// A number that SQLite changes with each change to its schema.
    pub(crate) async fn schema_cookie(&mut self) -> Result<Option<i64>> {
        self.number(sql!("SELECT schema_version FROM pragma_schema_version")).await
    }

    /// What each column of `table` was called when the watch was made, if the database can tell.
    pub(crate) async fn former_names(
        &mut self,
        watch: &WatchRow,
        table: &Table,
    ) -> Result<Option<BTreeMap<String, String>>> {
        if self.dialect() == Dialect::Sqlite {
            // It drops no column that a trigger names, so each keeps its place.
            let names = |table: &Table| table.names().map(str::to_owned).collect::<Vec<_>>();
            let pairs = names(table).into_iter().zip(names(&watch.plan.table));
            return Ok((watch.table.as_ref() == Some(table)).then(|| pairs.collect()));
        }
        let pairs: Vec<(String, String)> = self
            .all(sql!(
                "SELECT current, former FROM counterfoil.watches w,
                   unnest(counterfoil.slots(CAST(? AS regclass)), w.slots) AS c (current, former)
                 WHERE w.name = ? AND relation = CAST(? AS regclass) AND current || former IS NOT NULL",
                &table.quoted,
                &watch.plan.table.name,
                &table.quoted,
            ))
            .await?;
        Ok((!pairs.is_empty()).then(|| pairs.into_iter().collect()))
    }

    /// The SQL that puts a plan in force.
    pub(crate) fn watching(&self, plan: &Plan) -> String {
        match self.dialect() {
            Dialect::Postgres => postgres::install(plan),
            Dialect::Sqlite => sqlite::install(plan),
        }
    }

    /// The SQL that removes a plan's triggers, wherever they are, and forgets it.
    pub(crate) fn unwatching(&self, plan: &Plan) -> String {
        let mut script = match self.dialect() {
            Dialect::Postgres => postgres::remove(plan),
            Dialect::Sqlite => sqlite::remove(plan),
        };
        sql!("DELETE FROM counterfoil.watches WHERE name = ?;\n", &plan.table.name)
            .render(self.dialect(), &mut script);
        script
    }
}

fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}

/// The start of a JSON object's member.
fn member(name: &str) -> String {
    format!("{}:", serde_json::Value::from(name))
}
