//! Audited transactions: a mutation, its changes and their receipt commit together.

use sqlx::{Connection, SqlSafeStr};

use super::Receipt;
use super::batch::Tally;
use crate::stage::in_transaction;
use crate::store::{Driver, classify};
use crate::{Error, Result};

/// Who makes a change, and as part of what. A field that is not set keeps the surrounding transaction's value.
///
/// The actor and the tenant go into the change events only. The other identifiers also go
/// into the receipt, so keep them opaque.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Context {
    actor: Option<String>,
    tenant: Option<String>,
    correlation_id: Option<String>,
    traceparent: Option<String>,
    operation_id: Option<String>,
    attempt_id: Option<String>,
    decision_id: Option<String>,
}

macro_rules! fields {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        impl Context {
            /// A context with nothing set.
            pub fn new() -> Context {
                Context::default()
            }

            $($(#[$doc])*
            pub fn $field(self, $field: impl Into<String>) -> Context {
                Context { $field: Some($field.into()), ..self }
            })*

            fn fields(&self) -> [Option<&String>; 7] {
                [$(self.$field.as_ref()),*]
            }
        }
    };
}

fields! {
    /// Sets who does it.
    actor,
    /// Sets for whom it is done.
    tenant,
    /// Sets the request that it belongs to.
    correlation_id,
    /// Sets the W3C trace context.
    traceparent,
    /// Sets the business operation that it carries out.
    operation_id,
    /// Sets which try of that operation it is.
    attempt_id,
    /// Sets the decision that allowed it.
    decision_id,
}

/// What an audited call did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Audited<T> {
    /// What the mutation returned.
    pub value: T,
    /// The receipt of its changes, or none if it changed no watched table.
    pub receipt: Option<Receipt>,
    /// Whether it has committed.
    pub ownership: Ownership,
}

/// Whose transaction an audited call ran in.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ownership {
    /// Its own, which has committed.
    Owned,
    /// Yours. The changes and the receipt count only once you commit.
    Joined,
}

/// Runs `mutate` under a context, then hands the receipt of its changes to `complete`, all in one transaction.
///
/// On a connection that is in a transaction it joins that with a savepoint; on any other it begins
/// and commits its own. An error at any step, or dropping the future, rolls back all that it did.
/// If no watched table changed, there is no receipt and `complete` is not called.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite://{}/app.db", folder.path().display());
/// # let database = counterfoil::Database::connect(&url).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// # let pool = sqlx::SqlitePool::connect(&url).await?;
/// # sqlx::raw_sql("CREATE TABLE tasks (id INTEGER PRIMARY KEY, state); INSERT INTO tasks VALUES (42, 'open')").execute(&pool).await?;
/// use counterfoil::capture::{Capture, Context, Receipts, Watch, audited};
///
/// Capture::new(&database).watch(&Watch::new("tasks")).await?;
/// let receipts = Receipts::new().default_destination("archive");
///
/// let done = audited(
///     &mut *pool.acquire().await?,
///     &Context::new().actor("alice").correlation_id("req-7"),
///     async |tx| {
///         sqlx::query("UPDATE tasks SET state = 'approved' WHERE id = 42").execute(tx).await?;
///         Ok::<_, Box<dyn std::error::Error>>(())
///     },
///     async |tx, receipt| Ok(receipts.stage(tx, receipt).await?),
/// )
/// .await?;
/// assert_eq!(done.receipt.unwrap().audit_record_count, 1);
/// # Ok(()) }
/// ```
pub async fn audited<C: Connection<Database: Driver>, T, E: From<Error>>(
    connection: &mut C,
    context: &Context,
    mutate: impl AsyncFnOnce(&mut C) -> Result<T, E>,
    complete: impl AsyncFnOnce(&mut C, &Receipt) -> Result<(), E>,
) -> Result<Audited<T>, E> {
    if context.fields().into_iter().flatten().any(|text| text.contains('\0')) {
        return Err(Error::invalid("a context cannot hold a NUL character").into());
    }
    let (begun, ownership) = if connection.is_in_transaction() {
        (connection.begin().await, Ownership::Joined)
    } else {
        let statement = C::Database::borrow(connection).own_begin().await?.into_sql_str();
        (connection.begin_with(statement).await, Ownership::Owned)
    };
    let mut transaction = begun.map_err(classify)?;
    match steps(&mut *transaction, context, mutate, complete).await {
        Ok((value, receipt)) => {
            transaction.commit().await.map_err(classify)?;
            Ok(Audited { value, receipt, ownership })
        }
        Err(error) => {
            // Dropping it would keep the locks until the connection is next used.
            let _ = transaction.rollback().await;
            Err(error)
        }
    }
}

async fn steps<C: Connection<Database: Driver>, T, E: From<Error>>(
    connection: &mut C,
    context: &Context,
    mutate: impl AsyncFnOnce(&mut C) -> Result<T, E>,
    complete: impl AsyncFnOnce(&mut C, &Receipt) -> Result<(), E>,
) -> Result<(T, Option<Receipt>), E> {
    let entered = C::Database::borrow(connection).enter(context.fields()).await?;
    let value = mutate(connection).await?;

    let (mut tally, mut after) = (Tally::new(&entered.batch), Some(String::new()));
    while let Some(id) = after {
        (tally, after) =
            tally.add(C::Database::borrow(connection).changes(&entered, &id).await?).await?;
    }
    let receipt = tally.receipt().await?;
    C::Database::borrow(connection).close_batch(&entered).await?;

    if let Some(receipt) = &receipt {
        complete(connection, receipt).await?;
    }
    C::Database::borrow(connection).leave(&entered).await?;
    Ok((value, receipt))
}

/// Stages receipts in the outbox. A destination's name is the topic of its receipts.
#[derive(Clone, Debug)]
pub struct Receipts {
    default_destination: String,
    enabled: bool,
}

impl Default for Receipts {
    fn default() -> Receipts {
        Receipts { default_destination: "default".into(), enabled: true }
    }
}

impl Receipts {
    /// Switched on, with the default destination `default`.
    pub fn new() -> Receipts {
        Receipts::default()
    }

    /// Sets the destination of [`stage`](Receipts::stage).
    pub fn default_destination(self, destination: impl Into<String>) -> Receipts {
        Receipts { default_destination: destination.into(), ..self }
    }

    /// Switched off, it stages nothing and succeeds. Changes are still captured.
    pub fn enabled(self, enabled: bool) -> Receipts {
        Receipts { enabled, ..self }
    }

    /// Stages a receipt for the default destination. See [`stage_for`](Receipts::stage_for).
    pub async fn stage<C: Connection<Database: Driver>>(
        &self,
        connection: &mut C,
        receipt: &Receipt,
    ) -> Result<()> {
        self.stage_for(connection, receipt, &self.default_destination).await
    }

    /// Stages a receipt in the connection's transaction, and calls nothing outside the database.
    ///
    /// Staging it again for the same destination changes nothing. Until a relay takes the topic, it waits as deferred.
    pub async fn stage_for<C: Connection<Database: Driver>>(
        &self,
        connection: &mut C,
        receipt: &Receipt,
        destination: &str,
    ) -> Result<()> {
        if !self.enabled {
            return Ok(());
        }
        let connection = in_transaction(connection)?;
        C::Database::borrow(connection).stage_receipt(receipt.staged(destination)?).await
    }
}
