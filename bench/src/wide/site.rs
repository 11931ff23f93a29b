//! One case, set up: a migrated database, a receiver, and a config that joins them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use counterfoil::Database;
use counterfoil_testkit::{Postgres, Process, Proxy, Scratch};
use sqlx::{PgPool, SqlitePool};

use super::Case;
use super::receiver::{Receiver, Slow};
use super::shape::{ONE_WAY, Shape};
use crate::rig;

/// No case should come near this.
const DEADLINE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Store {
    Postgres,
    Sqlite,
}

/// The application's own connections.
pub(super) enum Pool {
    Postgres(PgPool),
    Sqlite(SqlitePool),
}

/// Evaluates the same code with either kind of pool.
macro_rules! with_pool {
    ($site:expr, $pool:ident => $body:expr) => {
        match &$site.pool {
            $crate::wide::site::Pool::Postgres($pool) => $body,
            $crate::wide::site::Pool::Sqlite($pool) => $body,
        }
    };
}
pub(super) use with_pool;

pub(super) struct Site {
    pub(super) case: Case,
    pub(super) events: usize,
    pub(super) pool: Pool,
    pub(super) database: Database,
    pub(super) receiver: Receiver,
    pub(super) config: PathBuf,
    _proxy: Option<Proxy>,
    pub(super) folder: Scratch,
}

impl Site {
    pub(super) async fn open(
        case: Case,
        events: usize,
        postgres: &Postgres,
        slow: &mut Slow,
    ) -> Result<Site> {
        let folder = Scratch::new()?;
        let receiver = Receiver::start(case.transport, folder.path(), slow).await?;
        let mut url = match case.store {
            Store::Postgres => {
                let fresh = "DROP DATABASE IF EXISTS wide WITH (FORCE); CREATE DATABASE wide";
                postgres.psql(&postgres.url("postgres"), fresh).await?;
                postgres.url("wide")
            }
            Store::Sqlite => format!("sqlite://{}/app.db", folder.path().display()),
        };
        let mut receiver_url = receiver.url.clone();
        let _proxy = match case.shape {
            Shape::FarDatabase => Some(delay(&mut url).await?),
            Shape::FarBroker => Some(delay(&mut receiver_url).await?),
            _ => None,
        };
        let mut config = format!("database = '{url}'\nsource = 'bench'\n");
        for n in 0..case.shape.destinations() {
            config +=
                &format!("[destinations.out{n}]\nurl = '{receiver_url}'\ntopics = ['orders.*']\n");
            config
                .extend(receiver.subject.iter().map(|subject| format!("subject = '{subject}'\n")));
        }
        let config = folder.write("counterfoil.toml", config)?;
        // This migrates, and tells the database of its destinations.
        rig::counterfoil(&config, &["run", "--until-idle"]).await?;
        let pool = match case.store {
            Store::Postgres => Pool::Postgres(PgPool::connect(&url).await?),
            Store::Sqlite => Pool::Sqlite(SqlitePool::connect(&url).await?),
        };
        let database = Database::connect(&url).await?;
        Ok(Site { case, events, pool, database, receiver, config, _proxy, folder })
    }

    /// Runs a command line, none of whose arguments has a space.
    pub(super) async fn cli(&self, line: &str) -> Result<String> {
        let args: Vec<_> = line.split(' ').collect();
        let ran = tokio::time::timeout(DEADLINE, rig::counterfoil(&self.config, &args)).await;
        ran.unwrap_or_else(|late| Err(late.into())).with_context(|| format!("counterfoil {line}"))
    }

    pub(super) async fn json(&self, line: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.cli(&format!("{line} --json")).await?)?)
    }

    pub(super) async fn run(&self) -> Result<Process> {
        let mut relay = Process::spawn(rig::command(&self.config, &["run"])?.into_std())?;
        relay.wait_for_log("running").await?;
        Ok(relay)
    }

    pub(super) async fn sql(&self, sql: String) -> Result<()> {
        let sql = sqlx::raw_sql(sqlx::AssertSqlSafe(sql));
        Ok(with_pool!(self, pool => sql.execute(pool).await.map(drop))?)
    }

    pub(super) async fn close(self) {
        self.database.close().await;
        with_pool!(self, pool => pool.close().await);
    }
}

/// Makes `url` lead through a proxy that delays it.
async fn delay(url: &mut String) -> Result<Proxy> {
    let proxy = Proxy::start(url::Url::parse(url)?.port().context("no port")?).await?;
    proxy.delay(ONE_WAY);
    *url = proxy.url(url);
    Ok(proxy)
}
