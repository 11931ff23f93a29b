//! Conflicts: listing them, and an operator's word that they have been looked into.

use jiff::Timestamp;
use serde::Serialize;

use super::Trail;
use super::writer::{Writer, check_reason};
use crate::Result;

pub(super) const TYPE: &str = "counterfoil.conflicts.accepted";
const MAX_LISTED: usize = 1000;

/// An identity under which more than one event has come.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Conflict {
    /// The outbox.
    pub source: String,
    /// The id. The first event that had it is in the trail.
    pub id: String,
    /// When the other came.
    pub recorded_at: Option<Timestamp>,
}

impl Trail {
    /// The first 1,000 conflicts that no operator has accepted, by source and id.
    pub async fn conflicts(&self) -> Result<Vec<Conflict>> {
        let rows = self.database.session().await?.open_conflicts(MAX_LISTED).await?.into_iter();
        Ok(rows
            .map(|(source, id, at_us)| Conflict {
                source,
                id,
                recorded_at: Timestamp::from_microsecond(at_us).ok(),
            })
            .collect())
    }

    /// How many conflicts no operator has accepted.
    pub async fn count_conflicts(&self) -> Result<u64> {
        self.database.session().await?.count_conflicts().await.map(i64::unsigned_abs)
    }

    /// Puts on record that a source's conflicts, or those of one id, have been looked into, and
    /// returns how many. They are kept, and no longer fail `status` and `verify`.
    pub async fn accept_conflicts(
        &self,
        source: &str,
        id: Option<&str>,
        operator: &str,
        reason: &str,
    ) -> Result<u64> {
        check_reason(reason)?;
        let mut writer = Writer::begin(&self.database).await?;
        let count = writer.session.accept_conflicts(source, id).await?;
        if count > 0 {
            let details =
                serde_json::json!({ "source": source, "id": id, "count": count, "reason": reason });
            writer.note(TYPE, operator, &details).await?;
        }
        writer.session.commit().await.map(|()| count.unsigned_abs())
    }
}
