//! Faults that need a real broker behind the relay.

use std::sync::Mutex;

use counterfoil::outbox::Condition;
use counterfoil::transport::{Endpoint, NatsDestination};
use counterfoil_testkit::{Nats, Proxy};

use super::*;
use crate::support::Running;

on_both_stores!(
    a_broker_outage_spends_no_attempts,
    an_event_is_too_big_or_its_metadata_is_illegal_on_the_wire,
    a_replay_falls_inside_the_brokers_duplicate_window,
);

fn destination(url: &str) -> NatsDestination {
    NatsDestination::new(&Endpoint::new(url).subject("events.{type}")).unwrap()
}

/// The `ce-id` of each message in the server's one stream, in order.
async fn stored(nats: &Nats) -> Vec<String> {
    use futures_util::TryStreamExt;
    let jetstream = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
    let name = jetstream.stream_names().try_next().await.unwrap().unwrap();
    let stream = jetstream.get_stream(name).await.unwrap();
    let mut ids = Vec::new();
    for number in 1..=stream.cached_info().state.messages {
        let message = stream.get_raw_message(number).await.unwrap();
        let id = message.headers.get("ce-id").unwrap().as_str();
        ids.push(percent_encoding::percent_decode_str(id).decode_utf8().unwrap().into_owned());
    }
    ids
}

async fn a_broker_outage_spends_no_attempts(site: Site) {
    let mut nats = Nats::start().await.unwrap();
    let settings = Settings { max_attempts: 1, ..quick() };
    let relay = Running::start(site.relay(settings, destination(&nats.url())));
    site.stage(events(1, 0..5)).await;
    status_when(&site, |status| status.position == 5).await;
    nats.stop().await.unwrap();
    site.stage(events(1, 5..10)).await;
    assert_eq!(
        status_when(&site, |status| status.state == Condition::Unavailable).await.pending,
        5
    );
    nats.start_again().await.unwrap();
    assert_eq!(status_when(&site, |status| status.pending == 0).await.retries, 0);
    relay.stop().await;
    assert_eq!(
        stored(&nats).await,
        Vec::from_iter(events(1, 0..10).map(|event| event.id.unwrap()))
    );
}

async fn an_event_is_too_big_or_its_metadata_is_illegal_on_the_wire(site: Site) {
    let nats = Nats::start().await.unwrap();
    let proxy = Proxy::start(nats.port()).await.unwrap();
    let odd = "line\r\nbreak: é %41";
    site.stage([
        Event::new("big").id("big").bytes("text/plain", vec![b'x'; 2 << 20]),
        Event::new("bad..subject").id("subject"),
        Event::new("odd").id(odd).actor(odd),
        Event::new("plain").id("plain"),
    ])
    .await;
    until_idle(site.relay(quick(), destination(&proxy.url(&nats.url())))).await;
    assert_eq!(listed(&site, in_state(State::Failed)).await, ["big", "subject"]);
    assert!(entry(&site, "big").await.why.contains("max_payload"));
    assert_eq!(stored(&nats).await, [odd, "plain"]);
    assert_eq!(proxy.accepted(), 1, "the connection lived");
}

async fn a_replay_falls_inside_the_brokers_duplicate_window(site: Site) {
    let nats = Nats::start().await.unwrap();
    let relay = || site.relay(taking(["orders"]), destination(&nats.url()));
    site.stage([event("a", 1).topic("orders")]).await;
    until_idle(relay()).await;
    for _ in 0..2 {
        assert_eq!(site.outbox.replay(&all(), alice()).await.unwrap(), 1);
        until_idle(relay()).await;
    }
    assert_eq!(stored(&nats).await, ["a:1"; 3]);
}

#[derive(Default)]
struct Log(Mutex<Vec<u8>>);

impl std::io::Write for &Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// On one thread, so that all of the relay's tasks log to this test's subscriber.
#[tokio::test]
async fn the_error_text_is_hostile_to_logs_and_no_secret_shows_at_any_level() {
    const SECRET: &str = "hunter2";
    let log = Arc::new(Log::default());
    // While there is only one subscriber, other tests' threads would turn log statements off.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let subscriber =
        tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::TRACE);
    let _guard = tracing::subscriber::set_default(subscriber.with_writer(log.clone()).finish());

    let nats = Nats::start_with("authorization { user: app, password: other }").await.unwrap();
    let url = Site::postgres().await.url.replace("postgres@", &format!("postgres:{SECRET}@"));
    let (site, script) = (Site::at(&url).await, Script::default());
    let _ = always(
        &script,
        Outcome::unavailable(format!("\u{1b}[2J\nforged https://app:{SECRET}@host")),
    );
    let refused = destination(&nats.url().replace("://", &format!("://app:{SECRET}@")));
    let relay = site.relay(quick(), refused).destination("script", quick(), script).unwrap();
    let debug = format!("{relay:?} {:?}", site.outbox);
    let relay = Running::start(relay);
    site.stage([Event::new("t").json(SECRET).unwrap()]).await;
    let status = eventually("both are unavailable", async || {
        let status = site.outbox.status().await.unwrap();
        status.destinations.iter().all(|status| status.last_error.is_some()).then_some(status)
    })
    .await;
    relay.stop().await;
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(log.contains("[2J forged https://***@host"), "{log}");
    assert!(!format!("{log} {debug} {status:?}").contains(SECRET), "{log}");
}
