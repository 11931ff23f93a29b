//! Webhooks, against an HTTP server on loopback.

mod examining;
mod packs;
mod receiver;

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil::relay::{Confirm, Relay, Settings};
use counterfoil::trail::Trail;
use counterfoil::transport::{Delivery, Destination, Endpoint, Outcome, Tls, WebhookDestination};
use counterfoil::{ErrorKind, Event, Message};
use counterfoil_testkit::{Certificates, Proxy, eventually};
use standardwebhooks::Webhook;

use self::receiver::{Receiver, Request, reply};
use crate::suite::{self, Fixture, Network, SECRET};

const OLD_SECRET: &str = "whsec_dGhlIHNlY3JldCB0aGF0IGlzIGxlYXZpbmc=";
const NEW_SECRET: &str = "whsec_dGhlIHNlY3JldCB0aGF0IGlzIGFycml2aW5n";

/// A receiver that checks the password and limits the body's size, behind a proxy.
struct Site<const PACK: usize = 1> {
    receiver: Receiver,
    proxy: Proxy,
}

impl<const PACK: usize> Site<PACK> {
    fn status(request: &Request) -> &'static str {
        let login = BASE64_STANDARD.encode(format!("app:{SECRET}"));
        if request.header("authorization") != format!("Basic {login}") {
            "401 Unauthorized"
        } else if Some(request.body.len()) >= Self::TOO_BIG {
            "413 Content Too Large"
        } else {
            "200 OK"
        }
    }
}

impl<const PACK: usize> Fixture for Site<PACK> {
    type Destination = WebhookDestination;
    const TOO_BIG: Option<usize> = Some(1 << 20);

    async fn start() -> Self {
        let receiver = Receiver::answering(|request| reply(Self::status(request))).await;
        Site { proxy: Proxy::start(receiver.port).await.unwrap(), receiver }
    }

    fn destination(&self) -> WebhookDestination {
        self.stranger(SECRET)
    }

    async fn arrived(&mut self) -> Vec<Message> {
        let requests = self.receiver.requests();
        requests
            .iter()
            .filter(|r| Self::status(r) == "200 OK")
            .flat_map(Request::messages)
            .collect()
    }
}

impl<const PACK: usize> Network for Site<PACK> {
    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn stranger(&self, password: &str) -> WebhookDestination {
        let port = self.proxy.port();
        let url = format!("http://app:{password}@127.0.0.1:{port}/{SECRET}?key={SECRET}");
        let mut endpoint = Endpoint::new(url).pack(PACK);
        endpoint.secrets.push(format!("whsec_{SECRET}").into());
        destination(&endpoint)
    }
}

suite::conformance!(Site: destination, network);

mod packed {
    crate::suite::conformance!(super::Site<{ crate::suite::PACK }>: destination, network);
}

fn destination(endpoint: &Endpoint) -> WebhookDestination {
    WebhookDestination::new(endpoint).unwrap()
}

async fn post(destination: &WebhookDestination, event: Event) -> Outcome {
    destination.send(&[Delivery::new("hook", Message::new("tasks", event))]).await.remove(0)
}

async fn post_to(endpoint: &Endpoint) -> Outcome {
    post(&destination(endpoint), Event::new("task.approved")).await
}

/// Each event's data is the status and headers that it is answered with.
async fn answered_with(heads: &[&str]) -> Vec<Outcome> {
    let receiver = Receiver::answering(|r| reply(str::from_utf8(&r.body).unwrap())).await;
    let destination = destination(&Endpoint::new(receiver.url()));
    let mut outcomes = Vec::new();
    for &head in heads {
        let event = Event::new("t").bytes("text/plain", head.to_owned());
        outcomes.push(post(&destination, event).await);
    }
    assert_eq!(receiver.requests().len(), heads.len(), "one request for each event");
    outcomes
}

fn outage_reason(outcome: Outcome) -> String {
    let Outcome::Unavailable { reason, .. } = outcome else { panic!("no outage: {outcome:?}") };
    reason
}

#[tokio::test]
async fn every_status_has_the_state_that_the_manual_gives_it() {
    let manual = include_str!("../../../../../docs/transports/webhook.md");
    let mut expected = ["`retryable_failure`"; 600];
    for row in manual.lines() {
        let ["", statuses, state, _, ""] = row.split('|').map(str::trim).collect::<Vec<_>>()[..]
        else {
            continue;
        };
        for range in statuses.split(", ") {
            let (first, last) = range.split_once('–').unwrap_or((range, range));
            if let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse()) {
                expected[first..=last].fill(state);
            }
        }
    }
    let heads: Vec<_> = (200..600).map(|status| format!("{status} Whatever")).collect();
    let outcomes = answered_with(&Vec::from_iter(heads.iter().map(String::as_str))).await;
    for (status, outcome) in (200..600).zip(outcomes) {
        let state = match outcome {
            Outcome::Delivered => "`delivered`",
            Outcome::Retry { .. } => "`retryable_failure`",
            Outcome::Defer { .. } => "`deferred`",
            Outcome::Reject { .. } => "`failed`",
            Outcome::Unavailable { .. } => "`pending`",
            _ => panic!("it was sent alone"),
        };
        assert_eq!(state, expected[status], "status {status}");
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let heads = [301, 302, 303, 307, 308].map(|code| format!("{code} Moved\r\nlocation: /login"));
    for outcome in answered_with(&heads.each_ref().map(String::as_str)).await {
        assert!(outage_reason(outcome).contains("redirects are not followed"));
    }
}

#[tokio::test]
async fn retry_after_sets_the_delay() {
    let cases = [
        ("429 X\r\nretry-after: 7", Some(7)),
        ("500 X\r\nretry-after: 8", Some(8)),
        ("503 X\r\nretry-after: 18446744073709551615", Some(3600)),
        ("503 X\r\nretry-after: 18446744073709551616", Some(3600)),
        ("413 X\r\nretry-after: 9", Some(9)),
        (
            "503 X\r\ndate: Sat Jan  1 00:00:00 2000\r\nretry-after: Saturday, 01-Jan-00 00:00:30 GMT",
            Some(30),
        ),
        ("503 X\r\nretry-after: Fri, 01 Jan 2100 00:00:00 GMT", Some(3600)),
        (
            "503 X\r\ndate: Sat, 01 Jan 2000 00:00:00 GMT\r\nretry-after: Sat, 01 Jan 2000 00:01:30 GMT",
            Some(90),
        ),
        ("503 X\r\nretry-after: Sat, 01 Jan 2000 00:01:30 GMT", None),
        ("429 X\r\nretry-after: 0", None),
        ("429 X\r\nretry-after: -5", None),
        ("429 X\r\nretry-after: soon", None),
    ];
    let outcomes = answered_with(&cases.map(|(head, _)| head)).await;
    for ((head, seconds), outcome) in cases.into_iter().zip(outcomes) {
        let (Outcome::Retry { delay, .. } | Outcome::Unavailable { delay, .. }) = outcome else {
            panic!("{head}: {outcome:?}");
        };
        assert_eq!(delay, seconds.map(Duration::from_secs), "{head}");
    }
}

#[tokio::test]
async fn the_standards_own_library_verifies_with_either_secret() {
    let receiver = Receiver::accepting().await;
    let mut endpoint = Endpoint::new(receiver.url());
    endpoint.secrets = vec![NEW_SECRET.into(), OLD_SECRET.into()];
    let event = Event::new("t").id("has.dots and spaces").data(r#"{"name": "Zoë"}"#);
    for event in [event.clone(), event, Event::new("no.data")] {
        assert_eq!(post(&destination(&endpoint), event).await, Outcome::Delivered);
    }
    let requests = receiver.requests();
    for request in &requests {
        let verify = |secret, body| Webhook::new(secret).unwrap().verify(body, &request.headers);
        verify(OLD_SECRET, &request.body).unwrap();
        verify(NEW_SECRET, &request.body).unwrap();
        verify("whsec_c29tZWJvZHkgZWxzZSdz", &request.body).unwrap_err();
        verify(NEW_SECRET, b"{}").unwrap_err();
        assert!(!request.header("webhook-id").contains('.'));
    }
    let ids: Vec<_> = requests.iter().map(|request| request.header("webhook-id")).collect();
    assert!(ids[0] == ids[1] && ids[1] != ids[2], "{ids:?}");
}

#[tokio::test]
async fn it_signs_in_with_a_password_or_a_token() {
    let receiver = Receiver::accepting().await;
    post_to(&Endpoint::new(receiver.url().replace("//", "//app:p%40ss@"))).await;
    post_to(&Endpoint::new(receiver.url()).option("token", "t0ken\n")).await;
    post_to(&Endpoint::new(receiver.url())).await;
    let requests = receiver.requests();
    assert_eq!(requests[0].header("authorization"), "Basic YXBwOnBAc3M=");
    assert_eq!(requests[1].header("authorization"), "Bearer t0ken");
    assert!(!requests[2].headers.contains_key("authorization"));
}

#[tokio::test]
async fn what_a_proxy_does_to_the_headers_does_not_change_the_event() {
    let receiver = Receiver::accepting().await;
    let destination = destination(&Endpoint::new(receiver.url()));
    let own = Event::new("t").header("x-request-id", "ours").header("tenant_id", " a+b&c=é");
    for event in [own, Event::new("t")] {
        assert_eq!(post(&destination, event.clone()).await, Outcome::Delivered);
        let mut request = receiver.requests().pop().unwrap();
        request.headers.insert("x-request-id", "theirs".try_into().unwrap());
        request.headers.insert("cf-access-jwt-assertion", SECRET.try_into().unwrap());
        request.headers.remove("tenant_id");
        assert_eq!(request.messages()[0].headers, event.headers);
    }
}

#[test]
fn a_request_gives_only_its_extensions_and_storable_headers() {
    let decode = |more| {
        let usual = [("ce-id", "1"), ("ce-source", "s"), ("ce-type", "t"), ("x-api-key", SECRET)];
        WebhookDestination::decode(&[&usual[..], &[more]].concat(), "".into()).remove(0)
    };
    let extension = [("ce-region".to_owned(), "eu".to_owned())];
    assert_eq!(decode(("ce-region", "eu")).unwrap().headers, extension.into());
    for bad in [("counterfoil-headers", "a=%00"), ("ce-time", "soon")] {
        assert!(!format!("{:?}", decode(bad).unwrap_err().headers).contains(SECRET));
    }
}

#[test]
fn only_a_value_that_is_one_quoted_string_loses_its_quotes() {
    for (sent, meant) in [
        (r#""a \"b\" %C3%A9""#, r#"a "b" é"#),
        ("%22a%22", r#""a""#),
        (r#""a" or "b""#, r#""a" or "b""#),
        (r#""a\""#, r#""a\""#),
    ] {
        let headers = [("ce-id", sent), ("ce-source", "s"), ("ce-type", "t")];
        assert_eq!(WebhookDestination::decode(&headers, "".into()).remove(0).unwrap().id, meant);
    }
}

#[tokio::test]
async fn what_the_trail_lacks_is_sent_again_whatever_the_urls_path() {
    let (receiver, folder) = (Receiver::accepting().await, tempfile::tempdir().unwrap());
    let database = crate::relayed::staged(folder.path(), [Event::new("t")]).await;
    let confirm = Some(Confirm::with(Trail::new(&database)));
    let relay = Relay::new(&database).destination(
        "out",
        Settings { confirm, ..Settings::new(["audit"]) },
        destination(&Endpoint::new(receiver.url())),
    );
    let resent = eventually("a resend", async || receiver.requests().len() > 1);
    relay.unwrap().run(resent).await.unwrap();
}

#[tokio::test]
async fn an_events_headers_cannot_steer_the_request() {
    let receiver = Receiver::accepting().await;
    let destination = destination(&Endpoint::new(receiver.url()).option("token", "ours"));
    let names = ["authorization", "host", "content-length", "transfer-encoding", "webhook-id"];
    let event = names.into_iter().fold(Event::new("t"), |event, name| event.header(name, "7"));
    let event = event.header("X-Twin", "upper").header("x-twin", "lower");
    assert_eq!(post(&destination, event.clone()).await, Outcome::Delivered);
    let request = receiver.requests().remove(0);
    assert!(names.iter().all(|&name| request.headers.get_all(name).iter().all(|v| v != "7")));
    assert_eq!(request.messages()[0].headers, event.headers);

    let nameless = post(&destination, Event::new("t").header("", "7")).await;
    assert!(matches!(nameless, Outcome::Reject { .. }), "{nameless:?}");
}

#[tokio::test]
async fn reasons_hold_nothing_from_the_url_or_the_answer() {
    let receiver = Receiver::answering(|request| match request.header("ce-type") {
        "refused" => "HTTP/1.1 500 hunter2\r\ncontent-length: 7\r\n\r\nhunter2".into(),
        "moved" => reply("302 Found\r\nlocation: /hunter2"),
        _ => "hunter2 is not HTTP\r\n\r\n".into(),
    })
    .await;
    let proxy = Proxy::start(receiver.port).await.unwrap();
    let url = format!("http://app:hunter2@127.0.0.1:{}/hunter2?key=hunter2", proxy.port());
    let destination = destination(&Endpoint::new(url));
    let mut outcomes = Vec::new();
    for r#type in ["refused", "moved", "garbled"] {
        outcomes.push(post(&destination, Event::new(r#type)).await);
    }
    proxy.cut();
    outcomes.push(post(&destination, Event::new("cut")).await);
    assert!(!outcomes.contains(&Outcome::Delivered));
    assert!(!format!("{destination:?} {outcomes:?}").contains("hunter2"), "{outcomes:?}");
    assert_eq!(receiver.requests()[0].target, "/hunter2?key=hunter2");
}

#[tokio::test]
async fn a_hung_request_or_an_unfinished_answer_delays_no_other() {
    let receiver = Receiver::answering(|request| match request.header("ce-type") {
        "hung" => String::new(),
        _ => "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf".into(),
    })
    .await;
    let destination = destination(&Endpoint::new(receiver.url()));
    assert!(destination.capacity().batch_size == 1 && destination.capacity().batches > 1);
    let other = async {
        eventually("the first request arrives", async || receiver.requests().len() == 1).await;
        eventually("an answer", async || Some(post(&destination, Event::new("other")).await)).await
    };
    tokio::select! {
        outcome = post(&destination, Event::new("hung")) => panic!("answered: {outcome:?}"),
        outcome = other => assert_eq!(outcome, Outcome::Delivered),
    }
}

#[tokio::test]
async fn requests_go_through_the_configured_proxy() {
    let (receiver, proxy) = (Receiver::accepting().await, Receiver::accepting().await);
    post_to(&Endpoint::new(receiver.url()).option("proxy", proxy.url())).await;
    assert_eq!(proxy.requests()[0].target, receiver.url());
    assert!(receiver.requests().is_empty());
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let (ours, other) = (Certificates::new().unwrap(), Certificates::new().unwrap());
    let receiver = Receiver::with_tls(&ours).await;
    let mut endpoint = Endpoint::new(receiver.url().replace("http", "https"));
    assert!(outage_reason(post_to(&endpoint).await).contains("certificate"));
    endpoint.tls.ca = Some(ours.ca.clone());
    outage_reason(post_to(&endpoint).await);
    endpoint.tls.cert = Some(ours.client_cert.clone());
    endpoint.tls.key = Some(ours.client_key.clone());
    assert_eq!(post_to(&endpoint).await, Outcome::Delivered);
    endpoint.tls.ca = Some(other.ca.clone());
    assert!(outage_reason(post_to(&endpoint).await).contains("certificate"));
    assert_eq!(receiver.requests().len(), 1);
    endpoint.tls.ca = Some(ours.ca.clone());
    ours.save_as_on_windows().unwrap();
    assert_eq!(post_to(&endpoint).await, Outcome::Delivered);

    // The same server as a proxy, on the way to a URL without TLS.
    let plain = Receiver::accepting().await;
    let mut endpoint = endpoint.option("proxy", receiver.url().replace("http", "https"));
    endpoint.url = plain.url().into();
    assert_eq!(post_to(&endpoint).await, Outcome::Delivered);
    assert_eq!(receiver.requests()[2].target, plain.url());
}

#[test]
fn wrong_settings_are_refused_by_name() {
    let files = Certificates::new().unwrap();
    let plain = || Endpoint::new("http://127.0.0.1/hunter2");
    let with_secret = |secret: &str| {
        let mut endpoint = plain();
        endpoint.secrets = vec![NEW_SECRET.into(), secret.into()];
        endpoint
    };
    let with_tls = |scheme: &str, paths: [Option<&std::path::PathBuf>; 3]| {
        let mut endpoint = Endpoint::new(format!("{scheme}://127.0.0.1"));
        let [ca, cert, key] = paths.map(|path| path.cloned());
        endpoint.tls = Tls { ca, cert, key };
        endpoint
    };
    let (ca, cert) = (Some(&files.ca), Some(&files.client_cert));
    for (endpoint, expected) in [
        (Endpoint::new("ftp://127.0.0.1/hunter2"), "must start with http://"),
        (Endpoint::new("http://app:hunter2@:80"), "`url` is not a URL"),
        (plain().subject("events"), "takes no `subject`"),
        (plain().option("token", "hunter2\nx"), "control character"),
        (plain().option("token", ""), "is empty"),
        (Endpoint::new("http://app:hunter2@127.0.0.1").option("token", "t"), "keep one"),
        (with_secret("hunter2"), "whsec_"),
        (with_secret("whsec_hunter2!"), "whsec_"),
        (with_secret("whsec_"), "whsec_"),
        (with_secret(&format!("whsec_{}", BASE64_STANDARD.encode([7; 23]))), "24 bytes"),
        (with_tls("http", [ca, None, None]), "not encrypted"),
        (with_tls("https", [Some(&files.ca.with_extension("gone")), None, None]), "`tls.ca`"),
        (with_tls("https", [Some(&files.client_key), None, None]), "no certificate"),
        (with_tls("https", [ca, cert, None]), "go together"),
        (with_tls("https", [ca, cert, cert]), "no unencrypted private key"),
        (with_tls("https", [ca, cert, Some(&files.server_key)]), "`tls.key`"),
    ] {
        let error = WebhookDestination::new(&endpoint).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        let text = error.to_string();
        assert!(text.contains(expected) && !text.contains("hunter2"), "{text}");
    }
}
