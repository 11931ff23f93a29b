//! `counterfoil stage`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use counterfoil::outbox::Outbox;
use counterfoil::{Error, ErrorKind, Event, text};

use crate::config::Config;
use crate::output;

/// Room for 8 MiB as base64.
const MAX_LINE_BYTES: usize = 12 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// One event a line, such as {"type": "task.approved", "entity": "task/42"} [default: standard input]
    file: Option<PathBuf>,
}

pub(super) async fn run(args: Args, config: &Config, json: bool) -> Result<()> {
    let database = config.connect_outbox().await?;
    database.check(&config.setup).await?;
    let (name, input): (_, Box<dyn Read>) = match args.file.filter(|path| path.as_os_str() != "-") {
        Some(path) => (
            path.display().to_string(),
            Box::new(File::open(&path).with_context(|| format!("cannot read {}", path.display()))?),
        ),
        None => ("standard input".to_owned(), Box::new(io::stdin())),
    };
    // All is read and checked first, so that no transaction stays open while a pipe is slow.
    let (spool, line_numbers) =
        spool(input).map_err(|error| anyhow!("{name}, {error:#}; nothing was staged"))?;
    let events = BufReader::new(spool).lines().map(|line| {
        let event =
            line.map_err(serde_json::Error::io).and_then(|line| serde_json::from_str(&line));
        event.map_err(|error| {
            Error::new(
                ErrorKind::Database,
                format_args!("cannot read back a temporary file: {error}"),
            )
        })
    });
    let staged =
        Outbox::new(&database).import(events).await.map_err(|error| match error.index() {
            Some(index) => {
                anyhow!("{name}, line {}: {error}; nothing was staged", line_numbers[index])
            }
            None => error.into(),
        })?;
    database.close().await;
    if json {
        return output::json(&serde_json::json!({ "staged": staged }));
    }
    output::line(format_args!("Staged {}.", output::count(staged as u64, "event")))
}

/// Copies the lines that hold events to a temporary file, and returns it with the number that each had.
fn spool(input: impl Read) -> Result<(File, Vec<u64>)> {
    let mut spool = BufWriter::new(tempfile::tempfile().context("cannot make a temporary file")?);
    let (mut input, mut bytes, mut numbers) = (BufReader::new(input), Vec::new(), Vec::new());
    for number in 1.. {
        match text::read_line(&mut input, &mut bytes, MAX_LINE_BYTES) {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                bail!(
                    "line {number}: it is longer than any event can be: data has a limit of 8 MiB"
                )
            }
            Err(error) => bail!("line {number}: {error}"),
        }
        if let Some(line) = check(&bytes).with_context(|| format!("line {number}"))? {
            writeln!(spool, "{line}").context("cannot write a temporary file")?;
            numbers.push(number);
        }
    }
    let mut spool = spool.into_inner()?;
    spool.rewind()?;
    Ok((spool, numbers))
}

/// The line's event as text, or none if the line is blank.
fn check(bytes: &[u8]) -> Result<Option<&str>> {
    let line = text::decode(bytes)?.trim();
    if line.is_empty() {
        return Ok(None);
    }
    if line.starts_with('[') {
        bail!("expected one JSON object a line; `jq -c '.[]'` turns an array into that");
    }
    if !line.starts_with('{') {
        bail!("expected one JSON object a line, such as {{\"type\": \"task.approved\"}}");
    }
    let Err(error) = serde_json::from_str::<Event>(line) else { return Ok(Some(line)) };
    let message = error.to_string();
    let message = output::short(
        message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message),
        300,
    );
    match error.classify() {
        // What is checked after the whole object was read has no place.
        serde_json::error::Category::Data if error.column() == 0 => bail!("{message}"),
        serde_json::error::Category::Data => bail!("{message} (column {})", error.column()),
        serde_json::error::Category::Eof => {
            bail!("malformed JSON: the line ends early; keep each event on one line")
        }
        _ => {
            let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
            let fix = if rest.starts_with("NaN") || rest.starts_with("Infinity") {
                "; JSON has no NaN or Infinity, so write null or text"
            } else if message == "trailing characters" {
                "; put each event on a line of its own, ended by LF or CRLF"
            } else {
                ""
            };
            bail!("malformed JSON at column {}: {message}{fix}", error.column())
        }
    }
}
