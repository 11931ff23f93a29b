//! The RabbitMQ destination, against a real broker. Run by scripts/all/amqp.sh.

mod conformance;
mod examining;
#[path = "../transports/findings.rs"]
mod findings;
mod server;
#[path = "../transports/suite/mod.rs"]
mod suite;

use std::time::Duration;

use counterfoil::transport::{AmqpDestination, Delivery, Destination, Endpoint, Outcome};
use counterfoil::{ErrorKind, Event, Message};
use counterfoil_testkit::{RabbitMq, eventually};
use futures_util::future::join_all;
use lapin::types::{AMQPValue, FieldTable};

use self::server::{MAX_MESSAGE_BYTES, Shared, channel, declare, shared, take, with_queue};
use self::suite::SECRET;

/// Sends each event to the queue that is named as its type.
fn by_type(endpoint: Endpoint) -> AmqpDestination {
    AmqpDestination::new(&endpoint.subject("{type}")).unwrap()
}

async fn send(to: &AmqpDestination, events: impl IntoIterator<Item = Event>) -> Vec<Outcome> {
    let delivery = |event| Delivery::new("rabbit", Message::new("tasks", event));
    to.send(&Vec::from_iter(events.into_iter().map(delivery))).await
}

async fn delivers(destination: &AmqpDestination, event: Event) -> bool {
    send(destination, [event]).await == [Outcome::Delivered]
}

async fn outage(destination: &AmqpDestination, r#type: &str) -> (String, Option<Duration>) {
    match send(destination, [Event::new(r#type)]).await.remove(0) {
        Outcome::Unavailable { reason, delay } => (reason, delay),
        other => panic!("no outage: {other:?}"),
    }
}

/// One letter for each outcome: delivered, retry, waiting, failed, or something else.
fn letters(outcomes: &[Outcome]) -> String {
    let letter = |outcome: &Outcome| match outcome {
        Outcome::Delivered => 'd',
        Outcome::Retry { .. } => 'r',
        Outcome::Defer { .. } => 'w',
        Outcome::Reject { .. } => 'f',
        _ => '?',
    };
    outcomes.iter().map(letter).collect()
}

async fn ids(url: &str, queue: &str) -> Vec<String> {
    take(url, queue).await.into_iter().map(|message| message.id).collect()
}

#[tokio::test]
async fn exactly_the_events_that_were_routed_nowhere_stay_undelivered() {
    let url = with_queue("routed").await;
    let destination = by_type(Endpoint::new(&url));
    let mut random = fastrand::Rng::with_seed(1);
    let batches: Vec<Vec<_>> = (0..4).map(|_| (0..200).map(|_| random.bool()).collect()).collect();
    let sends = batches.iter().map(async |routed| {
        let events = routed.iter().map(|&yes| Event::new(if yes { "routed" } else { "unbound" }));
        let expected: String = routed.iter().map(|&yes| if yes { 'd' } else { 'r' }).collect();
        assert_eq!(letters(&send(&destination, events).await), expected);
    });
    join_all(sends).await;
    assert_eq!(ids(&url, "routed").await.len(), batches.concat().iter().filter(|&&r| r).count());

    with_queue("unbound").await;
    assert!(delivers(&destination, Event::new("unbound")).await);
}

#[tokio::test]
async fn an_oversize_or_illegal_event_fails_alone() {
    let url = with_queue("mixed").await;
    let destination = by_type(Endpoint::new(format!("{url}?frame_max=8192")));
    let (event, long) = (|| Event::new("mixed"), "x".repeat(256));
    let events = [
        event().id("first"),
        event().bytes("text/plain", vec![b'x'; MAX_MESSAGE_BYTES + 1]),
        event().id("largest").bytes("text/plain", vec![b'x'; MAX_MESSAGE_BYTES]),
        Event::new(&long),
        event().header(&long, ""),
        event().bytes(&long, ""),
        event().header("note", "x".repeat(8100)),
        event().id("last").header("CC", "elsewhere").header("BCC", "elsewhere"),
    ];
    let outcomes = send(&destination, events).await;
    assert_eq!(letters(&outcomes), "dfdffffd", "{outcomes:?}");
    assert!(format!("{:?}", outcomes[1]).contains(&MAX_MESSAGE_BYTES.to_string()));
    assert_eq!(ids(&url, "mixed").await, ["largest", "first", "last"]);
}

#[tokio::test]
async fn a_full_queue_holds_up_only_its_own_events_and_spends_no_attempt() {
    let url = with_queue("roomy").await;
    let mut arguments = FieldTable::default();
    arguments.insert("x-max-length".into(), AMQPValue::LongInt(1));
    arguments.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    declare(&url, "tight", arguments).await;
    let destination = by_type(Endpoint::new(&url));
    let outcomes = send(&destination, ["tight", "tight", "roomy"].map(Event::new)).await;
    assert_eq!(letters(&outcomes), "dwd");
    assert!(outage(&destination, "tight").await.0.contains("queue is full"));
    take(&url, "tight").await;
    assert!(delivers(&destination, Event::new("tight")).await);
}

#[tokio::test]
async fn a_missing_queue_spends_no_attempt_unless_the_type_chose_it() {
    let url = with_queue("topic.present").await;
    let destination = AmqpDestination::new(&Endpoint::new(&url).subject("topic.{topic}")).unwrap();
    assert!(outage(&destination, "t").await.0.contains("routed it to no queue"));
    let events = [Event::new("t"), Event::new("t").topic("present")];
    assert_eq!(letters(&send(&destination, events).await), "wd");
    with_queue("topic.audit").await;
    assert!(delivers(&destination, Event::new("t")).await);
}

#[tokio::test]
async fn a_missing_exchange_is_an_outage_until_it_is_declared() {
    let url = with_queue("bound").await;
    let destination =
        AmqpDestination::new(&Endpoint::new(&url).option("exchange", "late")).unwrap();
    assert!(outage(&destination, "t").await.0.contains("no exchange 'late'"));
    let (channel, none) = (channel(&url).await, FieldTable::default);
    let kind = lapin::ExchangeKind::Direct;
    channel.exchange_declare("late".into(), kind, Default::default(), none()).await.unwrap();
    let (queue, key) = ("bound".into(), "counterfoil.audit".into());
    channel.queue_bind(queue, "late".into(), key, Default::default(), none()).await.unwrap();
    assert!(delivers(&destination, Event::new("t").id("1")).await);
    assert_eq!(ids(&url, "bound").await, ["1"]);
}

#[tokio::test]
async fn a_user_needs_its_password_and_only_permission_to_write() {
    let (url, broker) = (with_queue("permitted").await, &shared().await.broker);
    broker.control(&["add_user", "writer", "hunter2/@"]).await.unwrap();
    broker.control(&["set_permissions", "writer", "^$", "^amq.topic$", "^$"]).await.unwrap();
    broker.control(&["set_topic_permissions", "writer", "amq.topic", "^yes$", "^$"]).await.unwrap();
    let (queue, exchange, options) = ("permitted".into(), "amq.topic".into(), Default::default());
    let channel = channel(&url).await;
    channel.queue_bind(queue, exchange, "#".into(), options, FieldTable::default()).await.unwrap();
    let as_writer = |password: &str, exchange: &str| {
        let url = format!("amqp://writer:{password}@127.0.0.1:{}/", broker.port());
        by_type(Endpoint::new(url).option("exchange", exchange))
    };

    for refused in [as_writer("hunter2", "amq.topic"), as_writer("hunter2%2F%40", "amq.direct")] {
        let (reason, _) = outage(&refused, "yes").await;
        assert!(reason.contains("ACCESS_REFUSED"), "{reason}");
        assert!(!format!("{reason} {refused:?}").contains("hunter2"));
    }
    let destination = as_writer("hunter2%2F%40", "amq.topic");
    assert_eq!(letters(&send(&destination, ["yes", "no", "yes"].map(Event::new)).await), "drd");
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let (url, Shared { certificates, tls_port, .. }) = (with_queue("tls").await, shared().await);
    let mut endpoint = Endpoint::new(format!("amqps://app:{SECRET}@127.0.0.1:{tls_port}"));
    assert!(outage(&by_type(endpoint.clone()), "tls").await.0.contains("certificate"));
    endpoint.tls.ca = Some(certificates.ca.clone());
    outage(&by_type(endpoint.clone()), "tls").await;
    endpoint.tls.cert = Some(certificates.client_cert.clone());
    endpoint.tls.key = Some(certificates.client_key.clone());
    assert!(delivers(&by_type(endpoint), Event::new("tls").id("1")).await);
    assert_eq!(ids(&url, "tls").await, ["1"]);
}

#[tokio::test]
async fn an_alarm_and_a_crash_are_outages_that_lose_nothing() {
    let mut broker = RabbitMq::start_with("").await.unwrap();
    let url = broker.url();
    declare(&url, "q", FieldTable::default()).await;
    let destination = by_type(Endpoint::new(&url));
    let recovers = async |id| {
        eventually(id, async || delivers(&destination, Event::new("q").id(id)).await).await;
    };
    recovers("before").await;

    broker.control(&["set_vm_memory_high_watermark", "0"]).await.unwrap();
    eventually("the alarm", async || !delivers(&destination, Event::new("q")).await).await;
    assert!(outage(&destination, "q").await.0.contains("blocks publishers"));
    broker.control(&["set_vm_memory_high_watermark", "0.9"]).await.unwrap();
    recovers("after the alarm").await;

    broker.kill().await.unwrap();
    for _ in 0..2 {
        assert_eq!(outage(&destination, "q").await.1, Some(Duration::from_millis(50)));
    }
    broker.start_again().await.unwrap();
    recovers("after the crash").await;

    let ids = ids(&url, "q").await;
    for id in ["before", "after the alarm", "after the crash"] {
        assert!(ids.contains(&id.into()), "{id} is not in {ids:?}");
    }
}

#[test]
fn wrong_settings_are_refused_by_name() {
    let (endpoint, long) = (|| Endpoint::new("amqp://app:hunter2@127.0.0.1"), "x".repeat(256));
    for (endpoint, expected) in [
        (Endpoint::new("amqp://app:hunter2@127.0.0.1:port"), "`url`"),
        (Endpoint::new("app:hunter2@127.0.0.1"), "`url`"),
        (endpoint().subject("{entity}"), "`subject`"),
        (endpoint().subject(&long), "`subject`"),
        (endpoint().option("exchange", &long), "`options.exchange`"),
        (endpoint().option("queue", "q"), "takes no `options.queue`"),
    ] {
        let error = AmqpDestination::new(&endpoint).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        let text = error.to_string();
        assert!(text.contains(expected) && !text.contains("hunter2"), "{text}");
    }
}
