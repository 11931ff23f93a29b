//! What every input must do.

use std::collections::BTreeSet;
use std::time::Duration;

use counterfoil::transport::Input;
use counterfoil_testkit::eventually;
use tokio::time::timeout;

use super::steps::assert_same;
use super::{
    Fixture, Readable, SECRET, awkward_events, deliver, drained, next, number, numbered, read,
    rewind,
};

async fn read_numbers(input: &mut impl Input, count: usize) -> Vec<usize> {
    read(input, count).await.iter().map(number).collect()
}

/// Delivers events one after another, so that their order is known.
async fn deliver_in_order(fixture: &impl Fixture, numbers: std::ops::Range<usize>) {
    let destination = fixture.destination();
    for event in numbered(numbers) {
        deliver(&destination, &[event]).await;
    }
}

pub(crate) async fn events_are_read_byte_for_byte(fixture: impl Readable) {
    let events = awkward_events();
    deliver(&fixture.destination(), &events).await;
    let (mut input, mut first) = (fixture.input(), Vec::new());
    while first.len() < events.len() {
        first.extend(next(&mut input).await.into_iter().map(Result::unwrap));
    }
    assert_same(first, &events);
    rewind(&mut input).await;
    assert_same(read(&mut input, events.len()).await, &events);
}

pub(crate) async fn only_unacknowledged_messages_must_come_again(fixture: impl Readable) {
    let mut dead = fixture.input();
    deliver_in_order(&fixture, 0..3).await;
    assert_eq!(read_numbers(&mut dead, 3).await, [0, 1, 2]);
    drained(&mut dead).await;
    deliver_in_order(&fixture, 3..6).await;
    next(&mut dead).await;
    drop(dead);
    let mut heir = fixture.input();
    rewind(&mut heir).await;
    assert_eq!(read_numbers(&mut heir, 3).await, [3, 4, 5]);
    drained(&mut heir).await;
}

pub(crate) async fn a_rewind_keeps_order(fixture: impl Readable) {
    let mut input = fixture.input();
    for start in [0, 10, 20] {
        deliver_in_order(&fixture, start..start + 10).await;
        next(&mut input).await;
        rewind(&mut input).await;
        assert_eq!(number(next(&mut input).await[0].as_ref().unwrap()), 0);
    }
    deliver_in_order(&fixture, 30..40).await;
    rewind(&mut input).await;
    assert_eq!(read_numbers(&mut input, 40).await, Vec::from_iter(0..40));
    drained(&mut input).await;
}

pub(crate) async fn two_readers_acknowledge_only_their_own(fixture: impl Readable) {
    let (mut holder, mut other) = (fixture.input(), fixture.input());
    deliver_in_order(&fixture, 0..1).await;
    next(&mut holder).await;
    deliver_in_order(&fixture, 1..5).await;
    // A broker may keep these for the first reader too, so the second need not get any.
    let mut seen = BTreeSet::new();
    for _ in 0..2 {
        let batch = other.receive().await.unwrap();
        seen.extend(batch.iter().map(|received| number(received.as_ref().unwrap())));
        other.acknowledge().await.unwrap();
    }
    assert!(seen.contains(&0) || !other.is_drained().await.unwrap());
    drop(holder);
    rewind(&mut other).await;
    while seen.len() < 5 {
        seen.extend(read_numbers(&mut other, 1).await);
    }
    drained(&mut other).await;
}

pub(crate) async fn a_foreign_message_is_kept_and_blocks_nothing(mut fixture: impl Readable) {
    deliver_in_order(&fixture, 0..1).await;
    fixture.publish_foreign(None, b"\xffnot an event").await;
    deliver_in_order(&fixture, 1..2).await;
    let (mut input, mut all) = (fixture.input(), Vec::new());
    while all.len() < 3 {
        all.extend(next(&mut input).await);
        input.acknowledge().await.unwrap();
    }
    assert_eq!(all.iter().flatten().map(number).collect::<Vec<_>>(), [0, 1]);
    let unreadable = all.into_iter().find_map(Result::err).unwrap();
    assert_eq!(&unreadable.body[..], b"\xffnot an event");
    assert!(unreadable.reason.contains("not a CloudEvent"), "{}", unreadable.reason);
    drained(&mut input).await;
}

/// Another producer's pack, whose events have these numbers for ids.
fn foreign_pack(numbers: std::ops::Range<usize>) -> String {
    let event = |id| format!(r#"{{"specversion":"1.0","id":"{id}","source":"s","type":"t"}}"#);
    format!("[{}]", Vec::from_iter(numbers.map(event)).join(","))
}

const BATCH_TYPE: Option<&str> = Some("application/cloudevents-batch+json");

pub(crate) async fn a_bad_member_or_an_empty_pack_blocks_nothing(mut fixture: impl Readable) {
    let mut input = fixture.input();
    drained(&mut input).await;
    fixture.publish_foreign(BATCH_TYPE, b"[]").await;
    eventually("the empty pack is passed", async || {
        assert_eq!(input.receive().await.unwrap(), []);
        input.is_drained().await.unwrap()
    })
    .await;
    let pack = foreign_pack(0..2).replace("},{", "},{oops},{");
    fixture.publish_foreign(BATCH_TYPE, pack.as_bytes()).await;
    let batch = next(&mut input).await;
    let [Ok(first), Err(kept), Ok(last)] = &batch[..] else { panic!("{batch:?}") };
    assert_eq!((number(first), &kept.body[..], number(last)), (0, &b"{oops}"[..], 1));
    assert!(!input.is_drained().await.unwrap());
    input.acknowledge().await.unwrap();
    drained(&mut input).await;
}

pub(crate) async fn packs_are_read_whole_and_a_few_at_a_time(mut fixture: impl Readable) {
    let mut dead = fixture.input();
    drained(&mut dead).await;
    for start in (0..9000).step_by(1000) {
        fixture.publish_foreign(BATCH_TYPE, foreign_pack(start..start + 1000).as_bytes()).await;
    }
    let acknowledged = next(&mut dead).await.len();
    dead.acknowledge().await.unwrap();
    assert!(matches!([acknowledged, next(&mut dead).await.len()], [1000 | 2000, 1000 | 2000]));
    drop(dead);

    let (mut heir, mut numbers) = (fixture.input(), Vec::new());
    rewind(&mut heir).await;
    while numbers.last() != Some(&8999) {
        let batch = next(&mut heir).await;
        assert!(matches!(batch.len(), 1000 | 2000), "{} events", batch.len());
        numbers.extend(batch.iter().flatten().map(number));
        heir.acknowledge().await.unwrap();
    }
    assert_eq!(numbers, Vec::from_iter(acknowledged..9000));
    drained(&mut heir).await;
}

pub(crate) async fn drained_means_acknowledged(fixture: impl Readable) {
    let mut input = fixture.input();
    drained(&mut input).await;
    assert_eq!(input.receive().await.unwrap(), []);
    input.acknowledge().await.unwrap();
    deliver_in_order(&fixture, 0..1).await;
    eventually("an unread message counts", async || !input.is_drained().await.unwrap()).await;
    next(&mut input).await;
    assert!(!input.is_drained().await.unwrap());
    input.acknowledge().await.unwrap();
    drained(&mut input).await;
    drained(&mut fixture.input()).await;
}

pub(crate) async fn a_cancelled_receive_loses_nothing(fixture: impl Readable) {
    let (mut input, mut seen) = (fixture.input(), Vec::new());
    drained(&mut input).await;
    for round in 0..8 {
        let patience = Duration::from_millis(round as u64);
        let event = deliver_in_order(&fixture, round..round + 1);
        if let (Ok(batch), ()) = tokio::join!(timeout(patience, input.receive()), event) {
            seen.extend(batch.unwrap().iter().map(|received| number(received.as_ref().unwrap())));
            input.acknowledge().await.unwrap();
        }
    }
    while !seen.contains(&7) {
        seen.extend(read_numbers(&mut input, 1).await);
    }
    let mut firsts = BTreeSet::new();
    seen.retain(|&number| firsts.insert(number));
    assert_eq!(seen, Vec::from_iter(0..8));
}

pub(crate) async fn an_input_outlasts_a_cut_and_a_silence(fixture: impl Readable) {
    deliver_in_order(&fixture, 0..2).await;
    fixture.proxy().cut();
    let mut input = fixture.input();
    let error = eventually("the cut is reported", async || input.receive().await.err()).await;
    assert!(!format!("{error} {error:?}").contains(SECRET));
    fixture.proxy().heal().await.unwrap();
    next(&mut input).await;
    fixture.proxy().silence_existing();
    deliver_in_order(&fixture, 2..4).await;
    rewind(&mut input).await;
    assert_eq!(read_numbers(&mut input, 4).await, [0, 1, 2, 3]);
    drained(&mut input).await;
}
