//! Checks of the files that a config names.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::Finding;

/// A failure if the file of `setting` cannot be read.
pub(crate) fn unreadable(setting: &str, path: &Path) -> Option<Finding> {
    let error = fs::read(path).err()?;
    Some(Finding::failure(
        "files",
        format_args!("cannot read {}: {error}", path.display()),
        format_args!("correct `{setting}`, or let this user read the file"),
    ))
}

/// A finding if others than its owner can get at a secret's file. A group may have been let in on purpose.
pub(crate) fn exposed(check: &'static str, path: &Path) -> Option<Finding> {
    #[cfg(unix)]
    let mode = std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).ok()?) & 0o777;
    #[cfg(not(unix))]
    let mode = 0o600;
    let message = format!("{} has mode {mode:o}, so other users can get at it", path.display());
    let fix = format!("run `chmod 600 {}`", path.display());
    match mode {
        _ if mode & 0o006 != 0 => Some(Finding::failure(check, message, fix)),
        _ if mode & 0o060 != 0 => Some(Finding::warning(check, message, fix)),
        _ => None,
    }
}

/// Whether a file could be written, or else made. The trial file has no name, so nothing is left behind.
pub(crate) fn writable(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => File::options().append(true).open(path).map(drop),
        Ok(_) => Err(io::Error::other("it is not a regular file")),
        Err(_) => tempfile::tempfile_in(std::path::absolute(path)?.with_file_name("")).map(drop),
    }
}
