//! What every transport must do, checked against its real server.
//!
//! A transport implements the fixture traits that apply to it, and names them:
//! `suite::conformance!(MyFixture: destination, network, input);`

#![allow(dead_code, reason = "each test binary uses the parts that its transports have")]

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use counterfoil::transport::{Delivery, Destination, Input, Outcome, Received};
use counterfoil::{Event, Message};
use counterfoil_testkit::{Proxy, eventually};
use tokio::time::timeout;

/// The password or token of every fixture that signs in. It must show up nowhere.
pub(crate) const SECRET: &str = "c2VjcmV0LXRoYXQtbXVzdC1ub3Qtc2hvdw00";

/// The `pack` of a fixture that packs. Each of those runs the suite a second time.
pub(crate) const PACK: usize = 250;

/// Stands in for the relay's timeout.
const SEND_TIMEOUT: Duration = Duration::from_secs(2);

/// A fresh, empty place to deliver to. Every event of the suite has the topic `audit`.
pub(crate) trait Fixture: Sized {
    type Destination: Destination;

    /// A size of data that the other side cannot take, if it has a limit.
    const TOO_BIG: Option<usize>;

    async fn start() -> Self;

    fn destination(&self) -> Self::Destination;

    /// All that has arrived so far, in any order and with any duplicates.
    async fn arrived(&mut self) -> Vec<Message>;
}

/// A fixture whose destinations and inputs connect through a proxy.
pub(crate) trait Network: Fixture {
    fn proxy(&self) -> &Proxy;

    /// A destination that signs in with `password`, which the other side refuses.
    fn stranger(&self, password: &str) -> Self::Destination;
}

/// A fixture that has an input.
pub(crate) trait Readable: Network {
    type Input: Input;

    /// Another reader of the one durable subscription, which starts at the first message.
    fn input(&self) -> Self::Input;

    /// Publishes a message that has this body, and no header but any `content-type`.
    async fn publish_foreign(&mut self, content_type: Option<&str>, body: &[u8]);
}

/// Declares the tests of each named part for a fixture.
macro_rules! conformance {
    ($fixture:ty: $($part:ident),+) => {
        $($crate::suite::conformance!(@$part $fixture);)+
    };
    (@destination $fixture:ty) => {
        $crate::suite::conformance!(@tests $fixture:
            events_arrive_byte_for_byte
            full_batches_in_flight_all_arrive
            an_oversize_event_fails_alone
        );
    };
    (@network $fixture:ty) => {
        $crate::suite::conformance!(@tests $fixture:
            a_destination_that_starts_in_an_outage_recovers
            a_cut_is_an_outage
            a_lost_acknowledgement_is_no_delivery
            a_silent_connection_is_replaced
        );

        #[tokio::test]
        async fn no_secret_is_shown() {
            $crate::suite::no_secret_is_shown::<$fixture>(module_path!()).await;
        }
    };
    (@input $fixture:ty) => {
        $crate::suite::conformance!(@tests $fixture:
            events_are_read_byte_for_byte
            only_unacknowledged_messages_must_come_again
            a_rewind_keeps_order
            two_readers_acknowledge_only_their_own
            a_foreign_message_is_kept_and_blocks_nothing
            a_bad_member_or_an_empty_pack_blocks_nothing
            packs_are_read_whole_and_a_few_at_a_time
            drained_means_acknowledged
            a_cancelled_receive_loses_nothing
            an_input_outlasts_a_cut_and_a_silence
        );
    };
    (@tests $fixture:ty: $($test:ident)+) => {
        $(
            #[tokio::test]
            async fn $test() {
                let fixture = <$fixture as $crate::suite::Fixture>::start().await;
                $crate::suite::$test(fixture).await;
            }
        )+
    };
}
pub(crate) use conformance;

pub(crate) fn delivery(event: Event) -> Delivery {
    Delivery::new("out", Message::new("tasks", event.occurred_at(jiff::Timestamp::UNIX_EPOCH)))
}

/// Events whose ids are these numbers. They share an entity, so that a partitioned broker
/// keeps them together.
pub(crate) fn numbered(numbers: impl IntoIterator<Item = usize>) -> Vec<Delivery> {
    let event = |number: usize| Event::new("counted").id(number.to_string()).entity("counter");
    numbers.into_iter().map(event).map(delivery).collect()
}

pub(crate) fn number(message: &Message) -> usize {
    message.id.parse().unwrap()
}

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

fn assert_same(mut actual: Vec<Message>, expected: &[Delivery]) {
    actual.sort_by(|a, b| a.id.cmp(&b.id));
    actual.dedup();
    let mut expected: Vec<_> = expected.iter().map(|delivery| &delivery.message).collect();
    expected.sort_by_key(|message| &message.id);
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.iter().zip(expected) {
        assert_eq!(actual, expected);
    }
}

async fn assert_arrived(fixture: &mut impl Fixture, expected: &[Delivery]) {
    let arrived = eventually("every event arrives", async || {
        let arrived = fixture.arrived().await;
        let ids: BTreeSet<_> = arrived.iter().map(|message| message.id.clone()).collect();
        expected.iter().all(|delivery| ids.contains(&delivery.message.id)).then_some(arrived)
    });
    assert_same(arrived.await, expected);
}

/// Every field, every kind of payload, and text that means something to some protocol.
pub(crate) fn awkward_events() -> Vec<Delivery> {
    let full = Event::new("task.approved")
        .entity("task/42")
        .actor("alice")
        .tenant("acme")
        .correlation_id("req-7")
        .traceparent("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
        .header("region", "eu")
        .data("{\"b\": 1.50,\n \"a\": [1e400, \"\\u0000\"]} ");
    let mut full = delivery(full);
    full.message.position = Some(i64::MAX.unsigned_abs());
    full.message.occurred_at = Some("2026-10-01T09:30:00.123456Z".parse().unwrap());
    let payloads = [
        Event::new("no.data"),
        Event::new("null.data").data("null"),
        Event::new("empty.data").bytes("text/plain; charset=utf-8", ""),
        Event::new("binary").bytes("application/octet-stream", Vec::from_iter(0..=255)),
        Event::new("protocol").bytes("text/plain", "\r\nPING\r\n*1\r\n0\r\n\r\n"),
        Event::new("large").bytes("text/plain", "x".repeat(100_000)),
    ];
    let texts = [
        " padded ",
        "a\r\nb: c\td",
        "100% %41 \"q\" \\",
        "naïve 日本語 🧾\u{a0}",
        "*.>.{type}",
        "\u{1}\u{7f}",
    ];
    let hostile = texts.map(|text| {
        let event = Event::new(text).id(text).entity(text).actor(text).tenant(text);
        event.correlation_id(text).header(text, text).header("empty", "").data("1")
    });
    let names = [
        "Nats-Msg-Id",
        "Nats-Expected-Stream",
        "ce-id",
        "ce_id",
        "cloudEvents_id",
        "id",
        "data",
        "Content-Type",
        "content-length",
        "host",
        "webhook-id",
        "Mixed-Case",
    ];
    let posing = names.map(|name| Event::new("posing").header(name, "7").data("{}"));
    let events = payloads.into_iter().chain(hostile).chain(posing);
    events.map(delivery).chain([full]).collect()
}

pub(crate) async fn events_arrive_byte_for_byte(mut fixture: impl Fixture) {
    let events = awkward_events();
    deliver(&fixture.destination(), &events).await;
    assert_arrived(&mut fixture, &events).await;
}

pub(crate) async fn full_batches_in_flight_all_arrive(mut fixture: impl Fixture) {
    let destination = fixture.destination();
    let capacity = destination.capacity();
    let events = numbered(0..capacity.batch_size * capacity.batches);
    let batches = events.chunks(capacity.batch_size).map(|batch| deliver(&destination, batch));
    futures_util::future::join_all(batches).await;
    assert_eq!(destination.send(&[]).await, []);
    assert_arrived(&mut fixture, &events).await;
}

/// Where there is no limit, the largest event that can be staged must arrive.
pub(crate) async fn an_oversize_event_fails_alone<F: Fixture>(mut fixture: F) {
    let destination = fixture.destination();
    let mut events = numbered(0..4);
    deliver(&destination, &events[..1]).await;
    let big =
        delivery(Event::new("big").bytes("text/plain", vec![b'x'; F::TOO_BIG.unwrap_or(8 << 20)]));
    let outcomes = destination.send(&[events[1].clone(), big.clone(), events[2].clone()]).await;
    match (F::TOO_BIG, &outcomes[..]) {
        (Some(_), [Outcome::Delivered, Outcome::Reject { .. }, Outcome::Delivered]) => {}
        (None, [Outcome::Delivered, Outcome::Delivered, Outcome::Delivered]) => events.push(big),
        _ => panic!("{outcomes:?}"),
    }
    assert_eq!(destination.send(&events[3..4]).await, [Outcome::Delivered]);
    assert_arrived(&mut fixture, &events).await;
}

pub(crate) async fn a_destination_that_starts_in_an_outage_recovers(mut fixture: impl Network) {
    fixture.proxy().cut();
    let (destination, events) = (fixture.destination(), numbered(0..4));
    outage(&destination, &events).await;
    fixture.proxy().heal().await.unwrap();
    // What was given up must not be sent behind the relay's back.
    deliver(&destination, &events[2..]).await;
    assert_arrived(&mut fixture, &events[2..]).await;
}

pub(crate) async fn a_cut_is_an_outage(mut fixture: impl Network) {
    let (destination, events) = (fixture.destination(), numbered(0..4));
    deliver(&destination, &events[..2]).await;
    fixture.proxy().silence();
    let cut = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        fixture.proxy().cut();
    };
    tokio::join!(outage(&destination, &events[2..]), cut);
    fixture.proxy().heal().await.unwrap();
    deliver(&destination, &events[2..]).await;
    assert_arrived(&mut fixture, &events).await;
}

/// Sends into a fault that gives no answer, so that the relay's timeout may end the wait.
async fn assert_unanswered(destination: &impl Destination, batch: &[Delivery]) {
    let _ = timeout(SEND_TIMEOUT, outage(destination, batch)).await;
}

pub(crate) async fn a_lost_acknowledgement_is_no_delivery(mut fixture: impl Network) {
    let (destination, events) = (fixture.destination(), numbered(0..4));
    deliver(&destination, &events[..2]).await;
    fixture.proxy().drop_replies();
    assert_unanswered(&destination, &events[2..]).await;
    fixture.proxy().heal().await.unwrap();
    deliver(&destination, &events[2..]).await;
    assert_arrived(&mut fixture, &events).await;
}

pub(crate) async fn a_silent_connection_is_replaced(mut fixture: impl Network) {
    let (destination, events) = (fixture.destination(), numbered(0..2));
    deliver(&destination, &events[..1]).await;
    fixture.proxy().silence_existing();
    let connections = fixture.proxy().accepted();
    assert_unanswered(&destination, &events[1..]).await;
    deliver(&destination, &events[1..]).await;
    assert!(fixture.proxy().accepted() > connections);
    assert_arrived(&mut fixture, &events).await;
}

/// Runs itself again in a process of its own, to hear every library on every thread.
pub(crate) async fn no_secret_is_shown<F: Network>(module: &str) {
    const INNER: &str = "COUNTERFOIL_TEST_PRINTS_LOGS";
    const DONE: &str = "all reasons are printed";
    if std::env::var_os(INNER).is_none() {
        let test = module.split("::").skip(1).chain(["no_secret_is_shown"]).collect::<Vec<_>>();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([&test.join("::"), "--exact", "--nocapture"]).env(INNER, "1");
        let output = command.output().unwrap();
        let shown = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && shown.contains(DONE), "{shown}");
        return assert_eq!(shown.lines().find(|line| line.contains(SECRET)), None);
    }
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).init();
    let fixture = F::start().await;
    let (destination, events) = (fixture.destination(), numbered(0..2));
    deliver(&destination, &events[..1]).await;
    println!("{}", outage(&fixture.stranger(&format!("{SECRET}AAAA")), &events[1..]).await);
    fixture.proxy().cut();
    println!("{}", outage(&destination, &events[1..]).await);
    println!("{}", outage(&fixture.destination(), &events[1..]).await);
    println!("{DONE}");
}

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
