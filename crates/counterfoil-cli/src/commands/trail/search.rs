//! `counterfoil trail search`, as a table, JSON or CSV.

use std::io::Write;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil::Page;
use counterfoil::trail::{Change, Query, Record, Trail};
use serde::Serialize;

use super::QueryArgs;
use crate::commands::{PageArgs, print_page};
use crate::config::wrong;
use crate::output::{self, cell};

const CSV_HEADER: [&str; 19] = [
    "index",
    "occurred_at",
    "recorded_at",
    "source",
    "id",
    "topic",
    "position",
    "type",
    "entity",
    "actor",
    "tenant",
    "correlation_id",
    "traceparent",
    "headers",
    "content_type",
    "data",
    "bytes",
    "changes",
    "erased_by",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    query: QueryArgs,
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

pub(super) async fn run(args: Args, trail: &Trail, json: bool) -> Result<()> {
    if args.csv && json {
        return Err(wrong("choose --csv or --json"));
    }
    let query = Query { newest_first: args.newest_first, ..args.query.into() };
    let mut paging = args.page.paging();
    if args.all {
        paging.limit = 2000;
    }
    let mut header = args.csv.then_some(CSV_HEADER);
    loop {
        let mut page = trail.search(&query, &paging).await?;
        paging.after = page.next.take_if(|_| args.all);
        if args.csv {
            print_csv(header.take(), &page)?;
        } else if json {
            print_json(&page, paging.after.as_ref())?;
        } else {
            print_page(&page, false, table)?;
        }
        if paging.after.is_none() {
            return Ok(());
        }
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

/// A line for each field that a captured change touched, with values cut to `chars`.
fn changes(record: &Record, chars: usize) -> Vec<String> {
    let lines =
        record.changes().into_iter().flatten().map(|Change { field, from, to, .. }| {
            match [from, to].map(|value| value.map(|value| output::short(value.get(), chars))) {
                [Some(from), Some(to)] => format!("{field}: {from} → {to}"),
                [Some(from), None] => format!("{field}: was {from}"),
                [None, to] => format!("{field}: {}", cell(to)),
            }
        });
    lines.collect()
}

fn print_json(page: &Page<Record>, next: Option<&String>) -> Result<()> {
    #[derive(Serialize)]
    struct Item<'a> {
        #[serde(flatten)]
        record: &'a Record,
        #[serde(skip_serializing_if = "Option::is_none")]
        changes: Option<Vec<Change>>,
    }
    #[derive(Serialize)]
    struct Items<'a> {
        items: Vec<Item<'a>>,
        next: Option<&'a String>,
    }
    let items =
        page.items.iter().map(|record| Item { record, changes: record.changes() }).collect();
    output::json(&Items { items, next: next.or(page.next.as_ref()) })
}

fn print_csv(header: Option<[&str; 19]>, page: &Page<Record>) -> Result<()> {
    let mut out = std::io::BufWriter::new(std::io::stdout());
    header.iter().try_for_each(|header| write!(out, "{}\r\n", header.join(",")))?;
    for record in &page.items {
        let cells = csv_row(record)?.map(|cell| cell.as_deref().map(csv_cell).unwrap_or_default());
        write!(out, "{}\r\n", cells.join(","))?;
    }
    out.flush()?;
    if let Some(next) = &page.next {
        eprintln!("There is more: add --all, or --after {next}");
    }
    Ok(())
}

fn csv_row(record: &Record) -> Result<[Option<String>; 19]> {
    let event = record.event.clone();
    let is_text = |text: &&str| !text.contains('\0');
    let text = event.data.as_deref().and_then(|data| str::from_utf8(data).ok().filter(is_text));
    Ok([
        Some(record.index.to_string()),
        event.occurred_at.map(|time| format!("{time:.6}")),
        Some(format!("{:.6}", record.recorded_at)),
        Some(event.source),
        Some(event.id),
        Some(event.topic),
        event.position.map(|position| position.to_string()),
        Some(event.r#type),
        event.entity,
        event.actor,
        event.tenant,
        event.correlation_id,
        event.traceparent,
        (!event.headers.is_empty()).then(|| serde_json::to_string(&event.headers)).transpose()?,
        event.content_type,
        text.map(str::to_owned),
        event.data.as_ref().filter(|_| text.is_none()).map(|bytes| BASE64_STANDARD.encode(bytes)),
        Some(changes(record, usize::MAX).join("\n")).filter(|changes| !changes.is_empty()),
        record.erased_by.map(|index| index.to_string()),
    ])
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn csv_cell(text: &str) -> String {
    let starts_formula =
        text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let guard = if starts_formula || text.starts_with(char::is_control) { "'" } else { "" };
    format!("\"{guard}{}\"", text.replace('"', "\"\""))
}
