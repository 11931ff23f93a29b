//! Holding a receipt against the records in the trail.

use std::time::Duration;

use serde::Serialize;

use super::Receipt;
use super::batch::{Tally, unblocked};
use crate::Result;
use crate::trail::Trail;

/// How a batch's records compare with its receipt.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// They are all there, and give the receipt's digest.
    Match,
    /// There are fewer than the receipt counts. The rest may be on their way.
    Incomplete,
    /// The content of some was erased, so the digest can no longer be computed.
    Erased,
    /// They give another digest, or there are too many.
    Mismatch,
}

/// What the trail has of a receipt's batch.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// How it compares.
    pub verdict: Verdict,
    /// The batch's records in the trail, erased ones included.
    pub found: u64,
    /// Those among them that are erased.
    pub erased: u64,
}

/// Rebuilds a batch's manifest from the trail, and compares it with the receipt. Its memory is bounded.
pub async fn verify(trail: &Trail, receipt: &Receipt) -> Result<Verification> {
    let mut session = trail.database().session().await?.within(Duration::from_secs(120));
    let (mut tally, mut after) = (Tally::new(&receipt.mutation_batch_id), Some(String::new()));
    while let Some(id) = after {
        let page = session.changes_in_trail(&receipt.mutation_batch_id, &id).await?;
        (tally, after) = tally.add(page).await?;
    }
    let (found, erased, receipt) = (tally.found, tally.erased, receipt.clone());
    let verdict = match found.cmp(&receipt.audit_record_count) {
        _ if tally.malformed > 0 => Verdict::Mismatch,
        std::cmp::Ordering::Greater => Verdict::Mismatch,
        std::cmp::Ordering::Less => Verdict::Incomplete,
        std::cmp::Ordering::Equal if erased > 0 => Verdict::Erased,
        std::cmp::Ordering::Equal => unblocked(move || tally.manifest.verify(&receipt)).await?,
    };
    Ok(Verification { verdict, found, erased })
}
