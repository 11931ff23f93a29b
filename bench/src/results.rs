//! The file of results: a line of JSON for each turn, written as soon as it ends.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::contender::Contender;
use crate::figures::{Figures, Spread};
use crate::scenarios::Scenario;

#[derive(Deserialize, Serialize)]
pub(crate) struct Record {
    /// When the command began. Only records that share this are compared.
    pub(crate) began: Timestamp,
    pub(crate) machine: String,
    pub(crate) scenario: Scenario,
    pub(crate) events: usize,
    /// None where Counterfoil is measured alone.
    pub(crate) contender: Option<Contender>,
    pub(crate) run: u32,
    pub(crate) figures: Figures,
    pub(crate) error: Option<String>,
}

#[derive(Default)]
pub(crate) struct Results(pub(crate) Vec<Record>);

impl Results {
    /// Reads each scenario's records from the last command that ran it.
    pub(crate) fn read(path: &Path) -> Result<Results> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
        let mut records: Vec<Record> = Vec::new();
        for line in text.lines() {
            let new: Record = serde_json::from_str(line)?;
            records.retain(|old| old.scenario != new.scenario || old.began == new.began);
            records.push(new);
        }
        Ok(Results(records))
    }

    pub(crate) fn of(&self, scenario: Scenario) -> impl Iterator<Item = &Record> {
        self.0.iter().filter(move |record| record.scenario == scenario)
    }

    /// Each value of a measure, with its run.
    fn values(&self, scenario: Scenario, who: Option<Contender>, measure: &str) -> Vec<(u32, f64)> {
        let records = self.of(scenario).filter(|record| record.contender == who);
        let figures = records.flat_map(|r| r.figures.0.iter().map(|figure| (r.run, figure)));
        figures.filter(|(_, (name, _))| name == measure).map(|(run, f)| (run, f.1)).collect()
    }

    pub(crate) fn spread(
        &self,
        scenario: Scenario,
        who: Option<Contender>,
        measure: &str,
    ) -> Option<Spread> {
        Spread::of(self.values(scenario, who, measure).into_iter().map(|(_, value)| value))
    }

    /// One contender's figure over another's, run by run, so that the machine's drift cancels.
    pub(crate) fn ratio(
        &self,
        scenario: Scenario,
        [ours, theirs]: [Contender; 2],
        measure: &str,
    ) -> Option<Spread> {
        let theirs = self.values(scenario, Some(theirs), measure);
        let ratio = |(run, ours): (u32, f64)| Some(ours / theirs.iter().find(|t| t.0 == run)?.1);
        Spread::of(self.values(scenario, Some(ours), measure).into_iter().filter_map(ratio))
    }
}

pub(crate) fn append(path: &Path, record: &impl Serialize) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::options().create(true).append(true).open(path)?;
    Ok(writeln!(file, "{}", serde_json::to_string(record)?)?)
}

/// The hardware and the servers' versions, as a phrase.
pub(crate) fn machine() -> Result<String> {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).ok()?;
        Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
    };
    let version = |program: &str| {
        let output = Command::new(program).arg("--version").output().ok()?;
        let text = String::from_utf8(output.stdout).ok()?;
        let mut words = text.split_whitespace().map(|word| word.trim_start_matches(['v', '=']));
        words.find(|word| word.starts_with(|c: char| c.is_ascii_digit())).map(str::to_owned)
    };
    let kilobytes = field("/proc/meminfo", "MemTotal").context("the benchmarks need Linux")?;
    let gibibytes = kilobytes.trim_end_matches(" kB").parse::<f64>()? / 1024.0 / 1024.0;
    let processor = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism()?;
    let mut phrase = format!("{cores} cores of {processor}, {gibibytes:.0} GiB");
    let programs = [("PostgreSQL", "psql"), ("NATS", "nats-server"), ("Redis", "redis-server")];
    for (name, program) in programs.into_iter().chain([("Java", "java")]) {
        phrase.extend(version(program).map(|version| format!(", {name} {version}")));
    }
    Ok(if cfg!(debug_assertions) { phrase + ", a debug build" } else { phrase })
}
