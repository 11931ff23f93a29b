//! The config, put together from the file, the options and the environment.

mod file;
mod keeping;
mod read;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use counterfoil::doctor::Level;
use counterfoil::trail::Trail;
use counterfoil::{Database, Error, ErrorKind, Setup};
pub(crate) use file::{Confirm, Destination, Input, some};
use keeping::Keeping;

use crate::Global;

const DEFAULT_FILE: &str = "counterfoil.toml";
const DEFAULT_DATABASE: &str = "sqlite://counterfoil.db";

pub(crate) struct Config {
    /// There is no config file.
    pub(crate) is_default: bool,
    /// The outbox's database. A process that is only a trail has none.
    pub(crate) database: Option<String>,
    pub(crate) setup: Setup,
    pub(crate) retention: Option<Duration>,
    pub(crate) destinations: BTreeMap<String, Destination>,
    /// The trail's database, if this config has a trail.
    pub(crate) trail_database: Option<String>,
    pub(crate) inputs: BTreeMap<String, Input>,
    pub(crate) keeping: Keeping,
    pub(crate) http: Option<crate::http::Settings>,
}

/// A config's databases. They are one and the same if the trail has none of its own.
#[derive(Clone)]
pub(crate) struct Databases {
    pub(crate) outbox: Option<Database>,
    pub(crate) trail: Option<Database>,
}

impl Databases {
    pub(crate) async fn close(self) {
        for database in [self.outbox, self.trail].into_iter().flatten() {
            database.close().await;
        }
    }
}

/// An error that exits with 2.
pub(crate) fn wrong(problem: impl std::fmt::Display) -> anyhow::Error {
    Error::new(ErrorKind::Config, problem).into()
}

impl Config {
    pub(crate) fn load(global: &Global) -> Result<Config> {
        let path =
            global.config.as_deref().or(Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists()));
        let file = match path {
            Some(path) => {
                let name = path.display();
                let text = counterfoil::text::read(path)
                    .map_err(|error| wrong(format_args!("cannot read {name}: {error}")))?;
                read::parse(&text).map_err(|problem| wrong(format_args!("{name}, {problem}")))?
            }
            None => file::File {
                destinations: [("trail".into(), Destination::to_own_trail())].into(),
                ..Default::default()
            },
        };

        let has_trail =
            file.trail.is_some() || file.destinations.values().any(Destination::names_trail);
        let trail = file.trail.unwrap_or_default();
        let is_only_trail = trail.database.is_some() && file.destinations.is_empty();
        let fallback = || {
            std::env::var("COUNTERFOIL_DATABASE")
                .ok()
                .filter(|url| !url.is_empty())
                .unwrap_or(DEFAULT_DATABASE.into())
        };
        // A trail that only sends its checkpoints on uses the outbox in its own database.
        let own_outbox =
            trail.database.clone().filter(|_| keeping::only_witnesses(&file.destinations));
        let database = global
            .database
            .clone()
            .or(file.database)
            .or(own_outbox)
            .or_else(|| (!is_only_trail).then(fallback));
        let setup = file.source.into_iter().fold(Setup::new(), Setup::source);
        Ok(Config {
            is_default: path.is_none(),
            keeping: Keeping::new(&trail, &file.destinations, path, database.as_deref())?,
            trail_database: trail.database.or(database.clone()).filter(|_| has_trail),
            database,
            setup: file.default_topic.iter().fold(setup, Setup::default_topic),
            retention: file.retention.map(|span| span.0),
            destinations: file.destinations,
            inputs: trail.inputs,
            http: file.http,
        })
    }

    /// Refuses a certificate, a key or credentials that no connection could use.
    pub(crate) fn check_files(&self) -> Result<()> {
        let destinations = (self.destinations.iter())
            .filter(|(_, destination)| destination.settings().enabled)
            .map(|(name, destination)| ("destinations", name, destination.endpoint()));
        let inputs =
            self.inputs.iter().map(|(name, input)| ("trail.inputs", name, input.endpoint()));
        for (table, name, endpoint) in destinations.chain(inputs) {
            let mut findings = endpoint.examine_files().into_iter();
            if let Some(failure) = findings.find(|finding| finding.level == Level::Failure) {
                let (problem, fix) = (failure.message, failure.fix.unwrap_or_default());
                return Err(wrong(format_args!("[{table}.{name}]: {problem}; {fix}")));
            }
        }
        Ok(())
    }

    /// The trail's database, if it is not the outbox's.
    pub(crate) fn separate_trail(&self) -> Option<&str> {
        self.trail_database.as_deref().filter(|_| self.trail_database != self.database)
    }

    pub(crate) async fn connect(&self) -> Result<Databases> {
        let outbox = match self.database {
            Some(_) => Some(self.connect_outbox().await?),
            None => None,
        };
        let trail = match self.separate_trail() {
            // Beside an outbox it is one destination among others, and its outage stops none of them.
            Some(url) if outbox.is_some() => {
                Some(Database::connect_later(url.trim()).context("`trail.database`")?)
            }
            Some(_) => Some(self.connect_trail().await?),
            None => outbox.clone().filter(|_| self.trail_database.is_some()),
        };
        Ok(Databases { outbox, trail })
    }

    pub(crate) async fn connect_outbox(&self) -> Result<Database> {
        let url = self.database.as_ref().ok_or_else(|| {
            wrong("this config is only a trail; set `database` or pass --database")
        })?;
        Ok(Database::connect(url.trim()).await?)
    }

    /// Without a `[trail]`, it is the one in the outbox's database, if that has any record.
    pub(crate) async fn connect_trail(&self) -> Result<Database> {
        match self.separate_trail() {
            Some(url) => Database::connect(url.trim()).await.context("`trail.database`"),
            None if self.trail_database.is_some() => self.connect_outbox().await,
            None => {
                let database = self.connect_outbox().await?;
                // An empty one would pass every check, and be taken for the real trail elsewhere.
                if Trail::new(&database).size().await? == 0 {
                    return Err(wrong(
                        "this config has no trail; use the trail's config, or name its database with --database",
                    ));
                }
                Ok(database)
            }
        }
    }

    /// Whether `error`, of the trail's database, is an outage that the outbox can go on through.
    pub(crate) fn is_trail_outage(&self, error: &anyhow::Error) -> bool {
        let is_down =
            error.downcast_ref::<Error>().is_some_and(|error| error.kind() == ErrorKind::Database);
        is_down && self.database.is_some() && self.separate_trail().is_some()
    }
}
