//! The signer's files: its key and its last checkpoint. A file is replaced whole, under a lock.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};

use super::SigningKey;
use crate::{Error, Result, text};

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The text of a file, if it exists.
pub(super) async fn read(path: &Path) -> Result<Option<String>> {
    let file = path.to_owned();
    match blocking(move || text::read(file)).await {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        read => read.map(Some).map_err(|error| {
            Error::config(format_args!("cannot read {}: {error}", path.display()))
        }),
    }
}

/// Replaces a file that still holds `old`, or makes it with `mode` if `old` is none. Tells whether it did.
pub(super) async fn swap(
    path: &Path,
    old: Option<String>,
    new: SecretString,
    mode: u32,
) -> io::Result<bool> {
    let path = path.to_owned();
    blocking(move || {
        // The lock is on the folder, because the file itself is replaced.
        let folder = File::open(
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new(".")),
        )?;
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(false),
            locked => locked?,
        }
        if text::read(&path).ok() != old {
            return Ok(false);
        }
        let draft = with_suffix(&path, ".new");
        // A crash may have left one.
        _ = fs::remove_file(&draft);
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
        let mut file = options.write(true).create_new(true).open(&draft)?;
        // An operator who runs a command as root must not lock the service out of its files.
        #[cfg(unix)]
        if let Ok(old) = fs::metadata(&path) {
            use std::os::unix::fs::{MetadataExt, fchown};
            _ = fchown(&file, Some(old.uid()), Some(old.gid()));
            file.set_permissions(old.permissions())?;
        }
        file.write_all(new.expose_secret().as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        folder.sync_all().map(|()| true)
    })
    .await
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::time::timeout(std::time::Duration::from_secs(30), tokio::task::spawn_blocking(work))
        .await??
}

impl SigningKey {
    /// Writes a new key file that only its owner can read. It replaces no file.
    pub async fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_over(path.as_ref(), None).await
    }

    pub(super) async fn save_over(&self, path: &Path, old: Option<String>) -> Result<()> {
        let fail = |why: &dyn std::fmt::Display| {
            Error::config(format_args!("cannot write the signing key {}: {why}", path.display()))
        };
        for _ in 0..super::signer::TRIES {
            if swap(path, old.clone(), self.to_text(), 0o600).await.map_err(|error| fail(&error))? {
                return Ok(());
            }
            if read(path).await? != old {
                return Err(fail(&"another key is there"));
            }
            super::signer::give_way().await;
        }
        Err(fail(&"its folder stays locked"))
    }
}
