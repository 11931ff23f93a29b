//! Drives a destination as the relay does and an input as a reader does, and checks what arrives.

use std::collections::BTreeSet;
use std::time::Duration;

use counterfoil::Message;
use counterfoil::transport::{Delivery, Destination, Input, Outcome, Received};
use counterfoil_testkit::eventually;
use tokio::time::timeout;

use super::Fixture;

/// Stands in for the relay's timeout.
pub(super) const SEND_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends as the relay does, until all is delivered. Only an outage may get in the way.
pub(crate) async fn deliver(destination: &impl Destination, deliveries: &[Delivery]) {
    for batch in deliveries.chunks(destination.capacity().batch_size) {
        let mut batch = batch.to_vec();
        eventually("a batch is delivered", async || {
            let Ok(outcomes) = timeout(5 * SEND_TIMEOUT, destination.send(&batch)).await else {
                return false;
            };
            assert_eq!(outcomes.len(), batch.len());
            let failed = |outcome: &&Outcome| {
                !matches!(
                    outcome,
                    Outcome::Delivered | Outcome::Unavailable { .. } | Outcome::Skipped
                )
            };
            assert_eq!(outcomes.iter().find(failed), None);
            let mut outcomes = outcomes.into_iter();
            batch.retain(|_| outcomes.next() != Some(Outcome::Delivered));
            batch.is_empty()
        })
        .await;
    }
}

/// Sends a batch that must meet an outage, and returns the reason.
pub(crate) async fn outage(destination: &impl Destination, batch: &[Delivery]) -> String {
    let outcomes = eventually("an answer", async || Some(destination.send(batch).await)).await;
    assert_eq!(outcomes.len(), batch.len());
    let reason = |outcome| match outcome {
        Outcome::Unavailable { reason, .. } if !reason.is_empty() => reason,
        other => panic!("{other:?} is not an outage with a reason"),
    };
    outcomes.into_iter().map(reason).collect::<Vec<_>>().remove(0)
}

/// The next batch that is not empty. Errors are waited out, as a reader does.
pub(crate) async fn next(input: &mut impl Input) -> Vec<Received> {
    eventually("a batch", async || input.receive().await.ok().filter(|batch| !batch.is_empty()))
        .await
}

/// Reads and acknowledges until `count` different events have come. Returns each one's first copy.
pub(crate) async fn read(input: &mut impl Input, count: usize) -> Vec<Message> {
    let (mut messages, mut seen) = (Vec::new(), BTreeSet::new());
    while messages.len() < count {
        let batch = next(input).await.into_iter().map(Result::unwrap);
        messages.extend(batch.filter(|message| seen.insert(message.id.clone())));
        input.acknowledge().await.unwrap();
    }
    messages
}

/// Reads and acknowledges until nothing is left.
pub(crate) async fn read_all(input: &mut impl Input) -> Vec<Message> {
    let mut messages = Vec::new();
    while !input.is_drained().await.unwrap() {
        messages.extend(input.receive().await.unwrap().into_iter().map(Result::unwrap));
        input.acknowledge().await.unwrap();
    }
    messages
}

pub(crate) async fn rewind(input: &mut impl Input) {
    eventually("a rewind", async || input.rewind().await.is_ok()).await;
}

pub(crate) async fn drained(input: &mut impl Input) {
    eventually("all is acknowledged", async || input.is_drained().await.unwrap_or(false)).await;
}

pub(super) fn assert_same(mut actual: Vec<Message>, expected: &[Delivery]) {
    actual.sort_by(|a, b| a.id.cmp(&b.id));
    actual.dedup();
    let mut expected: Vec<_> = expected.iter().map(|delivery| &delivery.message).collect();
    expected.sort_by_key(|message| &message.id);
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.iter().zip(expected) {
        assert_eq!(actual, expected);
    }
}

pub(super) async fn assert_arrived(fixture: &mut impl Fixture, expected: &[Delivery]) {
    let arrived = eventually("every event arrives", async || {
        let arrived = fixture.arrived().await;
        let ids: BTreeSet<_> = arrived.iter().map(|message| message.id.clone()).collect();
        expected.iter().all(|delivery| ids.contains(&delivery.message.id)).then_some(arrived)
    });
    assert_same(arrived.await, expected);
}
