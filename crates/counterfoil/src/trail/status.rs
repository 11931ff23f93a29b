//! The trail's health.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{Trail, checkpoint, nodes};
use crate::store::Part;
use crate::{ErrorKind, Result, inbox};

/// The size and health of a trail.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = TrailStatus))]
#[non_exhaustive]
pub struct Status {
    /// What needs an operator, in words. Empty when it is healthy.
    pub problems: Vec<String>,
    /// The records.
    pub size: u64,
    /// The events that arrived again and were not stored again.
    pub duplicates: u64,
    /// How often a message could not be stored, ever.
    pub failures: u64,
    /// The positions that have not arrived although a later one has, and are not explained.
    pub missing: u64,
    /// How long the oldest of those has been known to be missing.
    pub oldest_missing_seconds: Option<f64>,
    /// The events that came with the identity of a stored one and other content, and that no operator has accepted.
    pub conflicts: u64,
    /// The messages that are kept apart because they are not events, or not from an allowed source.
    pub bad_messages: u64,
    /// The records that the latest checkpoint covers, if there is one.
    pub signed: Option<u64>,
    /// When that checkpoint was signed.
    pub signed_at: Option<Timestamp>,
    /// How long ago that was. A trail that does not grow is not signed again.
    pub checkpoint_age_seconds: Option<f64>,
    /// How long the first record that no checkpoint covers has been there.
    pub oldest_unsigned_seconds: Option<f64>,
    /// The trail does not start with what was signed.
    pub damaged: bool,
    /// Why a running signer cannot sign.
    pub signer_error: Option<String>,
    /// The running inputs that cannot read, each with its error.
    pub input_errors: BTreeMap<String, String>,
}

impl Trail {
    /// How many records it has. Unlike [`status`](Trail::status), this is one look-up.
    pub async fn size(&self) -> Result<u64> {
        Ok(self.database.session().await?.trail_size().await?.max(0).cast_unsigned())
    }

    /// The trail's size, how much of it is signed, and what it has kept apart.
    pub async fn status(&self) -> Result<Status> {
        let arrivals = self.arrivals(&[]).await?;
        let mut session = self.database.session().await?;
        let now_us = session.now_us().await?;
        let stored = session.bookmark(checkpoint::BOOKMARK).await?;
        let checkpoint = stored.as_ref().map(|(_, note)| checkpoint::stored(note)).transpose();
        let fits = async {
            let tree = nodes::head(&mut session).await?;
            match &checkpoint {
                Ok(Some(checkpoint)) => {
                    nodes::require_prefix(&mut session, checkpoint, &tree).await
                }
                Ok(None) => Ok(()),
                Err(error) => Err(super::damaged(error)),
            }
        };
        let damage = match fits.await {
            Err(error) if error.kind() == ErrorKind::Damaged => Some(error.to_string()),
            other => other.map(|()| None)?,
        };
        let (size, conflicts) = (session.trail_size().await?, session.count_conflicts().await?);
        let inbox = inbox::Status::of_trail(&mut session).await?;
        let bad_messages = inbox.failed + inbox.pending;
        let input_errors = session.troubles(Part::Input).await?;
        let signer_error = session.troubles(Part::Signer).await?.into_values().next();
        let signed = checkpoint.ok().flatten().map(|checkpoint| checkpoint.size());
        let unsigned = session.records(&[signed.unwrap_or(0)]).await.map(|mut found| found.pop());
        let unsigned = match unsigned {
            Err(error) if error.kind() == ErrorKind::Damaged => None,
            found => found?,
        };
        let age = |since_us: i64| (now_us - since_us).max(0) as f64 / 1e6;
        let holes = arrivals.iter().flat_map(|arrivals| &arrivals.holes);
        let missing_since =
            holes.filter(|hole| hole.explanation.is_none()).filter_map(|hole| hole.since).min();
        let unread = input_errors
            .iter()
            .map(|(name, error)| format!("the input {name} cannot read: {error}"));
        let unsigning = signer_error
            .iter()
            .filter(|error| damage.as_ref() != Some(error))
            .map(|error| format!("it is not being signed: {error}"));
        let problems = [
            (
                conflicts.unsigned_abs(),
                "events came with the source and id of another; see `counterfoil trail conflicts`",
            ),
            (
                bad_messages,
                "messages could not be stored as events; see `counterfoil inbox list --trail`",
            ),
        ];
        Ok(Status {
            problems: problems
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{count} {what}"))
                .chain(arrivals.iter().filter_map(|arrivals| arrivals.problem(now_us)))
                .chain(damage.clone())
                .chain(unread)
                .chain(unsigning)
                .collect(),
            signed,
            checkpoint_age_seconds: stored.as_ref().map(|(at_us, _)| age(*at_us)),
            oldest_unsigned_seconds: unsigned
                .map(|record| age(record.recorded_at.as_microsecond())),
            damaged: damage.is_some(),
            signer_error,
            input_errors,
            signed_at: stored.and_then(|(at_us, _)| Timestamp::from_microsecond(at_us).ok()),
            size: size.unsigned_abs(),
            duplicates: inbox.duplicates,
            failures: inbox.failures,
            missing: arrivals.iter().map(|arrivals| arrivals.missing).sum(),
            oldest_missing_seconds: missing_since.map(|since| age(since.as_microsecond())),
            conflicts: conflicts.unsigned_abs(),
            bad_messages,
        })
    }
}
