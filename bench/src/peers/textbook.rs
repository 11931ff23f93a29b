//! The usual hand-written relays: the first loop that one writes, and a tuned one.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use redis::aio::MultiplexedConnection;
use sqlx::postgres::{PgListener, PgRow};
use sqlx::{Connection, PgConnection, Row};
use tokio::task::JoinSet;
use tokio::time::sleep;
use uuid::Uuid;

use super::publisher::{Outgoing, Publisher, SUBJECT};
use crate::broker;

const BATCH: usize = 1000;
/// PostgreSQL counts time from the year 2000.
const EPOCH_MICROSECONDS: i64 = 946_684_800_000_000;

#[derive(Clone, clap::Args)]
pub(crate) struct Options {
    database: String,
    broker: String,
    #[arg(long, default_value_t = 1)]
    workers: usize,
    #[arg(long, default_value_t = 10)]
    poll_ms: u64,
    /// Wait for a notification, in place of polling
    #[arg(long)]
    listen: bool,
}

pub(super) async fn skip_locked(options: Options) -> Result<()> {
    let mut workers: JoinSet<_> = (0..options.workers).map(|_| work(options.clone())).collect();
    // A worker ends only by failing.
    workers.join_next().await.transpose()?.unwrap_or(Ok(()))
}

/// Locks a batch, sends it pipelined, and deletes it with one statement.
async fn work(options: Options) -> Result<()> {
    let mut connection = PgConnection::connect(&options.database).await?;
    let mut sink = Sink::connect(&options.broker).await?;
    let mut listener = None;
    if options.listen {
        listener.insert(PgListener::connect(&options.database).await?).listen("outbox").await?;
    }
    loop {
        let mut tx = connection.begin().await?;
        let rows = sqlx::query(
            "SELECT seq, id, type, entity, occurred_at, data FROM outbox
             ORDER BY seq LIMIT $1 FOR UPDATE SKIP LOCKED",
        );
        let rows = rows.bind(BATCH as i64).fetch_all(&mut *tx).await?;
        if !rows.is_empty() {
            sink.send(&rows).await?;
            let seqs: Vec<i64> = rows.iter().map(|row| row.get(0)).collect();
            let delete = sqlx::query("DELETE FROM outbox WHERE seq = ANY ($1)");
            delete.bind(seqs).execute(&mut *tx).await?;
        }
        tx.commit().await?;
        match &mut listener {
            _ if rows.len() == BATCH => {}
            Some(listener) => {
                listener.recv().await?;
                while listener.next_buffered().is_some() {}
            }
            None => sleep(Duration::from_millis(options.poll_ms)).await,
        }
    }
}

/// One publish and one update for each row.
pub(super) async fn row_by_row(database: &str, broker: &str) -> Result<()> {
    let mut connection = PgConnection::connect(database).await?;
    let mut sink = Sink::connect(broker).await?;
    loop {
        let rows = sqlx::query(
            "SELECT seq, id, type, entity, occurred_at, data FROM outbox
             WHERE published_at IS NULL ORDER BY seq LIMIT 100",
        );
        let rows = rows.fetch_all(&mut connection).await?;
        for row in &rows {
            sink.send(std::slice::from_ref(row)).await?;
            let update = sqlx::query("UPDATE outbox SET published_at = now() WHERE seq = $1");
            update.bind(row.get::<i64, _>(0)).execute(&mut connection).await?;
        }
        if rows.len() < 100 {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

enum Sink {
    JetStream(Box<Publisher>),
    Redis(MultiplexedConnection),
}

impl Sink {
    async fn connect(url: &str) -> Result<Sink> {
        Ok(if url.starts_with("redis:") {
            Sink::Redis(broker::redis(url).await?)
        } else {
            Sink::JetStream(Box::new(Publisher::connect(url).await?))
        })
    }

    /// Sends the rows at once, and waits until the broker has acknowledged all.
    async fn send(&mut self, rows: &[PgRow]) -> Result<()> {
        let mut pipeline = redis::pipe();
        for row in rows {
            // Columns are read in their binary form, so the database formats nothing.
            let id = Uuid::from_slice(row.get_unchecked(1))?;
            let time = row.get_unchecked::<i64, _>(4) + EPOCH_MICROSECONDS;
            let event = Outgoing {
                id: &id.to_string(),
                r#type: row.get(2),
                entity: row.get(3),
                time: &Timestamp::from_microsecond(time)?.to_string(),
                position: &row.get::<i64, _>(0).to_string(),
                data: row.get_unchecked(5),
            };
            match self {
                Sink::JetStream(publisher) => publisher.send(&event).await?,
                Sink::Redis(_) => {
                    let mut entry = redis::Cmd::with_capacity(24, 512 + event.data.len());
                    entry.arg("XADD").arg(SUBJECT).arg("*");
                    for (name, value) in event.headers() {
                        entry.arg(&name["ce-".len()..]).arg(value);
                    }
                    entry.arg("data").arg(event.data);
                    pipeline.add_command(entry).ignore();
                }
            }
        }
        match self {
            Sink::JetStream(publisher) => publisher.settle(0).await,
            Sink::Redis(connection) => Ok(pipeline.exec_async(connection).await?),
        }
    }
}
