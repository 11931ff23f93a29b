//! Having a destination examine its broker, and reading what it found.

use counterfoil::doctor::{Finding, Level};
use counterfoil::transport::{Destination, Traffic};

/// For the topic `audit`, with `confirm`, and with an event of this size waiting.
pub(crate) async fn examine(
    destination: &impl Destination,
    largest_event_bytes: u64,
) -> Vec<Finding> {
    let mut traffic = Traffic::default();
    (traffic.topics, traffic.confirmed) = (vec!["audit".into()], true);
    traffic.largest_event_bytes = largest_event_bytes;
    destination.examine(&traffic).await
}

/// There are exactly these failures and warnings, in order, each known by some of its words.
#[track_caller]
pub(crate) fn assert_found(findings: &[Finding], failures: &[&str], warnings: &[&str]) {
    assert!(!findings.is_empty() && !format!("{findings:?}").contains(crate::suite::SECRET));
    for (level, expected) in [(Level::Failure, failures), (Level::Warning, warnings)] {
        let found = Vec::from_iter(findings.iter().filter(|finding| finding.level == level));
        let fits = |(finding, words): (&&Finding, &&str)| {
            finding.message.contains(words) && finding.fix.is_some()
        };
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(fits),
            "{findings:#?}"
        );
    }
}
