//! The one error type, and the cleaning that makes any text safe to store or log.

use std::fmt;

/// A `Result` whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Anything that can go wrong in Counterfoil.
///
/// The message names the cause and, where there is one, the fix. It is one
/// bounded line and holds no password. Use [`Error::kind`] to decide in code.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    index: Option<usize>,
    cause: Option<Box<dyn std::error::Error + Send + Sync>>,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An event or a request breaks a rule or a limit.
    Invalid,
    /// The id is already staged with other content.
    Conflict,
    /// A setting is wrong. Trying again will not help.
    Config,
    /// The database is not migrated, or was migrated by a newer release.
    Schema,
    /// The database failed or could not be reached.
    Database,
    /// A broker failed or could not be reached.
    Transport,
    /// No such event or destination.
    NotFound,
    /// Stored rows were changed or removed from outside.
    Damaged,
}

impl Error {
    /// Makes an error, for your own [`Input`](crate::transport::Input) or transaction type.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Error {
        Error { kind, message: clean(&message.to_string()), index: None, cause: None }
    }

    pub(crate) fn config(message: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Config, message)
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn caused_by(
        mut self,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Error {
        self.cause = Some(Box::new(cause));
        self
    }

    pub(crate) fn reworded(self, message: impl fmt::Display) -> Error {
        Error { message: clean(&message.to_string()), ..self }
    }

    pub(crate) fn at(self, index: usize) -> Error {
        let is_one_event = matches!(self.kind, ErrorKind::Invalid | ErrorKind::Conflict);
        Error { index: is_one_event.then_some(index), ..self }
    }

    pub(crate) fn after(self, staged: usize) -> Error {
        Error { index: self.index.map(|index| staged + index), ..self }
    }

    /// Which of the events being staged was refused, counting from 0.
    pub fn index(&self) -> Option<usize> {
        self.index
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    /// The driver's own error, where there is one: a `sqlx::Error` tells a
    /// caller whether its transaction is worth another try.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

pub(crate) const MAX_TEXT_BYTES: usize = 500;

/// One short line with no control characters and no credentials in its URLs.
pub(crate) fn clean(text: &str) -> String {
    let separates = |c: char| c.is_whitespace() || c.is_control() || reorders_text(c);
    let mut line = String::new();
    for word in text.split(separates).filter(|word| !word.is_empty()) {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(&without_credentials(word));
        if line.len() > MAX_TEXT_BYTES {
            line.truncate(line.floor_char_boundary(MAX_TEXT_BYTES - '…'.len_utf8()));
            line.push('…');
            break;
        }
    }
    line
}

/// Escapes what would let a user's text move a terminal's cursor or reorder a line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || reorders_text(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

fn reorders_text(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Works on text, not on a parsed URL, because the URLs in errors are often malformed.
fn without_credentials(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let (user, rest) = rest.rsplit_once('@').map_or(("", rest), |(_, host)| ("***@", host));
    let (place, query) = rest.split_once('?').map_or((rest, ""), |(place, _)| (place, "?***"));
    format!("{scheme}://{user}{place}{query}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn urls_lose_their_credentials() {
        assert_eq!(
            clean("no route to\r\npostgres://app:p@ss/w@db/app?password=x \u{1b}[31m"),
            "no route to postgres://***@db/app?*** [31m"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_becomes_one_short_line(chars in prop::collection::vec(any::<char>(), 0..900)) {
            let line = clean(&chars.into_iter().collect::<String>());
            prop_assert!(line.len() <= MAX_TEXT_BYTES);
            prop_assert!(!line.chars().any(char::is_control));
        }
    }
}
