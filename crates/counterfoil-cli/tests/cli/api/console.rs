//! The console without a browser: who gets which route, sessions and forms. tests/console has the browser's side.

use counterfoil_testkit::{Postgres, Process, Proxy, eventually};
use futures_util::future::join_all;
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Client, Method};
use serde_json::json;
use sqlx::{Connection, PgConnection};

use super::{Api, client};
use crate::hook::Hook;
use crate::support::*;

/// Each route, with its status for an operator, a reader, and acme's reader. Event `a` is acme's, and `b` is not.
const ROUTES: [(&str, [u16; 3]); 36] = [
    ("GET /", [200, 200, 303]),
    ("GET /deliveries", [200, 200, 200]),
    ("GET /deliveries?state=all", [200, 200, 200]),
    ("GET /deliveries?state=all&tenant=globex", [200, 200, 403]),
    ("GET /deliveries?destination=audit", [200, 200, 403]),
    ("GET /inbox", [200, 200, 403]),
    ("GET /actions", [200, 200, 403]),
    ("GET /event?id=a", [200, 200, 200]),
    ("GET /event?id=b", [200, 200, 404]),
    ("GET /find?q=a", [303, 303, 303]),
    ("GET /find?q=b", [303, 303, 404]),
    ("GET /trail", [200, 200, 200]),
    ("GET /trail?tenant=globex", [200, 200, 403]),
    ("GET /trail/entity?entity=task/1", [200, 200, 200]),
    ("GET /trail/csv", [200, 200, 200]),
    ("GET /trail/checkpoint", [200, 200, 200]),
    ("GET /trail/records/0", [200, 200, 200]),
    ("GET /trail/records/0/json", [200, 200, 200]),
    ("GET /trail/records/0/proof", [200, 200, 200]),
    ("GET /trail/records/1", [200, 200, 404]),
    ("GET /trail/records/1/json", [200, 200, 404]),
    ("GET /trail/records/1/proof", [200, 200, 404]),
    ("GET /trail/records/x", [400, 400, 400]),
    ("GET /integrity", [200, 200, 403]),
    ("GET /deliveries/replay?id=a", [200, 403, 403]),
    ("GET /destinations/pause?destination=audit", [200, 403, 403]),
    ("GET /inbox/discard?number=9", [404, 403, 403]),
    ("POST /integrity/verify", [303, 403, 403]),
    ("POST /deliveries/retry?id=a", [404, 403, 403]),
    ("POST /deliveries/discard?id=a", [404, 403, 403]),
    ("POST /deliveries/replay", [400, 403, 403]),
    ("POST /deliveries/replay?id=a", [303, 403, 403]),
    ("POST /destinations/pause?destination=audit", [303, 403, 403]),
    ("POST /destinations/resume?destination=audit", [303, 403, 403]),
    ("POST /inbox/retry?number=9", [404, 403, 403]),
    ("POST /logout", [303, 303, 303]),
];

/// A client that follows no redirect, with the headers that it sends.
#[derive(Clone)]
struct Browser {
    client: Client,
    port: u16,
    headers: Vec<(&'static str, String)>,
    csrf: String,
}

#[derive(Debug)]
struct Page {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Browser {
    fn at(port: u16) -> Browser {
        drop(client());
        let client = Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none());
        Browser { client: client.build().unwrap(), port, headers: Vec::new(), csrf: String::new() }
    }

    fn with(&self, name: &'static str, value: &str) -> Browser {
        let mut browser = self.clone();
        browser.headers.push((name, value.to_owned()));
        browser
    }

    async fn logged_in(port: u16, name: &str) -> Browser {
        let browser = Browser::at(port);
        let page = browser.send("POST /login", &format!("token={name}-secret")).await;
        let browser = browser.with("cookie", page.cookie());
        let page = browser.send("GET /deliveries", "").await;
        Browser { csrf: between(&page.text, "name=\"csrf\" value=\"", "\"").to_owned(), ..browser }
    }

    async fn send(&self, route: &str, form: &str) -> Page {
        let (method, path) = route.split_once(' ').unwrap();
        let url = format!("http://127.0.0.1:{}{path}", self.port);
        let mut request = self.client.request(method.parse::<Method>().unwrap(), url);
        if method == "POST" {
            request = request.header("content-type", "application/x-www-form-urlencoded");
            request = request.body(format!("csrf={}&{form}", self.csrf));
        }
        let request = self
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, value));
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Page { status, headers, text: response.text().await.unwrap() }
    }

    async fn until(&self, route: &str, words: &str) {
        eventually(words, async || self.send(route, "").await.text.contains(words)).await;
    }
}

impl Page {
    #[track_caller]
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name}: {self:?}")).to_str().unwrap()
    }

    #[track_caller]
    fn cookie(&self) -> &str {
        between(self.header("set-cookie"), "", ";")
    }
}

#[track_caller]
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).and_then(|(_, rest)| rest.split_once(end)).expect(text).0
}

#[tokio::test]
async fn each_route_answers_each_role_as_it_should() {
    let api = Api::whole(&postgres().await).await;
    let event = |id, tenant| json!({ "id": id, "type": format!("{tenant}.moved"), "entity": "task/1", "tenant": tenant });
    api.fill([event("a", "acme"), event("b", "globex")], 2).await;
    let stranger = Browser::at(api.port);
    for (route, _) in ROUTES {
        for (secret, status) in [("", 401), ("Bearer wrong", 401), ("Bearer any-secret", 403)] {
            let page = stranger.with("authorization", secret).send(route, "").await;
            assert_eq!(page.status, status, "{route} with {secret:?}");
            assert!(!page.text.contains(".moved"), "{route}: {page:?}");
        }
    }
    for (role, name) in ["ops", "auditor", "acme"].into_iter().enumerate().rev() {
        let bearer = stranger.with("authorization", &format!("Bearer {name}-secret"));
        for browser in [bearer, Browser::logged_in(api.port, name).await] {
            // The last round's replay is over.
            api.until("/destinations/0/pending", 0).await;
            for (route, statuses) in ROUTES {
                let page = browser.send(route, "").await;
                assert_eq!(page.status, statuses[role], "{name}, {route}: {page:?}");
                assert_eq!(page.header("cache-control"), "no-store");
                assert_mentions(page.header("content-security-policy"), &["default-src 'none'"]);
                let offers = ["Replay…", "Pause…", "Verify now"]
                    .iter()
                    .any(|label| page.text.contains(label));
                assert!(name == "ops" || !offers, "{name}, {route}: {page:?}");
                assert!(name != "acme" || !page.text.contains("globex.moved"), "{route}: {page:?}");
            }
        }
    }
    assert_eq!(api.site.column("outbox actions", "operator").await, json!(vec!["ops"; 6]));
    let refused = stranger.send("POST /login", "token=any-secret").await;
    assert_eq!((refused.status, refused.headers.get("set-cookie")), (401, None));
}

#[tokio::test]
async fn a_session_holds_on_every_replica_until_it_is_ended() {
    let (api, replica) = (Api::whole("sqlite://app.db").await, Api::whole("sqlite://app.db").await);
    let stranger = Browser::at(api.port).with("host", "console.test");
    let page = stranger.send("POST /login?back=//elsewhere.test", "token=auditor-secret").await;
    assert_eq!(page.header("location"), "/");
    assert_mentions(page.header("set-cookie"), &["HttpOnly", "SameSite=Lax", "Max-Age=43200"]);
    assert!(
        !page.header("set-cookie").contains("Secure") && !page.cookie().contains("auditor-secret")
    );
    let linked = stranger.send("GET /login?token=ops-secret", "").await;
    assert_eq!((linked.status, linked.headers.get("set-cookie")), (401, None));
    let long = format!("token={}", "x".repeat(17 << 10));
    assert_eq!(stranger.send("POST /login", &long).await.status, 413);
    let proxied =
        stranger.with("x-forwarded-proto", "https").send("POST /login", "token=ops-secret").await;
    assert_mentions(proxied.header("set-cookie"), &["; Secure"]);

    let browser = stranger.with("cookie", page.cookie());
    let home = Browser { port: replica.port, ..browser.clone() }.send("GET /", "").await;
    assert_eq!(home.status, 200);
    let longer = stranger.with("cookie", &page.cookie().replacen('=', "=9", 1));
    assert_eq!(longer.send("GET /", "").await.status, 401);

    let browser =
        Browser { csrf: between(&home.text, "name=\"csrf\" value=\"", "\"").into(), ..browser };
    assert_mentions(browser.send("POST /logout", "").await.header("set-cookie"), &["Max-Age=0"]);
    assert_eq!(browser.send("GET /", "").await.status, 401);
    assert!(!api.process.log().contains("-secret"));
}

#[tokio::test]
async fn a_change_needs_this_sessions_form_and_a_discard_its_confirmation() {
    let api = Api::whole("sqlite://app.db").await;
    let (browser, other) =
        (Browser::logged_in(api.port, "ops").await, Browser::logged_in(api.port, "ops").await);
    let pause = "POST /destinations/pause?destination=audit";
    for forged in [
        Browser { csrf: String::new(), ..browser.clone() },
        Browser { csrf: other.csrf, ..browser.clone() },
        browser.with("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(forged.send(pause, "").await.status, 403);
    }
    assert_eq!(api.site.column("outbox actions", "action").await, json!([]));
    assert_eq!(browser.send(pause, "").await.status, 303);

    api.site.stage(events(1..=3)).await;
    let discard = "/deliveries/discard?type=task.moved";
    browser.until(&format!("GET {discard}"), "Discard 3 events?").await;
    for (form, words) in
        [("count=3&reason=+", "Give a reason"), ("count=2&reason=old", "More match")]
    {
        let page = browser.send(&format!("POST {discard}"), form).await;
        assert!(page.status == 422 && page.text.contains(words), "{page:?}");
    }
    for unclear in ["id=", "entity=a&entity=b"] {
        let page = browser.send(&format!("POST {discard}&{unclear}"), "count=3&reason=old").await;
        assert!(page.status == 400 && page.text.contains("empty or given twice"), "{page:?}");
    }
    let list = browser.send("GET /deliveries?tenant=acme", "").await;
    assert_mentions(&list.text, &[r#"name="tenant" value="acme""#]);
    assert_eq!(api.site.destination().await["discarded"], 0);
    assert_eq!(browser.send(&format!("POST {discard}"), "count=3&reason=old").await.status, 303);
    assert_eq!(api.site.destination().await["discarded"], 3);
}

#[tokio::test]
async fn a_message_that_is_no_event_is_found_and_discarded() {
    let redis = counterfoil_testkit::Redis::start().await.unwrap();
    let api =
        Api::start(&(trail_config("sqlite://trail.db", &redis.url()) + "subject = 'events'")).await;
    let mut add = std::process::Command::new("redis-cli");
    assert!(
        add.args(["-u", &redis.url(), "XADD", "events", "*", "not", "an event"])
            .output()
            .unwrap()
            .status
            .success()
    );
    let browser = Browser::logged_in(api.port, "ops").await;
    browser.until("GET /", "could not be stored as events").await;
    let list = browser.send("GET /inbox", "").await.text;
    assert_mentions(&list, &["Not an event", "Discard…"]);
    let discard =
        between(&list, "href=\"/inbox/discard", "\"").replace("&#38;", "&").replace("&amp;", "&");
    let page = browser.send(&format!("POST /inbox/discard{discard}"), "count=1&reason=junk").await;
    assert_eq!(page.status, 303, "{page:?}");
    browser.until("GET /", "Nothing needs attention").await;
}

#[tokio::test]
async fn slow_searches_hold_up_neither_the_overview_nor_the_status() {
    let (database, hook) = (postgres().await, Hook::start(|_| 422).await);
    let hook = format!("[destinations.hook]\nurl = '{}'\ntopics = ['audit']", hook.url);
    let api = Api::start(&(relay_config(&database, "trail:") + &hook)).await;
    api.fill([json!({ "id": "e1", "type": "t", "actor": "slow" })], 1).await;
    api.until("/destinations/1/failed", 1).await;
    // Only a search for that actor waits for the lock.
    let slow_down = "SELECT pg_advisory_lock(1); ALTER TABLE counterfoil.trail RENAME TO plain;
        CREATE VIEW counterfoil.trail AS SELECT * FROM counterfoil.plain
        WHERE CASE WHEN current_query() LIKE '%''slow''%' THEN pg_advisory_xact_lock_shared(1)::text = '' ELSE true END";
    let mut lock = PgConnection::connect(&database).await.unwrap();
    sqlx::raw_sql(slow_down).execute(&mut lock).await.unwrap();

    let searches = join_all((0..5).map(|_| api.get("auditor", "trail/search?actor=slow")));
    let meanwhile = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory' AND query LIKE '%slow%'";
        eventually("the searches to wait", async || {
            sqlx::query_scalar::<_, i64>(waiting).fetch_one(&mut lock).await.unwrap() == 3
        })
        .await;
        assert_mentions(&api.get("auditor", "/").await.ok(), &["hook rejected 1 event", "422"]);
        for path in ["status", "/readyz", "/integrity", "/event?id=e1"] {
            api.get("auditor", path).await.ok();
        }
        assert_mentions(&api.get("", "/metrics").await.ok(), &["trail_records 1"]);
        lock.close().await.unwrap();
    };
    let (found, ()) = tokio::join!(searches, meanwhile);
    assert!(found.into_iter().all(|page| page.column("id") == json!(["e1"])));
}

#[tokio::test]
async fn it_says_when_the_database_is_down() {
    let proxy = Proxy::start(Postgres::shared().await.port()).await.unwrap();
    let api = Api::whole(&proxy.url(&postgres().await)).await;
    let browser = Browser::logged_in(api.port, "auditor").await;
    proxy.cut();
    let page = browser.send("GET /", "").await;
    assert!(page.status == 503 && page.text.contains("The database is unavailable"), "{page:?}");
    proxy.heal().await.unwrap();
    browser.until("GET /", "Audit trail").await;
}

#[tokio::test]
async fn the_demo_serves_the_console_to_its_link_once() {
    let (site, port) = (Site::empty(), counterfoil_testkit::free_port().unwrap());
    let command = site.command(&format!("demo --keep kept --listen 127.0.0.1:{port}"));
    let mut demo = Process::spawn(command).unwrap();
    demo.wait_for_log("An operator's token").await.unwrap();
    let link = format!("GET /login{}", between(&demo.log(), "/login", "\n"));
    let stranger = Browser::at(port);
    assert_eq!(stranger.send(&link.replace("GET /", "HEAD /"), "").await.status, 200);
    let browser = stranger.with("cookie", stranger.send(&link, "").await.cookie());
    assert_eq!(stranger.send(&link, "").await.status, 401);
    browser.until("GET /", "billing rejected 1 event").await;
    browser.until("GET /trail/entity?entity=task/4", "row.modified").await;
    assert!(demo.interrupt().await.unwrap().success(), "{}", demo.log());
    assert_mentions(
        &site.ok("-c kept/counterfoil.toml trail search --tenant acme").await,
        &["task/4"],
    );
}
