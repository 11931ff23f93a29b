//! A temporary directory that cannot be left behind.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::watchdog::Watchdog;

const NOBODY: u32 = 65534;

/// It tries again, because a server that is being killed may still write files.
const REMOVE: &str = r#"for _ in 1 2 3; do rm -rf -- "$1"; sleep 1; done"#;

/// A private directory that is removed on drop, or when this process ends.
///
/// In a struct, put it after the [`Process`](crate::Process) that writes to it,
/// so that the process is dropped first.
#[derive(Debug)]
pub struct Scratch {
    directory: TempDir,
    owner: Option<u32>,
    _watchdog: Watchdog,
}

impl Scratch {
    /// Makes an empty directory.
    pub fn new() -> Result<Scratch> {
        let directory = tempfile::Builder::new()
            .prefix("counterfoil-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a temporary directory; check TMPDIR")?;
        let _watchdog = Watchdog::start(REMOVE, &[directory.path()])?;
        Ok(Scratch { directory, owner: None, _watchdog })
    }

    /// A directory for a server that refuses to run as root. Under root it belongs to `nobody`.
    pub(crate) fn unprivileged() -> Result<Scratch> {
        let owner = rustix::process::geteuid().is_root().then_some(NOBODY);
        let scratch = Scratch { owner, ..Scratch::new()? };
        chown(scratch.path(), owner, owner).context("cannot give a directory to `nobody`")?;
        Ok(scratch)
    }

    /// Where the directory is.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Writes a file that only the directory's owner can read, and returns its path.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        fs::write(&path, contents)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o600)))
            .and_then(|()| chown(&path, self.owner, self.owner))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// A command that runs in the directory, as its owner.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.path());
        if let Some(owner) = self.owner {
            command.uid(owner).gid(owner);
        }
        command
    }
}
