//! What `doctor` asks a database about itself. All of it only reads.

use super::sql::{Value, sql};
use super::{Dialect, Session, postgres, sqlite};
use crate::Result;
use crate::event::State;

/// A server's settings that bear on durability, and who is asking.
#[derive(sqlx::FromRow)]
pub(crate) struct PostgresFacts {
    pub(crate) version: i64,
    pub(crate) login: String,
    pub(crate) is_standby: bool,
    pub(crate) is_read_only: bool,
    pub(crate) fsync: bool,
    pub(crate) full_page_writes: bool,
    pub(crate) synchronous_commit: bool,
    /// It has standbys, and a commit waits for none of them.
    pub(crate) has_lagging_standby: bool,
    /// The login is a superuser, or has the rights of the schema's owner.
    pub(crate) is_owner: bool,
}

impl Session {
    pub(crate) async fn postgres_facts(&mut self) -> Result<Option<PostgresFacts>> {
        if self.dialect() == Dialect::Sqlite {
            return Ok(None);
        }
        self.first(sql!(
            "SELECT CAST(current_setting('server_version_num') AS bigint) / 10000 AS version,
                    CAST(current_user AS text) AS login, pg_is_in_recovery() AS is_standby,
                    current_setting('default_transaction_read_only') = 'on' AS is_read_only,
                    current_setting('fsync') = 'on' AS fsync,
                    current_setting('full_page_writes') = 'on' AS full_page_writes,
                    current_setting('synchronous_commit') <> 'off' AS synchronous_commit,
                    EXISTS (SELECT FROM pg_stat_replication)
                      AND (current_setting('synchronous_standby_names') = ''
                           OR current_setting('synchronous_commit') = 'local') AS has_lagging_standby,
                    EXISTS (SELECT FROM pg_namespace
                            WHERE nspname = 'counterfoil' AND pg_has_role(nspowner, 'MEMBER')) AS is_owner"
        ))
        .await
    }

    /// PostgreSQL's clock. It needs no schema.
    pub(crate) async fn server_clock_us(&mut self) -> Result<i64> {
        let clock = sql!("SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint)");
        Ok(self.number(clock).await?.unwrap_or(0))
    }

    /// Only SQLite has one.
    pub(crate) async fn journal_mode(&mut self) -> Result<String> {
        Ok(self.column(sql!("PRAGMA journal_mode")).await?.pop().unwrap_or_default())
    }

    /// The triggers that the migrations make, and that are gone or disabled.
    pub(crate) async fn missing_triggers(&mut self) -> Result<Vec<&'static str>> {
        let (migrations, in_force) = match self.dialect() {
            Dialect::Postgres => (
                postgres::MIGRATIONS,
                sql!(
                    "SELECT CAST(tgname AS text) FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
                     WHERE relnamespace = CAST('counterfoil' AS regnamespace) AND tgenabled IN ('O', 'A')"
                ),
            ),
            Dialect::Sqlite => {
                (sqlite::MIGRATIONS, sql!("SELECT name FROM sqlite_master WHERE type = 'trigger'"))
            }
        };
        let in_force: Vec<String> = self.column(in_force).await?;
        let lines = migrations.iter().flat_map(|migration| migration.lines());
        let made = lines.filter_map(|line| line.strip_prefix("CREATE TRIGGER ")?.split(' ').next());
        Ok(made.filter(|name| !in_force.iter().any(|found| found == name)).collect())
    }

    /// The adopted tables whose trigger is disabled. SQLite cannot disable one.
    pub(crate) async fn disabled_adoptions(&mut self) -> Result<Vec<String>> {
        if self.dialect() == Dialect::Sqlite {
            return Ok(Vec::new());
        }
        self.column(sql!(
            "SELECT CAST(CAST(tgrelid AS regclass) AS text) FROM pg_trigger
             WHERE tgname = 'counterfoil_adopt' AND tgenabled NOT IN ('O', 'A') ORDER BY 1"
        ))
        .await
    }

    /// The row numbers of a topic's 100 largest events among the 100,000 rows from `from_seq` on.
    pub(crate) async fn largest_events(&mut self, topic: &str, from_seq: i64) -> Result<Vec<i64>> {
        self.column(sql!(
            "SELECT seq FROM (SELECT seq, topic, size FROM counterfoil.events WHERE seq >= ? ORDER BY seq LIMIT 100000) e
             WHERE topic = ? ORDER BY size DESC LIMIT 100",
            from_seq,
            topic,
        ))
        .await
    }

    /// The size of the largest of a destination's parked events that it still owes.
    pub(crate) async fn largest_parked(&mut self, destination: &str) -> Result<Option<i64>> {
        self.number(sql!(
            "SELECT max(size) FROM (SELECT size FROM counterfoil.parked WHERE state IN ? AND destination = ? LIMIT 100000) p",
            Value::list(State::OWED.map(State::as_str)),
            destination,
        ))
        .await
    }
}
