//! Running a handler on everything that an input delivers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::attempt::Attempt;
use super::runner::Runner;
use super::{Driver, Handler, Inbox, Settings, TRAIL, reading};
use crate::event::check_name;
use crate::transport::Input;
use crate::{Database, Error, Result};

/// Applies each event of an [`Input`] once, and each entity's events in order.
///
/// A message is acknowledged after its handler has committed, or after it is stored in the
/// [`Inbox`] to be retried. Any number of instances may run: one reads, and the others stand by.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite://{}/app.db", folder.path().display());
/// # let database = counterfoil::Database::connect(&url).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// # let pool = sqlx::SqlitePool::connect(&url).await?;
/// # sqlx::query("CREATE TABLE reservations (entity)").execute(&pool).await?;
/// # use counterfoil::transport::{Input, Received};
/// # struct Memory(Vec<Received>);
/// # impl Input for Memory {
/// #     async fn receive(&mut self) -> counterfoil::Result<Vec<Received>> { Ok(self.0.clone()) }
/// #     async fn acknowledge(&mut self) -> counterfoil::Result<()> { Ok(self.0.clear()) }
/// #     async fn rewind(&mut self) -> counterfoil::Result<()> { Ok(()) }
/// #     async fn is_drained(&mut self) -> counterfoil::Result<bool> { Ok(self.0.is_empty()) }
/// # }
/// # let input = Memory(vec![Ok(Message::new("shop", counterfoil::Event::new("order.placed")))]);
/// use counterfoil::Message;
/// use counterfoil::inbox::Inbox;
/// use sqlx::SqliteTransaction;
///
/// async fn reserve(tx: &mut SqliteTransaction<'_>, order: &Message) -> sqlx::Result<()> {
///     sqlx::query("INSERT INTO reservations VALUES ($1)").bind(&order.entity).execute(&mut **tx).await?;
///     Ok(())
/// }
///
/// let mut consumer = Inbox::new(&database).consumer("warehouse", input, &pool, reserve);
/// consumer.run_until_idle(async { _ = tokio::signal::ctrl_c().await }).await?;
/// # assert_eq!(sqlx::query("SELECT * FROM reservations").fetch_all(&pool).await?.len(), 1);
/// # Ok(()) }
/// ```
pub struct Consumer<I> {
    database: Database,
    name: String,
    input: I,
    handler: Arc<dyn Attempt>,
    settings: Settings,
}

impl Inbox {
    /// A consumer that runs `handler` in transactions of `pool`, which leads to this inbox's
    /// database. Its claims are kept under `name`. Nothing starts until it is run.
    pub fn consumer<I: Input, DB: Driver>(
        &self,
        name: &str,
        input: I,
        pool: &sqlx::Pool<DB>,
        handler: impl Handler<DB>,
    ) -> Consumer<I> {
        Consumer {
            database: self.database.clone(),
            name: name.to_owned(),
            input,
            handler: Arc::new((pool.clone(), handler)),
            settings: Settings::default(),
        }
    }
}

impl<I: Input> Consumer<I> {
    /// Replaces the default settings.
    pub fn settings(self, settings: Settings) -> Consumer<I> {
        Consumer { settings, ..self }
    }

    /// Reads until `stop` completes, then hands over to another instance.
    ///
    /// It waits out any failure of the broker or the database. It returns an error only for a wrong
    /// setting, or a schema that is not the one that this release knows.
    pub async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        self.read(stop, false).await
    }

    /// Reads until every message so far is acknowledged and none awaits a retry, or `stop` completes.
    pub async fn run_until_idle(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        self.read(stop, true).await
    }

    async fn read(&mut self, stop: impl Future<Output = ()>, until_idle: bool) -> Result<()> {
        check_name("consumer", &self.name, "")?;
        if self.name == TRAIL {
            return Err(Error::config(format_args!("{TRAIL} is the trail's name; choose another")));
        }
        self.settings.check()?;
        let runner =
            Runner::new(&self.database, &self.name, self.settings.clone(), self.handler.clone());
        let ended = tokio::select! {
            ended = reading::run(&runner, &mut self.input, stop, until_idle) => ended,
            never = Box::pin(runner.heartbeat()) => match never {},
        };
        // If this fails, the lease runs out within seconds.
        let _ = tokio::time::timeout(Duration::from_secs(1), runner.lease.release()).await;
        ended
    }
}

impl<I> fmt::Debug for Consumer<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("name", &self.name).finish_non_exhaustive()
    }
}
