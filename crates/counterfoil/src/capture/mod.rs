//! Audit without writing events: triggers turn each change of a watched table into an event,
//! and a transaction's changes get a receipt that holds their digest and none of their values.

mod audited;
mod batch;
mod canonical;
mod manifest;
mod receipt;
mod renewal;
mod sorter;
mod verify;
mod watch;

use std::collections::BTreeMap;

pub use audited::{Audited, Context, Ownership, Receipts, audited};
pub(crate) use batch::receipt_of;
pub use manifest::{AuditRecord, Manifest};
pub use receipt::{Receipt, ReceiptMessage};
use serde::Serialize;
pub use verify::{Verdict, Verification, verify};
use watch::Earlier;
pub use watch::Watch;

pub use crate::store::Policy;
use crate::store::{Plan, Session, Table, WatchRow};
use crate::{Database, Error, ErrorKind, Event, Result};

/// The watched tables of a database.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite://{}/app.db", folder.path().display());
/// # let database = counterfoil::Database::connect(&url).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// # let pool = sqlx::SqlitePool::connect(&url).await?;
/// # sqlx::query("CREATE TABLE users (id INTEGER PRIMARY KEY, bio, password)").execute(&pool).await?;
/// use counterfoil::capture::{Capture, Policy, Watch};
///
/// let watched = Capture::new(&database).watch(&Watch::new("users").column("bio", Policy::Omit)).await?;
/// assert_eq!(watched.columns["password"], Policy::Mask);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Capture {
    database: Database,
}

/// A watched table.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Watched {
    /// Its name in the events.
    pub table: String,
    /// Whether its changes are captured as they should be.
    pub state: Condition,
    /// What needs an operator, in words. Empty when it is healthy.
    pub problems: Vec<String>,
    /// The columns of its key.
    pub key: Vec<String>,
    /// What is stored of each column.
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, serde_json::Value>))]
    pub columns: BTreeMap<String, Policy>,
    /// The topic of its change events.
    pub topic: String,
    /// The topic in which the relay stages its receipts.
    pub receipts: Option<String>,
    /// The committed transactions whose receipts the relay has yet to stage in that topic.
    pub receipts_due: u64,
    /// It refuses anonymous writes.
    pub require_actor: bool,
}

/// How a watched table's triggers stand.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = WatchCondition))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Condition {
    /// They are all in force, and fit the table.
    Watching,
    /// The table has been altered since they were made.
    Stale,
    /// One or more are dropped or disabled, so changes go unrecorded.
    Gone,
}

impl Capture {
    /// The watched tables of this database.
    pub fn new(database: &Database) -> Capture {
        Capture { database: database.clone() }
    }

    /// From now on, each insert, update and delete in the table, by any client, stages an event
    /// in the writer's transaction. Call it again to change the watch, and after altering the table.
    pub async fn watch(&self, watch: &Watch) -> Result<Watched> {
        self.install(self.database.begin().await?, watch).await.map(Watched::new)
    }

    /// What [`watch`](Capture::watch) would run, for your own migration tool. It holds no secret.
    pub async fn watch_sql(&self, watch: &Watch) -> Result<String> {
        Ok(self.prepare(&mut self.database.session().await?, watch).await?.script)
    }

    /// Stops capturing a table's changes, and forgets its policies. The table may be gone already.
    pub async fn unwatch(&self, table: &str) -> Result<()> {
        let script = self.unwatch_sql(table).await?;
        self.database.session().await?.alter(script).await
    }

    /// What [`unwatch`](Capture::unwatch) would run, for your own migration tool.
    pub async fn unwatch_sql(&self, table: &str) -> Result<String> {
        let mut session = self.database.session().await?;
        let (watches, found) = (session.watches().await?, session.table(table).await?);
        let named = || watches.iter().find(|watch| watch.plan.table.name == table);
        let watch = found.and_then(|found| watches_of(&watches, &found).pop()).or_else(named);
        let unknown = || Error::new(ErrorKind::NotFound, format_args!("{table:?} is not watched"));
        Ok(session.unwatching(&watch.ok_or_else(unknown)?.plan))
    }

    /// Each watched table, and whether its triggers are still there and fit it.
    pub async fn status(&self) -> Result<Vec<Watched>> {
        let mut session = self.database.session().await?;
        let mut all = Vec::new();
        for row in session.watches().await? {
            let (fits, WatchRow { plan, table, whole }) = (row.fits(), row);
            let name = table.as_ref().map_or(&plan.table.name, |table| &table.name).clone();
            let mut watched = Watched::new(plan);
            if !whole {
                watched.state = Condition::Gone;
                watched.problems.push(format!(
                    "a trigger is gone or disabled, or a new partition lacks one, so changes can go unrecorded; \
                     run `counterfoil watch {name}`, or `counterfoil unwatch {name}`"
                ));
            } else if !fits {
                watched.state = Condition::Stale;
                watched.problems.push(format!(
                    "its triggers are stale, because the table was altered; run `counterfoil watch {name}`"
                ));
            }
            if let Some(topic) = &watched.receipts {
                let (due, damaged) = session.count_due_receipts(topic).await?;
                watched.receipts_due = due.unsigned_abs();
                watched.problems.extend((damaged > 0).then(|| {
                    format!(
                        "{damaged} receipts cannot be made, because their changes were altered outside Counterfoil; \
                         they are marked in the table of due receipts"
                    )
                }));
            }
            all.push(watched);
        }
        Ok(all)
    }

    /// Puts a watch in force, and commits the session's transaction.
    async fn install(&self, mut session: Session, watch: &Watch) -> Result<Plan> {
        let Prepared { plan, script, gap } = self.prepare(&mut session, watch).await?;
        session.alter_in_transaction(script).await?;
        if let Some(gap) = gap {
            session.stage(&[gap]).await?;
        }
        session.commit().await.map(|()| plan)
    }

    async fn prepare(&self, session: &mut Session, watch: &Watch) -> Result<Prepared> {
        let table = session.table(&watch.table).await?.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format_args!(
                    "the database has no table {:?} of your own; views and virtual tables cannot be watched",
                    watch.table
                ),
            )
        })?;
        let watches = session.watches().await?;
        let mut tables = watches.iter().filter_map(|watch| watch.table.as_ref());
        if let Some(other) = tables.find(|other| table.relatives.contains(&other.quoted)) {
            return Err(Error::invalid(format_args!(
                "{} is watched already and has rows in common with {}; unwatch it first",
                other.name, table.name
            )));
        }

        let replaced = watches_of(&watches, &table);
        // Replacing the watch of this name would silently end that of another table.
        let mut others = replaced.iter().filter_map(|row| row.table.as_ref());
        if let Some(Table { name, .. }) = others.find(|other| other.quoted != table.quoted) {
            return Err(Error::invalid(format_args!(
                "the table that was watched as {0} is now called {name}; watch or unwatch {name} first, \
                 then watch {0} with its policies",
                table.name
            )));
        }
        let earlier = match replaced.last() {
            Some(row) => Some(Earlier {
                former_names: session.former_names(row, &table).await?,
                plan: &row.plan,
            }),
            None => None,
        };
        let plan = watch.plan(table, earlier.as_ref(), session.settings().await?.default_topic)?;
        if self.database.has_one_writer() {
            check_sqlite(&plan)?;
        }
        // Triggers that stay where they are, under their names, are replaced with no moment between.
        let moved = replaced.iter().filter(|row| {
            row.plan.table.name != plan.table.name || row.table.as_ref() != Some(&plan.table)
        });
        let script: String = moved.map(|row| session.unwatching(&row.plan)).collect();
        let script = script + &session.watching(&plan);
        let gap = replaced.last().and_then(|row| self.gap(row, &plan));
        Ok(Prepared { plan, script, gap })
    }
}

struct Prepared {
    plan: Plan,
    script: String,
    /// The record of what the triggers that it replaces could not see.
    gap: Option<Event>,
}

/// The watch under a table's name, then the one whose triggers it has, if that is another.
fn watches_of<'a>(watches: &'a [WatchRow], table: &Table) -> Vec<&'a WatchRow> {
    let is_on = |watch: &WatchRow| watch.table.as_ref() == Some(table);
    let mut found: Vec<_> = watches
        .iter()
        .filter(|watch| is_on(watch) || watch.plan.table.name == table.name)
        .collect();
    found.sort_by_key(|watch| is_on(watch));
    found
}

fn check_sqlite(plan: &Plan) -> Result<()> {
    if let Some((name, _)) = plan.policies.iter().find(|(_, policy)| **policy == Policy::Hash) {
        return Err(Error::invalid(format_args!(
            "SQLite has no hash function for a trigger to call; mask or omit {name:?} instead"
        )));
    }
    if plan.receipts.is_some() && !plan.require_actor {
        return Err(Error::invalid(
            "SQLite tells transactions apart only by their context, so receipts there need --require-actor too",
        ));
    }
    Ok(())
}

impl Watched {
    fn new(plan: Plan) -> Watched {
        Watched {
            table: plan.table.name,
            state: Condition::Watching,
            problems: Vec::new(),
            key: plan.table.key,
            columns: plan.policies,
            topic: plan.topic,
            receipts: plan.receipts,
            receipts_due: 0,
            require_actor: plan.require_actor,
        }
    }
}
