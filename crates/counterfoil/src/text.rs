//! Reading the text that people hand in: UTF-8, with or without a byte order mark, and never without a bound.

use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read};
use std::path::Path;

/// What editors on Windows put at the start of a file.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";
/// Far above any config, key, proof or bundle of certificates.
pub const MAX_FILE_BYTES: usize = 4 << 20;

/// The text of a file or a line. Files that were joined together have a byte order mark at each start.
pub fn decode(bytes: &[u8]) -> io::Result<&str> {
    // ASCII saved as UTF-16 is valid UTF-8, but for its NULs.
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.map(|text| text.trim_start_matches(BYTE_ORDER_MARK)).ok_or_else(|| {
        io::Error::new(ErrorKind::InvalidData, "it is not UTF-8 text; save it as UTF-8")
    })
}

/// The text of a small file.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    decode(&read_bytes(File::open(path)?)?).map(str::to_owned)
}

/// All of a small input.
pub fn read_bytes(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    within(bytes.len(), MAX_FILE_BYTES, "it").map(|()| bytes)
}

/// Replaces `line` with the next one, and tells whether there was one.
pub fn read_line(input: impl BufRead, line: &mut Vec<u8>, max_bytes: usize) -> io::Result<bool> {
    line.clear();
    input.take(max_bytes as u64 + 1).read_until(b'\n', line)?;
    within(line.len(), max_bytes, "a line").map(|()| !line.is_empty())
}

/// Refuses `what` if it is over a limit of whole MiB.
pub fn within(bytes: usize, max_bytes: usize, what: &str) -> io::Result<()> {
    if bytes <= max_bytes {
        return Ok(());
    }
    let problem = format!("{what} is over the limit of {} MiB", max_bytes >> 20);
    Err(io::Error::new(ErrorKind::FileTooLarge, problem))
}
