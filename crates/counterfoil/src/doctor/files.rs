//! Checks of the files that a config names.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::Finding;
use crate::text;

/// A failure if the file of `setting` cannot be read, or is not in the form that clients read.
pub(crate) fn unreadable(setting: &str, path: &Path) -> Option<Finding> {
    let (problem, fix) = match File::open(path).and_then(text::read_bytes) {
        Err(error) => {
            (error.to_string(), format!("correct `{setting}`, or let this user read the file"))
        }
        Ok(bytes) if setting == "credentials" => {
            (text::decode(&bytes).err()?.to_string(), format!("correct `{setting}`"))
        }
        Ok(bytes) if is_pem(&bytes) => return None,
        Ok(_) => (
            "it is not plain PEM text".to_owned(),
            format!("save the file of `{setting}` as PEM, in UTF-8 without a byte order mark"),
        ),
    };
    Some(Finding::failure("files", format_args!("cannot read {}: {problem}", path.display()), fix))
}

/// The clients' parsers pass over a block that a byte order mark stands before, and say nothing.
fn is_pem(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    text.contains("-----BEGIN ") && !text.contains("\u{feff}-----BEGIN ")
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
