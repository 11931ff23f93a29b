//! Verifying the trail in its database: is it unaltered, and is it complete?

use anyhow::Result;
use counterfoil::Database;
use counterfoil::trail::{Checkpoint, Trail, Trust, Verification};
use serde::Serialize;

use super::completeness::{self, Completeness};
use crate::config::Config;
use crate::output::count;

/// All that a verification found.
#[derive(Serialize)]
pub(crate) struct Report {
    /// Every check passed.
    pub(crate) ok: bool,
    #[serde(flatten)]
    pub(crate) integrity: Verification,
    /// The size of the signer's own last checkpoint, if the trail was compared with it.
    pub(crate) signer_checkpoint: Option<u64>,
    /// A file cannot show what never arrived.
    #[serde(flatten)]
    pub(crate) completeness: Option<Completeness>,
}

/// `progress` is told how many records are done, and of how many.
pub(crate) async fn live(
    config: &Config,
    outbox: Option<&Database>,
    trail: &Trail,
    mut trust: Trust,
    progress: impl Fn(u64, u64) + Send + Sync,
) -> Result<Report> {
    let is_audit = !trust.keys.is_empty() || !trust.checkpoints.is_empty();
    // The signer's files are outside the database too. An auditor may not be allowed to read them.
    let signer = config.keeping.signer(trail);
    if trust.keys.is_empty() {
        trust.keys = signer.verifier_keys().await.unwrap_or_default();
    }
    let kept = signer.kept().await.ok().flatten().filter(|kept| kept.verify(&trust.keys).is_ok());
    let signer_checkpoint = kept.as_ref().map(Checkpoint::size);
    trust.checkpoints.extend(kept);
    let integrity = trail.verify(&trust, progress).await?;
    let completeness = completeness::check(config, outbox, trail).await?;
    // A new trail is no fault, but whoever brings a key or a checkpoint expects records under it.
    let ok = integrity.intact && completeness.is_sound() && (integrity.records > 0 || !is_audit);
    Ok(Report { ok, integrity, signer_checkpoint, completeness: Some(completeness) })
}

impl Report {
    /// The findings in words.
    pub(crate) fn lines(&self) -> Vec<String> {
        let Report { integrity, signer_checkpoint, completeness, .. } = self;
        let Verification { records, erased, signed, problems, problem_count, unchecked, .. } =
            integrity;
        let mut lines = vec![match (&integrity.proved, integrity.first_bad) {
            (Some(proved), _) => format!("Proved: {proved}."),
            _ if integrity.intact && *records == 0 => {
                "Empty: the trail has no records, so none was verified.".to_owned()
            }
            _ if integrity.intact => format!(
                "Unaltered: {} hashed again, {signed} under a signed checkpoint, {erased} erased.",
                count(*records, "record")
            ),
            (None, Some(index)) => format!("FAILED: the first bad record is {index}."),
            (None, None) => "FAILED".to_owned(),
        }];
        lines.extend(problems.iter().map(|problem| format!("  {}", problem.message)));
        let untold = problem_count - problems.len() as u64;
        lines.extend((untold > 0).then(|| format!("  and {untold} more")));
        lines.extend(integrity.filter.iter().map(|filter| format!("Filtered by {filter}.")));
        lines.extend(signer_checkpoint.map(|size| {
            format!(
                "Compared with the checkpoint of {} that is kept beside the signing key.",
                count(size, "record")
            )
        }));
        lines.extend(unchecked.iter().map(|what| format!("Not checked: {what}.")));
        lines.extend(completeness.iter().flat_map(Completeness::lines));
        lines
    }
}
