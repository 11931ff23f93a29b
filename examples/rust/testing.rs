//! Checking in your own tests what your code stages. It needs no relay and no broker.

use anyhow::Result;
use counterfoil::testing::{assert_staged, staged};
use counterfoil::{Database, Event, Setup};
use serde_json::{Value, json};

/// The code under test.
async fn approve(tx: &mut impl counterfoil::Transaction, task: u32, level: u32) -> Result<()> {
    let event = Event::new("task.approved").entity(format!("task/{task}"));
    counterfoil::stage(tx, &event.json(&json!({ "level": level }))?).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}/test.db", folder.path().display());
    Database::connect(&url).await?.migrate(&Setup::new()).await?;
    let pool = sqlx::SqlitePool::connect(&url).await?;

    let mut tx = pool.begin().await?;
    approve(&mut tx, 42, 2).await?;
    let event = assert_staged(&mut tx, "task.approved").await;
    assert_eq!(event.entity.as_deref(), Some("task/42"));
    assert_eq!(event.json::<Value>()?, json!({ "level": 2 }));

    // Rolling back leaves the database clean for the next test.
    tx.rollback().await?;
    assert_eq!(staged(&mut pool.begin().await?).await?, []);
    println!("approving a task stages {}", event.r#type);
    Ok(())
}

#[test]
fn runs() -> anyhow::Result<()> {
    main()
}
