//! From just before the commit to a subscriber, at 200 events a second.

use std::process::Stdio;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use async_nats::Subscriber;
use futures_util::StreamExt;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{interval, timeout};

use crate::arena::{Arena, Work};
use crate::backlog::{BYTES, ENTITIES, Table, order};
use crate::contender::{self, Contender};
use crate::figures::{Figures, LOAD, MEDIAN, TAIL, milliseconds};
use crate::rig::{PATIENCE, Rig, SUBJECT};
use crate::turn::Turn;

pub(super) const EVENTS: usize = 800;
const GAP: Duration = Duration::from_millis(5);

pub(super) async fn run(arena: &mut Arena, who: Contender, events: usize) -> Result<Figures> {
    let mut turn = arena.turn(who, Work::of(0)).await?;
    turn.start()?;
    measure(&turn, events).await
}

/// Measures a contender that runs, and has no backlog.
pub(super) async fn measure(turn: &Turn<'_>, events: usize) -> Result<Figures> {
    let mut writer = Writer::connect(turn.rig, turn.contender.table()).await?;
    let mut reader = Reader::subscribe(turn.rig).await?;
    // One event waits out the start, and a few more end the idle poll, which is measured apart.
    stream(&mut writer, &mut reader, 1).await?;
    stream(&mut writer, &mut reader, 40).await?;

    let (before, started) = (turn.usage()?, Instant::now());
    let mut waits = stream(&mut writer, &mut reader, events).await?;
    let (time, [relay, database, _]) = (started.elapsed(), turn.used_since(before)?);
    waits.sort();
    let mut figures = Figures::default();
    figures.add(MEDIAN, milliseconds(waits[events / 2]));
    figures.add(TAIL, milliseconds(waits[events * 99 / 100]));
    figures.add(LOAD, (relay + database).div_duration_f64(time) * 100.0);
    Ok(figures)
}

/// Commits events at the steady rate, and returns how long each took to arrive.
async fn stream(writer: &mut Writer, reader: &mut Reader, events: usize) -> Result<Vec<Duration>> {
    let write = async {
        let (mut ticks, mut times) = (interval(GAP), Vec::new());
        for n in 0..events {
            ticks.tick().await;
            times.push(writer.commit(n).await?);
        }
        anyhow::Ok(times)
    };
    let read = async {
        let mut arrivals = Vec::new();
        for _ in 0..events {
            arrivals.push(reader.next().await?);
        }
        anyhow::Ok(arrivals)
    };
    let (commits, mut arrivals) = tokio::try_join!(write, read)?;
    arrivals.sort();
    ensure!(arrivals.iter().map(|(n, _)| *n).eq(0..events), "other events arrived than were sent");
    Ok(arrivals.iter().map(|&(n, at)| at.saturating_sub(commits[n])).collect())
}

pub(super) enum Writer {
    Sql(PgConnection, String),
    /// obix's relay is woken by obix's writers, so its library has to write.
    Obix(Box<Child>, Lines<BufReader<ChildStdout>>),
}

impl Writer {
    pub(super) async fn connect(rig: &Rig, table: Table) -> Result<Writer> {
        if table != Table::Obix {
            let insert = table.insert("SELECT $1::bigint", BYTES);
            return Ok(Writer::Sql(PgConnection::connect(&rig.url).await?, insert));
        }
        let mut command = Command::from(contender::obix("write", rig)?);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let times = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        Ok(Writer::Obix(Box::new(child), times))
    }

    /// Commits the event `n`, and returns the Unix time at which the commit began.
    pub(super) async fn commit(&mut self, n: usize) -> Result<Duration> {
        match self {
            Writer::Sql(connection, insert) => {
                let mut tx = connection.begin().await?;
                sqlx::query(AssertSqlSafe(&**insert)).bind(n as i64).execute(&mut *tx).await?;
                let began = UNIX_EPOCH.elapsed()?;
                tx.commit().await?;
                Ok(began)
            }
            Writer::Obix(child, times) => {
                let (entity, data) = (n % ENTITIES, order(n));
                let line =
                    format!(r#"{{"type":"order.paid","entity":"order/{entity}","data":{data}}}"#);
                child
                    .stdin
                    .as_mut()
                    .context("no pipe")?
                    .write_all((line + "\n").as_bytes())
                    .await?;
                let began = timeout(PATIENCE, times.next_line()).await??;
                Ok(Duration::from_micros(began.context("obix's writer has ended")?.parse()?))
            }
        }
    }
}

pub(super) struct Reader(Subscriber);

impl Reader {
    pub(super) async fn subscribe(rig: &Rig) -> Result<Reader> {
        let client = async_nats::connect(rig.nats.url()).await?;
        let subscriber = client.subscribe(SUBJECT).await?;
        // An answer shows that the server has taken the subscription.
        client.request("$JS.API.INFO", "".into()).await?;
        Ok(Reader(subscriber))
    }

    /// The next event's number, and the Unix time of its arrival.
    pub(super) async fn next(&mut self) -> Result<(usize, Duration)> {
        let message = timeout(PATIENCE, self.0.next()).await.context("an event did not arrive")?;
        let arrived = UNIX_EPOCH.elapsed()?;
        let data: serde_json::Value =
            serde_json::from_slice(&message.context("NATS is gone")?.payload)?;
        Ok((data["order"].as_str().context("an event has no number")?.parse()?, arrived))
    }
}
