//! `counterfoil trail`.

use std::io::{BufWriter, Write};

use anyhow::Result;
use counterfoil::trail::{Query, Record, Trail};
use jiff::Timestamp;

use super::{PageArgs, print_page};
use crate::config::Config;
use crate::output::{self, cell};
use crate::time;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List records in the order in which things happened
    Search {
        #[command(flatten)]
        query: QueryArgs,
        #[command(flatten)]
        page: PageArgs,
    },
    /// Write records as JSON Lines, in trail order
    Export(QueryArgs),
}

#[derive(clap::Args)]
pub(crate) struct QueryArgs {
    /// What it happened to, such as task/42
    #[arg(long)]
    entity: Option<String>,
    /// Who did it
    #[arg(long)]
    actor: Option<String>,
    /// What happened, such as task.approved
    #[arg(long)]
    r#type: Option<String>,
    /// For whom it was done
    #[arg(long)]
    tenant: Option<String>,
    /// The outbox that it came from
    #[arg(long)]
    source: Option<String>,
    /// The request that it belongs to
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// The event's id
    #[arg(long)]
    id: Option<String>,
    /// At or after: 2026-10-01 (UTC), 2026-10-01T09:30+02:00, or 7d for seven days ago
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    until: Option<Timestamp>,
}

impl From<QueryArgs> for Query {
    fn from(
        QueryArgs { entity, actor, r#type, tenant, source, correlation_id, id, since, until }: QueryArgs,
    ) -> Query {
        Query { id, source, r#type, entity, actor, tenant, correlation_id, since, until }
    }
}

pub(super) async fn run(command: Command, config: &Config, json: bool) -> Result<()> {
    let trail = Trail::new(&config.connect_trail().await?);
    match command {
        Command::Search { query, page } => {
            print_page(&trail.search(&query.into(), &page.paging()).await?, json, table)
        }
        Command::Export(query) => {
            let mut export = trail.export(&query.into()).await?;
            let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout());
            while let Some(records) = export.next().await? {
                for record in records {
                    writeln!(out, "{}", serde_json::to_string(&record)?)?;
                }
            }
            Ok(out.flush()?)
        }
    }
}

pub(super) fn table(records: &[Record]) -> Result<()> {
    let rows = records.iter().map(|Record { index, event, .. }| {
        let (entity, actor) = (cell(event.entity.as_ref()), cell(event.actor.as_ref()));
        [
            index.to_string(),
            output::time(event.occurred_at),
            event.source.clone(),
            event.r#type.clone(),
            entity,
            actor,
            output::payload(event),
        ]
    });
    output::table(["INDEX", "OCCURRED", "SOURCE", "TYPE", "ENTITY", "ACTOR", "DATA"], rows)
}
