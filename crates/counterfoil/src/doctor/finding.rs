//! The result of one check.

use std::fmt::Display;

use serde::Serialize;

use crate::error::clean;

/// What one check found. Like an [`Error`](crate::Error), its texts are bounded lines with no password.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked, such as `connection` or `durability`.
    pub check: &'static str,
    /// How much it matters.
    pub level: Level,
    /// What was found.
    pub message: String,
    /// What to do about it. Only a check that passed has none.
    pub fix: Option<String>,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// It is as it should be.
    Ok,
    /// It works, with a risk that you may have chosen.
    Warning,
    /// It does not work, or it breaks a guarantee.
    Failure,
}

impl Finding {
    /// A check that passed.
    pub fn ok(check: &'static str, message: impl Display) -> Finding {
        Finding { check, level: Level::Ok, message: clean(&message.to_string()), fix: None }
    }

    /// A [`Level::Warning`].
    pub fn warning(check: &'static str, message: impl Display, fix: impl Display) -> Finding {
        let fix = Some(clean(&fix.to_string()));
        Finding { level: Level::Warning, fix, ..Finding::ok(check, message) }
    }

    /// A [`Level::Failure`].
    pub fn failure(check: &'static str, message: impl Display, fix: impl Display) -> Finding {
        Finding { level: Level::Failure, ..Finding::warning(check, message, fix) }
    }

    /// A failure from an error, which names its fix after a semicolon. One that does not gets `usual_fix`.
    pub fn of_error(check: &'static str, error: impl Display, usual_fix: &str) -> Finding {
        let text = error.to_string();
        let (message, fix) = text.split_once("; ").unwrap_or((&text, usual_fix));
        Finding::failure(check, message, fix)
    }

    /// The same, but only a warning.
    pub(crate) fn softened(self) -> Finding {
        Finding { level: self.level.min(Level::Warning), ..self }
    }

    /// The `problems`, or this finding if there are none.
    pub(crate) fn unless(self, problems: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
        let problems = Vec::from_iter(problems);
        if problems.is_empty() { vec![self] } else { problems }
    }
}
