//! A child process that can be killed, frozen and started again, and that never outlives this one.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::time::{sleep, timeout};

use crate::Scratch;
use crate::wait::{DEADLINE, POLL};
use crate::watchdog::Watchdog;

const TAIL_LINES: usize = 30;

/// Finds a program on `PATH` or in an `sbin` directory. The error names the `package` to install.
pub fn find_program(name: &str, package: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/local/sbin", "/usr/sbin"].map(PathBuf::from))
        .map(|directory| directory.join(name))
        .find(|program| program.is_file())
        .with_context(|| {
            format!("{name} is not on PATH; install it (Debian: apt-get install {package})")
        })
}

/// A program in a process group of its own, with its output in a log file.
///
/// The group is killed on drop, or when this process ends.
#[derive(Debug)]
pub struct Process {
    command: Command,
    name: String,
    fatal: Signal,
    running: Option<(Child, Watchdog)>,
    scratch: Scratch,
}

impl Process {
    /// Prepares `command` without starting it.
    pub fn new(command: Command) -> Result<Process> {
        let name = Path::new(command.get_program()).file_name().unwrap_or_default();
        let name = name.to_string_lossy().into_owned();
        Ok(Process { command, name, fatal: Signal::KILL, running: None, scratch: Scratch::new()? })
    }

    /// Starts `command`.
    pub fn spawn(command: Command) -> Result<Process> {
        let mut process = Process::new(command)?;
        process.start()?;
        Ok(process)
    }

    /// Sets the signal that takes the place of SIGKILL.
    pub(crate) fn killed_by(mut self, fatal: Signal) -> Process {
        self.fatal = fatal;
        self
    }

    /// Starts the command, for the first time or again, with an empty log.
    pub fn start(&mut self) -> Result<()> {
        ensure!(!self.is_running(), "{} is already running", self.name);
        let log = File::create(self.log_path())?;
        self.command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        let mut child = self.command.spawn().with_context(|| {
            format!("cannot start {}; is it installed?", self.command.get_program().display())
        })?;
        let arguments = [self.fatal.as_raw().to_string(), child.id().to_string()];
        let watchdog = Watchdog::start(r#"kill "-$1" "-$2"; kill -CONT "-$2""#, &arguments)
            .inspect_err(|_| drop(child.kill()))?;
        self.running = Some((child, watchdog));
        Ok(())
    }

    /// Waits until the log holds `text`. An error shows the end of the log.
    pub async fn wait_for_log(&mut self, text: &str) -> Result<()> {
        let started = Instant::now();
        while !self.log().contains(text) {
            self.keep_waiting(started).await?;
        }
        Ok(())
    }

    /// Waits until `ready` says so. An error shows the end of the log.
    pub(crate) async fn wait_until_ready(
        &mut self,
        mut ready: impl AsyncFnMut() -> bool,
    ) -> Result<()> {
        let started = Instant::now();
        while timeout(DEADLINE, ready()).await != Ok(true) {
            self.keep_waiting(started).await?;
        }
        Ok(())
    }

    async fn keep_waiting(&mut self, started: Instant) -> Result<()> {
        if let Some(status) = self.exited()? {
            return Err(self.failure(&format!("ended before it was ready ({status})")));
        }
        if started.elapsed() > DEADLINE {
            return Err(self.failure(&format!("was not ready after {DEADLINE:?}")));
        }
        sleep(POLL).await;
        Ok(())
    }

    /// Waits for the process to end.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        let started = Instant::now();
        while started.elapsed() < DEADLINE {
            if let Some(status) = self.exited()? {
                return Ok(status);
            }
            sleep(POLL).await;
        }
        Err(self.failure(&format!("did not end within {DEADLINE:?}")))
    }

    /// Ends the process as `kill -9` does, and waits for that.
    pub async fn kill(&mut self) -> Result<()> {
        self.signal_group(self.fatal)?;
        // Only a frozen process needs this, and the group may be gone already.
        let _ = self.thaw();
        self.wait().await.map(drop)
    }

    /// Sends SIGTERM, and waits for the process to end.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.end_with(Signal::TERM).await
    }

    /// Sends SIGINT, and waits for the process to end.
    pub async fn interrupt(&mut self) -> Result<ExitStatus> {
        self.end_with(Signal::INT).await
    }

    async fn end_with(&mut self, signal: Signal) -> Result<ExitStatus> {
        kill_process(self.pid()?, signal)?;
        let _ = self.thaw();
        self.wait().await
    }

    /// Suspends the process with SIGSTOP. Its sockets stay open.
    pub fn freeze(&self) -> Result<()> {
        self.signal_group(Signal::STOP)
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) -> Result<()> {
        self.signal_group(Signal::CONT)
    }

    /// Whether the process was started and has not ended.
    pub fn is_running(&mut self) -> bool {
        matches!(self.exited(), Ok(None))
    }

    /// The process id, while it runs.
    pub fn id(&self) -> Option<u32> {
        self.running.as_ref().map(|(child, _)| child.id())
    }

    /// All that the process has printed since it was last started.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    fn log_path(&self) -> PathBuf {
        self.scratch.path().join("log")
    }

    fn pid(&self) -> Result<Pid> {
        let (child, _) = self.running.as_ref().ok_or_else(|| self.failure("is not running"))?;
        Ok(Pid::from_child(child))
    }

    fn signal_group(&self, signal: Signal) -> Result<()> {
        kill_process_group(self.pid()?, signal)
            .with_context(|| format!("cannot signal {}", self.name))
    }

    fn exited(&mut self) -> Result<Option<ExitStatus>> {
        let Some((child, _)) = &mut self.running else { bail!(self.failure("is not running")) };
        let status = child.try_wait()?;
        if status.is_some() {
            // Its children must not outlive it.
            let _ = self.signal_group(Signal::KILL);
            self.running = None;
        }
        Ok(status)
    }

    pub(crate) fn failure(&self, what: &str) -> anyhow::Error {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        anyhow!("{} {what}; its log ends:\n{tail}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.signal_group(self.fatal);
        let _ = self.thaw();
        let started = Instant::now();
        while self.is_running() && started.elapsed() < DEADLINE {
            thread::sleep(POLL / 5);
        }
        let _ = self.signal_group(Signal::KILL);
    }
}
