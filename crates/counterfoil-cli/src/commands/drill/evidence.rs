//! The comparison of what was committed with what the trail holds.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use counterfoil::Message;
use serde::Serialize;

use super::rig::Rig;
use super::scenarios::Scenario;

/// One scenario's figures. The rates are shares of `committed`, from 0 to 1.
#[derive(Serialize)]
pub(super) struct Evidence {
    pub(super) name: String,
    pub(super) passed: bool,
    pub(super) committed: usize,
    pub(super) pending_seen: u64,
    pub(super) recovery_seconds: Option<f64>,
    pub(super) stored: usize,
    /// Committed, and absent from the trail or there with other content.
    missing: usize,
    /// Records that repeat another's source and id.
    duplicates: usize,
    pending: u64,
    pub(super) completeness_rate: f64,
    pub(super) duplicate_rate: f64,
    pub(super) pending_rate: f64,
}

impl Evidence {
    /// Call it as the failure ends, because it times the recovery.
    pub(super) async fn gather(scenario: Scenario, pending_seen: u64, rig: &Rig) -> Result<Self> {
        let recovery = rig.settle().await?;
        let (stored, pending) = (rig.stored().await?, rig.pending().await?);
        let compared = Evidence::compare(&rig.committed(), &stored, pending, recovery);
        Ok(Evidence { name: scenario.to_string(), pending_seen, ..compared })
    }

    fn compare(
        committed: &[Message],
        stored: &[Message],
        pending: u64,
        recovery: Option<Duration>,
    ) -> Evidence {
        let contents: HashSet<_> = stored.iter().map(content).collect();
        let missing = committed.iter().filter(|event| !contents.contains(&content(event))).count();
        let identities: HashSet<_> =
            stored.iter().map(|event| (&event.source, &event.id)).collect();
        let duplicates = stored.len() - identities.len();
        let rate = |count: usize| count as f64 / committed.len() as f64;
        Evidence {
            name: String::new(),
            passed: missing == 0
                && stored.len() == committed.len()
                && pending == 0
                && recovery.is_some(),
            committed: committed.len(),
            pending_seen: 0,
            recovery_seconds: recovery.map(|time| time.as_secs_f64()),
            stored: stored.len(),
            missing,
            duplicates,
            pending,
            completeness_rate: rate(committed.len() - missing),
            duplicate_rate: rate(duplicates),
            pending_rate: rate(pending as usize),
        }
    }
}

/// What the service said, without what staging and the relay add.
fn content(event: &Message) -> impl Eq + std::hash::Hash + use<'_> {
    let Message { source, id, r#type, entity, actor, correlation_id, data, .. } = event;
    (source, id, r#type, entity, actor, correlation_id, data.as_deref())
}

#[cfg(test)]
mod tests {
    use counterfoil::Event;

    use super::*;

    #[test]
    fn any_difference_fails() {
        let event = |id: &str, data: &str| Message::new("tasks", Event::new("t").id(id).data(data));
        let (a, b, soon) = (|| event("a", "1"), || event("b", "2"), Some(Duration::ZERO));
        let figures = |stored: &[Message], pending, recovery| {
            let found = Evidence::compare(&[a(), b()], stored, pending, recovery);
            (found.passed, found.completeness_rate, found.duplicate_rate, found.pending_rate)
        };
        assert_eq!(figures(&[b(), a()], 0, soon), (true, 1.0, 0.0, 0.0));
        assert_eq!(figures(&[a()], 0, soon), (false, 0.5, 0.0, 0.0));
        assert_eq!(figures(&[a(), a()], 0, soon), (false, 0.5, 0.5, 0.0));
        assert_eq!(figures(&[a(), b(), b()], 0, soon), (false, 1.0, 0.5, 0.0));
        assert_eq!(figures(&[a(), event("b", "3")], 0, soon), (false, 0.5, 0.0, 0.0));
        assert_eq!(figures(&[a(), b(), event("c", "3")], 0, soon), (false, 1.0, 0.0, 0.0));
        assert_eq!(figures(&[a(), b()], 1, soon), (false, 1.0, 0.0, 0.5));
        assert_eq!(figures(&[a(), b()], 0, None), (false, 1.0, 0.0, 0.0));
    }
}
