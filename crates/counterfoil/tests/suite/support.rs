//! A database of either kind, a destination that follows a script, and a relay in the background.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use counterfoil::outbox::{DestinationStatus, Outbox};
use counterfoil::relay::{Relay, Settings};
use counterfoil::transport::{Capacity, Delivery, Destination, Outcome};
use counterfoil::{Database, Event, Message, Setup};
use counterfoil_testkit::Postgres;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// Makes two tests of each `async fn name(site: Site)`.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod postgres {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                super::$test($crate::support::Site::postgres().await).await;
            })*
        }
        mod sqlite {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                super::$test($crate::support::Site::sqlite().await).await;
            })*
        }
    };
}

/// A fresh, migrated database whose source is `tasks`.
pub(crate) struct Site {
    pub(crate) url: String,
    pub(crate) database: Database,
    pub(crate) outbox: Outbox,
    _folder: Option<TempDir>,
}

/// An application's own connection.
pub(crate) enum App {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

/// Runs the same code on whichever connection an [`App`] is.
macro_rules! with_connection {
    ($app:expr, $connection:ident => $body:expr) => {
        match $app {
            $crate::support::App::Postgres($connection) => $body,
            $crate::support::App::Sqlite($connection) => $body,
        }
    };
}

impl Site {
    pub(crate) async fn postgres() -> Site {
        Site::at(&Postgres::shared().await.create_database().await.unwrap()).await
    }

    pub(crate) async fn sqlite() -> Site {
        let folder = tempfile::tempdir().unwrap();
        let site = Site::at(&format!("sqlite://{}/app.db", folder.path().display())).await;
        Site { _folder: Some(folder), ..site }
    }

    pub(crate) async fn at(url: &str) -> Site {
        let database = Database::connect(url).await.unwrap();
        database.migrate(&Setup::new().source("tasks")).await.unwrap();
        Site { url: url.to_owned(), outbox: Outbox::new(&database), database, _folder: None }
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        self.url.starts_with("sqlite")
    }

    pub(crate) async fn app(&self) -> App {
        App::connect(&self.url).await
    }

    /// Runs statements that name tables as on PostgreSQL.
    pub(crate) async fn sql(&self, sql: &str) {
        self.app().await.sql(sql).await.unwrap();
    }

    pub(crate) async fn number(&self, sql: &str) -> i64 {
        self.app().await.number(sql).await
    }

    /// Commits the events in one transaction.
    pub(crate) async fn stage(&self, events: impl IntoIterator<Item = Event>) {
        self.outbox.import(events.into_iter().map(Ok)).await.unwrap();
    }

    /// A relay with the one destination `out`.
    pub(crate) fn relay(&self, settings: Settings, destination: impl Destination) -> Relay {
        Relay::new(&self.database).destination("out", settings, destination).unwrap()
    }

    /// Delivers all of the topic `audit` that `out` has not had yet.
    pub(crate) async fn drain(&self) -> Vec<Message> {
        let script = Script::default();
        self.relay(Settings::new(["audit"]), script.clone()).run_until_idle().await.unwrap();
        script.accepted()
    }

    /// The status of a destination's first topic.
    pub(crate) async fn status(&self, destination: &str) -> Option<DestinationStatus> {
        let mut all = self.outbox.status().await.unwrap().destinations.into_iter();
        all.find(|status| status.name.as_deref() == Some(destination))
    }
}

impl App {
    pub(crate) async fn connect(url: &str) -> App {
        if url.starts_with("sqlite") {
            App::Sqlite(SqliteConnection::connect(url).await.unwrap())
        } else {
            App::Postgres(PgConnection::connect(url).await.unwrap())
        }
    }

    fn spell(&self, sql: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(if matches!(self, App::Sqlite(_)) {
            sql.replace("counterfoil.", "counterfoil_")
        } else {
            sql.to_owned()
        })
    }

    pub(crate) async fn sql(&mut self, sql: &str) -> sqlx::Result<()> {
        let sql = self.spell(sql);
        with_connection!(self, connection => sqlx::raw_sql(sql).execute(connection).await.map(drop))
    }

    pub(crate) async fn number(&mut self, sql: &str) -> i64 {
        let sql = self.spell(sql);
        with_connection!(self, connection => sqlx::query_scalar(sql).fetch_one(connection).await.unwrap())
    }

    /// Stages from SQL, as another language would. Each value is an SQL expression.
    pub(crate) async fn stage(&mut self, fields: &[(&str, &str)]) -> sqlx::Result<()> {
        let list = |part: fn(&(&str, &str)) -> String| {
            fields.iter().map(part).collect::<Vec<_>>().join(", ")
        };
        self.sql(&match self {
            App::Postgres(_) => format!(
                "SELECT counterfoil.stage({})",
                list(|(name, value)| format!("{name} => {value}"))
            ),
            App::Sqlite(_) => format!(
                "INSERT INTO counterfoil_events ({}) VALUES ({})",
                list(|(name, _)| name.to_string()),
                list(|(_, value)| value.to_string())
            ),
        })
        .await
    }
}

/// The `step`th event of an entity, with the id `entity:step`.
pub(crate) fn event(entity: impl std::fmt::Display, step: usize) -> Event {
    Event::new("thing.changed")
        .entity(entity.to_string())
        .id(format!("{entity}:{step}"))
        .data(step.to_string())
}

pub(crate) fn ids(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| &*message.id).collect()
}

/// Checks that each entity's events were first accepted in the order of the numbers in their data.
pub(crate) fn assert_in_order(messages: &[Message]) {
    let (mut seen, mut last) = (HashSet::new(), HashMap::new());
    for message in messages.iter().filter(|message| seen.insert(&message.id)) {
        let step: u64 = message.json().unwrap();
        let before = last.insert(&message.entity, step);
        assert!(
            before.is_none_or(|before| before < step),
            "{} came after step {before:?}",
            message.id
        );
    }
}

type Rule = Box<dyn FnMut(&Delivery) -> Outcome + Send>;

/// A destination that answers by a rule, and remembers what it accepted.
#[derive(Clone, Default)]
pub(crate) struct Script(Arc<Mutex<(Option<Rule>, Vec<Message>)>>);

impl Script {
    /// Replaces the rule. With none it accepts everything.
    pub(crate) fn answer(&self, rule: impl FnMut(&Delivery) -> Outcome + Send + 'static) {
        self.0.lock().unwrap().0 = Some(Box::new(rule));
    }

    pub(crate) fn accepted(&self) -> Vec<Message> {
        self.0.lock().unwrap().1.clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().unwrap().1.len()
    }
}

impl Destination for Script {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        let (rule, accepted) = &mut *self.0.lock().unwrap();
        // Backwards, because the relay promises that the order within a batch does not matter.
        let outcomes = batch.iter().rev().map(|delivery| {
            let outcome = rule.as_mut().map_or(Outcome::Delivered, |rule| rule(delivery));
            accepted.extend((outcome == Outcome::Delivered).then(|| delivery.message.clone()));
            outcome
        });
        let mut outcomes: Vec<_> = outcomes.collect();
        outcomes.reverse();
        outcomes
    }

    fn capacity(&self) -> Capacity {
        Capacity { batch_size: 500, ..Capacity::default() }
    }
}

/// A relay in a task of its own.
pub(crate) struct Running(oneshot::Sender<()>, JoinHandle<counterfoil::Result<()>>);

impl Running {
    pub(crate) fn start(relay: Relay) -> Running {
        let (stop, stopped) = oneshot::channel();
        Running(stop, tokio::spawn(async move { relay.run(async { _ = stopped.await }).await }))
    }

    pub(crate) async fn stop(self) {
        drop(self.0);
        self.1.await.unwrap().unwrap();
    }

    /// Ends it with no chance to save or hand over.
    pub(crate) async fn kill(self) {
        self.1.abort();
        let _ = self.1.await;
    }
}
