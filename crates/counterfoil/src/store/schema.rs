//! Migrations, and the settings that the first one stores.

use std::time::Duration;

use super::sql::{Value, sql};
use super::{Database, Dialect, Session, postgres, sqlite, unmigrated};
use crate::event::{DEFAULT_TOPIC, check_name};
use crate::{Error, ErrorKind, Result};

const VERSION: i64 = postgres::MIGRATIONS.len() as i64;
const _: () = assert!(postgres::MIGRATIONS.len() == sqlite::MIGRATIONS.len());

/// What the first migration stores in the database.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    source: Option<String>,
    default_topic: Option<String>,
}

#[derive(sqlx::FromRow)]
pub(crate) struct Settings {
    version: i64,
    pub(crate) source: String,
    pub(crate) default_topic: String,
    pub(crate) retention_us: Option<i64>,
}

impl Setup {
    /// A unique generated source name, and the default topic `audit`.
    pub fn new() -> Setup {
        Setup::default()
    }

    /// Names this outbox. With an event's id it makes the event's identity, so no
    /// two databases may share it, and it cannot change once a relay has seen an event.
    pub fn source(self, source: impl Into<String>) -> Setup {
        Setup { source: Some(source.into()), ..self }
    }

    /// Sets the topic of events that name none. It cannot be changed later.
    pub fn default_topic(self, topic: impl Into<String>) -> Setup {
        Setup { default_topic: Some(topic.into()), ..self }
    }

    /// All migrations for the kind of database that `url` names, for your own migration tool.
    /// Nothing is connected to.
    pub fn sql(&self, url: &str) -> Result<String> {
        self.script(Dialect::of(url)?, 0)
    }

    fn script(&self, dialect: Dialect, from_version: i64) -> Result<String> {
        self.check()?;
        let literal = |value: Value| {
            let mut text = String::new();
            value.render(dialect, &mut text);
            text.trim_start_matches([' ', 'E']).to_owned()
        };
        let script = match dialect {
            Dialect::Postgres => postgres::MIGRATIONS[from_version as usize..].concat(),
            Dialect::Sqlite => {
                sqlite::expand(&sqlite::MIGRATIONS[from_version as usize..].concat())
            }
        };
        Ok(script.replace("{source}", &literal(self.source.as_ref().into())).replace(
            "{default_topic}",
            &literal(self.default_topic.as_deref().unwrap_or(DEFAULT_TOPIC).into()),
        ))
    }

    fn check(&self) -> Result<()> {
        self.source.iter().try_for_each(|source| check_name("source", source, "/:"))?;
        self.default_topic.iter().try_for_each(|topic| check_name("default_topic", topic, ""))
    }

    fn agrees_with(&self, stored: &Settings) -> Result<()> {
        let pairs = [
            ("source", &self.source, &stored.source),
            ("default_topic", &self.default_topic, &stored.default_topic),
        ];
        for (key, wanted, stored) in pairs {
            if let Some(wanted) = wanted.as_ref().filter(|&wanted| wanted != stored) {
                return Err(Error::config(format_args!(
                    "`{key}` is {wanted:?}, but this database was set up with {stored:?}; \
                     use that, or check that this is the right database"
                )));
            }
        }
        Ok(())
    }
}

impl Database {
    /// Brings the schema up to date, and returns whether that changed anything.
    ///
    /// Any number of processes may call it at once. A database that a newer release has migrated is refused.
    pub async fn migrate(&self, setup: &Setup) -> Result<bool> {
        setup.check()?;
        // An up-to-date database needs no lock, and no right to change its schema.
        if self.check(setup).await.is_ok() {
            return Ok(false);
        }
        let mut session = self.bare_session().await?.within(Duration::from_secs(600));
        session.begin().await?;
        session.lock("migrate").await?;
        let version = session.version().await?;
        if version < VERSION {
            session.run::<()>(setup.script(session.dialect(), version)?).await?;
        }
        session.settings().await?;
        // Until the first event is sealed, nobody has heard the old name.
        session.lock("seal").await?;
        session
            .execute(sql!(
                "UPDATE counterfoil.settings SET source = coalesce(?, source)
                 WHERE NOT EXISTS (SELECT 1 FROM counterfoil.topics)",
                setup.source.as_ref(),
            ))
            .await?;
        setup.agrees_with(&session.settings().await?)?;
        session.commit().await?;
        Ok(version < VERSION)
    }

    /// Checks that the schema is up to date and agrees with `setup`. It changes nothing.
    pub async fn check(&self, setup: &Setup) -> Result<()> {
        setup.agrees_with(&self.session().await?.settings().await?)
    }
}

impl Session {
    /// The stored settings, if the schema is the one that this release knows.
    pub(crate) async fn settings(&mut self) -> Result<Settings> {
        let settings: Settings =
            self.first(sql!("SELECT * FROM counterfoil.settings")).await?.ok_or_else(unmigrated)?;
        let (age, fix) = match settings.version.cmp(&VERSION) {
            std::cmp::Ordering::Equal => return Ok(settings),
            std::cmp::Ordering::Less => ("older", "run `counterfoil migrate`"),
            std::cmp::Ordering::Greater => ("newer", "upgrade Counterfoil"),
        };
        Err(Error::new(
            ErrorKind::Schema,
            format_args!(
                "the database's schema is version {}, which is {age} than this release's {VERSION}; {fix}",
                settings.version
            ),
        ))
    }

    pub(crate) async fn set_retention(&mut self, retention: Duration) -> Result<()> {
        self.execute(sql!("UPDATE counterfoil.settings SET retention_us = ?", retention)).await
    }

    async fn version(&mut self) -> Result<i64> {
        let exists = match self.dialect() {
            Dialect::Postgres => {
                sql!(
                    "SELECT count(*) FROM pg_tables WHERE schemaname = 'counterfoil' AND tablename = 'settings'"
                )
            }
            Dialect::Sqlite => {
                sql!("SELECT count(*) FROM sqlite_master WHERE name = 'counterfoil_settings'")
            }
        };
        if self.number(exists).await? == Some(0) {
            return Ok(0);
        }
        Ok(self.number(sql!("SELECT version FROM counterfoil.settings")).await?.unwrap_or(0))
    }
}
