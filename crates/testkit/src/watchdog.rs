//! Cleaning up after this process, also when it is killed or never drops a value.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// A shell that waits on a pipe, and runs its script when this process ends and
/// the pipe closes. Dropping the watchdog calls it off.
#[derive(Debug)]
pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(crate) fn start(script: &str, arguments: &[impl AsRef<OsStr>]) -> Result<Watchdog> {
        let shell = Command::new("/bin/sh")
            .args(["-c", &format!("read -r _; {script}"), "counterfoil-watchdog"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Its own group, so that it outlives a Ctrl-C.
            .process_group(0)
            .spawn();
        shell.map(Watchdog).context("cannot start /bin/sh")
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
