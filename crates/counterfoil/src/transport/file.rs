//! A JSON Lines file, appended to and synced, for archives and log shippers.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use url::Url;

use super::{Capacity, Delivery, Destination, Endpoint, Outcome, Traffic};
use crate::doctor::Finding;
use crate::{Error, Result};

const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(2);
const MAX_ROTATIONS: usize = 3;

/// Appends each event to the file at `file:PATH`, as one line of JSON.
///
/// An event is delivered once it is synced to disk. The file may be rotated by
/// renaming it, and several processes may append to it. A new file has mode 600,
/// or `options.mode`.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite://{}/app.db", folder.path().display());
/// # let database = counterfoil::Database::connect(&url).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// # let path = folder.path().join("audit.jsonl");
/// use counterfoil::Event;
/// use counterfoil::relay::{Relay, Settings};
/// use counterfoil::transport::{Endpoint, FileDestination};
///
/// let archive = FileDestination::new(&Endpoint::new(format!("file:{}", path.display())))?;
/// let relay = Relay::new(&database).destination("archive", Settings::new(["audit"]), archive)?;
/// relay.outbox().import([Ok(Event::new("task.approved"))]).await?;
/// relay.run_until_idle().await?;
/// assert!(std::fs::read_to_string(path)?.contains("task.approved"));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct FileDestination {
    path: Arc<Path>,
    mode: u32,
    writing: Arc<Mutex<()>>,
}

impl FileDestination {
    /// Checks the settings. It does not touch the file.
    pub fn new(endpoint: &Endpoint) -> Result<FileDestination> {
        endpoint.allow_only("a file", &["options.mode"])?;
        let path = path_of(endpoint.url.expose_secret()).ok_or_else(|| {
            Error::config(
                "`url` must name a file, as in file:audit.jsonl or file:/var/log/audit.jsonl",
            )
        })?;
        let mode = endpoint.options.get("mode").map_or("600", |mode| mode.expose_secret());
        let mode = u32::from_str_radix(mode, 8).ok().filter(|mode| (0o600..=0o666).contains(mode));
        let mode = mode.ok_or_else(|| {
            Error::config("`options.mode` must be octal, from \"600\" to \"666\", such as \"640\"")
        })?;
        Ok(FileDestination { path: path.into(), mode, writing: Arc::default() })
    }

    async fn write(&self, batch: &[Delivery]) -> io::Result<()> {
        let mut lines = Vec::new();
        for delivery in batch {
            serde_json::to_writer(&mut lines, &delivery.message)?;
            lines.push(b'\n');
        }
        // The thread finishes its write even if `send` is dropped. It holds the turn,
        // so a hung disk takes one thread, not one for each attempt.
        let turn = self.writing.clone().lock_owned().await;
        let (path, mode) = (self.path.clone(), self.mode);
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            append(&path, mode, &lines)
        })
        .await?
    }
}

impl Destination for FileDestination {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        let outcome = match self.write(batch).await {
            Ok(()) => Outcome::Delivered,
            Err(error) => {
                let missing = error.kind() == io::ErrorKind::NotFound;
                let advice = if missing { "; create its directory" } else { "" };
                let path = self.path.display();
                Outcome::unavailable(format_args!("cannot write to {path}: {error}{advice}"))
            }
        };
        vec![outcome; batch.len()]
    }

    /// A crash can leave the start of a batch, which still keeps each entity in order.
    fn capacity(&self) -> Capacity {
        Capacity { batch_size: 1000, batches: 1, atomic: true }
    }

    async fn examine(&self, _traffic: &Traffic) -> Vec<Finding> {
        let path = self.path.display();
        vec![match crate::doctor::files::writable(&self.path) {
            Ok(()) => Finding::ok("connection", format_args!("{path} can be written")),
            Err(error) => Finding::failure(
                "connection",
                format_args!("cannot write to {path}: {error}"),
                "create its directory, and let this user write there",
            ),
        }]
    }
}

fn path_of(url: &str) -> Option<PathBuf> {
    match url.strip_prefix("file:")? {
        path if path.ends_with('/') => None,
        path if path.starts_with("//") => Url::parse(url).ok()?.to_file_path().ok(),
        path => std::path::absolute(path).ok(),
    }
}

/// Opens the file anew for each batch, which is all that rotation needs.
fn append(path: &Path, mode: u32, lines: &[u8]) -> io::Result<()> {
    for _ in 0..MAX_ROTATIONS {
        let file = File::options().read(true).append(true).create(true).mode(mode).open(path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file, so it cannot be synced"));
        }
        lock(&file)?;
        let before = file.metadata()?;
        if before.len() == 0 {
            // Syncing a new file does not save its name.
            let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
            File::open(real.with_file_name(""))?.sync_all()?;
        }
        if let Err(error) = write_lines(&file, before.len(), lines) {
            // Take back the part that fitted. If this fails too, the next write ends the line.
            let _ = file.metadata().and_then(|now| file.set_len(now.len().min(before.len())));
            return Err(error);
        }
        // If the file was rotated meanwhile, its reader may have finished without these lines.
        let end = before.len() + lines.len() as u64;
        if fs::metadata(path).is_ok_and(|now| now.ino() == before.ino() && now.len() >= end) {
            return Ok(());
        }
    }
    Err(io::Error::other("it is rotated faster than it can be written"))
}

/// Keeps out another relay, as during a takeover, until the file is closed.
fn lock(file: &File) -> io::Result<()> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(LOCK_POLL);
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("another process holds its lock"));
            }
            other => return Ok(other?),
        }
    }
}

fn write_lines(mut file: &File, length: u64, lines: &[u8]) -> io::Result<()> {
    let mut last = [b'\n'];
    file.read_at(&mut last, length.saturating_sub(1))?;
    // A line torn by a crash is ended, not cut off: a shipper may have read past
    // the cut, and would then miss the start of the next line.
    if last != [b'\n'] {
        file.write_all(b"\n")?;
    }
    file.write_all(lines)?;
    file.sync_data()
}
