//! Redis Streams against a real server: the conformance suite, and the faults particular to Redis.

use std::collections::HashMap;
use std::time::Duration;

use counterfoil::transport::{
    Delivery, Destination, Endpoint, Input, Outcome, RedisDestination, RedisInput, Tls,
};
use counterfoil::{ErrorKind, Event, Message};
use counterfoil_testkit::{Certificates, Proxy, Redis, eventually, free_port};
use redis::{FromRedisValue, ToRedisArgs, Value};
use tokio::time::timeout;

use crate::suite::{self, Fixture, Network, Readable, SECRET, delivery, next};

const STREAM: &str = "counterfoil.audit";

/// Redis behind a proxy, with a user that has only the documented permissions.
struct Streams<const PACK: usize = 1> {
    redis: Redis,
    proxy: Proxy,
}

impl<const PACK: usize> Streams<PACK> {
    fn url(&self, password: &str) -> String {
        format!("redis://app:{password}@127.0.0.1:{}", self.proxy.port())
    }
}

impl<const PACK: usize> Fixture for Streams<PACK> {
    type Destination = RedisDestination;

    const TOO_BIG: Option<usize> = None;

    async fn start() -> Self {
        let user = format!("user app on >{SECRET} ~{STREAM} +@stream +eval +exists +select");
        let redis = Redis::start_with(&user).await.unwrap();
        Streams { proxy: Proxy::start(redis.port()).await.unwrap(), redis }
    }

    fn destination(&self) -> RedisDestination {
        self.stranger(SECRET)
    }

    async fn arrived(&mut self) -> Vec<Message> {
        let group = uuid::Uuid::now_v7().to_string();
        let mut input = RedisInput::new(&Endpoint::new(self.redis.url()), &group).unwrap();
        suite::read_all(&mut input).await
    }
}

impl<const PACK: usize> Network for Streams<PACK> {
    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn stranger(&self, password: &str) -> RedisDestination {
        RedisDestination::new(&Endpoint::new(self.url(password)).pack(PACK)).unwrap()
    }
}

impl<const PACK: usize> Readable for Streams<PACK> {
    type Input = RedisInput;

    fn input(&self) -> RedisInput {
        input(&self.url(SECRET))
    }

    async fn publish_foreign(&mut self, content_type: Option<&str>, body: &[u8]) {
        let header = content_type.map(|value| ("content-type", value));
        ask::<Value>(&self.redis, ("XADD", STREAM, "*", header, "data", body)).await;
    }
}

suite::conformance!(Streams: destination, network, input);

mod packed {
    crate::suite::conformance!(super::Streams<{ crate::suite::PACK }>: destination, network, input);
}

async fn ask<T: FromRedisValue>(redis: &Redis, command: impl ToRedisArgs) -> T {
    let client = redis::Client::open(redis.url()).unwrap();
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(Some(Duration::from_secs(60)))
        .set_response_timeout(Some(Duration::from_secs(60)));
    let mut connection =
        client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
    redis::Cmd::new().arg(command).query_async(&mut connection).await.unwrap()
}

async fn tell(redis: &Redis, words: &str) {
    ask::<Value>(redis, words.split(' ').collect::<Vec<_>>()).await;
}

fn events(ids: &[&str]) -> Vec<Delivery> {
    ids.iter().map(|&id| delivery(Event::new("t").id(id))).collect()
}

fn destination(url: &str) -> RedisDestination {
    RedisDestination::new(&Endpoint::new(url)).unwrap()
}

fn input(url: &str) -> RedisInput {
    RedisInput::new(&Endpoint::new(url), "readers").unwrap()
}

async fn deliver(destination: &RedisDestination, batch: &[Delivery]) {
    assert_eq!(destination.send(batch).await, vec![Outcome::Delivered; batch.len()]);
}

async fn outage(destination: &RedisDestination) -> (String, Option<Duration>) {
    match destination.send(&events(&["probe"])).await.remove(0) {
        Outcome::Unavailable { reason, delay } => (reason, delay),
        other => panic!("{other:?} is not an outage"),
    }
}

async fn next_ids(input: &mut RedisInput) -> Vec<String> {
    next(input).await.into_iter().map(|received| received.unwrap().id).collect()
}

#[tokio::test]
async fn an_entry_has_plain_field_names_and_a_resend_gets_its_own() {
    let redis = Redis::start().await.unwrap();
    let event = Event::new("task.approved").id("evt-2").entity("task/42").header("data", "mine");
    let batch = [delivery(event.bytes("text/plain", "a b"))];
    let destination = destination(&redis.url());
    deliver(&destination, &batch).await;
    deliver(&destination, &batch).await;
    let entries: Vec<(String, HashMap<String, String>)> =
        ask(&redis, ("XRANGE", STREAM, "-", "+")).await;
    assert_eq!((entries.len(), &entries[0].1), (2, &entries[1].1));
    let names = ["specversion", "source", "id", "type", "subject", "datacontenttype", "data"];
    assert_eq!(
        names.map(|name| &*entries[0].1[name]),
        ["1.0", "tasks", "evt-2", "task.approved", "task/42", "text/plain", "a b"]
    );
    assert_eq!(next(&mut input(&redis.url())).await[0].as_ref(), Ok(&batch[0].message));
}

#[tokio::test]
async fn entries_trimmed_under_a_dead_consumer_are_reported_until_acknowledged() {
    let redis = Redis::start().await.unwrap();
    deliver(&destination(&redis.url()), &events(&["1", "2", "3"])).await;
    assert_eq!(next_ids(&mut input(&redis.url())).await, ["1", "2", "3"]);
    tell(&redis, "XTRIM counterfoil.audit MAXLEN 1").await;

    // The first reader to learn of the loss dies too, and the report must outlive it.
    let mut dies = input(&redis.url());
    dies.rewind().await.unwrap();
    let batch = next(&mut dies).await;
    let mut heir = input(&redis.url());
    heir.rewind().await.unwrap();
    assert_eq!(next(&mut heir).await, batch);
    let [Err(first), Err(second), Ok(third)] = &batch[..] else { panic!("{batch:?}") };
    assert!(first.reason.contains("was trimmed") && first != second && third.id == "3");

    assert!(!heir.is_drained().await.unwrap());
    heir.acknowledge().await.unwrap();
    assert_eq!(heir.receive().await.unwrap(), []);
    assert!(heir.is_drained().await.unwrap());
}

#[tokio::test]
async fn dead_consumers_are_taken_over_and_their_names_removed() {
    let redis = Redis::start().await.unwrap();
    deliver(&destination(&redis.url()), &events(&["1", "2"])).await;
    tell(&redis, "XGROUP CREATE counterfoil.audit readers 0").await;
    for name in ["first", "second", "empty"] {
        tell(&redis, &format!("XREADGROUP GROUP readers {name} COUNT 1 STREAMS {STREAM} >")).await;
    }
    let (mut heir, mut taken) = (input(&redis.url()), Vec::new());
    while !heir.is_drained().await.unwrap() {
        taken.extend(next_ids(&mut heir).await);
        heir.acknowledge().await.unwrap();
    }
    assert_eq!(taken, ["1", "2"]);
    eventually("one name is left", async || {
        assert_eq!(heir.receive().await.unwrap(), []);
        ask::<Vec<Value>>(&redis, ("XINFO", "CONSUMERS", STREAM, "readers")).await.len() == 1
    })
    .await;
}

#[tokio::test]
async fn a_replaced_reader_that_wakes_cannot_make_the_new_one_skip() {
    let redis = Redis::start().await.unwrap();
    let destination = destination(&redis.url());
    let (mut replaced, mut reader) = (input(&redis.url()), input(&redis.url()));
    reader.rewind().await.unwrap();
    assert_eq!(reader.receive().await.unwrap(), []);
    deliver(&destination, &events(&["1"])).await;
    assert_eq!(next_ids(&mut replaced).await, ["1"]);
    deliver(&destination, &events(&["2"])).await;
    assert_eq!(next_ids(&mut reader).await, ["1"]);
}

#[tokio::test]
async fn a_batch_of_large_entries_is_bounded_in_bytes() {
    let redis = Redis::start().await.unwrap();
    let large = || delivery(Event::new("t").bytes("text/plain", vec![b'x'; 3 << 20]));
    deliver(&destination(&redis.url()), &[large(), large(), large()]).await;
    let mut input = input(&redis.url());
    for size in [2, 1] {
        assert_eq!(next(&mut input).await.len(), size);
        input.acknowledge().await.unwrap();
    }
}

#[tokio::test]
async fn foreign_entries_are_kept_whole() {
    let redis = Redis::start().await.unwrap();
    tell(&redis, "XADD counterfoil.audit * colour red data body").await;
    ask::<Value>(&redis, ("XADD", STREAM, "*", "id", &b"\xff"[..])).await;
    let batch = next(&mut input(&redis.url())).await;
    let [Err(plain), Err(binary)] = &batch[..] else { panic!("{batch:?}") };
    assert_eq!(plain.headers, [("colour".into(), "red".into())]);
    assert_eq!(plain.body, "body");
    assert_eq!(binary.headers, [("id".into(), r"\xff".into())]);
}

#[tokio::test]
async fn a_server_that_takes_no_writes_is_an_outage() {
    let redis = Redis::start().await.unwrap();
    let absent = Redis::stopped().unwrap();
    let destination = destination(&redis.url());
    let replica = format!("REPLICAOF 127.0.0.1 {}", absent.port());
    for (code, fault, cure) in [
        ("WRONGTYPE", "SET counterfoil.audit 1", "DEL counterfoil.audit"),
        ("OOM", "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("READONLY", &replica, "REPLICAOF NO ONE"),
        ("NOREPLICAS", "CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
    ] {
        tell(&redis, fault).await;
        let (reason, delay) = outage(&destination).await;
        assert!(reason.contains(code), "{reason}");
        assert_eq!(delay, Some(Duration::from_millis(50)));
        tell(&redis, cure).await;
        deliver(&destination, &events(&[code])).await;
    }
}

#[tokio::test]
async fn a_full_server_can_still_be_drained() {
    let redis = Redis::start().await.unwrap();
    let mut input = input(&redis.url());
    assert!(input.is_drained().await.unwrap());
    deliver(&destination(&redis.url()), &events(&["1"])).await;
    tell(&redis, "CONFIG SET maxmemory 1").await;
    assert_eq!(next_ids(&mut input).await, ["1"]);
    input.acknowledge().await.unwrap();
    assert!(input.is_drained().await.unwrap());
}

#[tokio::test]
async fn a_server_that_is_down_or_loading_is_an_outage() {
    let mut redis = Redis::start().await.unwrap();
    let destination = destination(&redis.url());
    deliver(&destination, &vec![delivery(Event::new("t")); 20_000]).await;
    redis.stop().await.unwrap();
    assert_eq!(outage(&destination).await.1, Some(Duration::from_millis(50)));

    // Loading now takes 20 seconds, and is cut short once the test has seen it.
    redis.configure("key-load-delay 1000\nloading-process-events-interval-bytes 1024").unwrap();
    let loading = async || outage(&destination).await.0.contains("LOADING");
    tokio::select! {
        started = redis.start_again() => panic!("it loaded too soon: {started:?}"),
        () = eventually("it is loading", loading) => {}
    }
    redis.kill().await.unwrap();
    redis.configure("").unwrap();
    redis.start_again().await.unwrap();
    deliver(&destination, &events(&["1"])).await;
}

#[tokio::test]
async fn a_demoted_primary_is_left_though_its_sockets_stay_open() {
    let (old, new) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
    let proxy = Proxy::start(old.port()).await.unwrap();
    let url = proxy.url(&old.url());
    let (destination, mut input) = (destination(&url), input(&url));
    deliver(&destination, &events(&["1"])).await;
    assert_eq!(next_ids(&mut input).await, ["1"]);
    tell(&old, &format!("REPLICAOF 127.0.0.1 {}", new.port())).await;
    proxy.retarget(new.port());
    outage(&destination).await;
    assert_eq!(input.receive().await.unwrap_err().kind(), ErrorKind::Transport);
    deliver(&destination, &events(&["2"])).await;
    assert_eq!(next_ids(&mut input).await, ["2"]);
}

#[tokio::test]
async fn one_abandoned_send_drops_every_silent_connection() {
    let redis = Redis::start().await.unwrap();
    let proxy = Proxy::start(redis.port()).await.unwrap();
    let (destination, batch) = (destination(&proxy.url(&redis.url())), events(&["1"]));
    tokio::join!(deliver(&destination, &batch), deliver(&destination, &batch));
    assert_eq!(proxy.accepted(), 2);
    proxy.silence_existing();
    timeout(Duration::from_millis(200), destination.send(&batch)).await.unwrap_err();
    timeout(Duration::from_secs(60), deliver(&destination, &batch)).await.unwrap();
}

#[tokio::test]
async fn a_server_that_hangs_up_on_an_idle_client_is_no_outage() {
    let redis = Redis::start().await.unwrap();
    let destination = destination(&redis.url());
    deliver(&destination, &events(&["1"])).await;
    tell(&redis, "CLIENT KILL TYPE normal").await;
    // By the time of another answer, the client has seen its socket close.
    tell(&redis, "PING").await;
    deliver(&destination, &events(&["2"])).await;
}

#[tokio::test]
async fn a_cluster_is_named() {
    use crate::findings::{assert_found, examine};

    let config =
        format!("appendfsync always\ncluster-enabled yes\ncluster-port {}", free_port().unwrap());
    let redis = Redis::start_with(&config).await.unwrap();
    let destination = destination(&redis.url());
    assert!(outage(&destination).await.0.contains("Redis Cluster is not supported"));
    assert_found(&examine(&destination, 0).await, &[], &["a node of a cluster"]);
}

#[tokio::test]
async fn an_event_that_redis_cannot_take_fails_alone() {
    let redis = Redis::start_with("proto-max-bulk-len 1mb").await.unwrap();
    tell(&redis, "SET taken 1").await;
    let destination = RedisDestination::new(&Endpoint::new(redis.url()).subject("{type}")).unwrap();
    let sized = |size| Event::new("free").bytes("text/plain", vec![b'x'; size]);
    let batch = [sized((1 << 20) + 1), Event::new("taken"), sized(1 << 20)].map(delivery);
    let outcomes = destination.send(&batch).await;
    let expected =
        matches!(outcomes[..], [Outcome::Reject { .. }, Outcome::Defer { .. }, Outcome::Delivered]);
    assert!(expected, "{outcomes:?}");
    assert_eq!(ask::<u64>(&redis, ("XLEN", "free")).await, 1);
}

#[tokio::test]
async fn bad_credentials_are_an_outage_and_stay_secret() {
    let config = "requirepass hunter1\n\
        user app on >p@ss/hunter2 ~counterfoil.* +@stream +eval +exists +select\n\
        user other on >hunter3 ~other.* +@stream";
    let redis = Redis::start_with(config).await.unwrap();
    let signed = |user: &str| redis.url().replace("://", &format!("://{user}"));
    for user in ["", ":hunter0@", "app:hunter0@", "other:hunter3@"] {
        let destination = destination(&signed(user));
        let (reason, delay) = outage(&destination).await;
        let error = input(&signed(user)).receive().await.unwrap_err();
        assert!(!format!("{reason} {error:?} {destination:?}").contains("hunter"));
        assert_eq!(delay, None, "{reason}");
    }
    for url in [signed(":hunter1@"), signed("app:p%40ss%2Fhunter2@") + "/3"] {
        deliver(&destination(&url), &events(&["1"])).await;
        let mut input = input(&url);
        assert_eq!(next_ids(&mut input).await, ["1"]);
        input.acknowledge().await.unwrap();
        assert!(input.is_drained().await.unwrap());
    }

    let quotes = Redis::start_with("rename-command AUTH \"\"").await.unwrap();
    let (reason, _) = outage(&destination(&quotes.url().replace("://", "://:hunter4@"))).await;
    assert!(reason.contains("unknown command") && !reason.contains("hunter"), "{reason}");
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let (ours, theirs) = (Certificates::new().unwrap(), Certificates::new().unwrap());
    let port = free_port().unwrap();
    let config = format!(
        "tls-port {port}\ntls-ca-cert-file {:?}\ntls-cert-file {:?}\ntls-key-file {:?}",
        ours.ca, ours.server_cert, ours.server_key
    );
    let redis = Redis::start_with(&config).await.unwrap();
    let endpoint = |tls: Tls| {
        let mut endpoint = Endpoint::new(format!("rediss://localhost:{port}"));
        endpoint.tls = tls;
        endpoint
    };
    let right = Tls {
        ca: Some(ours.ca.clone()),
        cert: Some(ours.client_cert.clone()),
        key: Some(ours.client_key.clone()),
    };
    for (tls, says) in [
        (Tls { ca: None, ..right.clone() }, "certificate"),
        (Tls { ca: Some(theirs.ca.clone()), ..right.clone() }, "invalid peer certificate"),
        (Tls { ca: Some(ours.ca.with_extension("gone")), ..right.clone() }, "`tls.ca`"),
        (Tls { cert: None, key: None, ..right.clone() }, "Redis at localhost"),
    ] {
        let (reason, _) = outage(&RedisDestination::new(&endpoint(tls)).unwrap()).await;
        assert!(reason.contains(says), "{reason}");
    }
    assert_eq!(ask::<u64>(&redis, ("XLEN", STREAM)).await, 0);
    let endpoint = endpoint(right);
    deliver(&RedisDestination::new(&endpoint).unwrap(), &events(&["1"])).await;
    ours.save_as_on_windows().unwrap();
    assert_eq!(next_ids(&mut RedisInput::new(&endpoint, "readers").unwrap()).await, ["1"]);
}

#[test]
fn bad_settings_are_named() {
    let with_tls = |url: &str| {
        let mut endpoint = Endpoint::new(url);
        endpoint.tls.cert = Some("client.crt".into());
        endpoint
    };
    let plain = || Endpoint::new("redis://localhost");
    for (endpoint, says) in [
        (Endpoint::new("nats://localhost"), "`url`"),
        (Endpoint::new("redis://:hunter/2@localhost"), "percent-encode"),
        (Endpoint::new("redis://hunter2@localhost"), "PASSWORD"),
        (Endpoint::new("redis://localhost/first"), "DATABASE"),
        (Endpoint::new("rediss://localhost#insecure"), "`url`"),
        (with_tls("redis://localhost"), "not encrypted"),
        (with_tls("rediss://localhost"), "`tls.key`"),
        (plain().option("maxlen", "9"), "options.maxlen"),
        (plain().subject("{entity}"), "`subject`"),
    ] {
        let errors =
            [RedisDestination::new(&endpoint).err(), RedisInput::new(&endpoint, "r").err()];
        for error in errors.map(Option::unwrap) {
            let text = error.to_string();
            assert!(text.contains(says) && !text.contains("hunter"), "{text}");
            assert_eq!(error.kind(), ErrorKind::Config);
        }
    }
    RedisInput::new(&plain().subject("counterfoil.*"), "r").unwrap_err();
}

#[tokio::test]
async fn each_risky_setting_is_named_and_nothing_is_made() {
    use crate::findings::{assert_found, examine};

    let redis = Redis::start_with("appendfsync always").await.unwrap();
    let (to, mut from) = (destination(&redis.url()), input(&redis.url()));
    assert_found(&examine(&to, 1 << 20).await, &[], &[]);
    assert_found(&from.examine().await, &[], &[]);
    assert_eq!(ask::<u64>(&redis, "DBSIZE").await, 0);

    tell(&redis, "CONFIG SET appendfsync everysec proto-max-bulk-len 1mb").await;
    assert_found(&examine(&to, 2 << 20).await, &["allows 1048576"], &["appendfsync is everysec"]);
    tell(&redis, "CONFIG SET appendonly no maxmemory 1gb maxmemory-policy allkeys-lru").await;
    tell(&redis, &format!("SET {STREAM} text")).await;
    assert_found(&from.examine().await, &["holds a string"], &["appendonly is off", "allkeys-lru"]);

    let restricted = <Streams>::start().await;
    assert_found(&examine(&restricted.destination(), 0).await, &[], &["cannot be read"]);
    assert_found(&examine(&restricted.stranger("wrong"), 0).await, &["Redis at"], &[]);
}
