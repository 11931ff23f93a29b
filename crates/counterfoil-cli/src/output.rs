//! Printing: tables for people, JSON for programs.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use comfy_table::{Table, presets};
pub(crate) use counterfoil::printable;
use jiff::Timestamp;
use serde::Serialize;

/// `println!` would panic when the reader has gone, as `head` does.
pub(crate) fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string(value)?)
}

/// What `--print` writes for the user's own migration tool.
pub(crate) fn sql(sql: &str, as_json: bool) -> Result<()> {
    if as_json { json(&serde_json::json!({ "sql": sql })) } else { line(sql.trim_end()) }
}

pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// The exit code of a check, which must tell its result even if the reader has gone.
pub(crate) fn verdict(printed: Result<()>, passed: bool) -> Result<ExitCode> {
    printed.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    line(table.trim_fmt())
}

pub(crate) fn short(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A cell for a value that may be absent.
pub(crate) fn cell(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(crate) fn time(time: Option<Timestamp>) -> String {
    cell(time.map(|time| format!("{time:.3}")))
}

/// A message's payload, for a cell.
pub(crate) fn payload(message: &counterfoil::Message) -> String {
    cell(message.data.as_deref().map(|data| match str::from_utf8(data) {
        Ok(text) => short(text, 100),
        Err(_) => format!("({} bytes)", data.len()),
    }))
}

pub(crate) fn count(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
