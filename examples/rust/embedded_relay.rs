//! A service that runs the relay in a task of its own, and keeps an audit trail in its own database.

use std::sync::Arc;

use anyhow::Result;
use counterfoil::relay::{Relay, Settings};
use counterfoil::trail::Trail;
use counterfoil::{Database, Event, Setup};
use tokio::sync::oneshot;

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}/app.db", folder.path().display());
    let database = Database::connect(&url).await?;
    database.migrate(&Setup::new().source("tasks")).await?;

    let trail = Trail::new(&database);
    let relay =
        Relay::new(&database).destination("trail", Settings::new(["audit"]), trail.clone())?;
    let (relay, (stop, stopped)) = (Arc::new(relay), oneshot::channel::<()>());
    let running = tokio::spawn({
        let relay = relay.clone();
        async move { relay.run(async { _ = stopped.await }).await }
    });

    // The service's own work. On SQLite, a transaction that will write begins as IMMEDIATE.
    let pool = sqlx::SqlitePool::connect(&url).await?;
    let mut tx = pool.begin_with("BEGIN IMMEDIATE").await?;
    counterfoil::stage(&mut tx, &Event::new("task.approved").entity("task/42").actor("alice"))
        .await?;
    tx.commit().await?;
    // Optional: it saves the wait for the relay's next poll.
    database.nudge();

    // Stopping without this loses nothing; the rest would go at the next start.
    relay.idle().await?;
    drop(stop);
    running.await??;

    let size = trail.status().await?.size;
    assert_eq!(size, 1);
    println!("the trail has {size} record");
    Ok(())
}

#[test]
fn runs() -> anyhow::Result<()> {
    main()
}
