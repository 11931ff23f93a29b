//! The manual's Rust blocks, so that they compile. `tests/manual` checks that each one is here.
#![allow(dead_code)]

use anyhow::Result;
use counterfoil::inbox::Inbox;
use counterfoil::transport::{Endpoint, NatsInput};
use counterfoil::{Database, Event, Message};
use sqlx::{PgConnection, PgPool, PgTransaction};

#[derive(serde::Deserialize)]
struct OrderPlaced {
    item: String,
}

async fn approve(connection: &mut PgConnection, task: i64) -> Result<()> {
    let approval = sqlx::query("UPDATE tasks SET state = 'approved' WHERE id = $1").bind(task);
    Ok(approval.execute(connection).await.map(drop)?)
}

#[rustfmt::skip]
async fn staging(pool: PgPool, task: i64, details: serde_json::Value) -> Result<()> {
    let mut tx = pool.begin().await?;
    approve(&mut tx, task).await?;
    let event = Event::new("task.approved").entity("task/42").actor("alice").json(&details)?;
    counterfoil::stage(&mut tx, &event).await?;
    tx.commit().await?;
    Ok(())
}

#[rustfmt::skip]
async fn applying(pool: PgPool, message: Message) -> Result<()> {
    counterfoil::inbox::apply(&pool, "warehouse", &message, async |tx| reserve(tx, &message).await).await?;
    Ok(())
}

#[rustfmt::skip]
async fn reserve(tx: &mut PgTransaction<'_>, order: &Message) -> anyhow::Result<()> {
    let placed: OrderPlaced = order.json()?;
    sqlx::query("INSERT INTO reservations (item) VALUES ($1)").bind(placed.item).execute(&mut **tx).await?;
    Ok(())
}

#[rustfmt::skip]
async fn consuming(database: Database, pool: PgPool, shutdown: impl Future<Output = ()> + Send) -> Result<()> {
    let input = NatsInput::new(&Endpoint::new("nats://localhost:4222").subject("orders"), "warehouse")?;
    Inbox::new(&database).consumer("warehouse", input, &pool, reserve).run(shutdown).await?;
    Ok(())
}

#[rustfmt::skip]
async fn charging(http: reqwest::Client, payments_url: &str, charge: String, message: Message) -> Result<()> {
    let key = format!("charge:{}:{}", message.source, message.id);  // one prefix for each call that the event causes
    http.post(payments_url).header("Idempotency-Key", key).body(charge).send().await?.error_for_status()?;
    Ok(())
}

#[rustfmt::skip]
async fn auditing(pool: PgPool, task: i64) -> Result<bool> {
    use counterfoil::capture::{Context, Receipts, audited};

    let receipts = Receipts::new().default_destination("accountability-archive");

    let done = audited(
        &mut *pool.acquire().await?,   // or &mut *tx, to join your transaction
        &Context::new().actor("alice").correlation_id("req-7"),
        async |tx| approve(tx, task).await,
        async |tx, receipt| Ok(receipts.stage(tx, receipt).await?),
    ).await?;
    Ok(done.receipt.is_some())
}
