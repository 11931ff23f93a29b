//! Three orders, on throwaway PostgreSQL and Redis servers: an event that is lost without an
//! outbox, one that is sent twice and applied once, and one that is rolled back.

use std::future::pending;

use anyhow::Result;
use counterfoil::inbox::Inbox;
use counterfoil::relay::{Relay, Settings};
use counterfoil::transport::{
    Delivery, Destination, Endpoint, Outcome, RedisDestination, RedisInput,
};
use counterfoil::{Database, Event, Message, Setup};
use counterfoil_testkit::{Postgres, Redis};
use redis::streams::StreamRangeReply;
use sqlx::{PgPool, PgTransaction};
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<()> {
    let (postgres, redis) = tokio::try_join!(Postgres::start(), Redis::start())?;
    let url = postgres.create_database().await?;
    let (database, pool) = (Database::connect(&url).await?, PgPool::connect(&url).await?);
    database.migrate(&Setup::new().source("shop")).await?;
    let tables =
        "CREATE TABLE orders (id bigint); CREATE TABLE projection AS SELECT 0::bigint AS total";
    sqlx::raw_sql(tables).execute(&pool).await?;
    let count = async |sql| sqlx::query_scalar::<_, i64>(sql).fetch_one(&pool).await;

    let stream = Endpoint::new(redis.url()).subject("orders");
    let settings = || Settings::new(["orders"]);
    let relay =
        Relay::new(&database).destination("redis", settings(), RedisDestination::new(&stream)?)?;

    // Without an outbox: the order commits, and the process stops before it publishes.
    insert_order(&pool, 1).await?.commit().await?;
    relay.run_until_idle().await?;
    assert_eq!(count("SELECT count(*) FROM orders").await?, 1);
    assert_eq!(entries(&redis).await?, []);
    println!("order 1 exists, and nothing remembers that its event was never sent");

    // With one: the event commits with the order.
    let mut tx = insert_order(&pool, 2).await?;
    counterfoil::stage(&mut tx, &order_created(2)).await?;
    tx.commit().await?;

    // A relay stops after Redis has the event and before it can record that. The next sends it again.
    let (sent, mut is_sent) = mpsc::channel(1);
    let doomed = NeverAnswers(RedisDestination::new(&stream)?, sent);
    let doomed = Relay::new(&database).destination("redis", settings(), doomed)?;
    tokio::select! {
        ended = doomed.run(pending()) => ended?,
        _ = is_sent.recv() => {}
    }
    relay.run_until_idle().await?;
    let [(first, first_event), (second, second_event)] = &entries(&redis).await?[..] else {
        anyhow::bail!("the stream should have two entries");
    };
    assert!(first != second && first_event == "evt-2" && second_event == "evt-2");
    println!("evt-2 is in the stream twice, as {first} and {second}");

    // The consumer claims the event's own id, so the second entry changes nothing.
    let inbox = Inbox::new(&database);
    let input = RedisInput::new(&stream, "warehouse")?;
    inbox.consumer("warehouse", input, &pool, add_to_total).run_until_idle(pending()).await?;
    assert_eq!(count("SELECT total FROM projection").await?, 1);
    assert_eq!(inbox.status().await?[0].duplicates, 1);
    println!("the warehouse has applied it once");

    // A rollback takes the event with it.
    let mut tx = insert_order(&pool, 3).await?;
    counterfoil::stage(&mut tx, &order_created(3)).await?;
    tx.rollback().await?;
    relay.run_until_idle().await?;
    assert_eq!(count("SELECT count(*) FROM orders WHERE id = 3").await?, 0);
    assert_eq!(count("SELECT count(*) FROM counterfoil.events WHERE id = 'evt-3'").await?, 0);
    assert_eq!(entries(&redis).await?.len(), 2);
    println!("order 3 and evt-3 were rolled back, and left nothing");
    Ok(())
}

async fn insert_order(pool: &PgPool, id: i64) -> Result<PgTransaction<'static>> {
    let mut tx = pool.begin().await?;
    sqlx::query("INSERT INTO orders VALUES ($1)").bind(id).execute(&mut *tx).await?;
    Ok(tx)
}

fn order_created(id: i64) -> Event {
    Event::new("order.created")
        .topic("orders")
        .entity(format!("order/{id}"))
        .id(format!("evt-{id}"))
}

async fn add_to_total(tx: &mut PgTransaction<'_>, _: &Message) -> sqlx::Result<()> {
    sqlx::query("UPDATE projection SET total = total + 1").execute(&mut **tx).await.map(drop)
}

/// Each entry's stream id and event id.
async fn entries(redis: &Redis) -> Result<Vec<(String, String)>> {
    let mut connection = redis::Client::open(redis.url())?.get_connection()?;
    let range: StreamRangeReply =
        redis::cmd("XRANGE").arg(&["orders", "-", "+"]).query(&mut connection)?;
    Ok(range
        .ids
        .iter()
        .map(|entry| (entry.id.clone(), entry.get("id").unwrap_or_default()))
        .collect())
}

/// Delivers, and keeps that from the relay.
struct NeverAnswers(RedisDestination, mpsc::Sender<()>);

impl Destination for NeverAnswers {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        let outcomes = self.0.send(batch).await;
        if outcomes != [Outcome::Delivered] {
            return outcomes;
        }
        let _ = self.1.send(()).await;
        pending().await
    }
}

#[test]
fn runs() -> anyhow::Result<()> {
    main()
}
