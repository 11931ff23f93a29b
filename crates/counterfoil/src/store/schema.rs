//! Migrations, and the settings that the first one stores.

use std::time::Duration;

use super::sql::{literal, sql};
use super::{Database, Dialect, Role, Session, if_denied, postgres, sqlite, unmigrated};
use crate::event::{DEFAULT_TOPIC, check_name};
use crate::{Error, ErrorKind, Result};

const VERSION: i64 = postgres::MIGRATIONS.len() as i64;
const _: () = assert!(postgres::MIGRATIONS.len() == sqlite::MIGRATIONS.len());

const RENAME: &str = ". Until a relay has seen an event, `counterfoil migrate` with this config \
                      renames it, if the schema's owner runs it";

/// What the first migration stores in the database, and who may use the schema.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    source: Option<String>,
    default_topic: Option<String>,
    grants: Vec<(String, Role)>,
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

    /// Gives a role to a PostgreSQL login or group, beside any that it has. Later migrations keep it up to date.
    ///
    /// The login must exist, and only the schema's owner can migrate with a grant. SQLite refuses one.
    pub fn grant(mut self, login: impl Into<String>, role: Role) -> Setup {
        self.grants.push((login.into(), role));
        self
    }

    /// All migrations for the kind of database that `url` names, for your own migration tool.
    /// Nothing is connected to.
    pub fn sql(&self, url: &str) -> Result<String> {
        self.script(Dialect::of(url)?, 0)
    }

    fn script(&self, dialect: Dialect, from_version: i64) -> Result<String> {
        self.check(dialect)?;
        let script = match dialect {
            Dialect::Postgres => postgres::MIGRATIONS[from_version as usize..].concat(),
            Dialect::Sqlite => {
                sqlite::expand(&sqlite::MIGRATIONS[from_version as usize..].concat())
            }
        };
        let default_topic = self.default_topic.as_deref().unwrap_or(DEFAULT_TOPIC);
        let mut script = script
            .replace("{source}", &literal(dialect, self.source.as_ref()))
            .replace("{default_topic}", &literal(dialect, default_topic));
        if dialect == Dialect::Postgres {
            script.push_str("\nCALL counterfoil.renew_grants();\n");
        }
        for (login, role) in &self.grants {
            sql!("CALL counterfoil.grant_role(?, ?);\n", login, role.to_string())
                .render(dialect, &mut script);
        }
        Ok(script)
    }

    fn check(&self, dialect: Dialect) -> Result<()> {
        if dialect == Dialect::Sqlite && !self.grants.is_empty() {
            return Err(Error::config(
                "SQLite has no roles to grant: whoever can open the file can do anything; use the file's permissions",
            ));
        }
        self.source.iter().try_for_each(|source| check_name("source", source, "/:"))?;
        self.default_topic.iter().try_for_each(|topic| check_name("default_topic", topic, ""))
    }

    fn agrees_with(&self, stored: &Settings) -> Result<()> {
        let pairs = [
            ("source", &self.source, &stored.source, RENAME),
            ("default_topic", &self.default_topic, &stored.default_topic, ""),
        ];
        for (key, wanted, stored, otherwise) in pairs {
            if let Some(wanted) = wanted.as_ref().filter(|&wanted| wanted != stored) {
                return Err(Error::config(format_args!(
                    "`{key}` is {wanted:?}, but this database was set up with {stored:?}; \
                     use that, or check that this is the right database{otherwise}"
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
        setup.check(self.0.dialect())?;
        // An up-to-date database needs no lock, and no right to change its schema.
        if setup.grants.is_empty() && self.check(setup).await.is_ok() {
            return Ok(false);
        }
        let mut session = self.bare_session(true).await?.within(Duration::from_secs(600));
        session.begin().await?;
        session.lock("migrate").await?;
        let version = session.version().await?;
        if version == 0 && session.dialect() == Dialect::Postgres {
            let (script, fix) =
                (setup.script(Dialect::Postgres, 0)?, session.how_to_create().await?);
            session.run::<()>(script).await.map_err(|error| if_denied(error, &fix))?;
        } else if version < VERSION || (version == VERSION && !setup.grants.is_empty()) {
            session.run::<()>(setup.script(session.dialect(), version)?).await?;
        }
        let stored = session.settings().await?.source;
        // Until the first event is sealed, nobody has heard the old name.
        if let Some(source) = setup.source.as_ref().filter(|&source| *source != stored)
            && session.may_rename().await?
        {
            session.lock("seal").await?;
            if session.number(sql!("SELECT count(*) FROM counterfoil.topics")).await? == Some(0) {
                session.execute(sql!("UPDATE counterfoil.settings SET source = ?", source)).await?;
            }
        }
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

    /// What would let this login make the schema on PostgreSQL, or fill an empty one.
    async fn how_to_create(&mut self) -> Result<String> {
        let grant = self.column::<String>(sql!(
            "SELECT CASE WHEN to_regnamespace('counterfoil') IS NULL
                         THEN format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
                         ELSE format('ALTER SCHEMA counterfoil OWNER TO %I', current_user) END"
        ));
        Ok(format!(
            "run `counterfoil migrate` as the login that is to own the schema. If that is this one, \
             an administrator must first run `{}`",
            grant.await?.concat()
        ))
    }

    async fn may_rename(&mut self) -> Result<bool> {
        let right = sql!(
            "SELECT has_column_privilege('counterfoil.settings', 'source', 'UPDATE')::int::bigint"
        );
        Ok(self.dialect() == Dialect::Sqlite || self.number(right).await? == Some(1))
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
