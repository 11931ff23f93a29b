//! The servers, a database, and the binary under test.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use counterfoil_testkit::{Nats, Postgres, Process, Redis, Scratch};
use tokio::process::Command;

use crate::backlog::{BYTES, Table};
use crate::broker::{Broker, Stream};
pub(crate) use crate::peers::publisher::SUBJECT;

/// How long something may show no progress before it has failed.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Room for the largest event, and for a peer that is frozen between its turns.
const NATS_CONFIG: &str = "max_payload: 9MB\nping_interval: '24h'";

/// PostgreSQL and a broker with their default durability, and one migrated database.
pub(crate) struct Rig {
    pub(crate) postgres: Postgres,
    pub(crate) nats: Nats,
    /// Events go here if it is set, else to NATS.
    redis: Option<Redis>,
    pub(crate) url: String,
    folder: Scratch,
}

impl Rig {
    pub(crate) async fn start() -> Result<Rig> {
        Rig::start_with(&[]).await
    }

    /// With settings for PostgreSQL.
    pub(crate) async fn start_with(settings: &[(&str, &str)]) -> Result<Rig> {
        let postgres = Postgres::start_with(settings).await?;
        let (url, nats) = (postgres.create_database().await?, Nats::start_with(NATS_CONFIG).await?);
        let rig = Rig { postgres, nats, redis: None, url, folder: Scratch::new()? };
        rig.configure("")?;
        rig.counterfoil(&["migrate"]).await?;
        rig.stream().await?;
        Ok(rig)
    }

    /// Starts a new broker, so that no contender inherits another's heap.
    pub(crate) async fn replace_broker(&mut self, broker: Broker) -> Result<()> {
        self.nats = Nats::start_with(NATS_CONFIG).await?;
        self.redis = if broker == Broker::Redis { Some(Redis::start().await?) } else { None };
        self.stream().await.map(drop)
    }

    pub(crate) fn broker_url(&self) -> String {
        self.redis.as_ref().map_or_else(|| self.nats.url(), Redis::url)
    }

    pub(crate) fn broker_id(&self) -> Option<u32> {
        self.redis.as_ref().map_or_else(|| self.nats.id(), Redis::id)
    }

    pub(crate) async fn stream(&self) -> Result<Stream> {
        Stream::open(&self.broker_url()).await
    }

    /// Writes a config with one destination, and `more` after its keys.
    pub(crate) fn configure(&self, more: &str) -> Result<()> {
        let (database, out) = (&self.url, self.destination("out"));
        let config = format!("database = '{database}'\nsource = 'bench'\n{out}{more}");
        Ok(std::fs::write(self.config(), config)?)
    }

    /// The config's table for a destination that sends to the stream.
    pub(crate) fn destination(&self, name: &str) -> String {
        let url = self.broker_url();
        format!("[destinations.{name}]\nurl = '{url}'\ntopics = ['audit']\nsubject = '{SUBJECT}'\n")
    }

    /// The config's table for a trail that reads the stream.
    pub(crate) fn trail_input(&self) -> String {
        format!("[trail.inputs.all]\nurl = '{}'\nsubject = '{SUBJECT}'\n", self.broker_url())
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn config(&self) -> PathBuf {
        self.folder().join("counterfoil.toml")
    }

    pub(crate) async fn sql(&self, sql: &str) -> Result<String> {
        self.postgres.psql(&self.url, sql).await
    }

    pub(crate) async fn stage(&self, events: usize) -> Result<()> {
        Table::Counterfoil.fill(self, events, BYTES).await
    }

    pub(crate) async fn counterfoil(&self, args: &[&str]) -> Result<String> {
        counterfoil(&self.config(), args).await
    }

    pub(crate) async fn status(&self) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.counterfoil(&["status", "--json"]).await?)?)
    }

    pub(crate) fn run(&self) -> Result<Process> {
        Process::spawn(command(&self.config(), &["run"])?.into_std())
    }

    /// Waits until the stream holds at least this many messages, and returns how many it does.
    pub(crate) async fn arrived(&self, messages: usize) -> Result<usize> {
        let (mut stream, started) = (self.stream().await?, Instant::now());
        loop {
            let (count, _) = stream.state().await?;
            if count >= messages {
                return Ok(count);
            }
            ensure!(started.elapsed().as_secs() < 900, "only {count} of {messages} arrived");
            let pause = if messages - count > 10_000 { 40 } else { 3 };
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
    }
}

/// The binary under test, which lies beside this one.
pub(crate) fn command(config: &Path, args: &[&str]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("counterfoil"));
    command.arg("--config").arg(config).args(args).kill_on_drop(true);
    Ok(command)
}

/// Runs a command to its end, and returns what it printed. Only `status` may fail, by finding a problem.
pub(crate) async fn counterfoil(config: &Path, args: &[&str]) -> Result<String> {
    let output = command(config, args)?.output().await;
    let output = output.context("build the binary with scripts/bench")?;
    let unhealthy = args[0] == "status" && !output.stdout.is_empty();
    ensure!(output.status.success() || unhealthy, "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
