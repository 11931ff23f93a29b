//! `counterfoil verify`.

mod receipt;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use counterfoil::trail::{Checkpoint, SigningKey, Trail, Trust, VerifierKey, verify_file};
use indicatif::{ProgressBar, ProgressStyle};

use crate::Global;
use crate::config::{Config, wrong};
use crate::operations::verify::{self, Report};
use crate::output::{self, printable};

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

/// A note, or lines of JSON that each hold one: what `--json` prints, or what a witness was sent.
fn read_checkpoints(path: &Path) -> Result<Vec<Checkpoint>> {
    let text = std::fs::read_to_string(path).map_err(|error| unreadable(path, &error))?;
    let notes = if text.trim_start().starts_with('{') {
        let lines =
            text.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        let note = |line: serde_json::Value| match line["type"].as_str() {
            Some("counterfoil.checkpoint") => line["data"]["note"].as_str().map(str::to_owned),
            _ => line["note"].as_str().map(str::to_owned),
        };
        lines.filter_map(note).collect()
    } else {
        vec![text]
    };
    if notes.is_empty() {
        return Err(wrong(format_args!("{} holds no checkpoint", path.display())));
    }
    notes.iter().map(|note| note.parse().with_context(|| path.display().to_string())).collect()
}

/// The latest checkpoint in a file.
pub(super) fn read_checkpoint(path: &Path) -> Result<Checkpoint> {
    read_checkpoints(path)?.into_iter().max_by_key(Checkpoint::size).context("no checkpoint")
}

fn read_keys(argument: &str) -> Result<Vec<VerifierKey>> {
    let text = std::fs::read_to_string(argument).unwrap_or_else(|_| argument.to_owned());
    if text.contains(SigningKey::PREFIX) {
        return Ok(text.parse::<SigningKey>()?.verifier_keys());
    }
    // An empty key, as from a variable that is not set, must not turn the check off.
    let words = text.split_whitespace().chain(text.trim().is_empty().then_some(""));
    Ok(words.map(str::parse).collect::<Result<_, _>>()?)
}
