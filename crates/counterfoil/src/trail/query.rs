//! Searching the trail.

use std::time::Duration;

use super::{Query, Record, Trail};
use crate::store::{Session, TrailFilter};
use crate::{Error, ErrorKind, Page, Paging, Result};

/// Two filters that are each common and rare together read many rows.
const SEARCH_DEADLINE: Duration = Duration::from_secs(120);
/// The most records that one statement looks through, when the whole trail is read.
pub(super) const WINDOW: u64 = 1 << 16;

impl Trail {
    /// The records that match, in the order in which things happened. A page stops at about 8 MiB.
    pub async fn search(&self, query: &Query, paging: &Paging) -> Result<Page<Record>> {
        let (limit, after) = paging.read()?;
        let (mut session, after) = (self.reader().await?, after.map(|(index, _)| index));
        let (items, more) = session.trail_by_time(&query.filter(), after, limit).await?;
        let next = items.last().filter(|_| more).map(|record| record.index.to_string());
        Ok(Page { items, next })
    }

    /// The record at an index.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if there is none.
    pub async fn record(&self, index: u64) -> Result<Record> {
        self.reader().await?.records(&[index]).await?.pop().ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format_args!("the trail has no record {index}"))
        })
    }

    /// A session for statements that may read many rows.
    pub(super) async fn reader(&self) -> Result<Session> {
        Ok(self.database.session().await?.within(SEARCH_DEADLINE))
    }
}

impl Query {
    pub(super) fn filter(&self) -> TrailFilter<'_> {
        TrailFilter { query: self, erasable_but_for: None }
    }
}
