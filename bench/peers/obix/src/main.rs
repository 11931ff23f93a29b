//! obix as a relay, `obix-peer relay DATABASE NATS`, and as a writer, `obix-peer write DATABASE`.

#[path = "../../../src/peers/publisher.rs"]
mod publisher;

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow, bail};
use chrono::SecondsFormat;
use futures_util::StreamExt;
use obix::prelude::sqlx::PgPool;
use obix::{EventSequence, MailboxConfig, Outbox};
use publisher::{Outgoing, Publisher};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const IN_FLIGHT: usize = 4000;

#[derive(Deserialize, Serialize)]
struct Payload {
    r#type: String,
    entity: String,
    data: Order,
}

#[derive(Deserialize, Serialize)]
struct Order {
    order: String,
    note: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [mode, database, nats] if mode == "relay" => relay(open(database).await?, nats).await,
        [mode, database] if mode == "write" => write(open(database).await?).await,
        _ => bail!("usage: obix-peer relay DATABASE NATS, or obix-peer write DATABASE"),
    }
}

async fn open(database: &str) -> Result<Outbox<Payload>> {
    let config = MailboxConfig::builder()
        .event_buffer_size(2000)
        .event_cache_size(10_000)
        .backfill_page_size(2000)
        .notify_debounce(Duration::ZERO)
        .build();
    Ok(Outbox::init(&PgPool::connect(database).await?, config).await?)
}

/// Publishes every event from the first. It saves no cursor, which is obix at its fastest.
async fn relay(outbox: Outbox<Payload>, nats: &str) -> Result<()> {
    let mut publisher = Publisher::connect(nats).await?;
    let mut events = outbox.listen_persisted(EventSequence::BEGIN);
    while let Some(event) = events.next().await {
        let event = event.map_err(|_| anyhow!("an event cannot be decoded"))?;
        let Some(payload) = &event.payload else { continue };
        let outgoing = Outgoing {
            id: &event.id.to_string(),
            r#type: &payload.r#type,
            entity: &payload.entity,
            time: &event.recorded_at.to_rfc3339_opts(SecondsFormat::Micros, true),
            position: &event.sequence.to_string(),
            data: &serde_json::to_vec(&payload.data)?,
        };
        publisher.send(&outgoing).await?;
        publisher.settle(IN_FLIGHT).await?;
    }
    bail!("obix ended its stream")
}

/// Commits each line of the input as an event, and prints when the commit began, in Unix microseconds.
async fn write(outbox: Outbox<Payload>) -> Result<()> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let payload: Payload = serde_json::from_str(&line)?;
        let mut transaction = outbox.begin_op().await?;
        outbox.publish_persisted_in_op(&mut transaction, payload).await?;
        let began = UNIX_EPOCH.elapsed()?;
        transaction.commit().await?;
        println!("{}", began.as_micros());
    }
    Ok(())
}
