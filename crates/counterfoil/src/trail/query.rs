//! Searching the trail.

use std::time::Duration;

use jiff::Timestamp;

use super::{Query, Record, Trail};
use crate::event::YEAR_ONE;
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
        // The token holds the whole place, so it tells nothing of a record that the query does not match.
        let after = after.map(|(index, micros)| {
            let time =
                micros.parse().ok().and_then(|micros| Timestamp::from_microsecond(micros).ok());
            time.filter(|time| *time >= YEAR_ONE).zip(Some(index)).ok_or_else(|| paging.stray())
        });
        let (after, mut session) = (after.transpose()?, self.reader().await?);
        let (items, more) = session.trail_by_time(&query.filter(), after, limit).await?;
        let next = items.last().filter(|_| more).map(|Record { index, event, .. }| {
            format!("{index}:{}", event.occurred_at.unwrap_or_default().as_microsecond())
        });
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
