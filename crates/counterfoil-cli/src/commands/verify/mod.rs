//! `counterfoil verify`.

mod receipt;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use counterfoil::text;
use counterfoil::trail::{Checkpoint, SigningKey, Trail, Trust, VerifierKey, verify_file};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use crate::Global;
use crate::config::{Config, wrong};
use crate::operations::verify::{self, Report};
use crate::output::{self, printable};

/// The longest line that a file destination writes: 8 MiB as JSON, and again as base64.
const MAX_EVENT_BYTES: usize = 20 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An export, a bundle or a proof to check offline, or - for standard input [default: the trail in the database]
    file: Option<PathBuf>,
    /// A checkpoint that was kept outside the database, or a witness's file of them; may be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// A verifier key, or a file with one; may be repeated [default for the database: the signing key's]
    #[arg(long)]
    key: Vec<String>,
    /// Check the receipts in this file, or - for standard input, against the trail's records
    #[arg(long, value_name = "FILE", conflicts_with_all = ["file", "checkpoint", "key"])]
    receipt: Option<PathBuf>,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    if let Some(file) = &args.receipt {
        return receipt::run(file, &Config::load(global)?, global.json).await;
    }
    let mut trust = Trust::default();
    for file in &args.checkpoint {
        trust.checkpoints.extend(read_checkpoints(file)?);
    }
    for key in &args.key {
        let what = if Path::new(key).exists() { "--key" } else { "--key names no file" };
        trust.keys.extend(read_keys(key).context(what)?);
    }
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{bar:40} {percent}%, {eta} left")?);
    let report = match &args.file {
        Some(file) => offline(file, &trust, &bar),
        None => live(&Config::load(global)?, trust, &bar).await,
    };
    bar.finish_and_clear();
    let report = report?;
    output::verdict(if global.json { output::json(&report) } else { print(&report) }, report.ok)
}

fn offline(path: &Path, trust: &Trust, bar: &ProgressBar) -> Result<Report> {
    let integrity = if path == Path::new("-") {
        verify_file(std::io::stdin().lock(), trust)?
    } else {
        let file = File::open(path).map_err(|error| unreadable(path, &error))?;
        bar.set_length(file.metadata()?.len());
        verify_file(BufReader::with_capacity(1 << 16, bar.wrap_read(file)), trust)?
    };
    Ok(Report { ok: integrity.intact, integrity, signer_checkpoint: None, completeness: None })
}

async fn live(config: &Config, trust: Trust, bar: &ProgressBar) -> Result<Report> {
    let database = config.connect_trail().await?;
    let trail = Trail::new(&database);
    let progress = |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    };
    let report = verify::live(config, None, &trail, trust, progress).await;
    database.close().await;
    report
}

fn print(report: &Report) -> Result<()> {
    report.lines().iter().try_for_each(|line| output::line(printable(line)))
}

fn unreadable(path: &Path, error: &std::io::Error) -> anyhow::Error {
    wrong(format_args!("cannot read {}: {error}", path.display()))
}

/// A note, or JSON that holds notes: what `--json` prints, or the lines that a witness was sent.
fn read_checkpoints(path: &Path) -> Result<Vec<Checkpoint>> {
    let notes = read_notes(path).map_err(|error| unreadable(path, &error))?;
    if notes.is_empty() {
        return Err(wrong(format_args!("{} holds no checkpoint", path.display())));
    }
    notes.iter().map(|note| note.parse().with_context(|| path.display().to_string())).collect()
}

fn read_notes(path: &Path) -> std::io::Result<Vec<String>> {
    let note = |json: Value| match json["type"].as_str() {
        Some("counterfoil.checkpoint") => json["data"]["note"].as_str().map(str::to_owned),
        _ => json["note"].as_str().map(str::to_owned),
    };
    let (mut file, mut bytes) = (BufReader::new(File::open(path)?), Vec::new());
    let (mut notes, mut rest) = (Vec::new(), Vec::new());
    while text::read_line(&mut file, &mut bytes, MAX_EVENT_BYTES)? {
        // A witness's file may have a line that a crash has torn, even within a character.
        match text::decode(&bytes).ok().and_then(|line| serde_json::from_str(line).ok()) {
            Some(json @ Value::Object(_)) => notes.extend(note(json)),
            _ => rest.extend_from_slice(&bytes),
        }
        text::within(rest.len(), text::MAX_FILE_BYTES, "what is not JSON Lines in it")?;
    }
    if !notes.is_empty() {
        return Ok(notes);
    }
    Ok(match text::decode(&rest)?.trim() {
        json if json.is_empty() || json.starts_with('{') => {
            let values = serde_json::Deserializer::from_str(json).into_iter();
            values.collect::<Result<Vec<_>, _>>()?.into_iter().filter_map(note).collect()
        }
        note => vec![note.to_owned()],
    })
}

/// The latest checkpoint in a file.
pub(super) fn read_checkpoint(path: &Path) -> Result<Checkpoint> {
    read_checkpoints(path)?.into_iter().max_by_key(Checkpoint::size).context("no checkpoint")
}

fn read_keys(argument: &str) -> Result<Vec<VerifierKey>> {
    let text = match text::read(argument) {
        Ok(text) => text,
        Err(error) if Path::new(argument).exists() => {
            return Err(unreadable(Path::new(argument), &error));
        }
        Err(_) => argument.to_owned(),
    };
    if text.contains(SigningKey::PREFIX) {
        return Ok(text.parse::<SigningKey>()?.verifier_keys());
    }
    // An empty key, as from a variable that is not set, must not turn the check off.
    let words = text.split_whitespace().chain(text.trim().is_empty().then_some(""));
    Ok(words.map(str::parse).collect::<Result<_, _>>()?)
}
