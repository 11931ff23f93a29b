//! Examining a database: the server, the schema, the login's rights and the triggers.

use std::path::Path;

use jiff::Timestamp;

use super::{Finding, files};
use crate::capture::Capture;
use crate::store::{PostgresFacts, Session};
use crate::{Database, ErrorKind, Result, Role, Setup};

/// Beyond this, a trail may take a late event for a lost one, and ask for it again.
const MAX_SKEW_US: i64 = 2_000_000;

/// Examines a database, and changes nothing in it.
///
/// ```
/// # #[tokio::main] async fn main() -> counterfoil::Result<()> {
/// use counterfoil::Setup;
/// use counterfoil::doctor::{Doctor, Level};
///
/// let findings = Doctor::new("sqlite://missing.db")?.examine(&Setup::new()).await;
/// assert_eq!(findings[0].level, Level::Failure);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Doctor {
    database: Database,
    /// The URL's TLS parameters, and the files that they name.
    tls_files: Vec<(String, String)>,
}

impl Doctor {
    /// Only checks the URL.
    pub fn new(url: &str) -> Result<Doctor> {
        let query = url.split_once('?').map_or("", |(_, query)| query);
        let tls_files = url::form_urlencoded::parse(query.as_bytes()).into_owned();
        let tls_files = tls_files.filter(|(name, value)| {
            matches!(&**name, "sslrootcert" | "sslcert" | "sslkey")
                && value != "system"
                && !value.contains("-----BEGIN")
        });
        Ok(Doctor { database: Database::for_looking(url)?, tls_files: tls_files.collect() })
    }

    /// A handle to examine a relay, an outbox or a signer with. It leaves a SQLite file's journal mode as it is.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Checks the connection, the durability and the clock, then the schema, the rights that a relay needs, and the triggers.
    pub async fn examine(&self, setup: &Setup) -> Vec<Finding> {
        let files = self.tls_files.iter();
        let mut findings: Vec<_> =
            files.filter_map(|(name, path)| files::unreadable(name, Path::new(path))).collect();
        let facts = match self.server(&mut findings).await {
            Ok(facts) => facts,
            Err(error) => {
                let fix = "start the database, or correct its URL";
                findings.push(Finding::of_error("connection", error, fix));
                return findings;
            }
        };
        if let Err(error) = self.database.check(setup).await {
            let check = if error.kind() == ErrorKind::Database { "privileges" } else { "schema" };
            findings.push(Finding::of_error(check, &error, "check the database's own log"));
            // With only another source name, the rest can still be examined.
            if error.kind() != ErrorKind::Config {
                return findings;
            }
        } else {
            findings.push(Finding::ok("schema", "it is up to date"));
        }
        let (rights, triggers, watches) =
            tokio::join!(self.rights(facts), self.triggers(), self.watches());
        for (check, found) in [("privileges", rights), ("triggers", triggers), ("watches", watches)]
        {
            let failed =
                |error| vec![Finding::of_error(check, error, "check the database's own log")];
            findings.extend(found.unwrap_or_else(failed));
        }
        findings
    }

    async fn server(&self, findings: &mut Vec<Finding>) -> Result<Option<PostgresFacts>> {
        let mut session = self.database.bare_session(false).await?;
        let facts = session.postgres_facts().await?;
        match &facts {
            Some(facts @ PostgresFacts { version, login, .. }) => {
                findings.push(Finding::ok(
                    "connection",
                    format_args!("PostgreSQL {version}, as {login}"),
                ));
                findings.extend(durability(facts));
                findings.push(clock(&mut session).await?);
            }
            None => {
                let mode = session.journal_mode().await?;
                findings.push(Finding::ok("connection", "SQLite"));
                findings.push(match &*mode {
                    "wal" => Finding::ok("durability", "it is in WAL mode"),
                    _ => Finding::warning(
                        "durability",
                        format_args!("its journal mode is {mode}, in which readers and writers block each other"),
                        "run `counterfoil migrate`, and set no other `journal_mode` in your application",
                    ),
                });
            }
        }
        session.close().await;
        Ok(facts)
    }

    async fn rights(&self, facts: Option<PostgresFacts>) -> Result<Vec<Finding>> {
        let Some(PostgresFacts { login, is_owner, .. }) = facts else { return Ok(Vec::new()) };
        let missing = self.database.session().await?.missing_rights(Role::Relay).await?;
        Ok(vec![match missing.first() {
            Some(first) => Finding::failure(
                "privileges",
                format_args!(
                    "{login} lacks {} of the rights that `run` needs, such as {first}",
                    missing.len()
                ),
                format_args!(
                    "as the schema's owner, run `counterfoil migrate --grant {login}=relay`"
                ),
            ),
            None if is_owner => Finding::warning(
                "privileges",
                format_args!(
                    "{login} has the rights of the schema's owner, so it could switch off the trail's guards"
                ),
                "run as another login, after `counterfoil migrate --grant LOGIN=relay`",
            ),
            None => Finding::ok("privileges", format_args!("{login} has the rights of a relay")),
        }])
    }

    async fn triggers(&self) -> Result<Vec<Finding>> {
        let mut session = self.database.session().await?;
        let own = session.missing_triggers().await?.into_iter().map(|name| {
            let effect = if name.contains("trail_") { ", so the trail can be rewritten" } else { "" };
            Finding::failure(
                "triggers",
                format_args!("the trigger {name} is gone or disabled{effect}"),
                "enable it, or make it again as `counterfoil migrate --print` has it; then run `counterfoil verify`",
            )
        });
        let adopted = session.disabled_adoptions().await?.into_iter().map(|table| {
            Finding::failure(
                "triggers",
                format_args!("the trigger on {table} is disabled, so its rows are not staged"),
                format_args!("run `counterfoil outbox adopt {table}`"),
            )
        });
        let fine = Finding::ok(
            "triggers",
            "the trail's guards and the schema's other triggers are in force",
        );
        Ok(fine.unless(own.chain(adopted)))
    }

    async fn watches(&self) -> Result<Vec<Finding>> {
        let watches = Capture::new(&self.database).status().await?;
        let findings = watches.iter().flat_map(|watched| {
            let table = &watched.table;
            let problems = watched.problems.iter().map(|problem| {
                Finding::of_error(
                    "watches",
                    format_args!("{table}: {problem}"),
                    "see `counterfoil status`",
                )
            });
            Finding::ok("watches", format_args!("{table} is watched")).unless(problems)
        });
        Ok(findings.collect())
    }
}

impl std::fmt::Debug for Doctor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Doctor").field(&self.database).finish()
    }
}

fn durability(facts: &PostgresFacts) -> Vec<Finding> {
    let failure = |message, fix| Finding::failure("durability", message, fix);
    let warning = |message, fix| Finding::warning("durability", message, fix);
    let problems = [
        facts.is_standby.then(|| failure("it is a standby, which takes no writes", "give the primary's URL")),
        facts.is_read_only.then(|| {
            failure("its transactions are read-only", "set `default_transaction_read_only = off` for this login")
        }),
        (!facts.fsync).then(|| {
            failure("fsync is off, so a power cut can lose or corrupt what was committed", "set `fsync = on`")
        }),
        (!facts.full_page_writes).then(|| {
            warning(
                "full_page_writes is off, so a power cut can corrupt a page",
                "set `full_page_writes = on`, unless the storage writes whole pages atomically",
            )
        }),
        (!facts.synchronous_commit).then(|| {
            warning(
                "synchronous_commit is off, so a crash can take back your last changes together with their events",
                "set `synchronous_commit = on`",
            )
        }),
        facts.has_lagging_standby.then(|| {
            warning(
                "a commit waits for no standby, so a failover can lose changes whose events were already sent",
                "name a standby in `synchronous_standby_names`, with `synchronous_commit = on`",
            )
        }),
    ];
    Finding::ok("durability", "a commit is on disk when it returns")
        .unless(problems.into_iter().flatten())
}

async fn clock(session: &mut Session) -> Result<Finding> {
    let before = Timestamp::now().as_microsecond();
    let theirs = session.server_clock_us().await?;
    // The answer may be from any moment of the round trip, so a slow one is no skew.
    let skew_us = (before - theirs).max(theirs - Timestamp::now().as_microsecond());
    if skew_us <= MAX_SKEW_US {
        return Ok(Finding::ok("clock", "it agrees with this machine's"));
    }
    let side = if theirs < before { "behind" } else { "ahead of" };
    Ok(Finding::warning(
        "clock",
        format_args!(
            "it is {} s {side} this machine's, so the times of events are off",
            skew_us / 1_000_000
        ),
        "keep both machines in step with NTP",
    ))
}
