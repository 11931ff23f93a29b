//! Help for your own tests: what did the code under test stage?

use crate::store::Driver;
use crate::{Message, Result};

/// Every event in the outbox that this transaction can see, in the order of staging. It needs no relay.
///
/// That includes its own uncommitted events, so a test may roll back when it is done.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite://{}/app.db", folder.path().display());
/// # counterfoil::Database::connect(&url).await?.migrate(&counterfoil::Setup::new()).await?;
/// # let pool = sqlx::SqlitePool::connect(&url).await?;
/// let mut tx = pool.begin().await?;
/// counterfoil::stage(&mut tx, &counterfoil::Event::new("task.approved")).await?;
///
/// let staged = counterfoil::testing::staged(&mut tx).await?;
/// assert_eq!(staged[0].r#type, "task.approved");
/// # Ok(()) }
/// ```
pub async fn staged<DB: Driver>(
    transaction: &mut sqlx::Transaction<'_, DB>,
) -> Result<Vec<Message>> {
    DB::borrow(transaction).staged().await
}

/// Returns the one event of this type that the transaction can see.
///
/// # Panics
///
/// If there is none or more than one. The message lists what was staged.
pub async fn assert_staged<DB: Driver>(
    transaction: &mut sqlx::Transaction<'_, DB>,
    r#type: &str,
) -> Message {
    let mut events =
        staged(transaction).await.unwrap_or_else(|error| panic!("cannot read the outbox: {error}"));
    let types: Vec<_> = events.iter().map(|event| event.r#type.clone()).collect();
    events.retain(|event| event.r#type == r#type);
    assert!(
        events.len() == 1,
        "expected one event of type {type:?}, but the staged ones are {types:?}"
    );
    events.remove(0)
}
