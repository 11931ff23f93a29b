//! `counterfoil migrate`.

use anyhow::{Context, Result};
use counterfoil::doctor::Level;
use counterfoil::trail::Trail;
use counterfoil::{Role, Setup};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Databases, wrong};
use crate::{output, wiring};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write the SQL for your own migration tool, without connecting
    #[arg(long)]
    print: bool,
    /// Give a PostgreSQL login the role writer, consumer, relay or reader; may be repeated
    #[arg(long, value_name = "LOGIN=ROLE", value_parser = grant)]
    grant: Vec<(String, Role)>,
}

fn grant(text: &str) -> Result<(String, Role)> {
    let parts = text.rsplit_once('=').filter(|(login, _)| !login.is_empty());
    let (login, role) = parts.context("write the login and its role, as in app=writer")?;
    Ok((login.to_owned(), role.parse()?))
}

fn granting<'a>(setup: Setup, grants: impl Iterator<Item = &'a (String, Role)>) -> Setup {
    grants.fold(setup, |setup, (login, role)| setup.grant(login, *role))
}

/// Stops a deployment at a setting that `run` would refuse, while the old relay still runs.
fn check_settings(config: &Config, databases: &Databases) -> Result<()> {
    let mut findings = config.http.iter().flat_map(|http| http.examine());
    if let Some(failure) = findings.find(|finding| finding.level == Level::Failure) {
        let (problem, fix) = (failure.message, failure.fix.unwrap_or_default());
        return Err(wrong(format_args!("{problem}; {fix}")));
    }
    // The schema's owner may work where the relay's certificates and credentials are not.
    if config.check_files().is_err() {
        return databases
            .outbox
            .iter()
            .try_for_each(|outbox| wiring::outbox(config, outbox).map(drop));
    }
    if let Some(outbox) = &databases.outbox {
        wiring::relay(config, outbox, databases.trail.as_ref())?;
    }
    let never = CancellationToken::new();
    let inputs = |trail| wiring::inputs(config, &Trail::new(trail), &never, &never).map(drop);
    databases.trail.iter().try_for_each(inputs)
}

pub(super) async fn run(args: Args, config: &Config, json: bool) -> Result<()> {
    let setup = granting(config.setup.clone(), args.grant.iter());
    if args.print {
        let url = config.database.as_ref().or(config.trail_database.as_ref());
        let sql = setup.sql(url.map_or("", |url| url.trim()))?;
        return output::sql(&sql, json);
    }
    let databases = config.connect().await?;
    check_settings(config, &databases)?;
    let mut migrated = false;
    if let Some(outbox) = &databases.outbox {
        migrated |= outbox.migrate(&setup).await?;
    }
    if let (Some(trail), Some(url)) = (&databases.trail, config.separate_trail()) {
        // Beside an outbox, no application uses the trail's database, and it may be one without roles.
        let has_roles = !url.trim().to_ascii_lowercase().starts_with("sqlite");
        let grants = args.grant.iter().filter(|(_, role)| {
            databases.outbox.is_none() || (has_roles && matches!(role, Role::Relay | Role::Reader))
        });
        migrated |=
            trail.migrate(&granting(Setup::new(), grants)).await.context("`trail.database`")?;
    }
    databases.close().await;
    if json {
        return output::json(&json!({ "migrated": migrated }));
    }
    output::line(if migrated { "Migrated." } else { "The schema is up to date." })?;
    args.grant.iter().try_for_each(|(login, role)| {
        output::line(format_args!("{} is a {role}.", output::printable(login)))
    })
}
