//! The processor time and memory of running processes, from Linux's /proc.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use counterfoil_testkit::Process;

/// The most memory that a running process has had, in MB.
pub(crate) fn peak_memory(process: &Process) -> Result<f64> {
    let id = process.id().context("it has ended")?;
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}

/// What a process and its children, running or ended, have used, to a hundredth of a second each.
pub(crate) fn processor_time(id: Option<u32>) -> Result<Duration> {
    let id = id.context("the process has ended")?;
    let ticks = fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let process: u32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let times = fields[11..15].iter().filter_map(|ticks| ticks.parse::<u64>().ok());
        (process == id || fields[1].parse() == Ok(id)).then(|| times.sum::<u64>())
    });
    Ok(Duration::from_millis(ticks.sum::<u64>() * 10))
}
