//! Who is compared, with which settings, and how each is started.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use counterfoil_testkit::Process;
use serde::{Deserialize, Serialize};

use crate::backlog::Table;
use crate::rig::{Rig, SUBJECT};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Contender {
    Counterfoil,
    Packed,
    LowestPoll,
    NoSnapshot,
    Debezium,
    Obix,
    SkipLocked,
    SkipLockedTwo,
    SkipLockedLowestPoll,
    SkipLockedNotify,
    RowByRow,
    Ceiling,
}

use Contender::*;

impl Contender {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Counterfoil => "Counterfoil",
            Packed => "Counterfoil, packed",
            LowestPoll => "Counterfoil, 1 ms poll",
            NoSnapshot => "Counterfoil, no snapshot held",
            Debezium => "Debezium, tuned and warm",
            Obix => "obix, saving no cursor",
            SkipLocked => "SKIP LOCKED",
            SkipLockedTwo => "SKIP LOCKED, two workers",
            SkipLockedLowestPoll => "SKIP LOCKED, 1 ms poll",
            SkipLockedNotify => "SKIP LOCKED with NOTIFY",
            RowByRow => "row by row",
            Ceiling => "the broker's ceiling",
        }
    }

    pub(crate) fn table(self) -> Table {
        match self {
            Counterfoil | Packed | LowestPoll | NoSnapshot => Table::Counterfoil,
            Obix => Table::Obix,
            _ => Table::Textbook,
        }
    }

    pub(crate) fn is_ours(self) -> bool {
        self.table() == Table::Counterfoil
    }

    /// Keys for Counterfoil's destination.
    pub(crate) fn settings(self) -> &'static str {
        match self {
            Packed => "pack = 1000\n",
            LowestPoll => "poll = '1ms'\n",
            _ => "",
        }
    }

    /// What it needs besides its table.
    pub(crate) fn schema(self) -> &'static str {
        match self {
            SkipLockedNotify => {
                "CREATE FUNCTION wake() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NOTIFY outbox; RETURN NULL; END';
                 CREATE TRIGGER wake AFTER INSERT ON outbox EXECUTE FUNCTION wake()"
            }
            RowByRow => {
                "ALTER TABLE outbox ADD published_at timestamptz;
                 CREATE INDEX ON outbox (seq) WHERE published_at IS NULL; ANALYZE outbox"
            }
            _ => "",
        }
    }

    /// The command of a peer that starts anew for each turn; none for the others.
    pub(crate) fn command(self, rig: &Rig, events: usize) -> Result<Option<Command>> {
        let (database, broker) = (&*rig.url, &*rig.broker_url());
        let mut command = Command::new(std::env::current_exe()?);
        let skip_locked = ["peer", "skip-locked", database, broker];
        match self {
            Counterfoil | Packed | LowestPoll | NoSnapshot | Debezium => return Ok(None),
            Obix => {
                command = obix("relay", rig)?;
                command.arg(broker)
            }
            SkipLocked => command.args(skip_locked),
            SkipLockedTwo => command.args(skip_locked).arg("--workers=2"),
            SkipLockedLowestPoll => command.args(skip_locked).arg("--poll-ms=1"),
            SkipLockedNotify => command.args(skip_locked).arg("--listen"),
            RowByRow => command.args(["peer", "row-by-row", database, broker]),
            Ceiling => command.args(["peer", "ceiling", broker, &events.to_string()]),
        };
        Ok(Some(command))
    }
}

/// Where a peer is, after building it if need be.
pub(crate) fn built(peer: &str) -> Result<String> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/bench-peer");
    let output = Command::new(script).arg(peer).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`scripts/bench-peer {peer}` failed");
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

pub(crate) fn obix(mode: &str, rig: &Rig) -> Result<Command> {
    let mut command = Command::new(built("obix")? + "/obix-peer");
    command.args([mode, &rig.url]);
    Ok(command)
}

/// Debezium's engine with the outbox router, once it streams.
pub(crate) async fn debezium(rig: &Rig, poll_ms: u32) -> Result<Process> {
    let mut command = Command::new("java");
    command.args(["-XX:+UseParallelGC", "-Xmx1g", "-XX:-UsePerfData", "-cp", &built("debezium")?]);
    command.current_dir(rig.folder()).args([
        "Relay",
        "name=relay",
        "topic.prefix=bench",
        "connector.class=io.debezium.connector.postgresql.PostgresConnector",
        "offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore",
        "offset.storage.file.filename=offsets",
        "offset.flush.interval.ms=1000",
        "plugin.name=pgoutput",
        "snapshot.mode=no_data",
        "table.include.list=public.outbox",
        "max.batch.size=2048",
        "max.queue.size=16384",
        "extended.headers.enabled=false",
        "transforms=outbox",
        "transforms.outbox.type=io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.route.by.field=type",
        "transforms.outbox.table.field.event.key=entity",
        "transforms.outbox.table.field.event.payload=data",
        "transforms.outbox.table.fields.additional.placement=type:header,occurred_at:header,seq:header",
        "database.hostname=127.0.0.1",
        "database.user=postgres",
        &format!("database.port={}", rig.postgres.port()),
        &format!("database.dbname={}", rig.sql("SELECT current_database()").await?),
        &format!("poll.interval.ms={poll_ms}"),
        &format!("nats.url={}", rig.nats.url()),
        &format!("nats.subject={SUBJECT}"),
    ]);
    let mut process = Process::spawn(command)?;
    process.wait_for_log("Processing messages").await?;
    Ok(process)
}
