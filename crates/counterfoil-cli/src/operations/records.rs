//! The trail's records: finding one by its id, and their forms as JSON and CSV.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil::trail::{Change, Query, Record, Trail};
use counterfoil::{Error, ErrorKind, Page, Paging};
use serde::Serialize;
use utoipa::ToSchema;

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

/// A page of a search.
#[derive(Serialize, ToSchema)]
pub(crate) struct Found {
    items: Vec<Item>,
    /// Where the next page starts, if there may be one.
    next: Option<String>,
}

/// A record, with what it changed if it is a captured change.
#[derive(Serialize, ToSchema)]
#[schema(as = FoundRecord)]
pub(crate) struct Item {
    #[serde(flatten)]
    record: Record,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<Change>>,
}

impl From<Page<Record>> for Found {
    fn from(page: Page<Record>) -> Found {
        Found { items: page.items.into_iter().map(Item::from).collect(), next: page.next }
    }
}

impl From<Record> for Item {
    fn from(record: Record) -> Item {
        Item { changes: record.changes(), record }
    }
}

/// The index of the one record with the query's id.
pub(crate) async fn find(trail: &Trail, query: Query) -> Result<u64> {
    let page = trail.search(&query, &Paging::default()).await?;
    let id = query.id.unwrap_or_default();
    match &page.items[..] {
        [] => {
            Err(Error::new(ErrorKind::NotFound, format_args!("the trail has no event {id}")).into())
        }
        [record] if page.next.is_none() => Ok(record.index),
        records => {
            let sources: Vec<_> = records.iter().map(|record| &*record.event.source).collect();
            Err(Error::new(
                ErrorKind::Invalid,
                format_args!(
                    "several sources have an event {id}; name its source, one of {}",
                    sources.join(", ")
                ),
            )
            .into())
        }
    }
}

/// A line for each field that a captured change touched, with values cut to `chars`.
pub(crate) fn changes(record: &Record, chars: usize) -> Vec<String> {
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

/// A line of JSON for each record, as `verify` reads them.
pub(crate) fn json_lines(records: &[Record]) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for record in records {
        serde_json::to_writer(&mut lines, record)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

/// Rows that are safe to open in a spreadsheet, after the header if that is asked for.
pub(crate) fn csv(records: &[Record], header: bool) -> Result<Vec<u8>> {
    // Unquoted, a semicolon or a tab would start a cell where a spreadsheet splits on those.
    let mut rows = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .quote_style(csv::QuoteStyle::Always)
        .from_writer(Vec::from(if header { CSV_HEADER.join(",") + "\r\n" } else { String::new() }));
    for record in records {
        rows.write_record(csv_row(record)?.map(|cell| inert(cell.unwrap_or_default())))?;
    }
    Ok(rows.into_inner()?)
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
fn inert(text: String) -> String {
    let starts_formula =
        text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if starts_formula || text.starts_with(char::is_control) { format!("'{text}") } else { text }
}
