//! The servers, a database with events in it, and the binary under test.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use async_nats::jetstream;
use counterfoil_testkit::{Nats, Postgres, Process, Scratch};
use tokio::process::Command;

pub(crate) const SUBJECT: &str = "bench.events";
const STREAM: &str = "BENCH";
pub(crate) const ENTITIES: usize = 1000;

/// 256 bytes of JSON for the row `n`, as SQL.
pub(crate) const DATA: &str = r#"'{"order":"' || lpad(n::text, 10, '0') || '","note":"' || left(repeat(md5(n::text), 7), 224) || '"}'"#;

/// PostgreSQL and NATS with their default durability, and one migrated database.
pub(crate) struct Rig {
    pub(crate) postgres: Postgres,
    pub(crate) nats: Nats,
    pub(crate) url: String,
    folder: Scratch,
}

impl Rig {
    pub(crate) async fn start() -> Result<Rig> {
        let (postgres, nats) = (Postgres::start().await?, Nats::start().await?);
        let rig =
            Rig { url: postgres.create_database().await?, postgres, nats, folder: Scratch::new()? };
        rig.configure("")?;
        rig.counterfoil(&["migrate"]).await?;
        rig.empty_stream().await?;
        Ok(rig)
    }

    /// Writes a config with one JetStream destination, and `more` after its keys.
    pub(crate) fn configure(&self, more: &str) -> Result<()> {
        let (database, nats) = (&self.url, self.nats.url());
        let config = format!(
            "database = '{database}'\nsource = 'bench'\n\
             [destinations.out]\nurl = '{nats}'\ntopics = ['audit']\nsubject = '{SUBJECT}'\n{more}"
        );
        Ok(std::fs::write(self.config(), config)?)
    }

    fn config(&self) -> PathBuf {
        self.folder.path().join("counterfoil.toml")
    }

    pub(crate) async fn sql(&self, sql: &str) -> Result<String> {
        self.postgres.psql(&self.url, sql).await
    }

    /// Stages events through SQL, in transactions of up to 100,000, and lets the server write them out.
    pub(crate) async fn stage(&self, events: usize) -> Result<()> {
        for first in (1..=events).step_by(100_000) {
            let last = events.min(first + 99_999);
            self.sql(&format!(
                "SELECT count(counterfoil.stage(type => 'order.paid', entity => 'order/' || n % {ENTITIES}, data => {DATA}))
                 FROM generate_series({first}, {last}) n"
            ))
            .await?;
        }
        self.sql("CHECKPOINT").await.map(drop)
    }

    fn command(&self, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("counterfoil"));
        command.arg("--config").arg(self.config()).args(args);
        Ok(command)
    }

    /// Runs a command to its end, and returns what it printed. Only `status` may fail, by finding a problem.
    pub(crate) async fn counterfoil(&self, args: &[&str]) -> Result<String> {
        let output =
            self.command(args)?.output().await.context("build the binary with scripts/bench")?;
        ensure!(
            output.status.success() || args[0] == "status",
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    pub(crate) async fn status(&self) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.counterfoil(&["status", "--json"]).await?)?)
    }

    pub(crate) fn run(&self) -> Result<Process> {
        Process::spawn(self.command(&["run"])?.into_std())
    }

    pub(crate) async fn client(&self) -> Result<async_nats::Client> {
        Ok(async_nats::connect(self.nats.url()).await?)
    }

    pub(crate) async fn empty_stream(&self) -> Result<()> {
        let jetstream = jetstream::new(self.client().await?);
        let _ = jetstream.delete_stream(STREAM).await;
        let config = jetstream::stream::Config {
            name: STREAM.into(),
            subjects: vec![SUBJECT.into()],
            ..Default::default()
        };
        Ok(jetstream.create_stream(config).await.map(drop)?)
    }

    /// Waits until the stream holds at least this many messages, and returns how many it does.
    pub(crate) async fn arrived(&self, messages: usize) -> Result<usize> {
        let mut stream = jetstream::new(self.client().await?).get_stream(STREAM).await?;
        let started = Instant::now();
        loop {
            match stream.info().await?.state.messages as usize {
                count if count >= messages => return Ok(count),
                count if started.elapsed() > Duration::from_secs(900) => {
                    bail!("only {count} of {messages} arrived")
                }
                count => {
                    tokio::time::sleep(Duration::from_millis(if messages - count > 10_000 {
                        40
                    } else {
                        3
                    }))
                    .await
                }
            }
        }
    }
}

/// The most memory that a running process has had, in MB.
pub(crate) fn peak_memory(process: &Process) -> Result<f64> {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", process.id().context("it has ended")?))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}

/// The processor time that a running process has used, to a hundredth of a second.
pub(crate) fn processor_time(process: &Process) -> Result<Duration> {
    let stat =
        std::fs::read_to_string(format!("/proc/{}/stat", process.id().context("it has ended")?))?;
    let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
    Ok(Duration::from_millis(ticks * 10))
}
