//! `counterfoil trail search`, as a table, JSON or CSV.

use std::io::Write;

use anyhow::Result;
use counterfoil::outbox::DestinationStatus;
use counterfoil::trail::{Query, Record, Trail};

use crate::commands::{PageArgs, print_page};
use crate::config::{Config, wrong};
use crate::operations::filters::RecordFilter;
use crate::operations::holes;
use crate::operations::records::{self, Found, changes};
use crate::output::{self, cell};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    query: RecordFilter,
    /// Start with what happened last
    #[arg(long)]
    newest_first: bool,
    #[command(flatten)]
    page: PageArgs,
    /// Go on through every page
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    csv: bool,
}

pub(super) async fn run(args: Args, config: &Config, trail: &Trail, json: bool) -> Result<()> {
    if args.csv && json {
        return Err(wrong("choose --csv or --json"));
    }
    let query = Query { newest_first: args.newest_first, ..args.query.into() };
    let mut paging = args.page.paging();
    if args.all {
        paging.limit = 2000;
    }
    let mut header = args.csv;
    loop {
        let mut page = trail.search(&query, &paging).await?;
        paging.after = page.next.take_if(|_| args.all);
        if args.csv {
            std::io::stdout()
                .write_all(&records::csv(&page.items, std::mem::take(&mut header))?)?;
            page.next
                .iter()
                .for_each(|next| eprintln!("There is more: add --all, or --after {next}"));
        } else if json {
            page.next = page.next.or(paging.after.clone());
            output::json(&Found::from(page))?;
        } else {
            print_page(&page, false, table)?;
            if page.items.is_empty() {
                mention_backlog(config).await;
            }
        }
        if paging.after.is_none() {
            return Ok(());
        }
    }
}

/// The usual reason for finding nothing is that no relay runs. A search needs no outbox, so its failure is none.
async fn mention_backlog(config: &Config) {
    let (_, feeders) = holes::feeders(config, None).await.unwrap_or_default();
    let waiting: u64 = feeders.iter().map(DestinationStatus::undelivered).sum();
    if waiting > 0 {
        eprintln!(
            "The outbox has {} for this trail. Start `counterfoil run`, or see `counterfoil status`.",
            output::count(waiting, "undelivered event")
        );
    }
}

pub(crate) fn table(records: &[Record]) -> Result<()> {
    let rows = records.iter().flat_map(|record @ Record { index, event, .. }| {
        let mut lines = match (record.erased_by, changes(record, 60)) {
            (Some(erasure), _) => vec![format!("(erased; see record {erasure})")],
            (None, changes) if changes.is_empty() => vec![output::payload(event)],
            (None, changes) => changes,
        };
        let first = [
            index.to_string(),
            output::time(event.occurred_at),
            event.source.clone(),
            event.r#type.clone(),
            cell(event.entity.as_ref()),
            cell(event.actor.as_ref()),
            lines.remove(0),
        ];
        let below = lines.into_iter().map(|line| {
            let mut row: [String; 7] = Default::default();
            row[6] = line;
            row
        });
        std::iter::once(first).chain(below)
    });
    output::table(["INDEX", "OCCURRED", "SOURCE", "TYPE", "ENTITY", "ACTOR", "DATA"], rows)
}
