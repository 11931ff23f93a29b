//! `counterfoil demo`: three services with their own outboxes, and one trail, all on SQLite.

mod live;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use counterfoil::relay::{Relay, Settings};
use counterfoil::trail::{Query, Trail};
use counterfoil::{Database, Event, Paging, Setup};
use counterfoil_testkit::workload::{self, SERVICES, Step};
use sqlx::{Connection, SqliteConnection, SqliteTransaction};

use crate::output;

const WORKFLOWS: usize = 3;
/// The workflow whose trail is shown.
const SHOWN: usize = 2;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Keep the databases in this new folder, to look into afterwards
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// Serve the console here
    #[arg(long, value_name = "ADDRESS", default_value = crate::http::DEFAULT_ADDRESS)]
    listen: String,
    /// Exit after the first workflows, without serving the console; so does --json
    #[arg(long)]
    until_idle: bool,
}

pub(super) async fn run(args: Args, json: bool) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let folder = args.keep.as_deref().unwrap_or(temporary.path());
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(
        folder.read_dir()?.next().is_none(),
        "{} is not empty; name a new folder",
        folder.display()
    );

    let audit = open(folder, "audit").await?;
    let trail = Trail::new(&audit);
    let (mut outboxes, mut connections) = (Vec::new(), Vec::new());
    for service in SERVICES {
        outboxes.push(open(folder, service).await?);
        let mut connection = SqliteConnection::connect(&url(folder, service)).await?;
        sqlx::query(workload::CREATE_TABLE).execute(&mut connection).await?;
        connections.push(connection);
    }
    let steps: Vec<_> = (1..=WORKFLOWS).flat_map(workload::workflow).collect();
    for step in &steps {
        commit(connections[step.service].begin().await?, step, event(step)).await?;
    }
    for (outbox, connection) in outboxes.iter().zip(connections) {
        connection.close().await?;
        relay(outbox, &trail)?.run_until_idle().await?;
        outbox.close().await;
    }

    let query = Query {
        correlation_id: Some(workload::workflow(SHOWN)[0].correlation_id.clone()),
        ..Query::default()
    };
    let (page, stored) = (trail.search(&query, &Paging::default()).await?, trail.size().await?);
    audit.close().await;
    if json {
        return output::json(
            &serde_json::json!({ "committed": steps.len(), "stored": stored, "items": page.items }),
        );
    }
    output::line(format_args!(
        "Three services ({}) ran {WORKFLOWS} approval workflows. They committed {} changes,\n\
         each in one transaction with its event, and their relays stored {stored} events in one trail.\n\n\
         The trail of task/{SHOWN}, from sign-in to approval:\n",
        SERVICES.join(", "),
        steps.len(),
    ))?;
    super::trail::table(&page.items)?;
    output::line(match &args.keep {
        Some(folder) => format!(
            "\nTry: counterfoil --database '{}' trail search --actor approver",
            url(folder, "audit")
        ),
        None => "\nTo look into the databases yourself: counterfoil demo --keep FOLDER".to_owned(),
    })?;
    if args.until_idle {
        return Ok(());
    }
    output::line(
        "\nThe services now go on working, and you can watch them. Billing will refuse one event,\n\
         for you to find and retry. Ctrl-C ends it.\n",
    )?;
    live::run(folder, &args.listen).await
}

fn relay(outbox: &Database, trail: &Trail) -> Result<Relay> {
    Ok(Relay::new(outbox).destination("trail", Settings::new(["audit"]), trail.clone())?)
}

fn url(folder: &Path, name: &str) -> String {
    let path = folder.join(name).display().to_string();
    format!("sqlite://{}.db", path.replace('%', "%25").replace('?', "%3F"))
}

async fn open(folder: &Path, name: &str) -> Result<Database> {
    let database = Database::connect(&url(folder, name)).await?;
    database.migrate(&Setup::new().source(name)).await?;
    Ok(database)
}

/// What a service does for each request.
async fn commit(mut tx: SqliteTransaction<'_>, step: &Step, event: Event) -> Result<()> {
    sqlx::query(workload::CHANGE).bind(&step.entity).bind(step.state).execute(&mut *tx).await?;
    // SQLite's clock counts milliseconds, and these steps follow each other faster than that.
    counterfoil::stage(&mut tx, &event.occurred_at(jiff::Timestamp::now())).await?;
    Ok(tx.commit().await?)
}

pub(super) fn event(step: &Step) -> Event {
    Event::new(step.r#type)
        .entity(&step.entity)
        .actor(step.actor)
        .correlation_id(&step.correlation_id)
        .data(&step.data)
}
