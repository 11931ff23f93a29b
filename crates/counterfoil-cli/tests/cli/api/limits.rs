//! Bad requests, slow clients and a stop.

use std::time::Duration;

use counterfoil_testkit::eventually;
use sqlx::{Connection, PgConnection, SqliteConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::*;

const INGEST: &str = "POST /api/v1/trail/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer any-secret\r\n\
                      ce-id: 1\r\nce-source: s\r\nce-type: t\r\n";
const CONTINUE: &str = "HTTP/1.1 100 Continue\r\n\r\n";
/// Less than a body's deadline, whose end would make room too.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long something that must not happen is given to.
const MOMENT: Duration = Duration::from_millis(300);

async fn open(api: &Api, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", api.port)).await.unwrap();
    stream.write_all(start.as_bytes()).await.unwrap();
    stream
}

/// All that comes until the server hangs up.
async fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    let read = timeout(Duration::from_secs(120), stream.read_to_string(&mut text));
    _ = read.await.expect("the connection stayed open");
    text
}

#[tokio::test]
async fn every_refusal_is_a_problem_that_names_its_cause() {
    let api = Api::whole("sqlite://app.db").await;
    for (path, status, word) in [
        ("nothing", 404, "nothing at this path"),
        ("outbox/discard", 405, "Allow"),
        ("trail/search?limit=many", 400, "limit"),
        ("trail/search?limit=0", 400, "from 1 to"),
        ("trail/search?since=yesterday", 400, "since"),
        ("trail/search?entity=a&entity=b", 400, "duplicate"),
        ("trail/search?entity=a%00", 400, "NUL"),
        ("trail/search?after=x", 400, "`next`"),
        ("trail/search?after=1:-99999999999999999", 400, "`next`"),
        ("trail/export?format=xml", 400, "csv"),
        ("trail/records/-1", 400, "-1"),
        ("trail/records/18446744073709551615", 404, "no record"),
        ("outbox/list?state=lost", 400, "dead_lettered"),
        ("outbox/events/%FF", 400, "UTF-8"),
    ] {
        api.get("ops", path).await.refused(status, &[word]);
    }
    for (body, word) in [
        ("{", "EOF"),
        (r#"{"filter": {"state": "failed", "entity": null}}"#, "is null"),
        (r#"{"all": "yes"}"#, "all"),
        (r#"{"filter": {"entity": "\\\u0000"}}"#, "NUL"),
    ] {
        api.post("ops", "outbox/retry", body).await.refused(400, &[word]);
    }
    api.post("ops", "outbox/retry", r#"{"filter": {"entity": "\\u0000"}}"#).await.ok();
    let wrong_method = api.request(Method::GET, "ops", "outbox/retry").send().await.unwrap();
    assert_eq!(wrong_method.headers()["allow"], "POST");
    let old =
        open(&api, "GET /api/v1/trail/export HTTP/1.0\r\nAuthorization: Bearer ops-secret\r\n\r\n")
            .await;
    assert_mentions(&rest(old).await, &[" 505 ", "problem+json"]);
}

#[tokio::test]
async fn a_body_has_a_limit_however_it_is_sent() {
    let api = Api::whole("sqlite://app.db").await;
    let over = (16 << 20) + 1;
    let announced = open(&api, &format!("{INGEST}Content-Length: {over}\r\n\r\n")).await;
    let chunked = open(
        &api,
        &format!(
            "{INGEST}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}",
            over + 1,
            "x".repeat(over)
        ),
    )
    .await;
    for stream in [announced, chunked] {
        assert_mentions(&rest(stream).await, &[" 413 ", "problem+json", "16 MiB"]);
    }
    let readers = "POST /api/v1/trail/consistency HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer acme-secret\r\n\
                   Content-Length: 65537\r\n\r\n";
    assert_mentions(&rest(open(&api, readers).await).await, &[" 413 ", "64 KiB"]);
    let mut cut = open(&api, &format!("{INGEST}Content-Length: 9\r\n\r\nhalf")).await;
    cut.shutdown().await.unwrap();
    assert!(!rest(cut).await.contains(" 200 "));
    assert_eq!(api.site.export().await.len(), 0);
    let largest = format!(
        "{INGEST}Connection: close\r\nContent-Length: {}\r\n\r\n{}",
        8 << 20,
        "x".repeat(8 << 20)
    );
    assert_mentions(&rest(open(&api, &largest).await).await, &[" 200 "]);
}

#[tokio::test]
async fn readers_that_crowd_or_hang_up_leave_the_database_to_the_relay() {
    let database = postgres().await;
    let api = Api::whole(&database).await;
    let mut lock = PgConnection::connect(&database).await.unwrap();
    let mut watch = PgConnection::connect(&database).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK counterfoil.trail").execute(&mut lock).await.unwrap();
    let ask = |path| {
        let patience = Duration::from_millis(100);
        api.request(Method::GET, "acme", path).timeout(patience).send()
    };
    for _ in 0..12 {
        let (search, record) = tokio::join!(ask("trail/search"), ask("trail/records/0"));
        assert!(search.is_err() && record.is_err());
    }
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let waiting: i64 = sqlx::query_scalar(waiting).fetch_one(&mut watch).await.unwrap();
    // Five are the readers', and the others the signer's and the charts'.
    assert!((1..10).contains(&waiting), "{waiting} statements wait");
    lock.close().await.unwrap();
    api.fill(events(1..=1), 1).await;
    api.get("acme", "trail/search").await.ok();
}

#[tokio::test]
async fn large_bodies_keep_their_room_until_their_commit_and_small_ones_need_none() {
    let api = Api::start("trail.database = 'sqlite://app.db'").await;
    let announce = async |size: usize| {
        open(&api, &format!("{INGEST}Expect: 100-continue\r\nContent-Length: {size}\r\n\r\n")).await
    };
    let is_let_in = async |stream: &mut TcpStream, patience| {
        timeout(patience, stream.read_exact(&mut [0; CONTINUE.len()])).await.is_ok()
    };
    let (large, mut held) = ((64 << 10) + 1, Vec::new());
    for size in [16 << 20; 15].into_iter().chain([(16 << 20) - large, large]) {
        held.push(announce(size).await);
        assert!(is_let_in(held.last_mut().unwrap(), PATIENCE).await);
    }
    let chunked = "Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n";
    let small = timeout(PATIENCE, rest(open(&api, &format!("{INGEST}{chunked}")).await)).await;
    assert_mentions(&small.unwrap(), &[" 200 "]);

    let url = format!("sqlite://{}", api.site.path("app.db").display());
    let mut lock = SqliteConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("BEGIN IMMEDIATE").execute(&mut lock).await.unwrap();
    let (mut last, mut next) = (held.pop().unwrap(), announce(large).await);
    last.write_all(&vec![b'x'; large]).await.unwrap();
    assert!(!is_let_in(&mut next, MOMENT).await);
    drop(last);
    assert!(!is_let_in(&mut next, MOMENT).await);
    lock.close().await.unwrap();
    assert!(is_let_in(&mut next, PATIENCE).await);
}

#[tokio::test]
async fn clients_that_stall_in_their_headers_are_dropped() {
    let api = Api::whole("sqlite://app.db").await;
    let stalled = open(&api, "GET /healthz HTTP/1.1\r\nHo").await;
    api.get("", "/healthz").await.ok();
    assert!(!rest(stalled).await.contains(" 200 "));
}

#[tokio::test]
async fn a_stop_lets_a_request_end_and_signs_what_it_added() {
    let mut api = Api::whole("sqlite://app.db").await;
    let mut request =
        open(&api, &format!("{INGEST}Expect: 100-continue\r\nContent-Length: 4\r\n\r\n")).await;
    request.read_exact(&mut [0; CONTINUE.len()]).await.unwrap();
    let port = api.port;
    let late = async {
        eventually("the port to close", async || {
            TcpStream::connect(("127.0.0.1", port)).await.is_err()
        })
        .await;
        request.write_all(b"data").await.unwrap();
        rest(request).await
    };
    let (ended, answer) = tokio::join!(api.process.terminate(), late);
    assert!(ended.unwrap().success() && answer.contains(" 200 "), "{answer}");
    assert_eq!(api.site.json("trail checkpoint --stored").await["size"], 1);
}
