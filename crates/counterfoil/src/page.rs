//! Bounded lists.

use serde::Serialize;

use crate::{Error, Result};

const MAX_LIMIT: usize = 10_000;

/// Which part of a list to fetch.
#[derive(Clone, Debug)]
pub struct Paging {
    /// The most items, from 1 to 10,000. The default is 100.
    pub limit: usize,
    /// The [`Page::next`] of the page before.
    pub after: Option<String>,
}

/// Part of a list. It may hold fewer items than asked for and still have a `next`.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// Where the next page starts, if there may be one.
    pub next: Option<String>,
}

impl Default for Paging {
    fn default() -> Paging {
        Paging { limit: 100, after: None }
    }
}

impl Paging {
    /// The limit, and the number that `after` starts with and the text after its colon.
    pub(crate) fn read(&self) -> Result<(usize, Option<(i64, &str)>)> {
        if !(1..=MAX_LIMIT).contains(&self.limit) {
            return Err(Error::invalid(format_args!(
                "the limit must be from 1 to {MAX_LIMIT}; page on for more"
            )));
        }
        let after = self.after.as_deref().map(|after| {
            let (number, text) = after.split_once(':').unwrap_or((after, ""));
            match number.parse() {
                Ok(number @ 0..0x4000_0000_0000_0000) => Ok((number, text)),
                _ => Err(self.stray()),
            }
        });
        Ok((self.limit, after.transpose()?))
    }

    /// The error for an `after` that no page gave.
    pub(crate) fn stray(&self) -> Error {
        let after = self.after.as_deref().unwrap_or_default();
        Error::invalid(format_args!(
            "{after:?} is not where a page ended; use the last page's `next`"
        ))
    }
}
