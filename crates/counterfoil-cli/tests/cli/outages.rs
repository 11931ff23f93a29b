//! An outage of each part: `status` and the metrics show it, and the log has its start and its end and no more.

use std::time::Duration;

use counterfoil::inbox::Inbox;
use counterfoil::transport::{Endpoint, RedisInput};
use counterfoil::{Database, Message};
use counterfoil_testkit::{Nats, Postgres, Process, Proxy, Redis, eventually, free_port};
use serde_json::{Value, json};

use crate::hook::Hook;
use crate::scrape::Target;
use crate::support::*;

/// Long enough for a failing part to try several times.
const LASTS: Duration = Duration::from_millis(1500);

async fn site(config: &str, target: &Target) -> Site {
    let site = Site::with(&format!("{config}{}", target.config()));
    site.env("COUNTERFOIL_LOG_FORMAT", "json").migrated().await
}

/// The fields of the lines since the start.
fn logged(run: &Process) -> Vec<Value> {
    let log = run.log();
    // Standard output is there too.
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let fields = lines.map(|mut line| line["fields"].take()).filter(Value::is_object);
    let since_start = fields.skip_while(|fields| fields["message"] != "running").skip(1);
    since_start.filter(|fields| fields["message"] != "made the trail's signing key").collect()
}

async fn assert_logs_only(run: &mut Process, start: &str, end: &str) {
    run.wait_for_log(end).await.unwrap();
    assert_eq!(column(&logged(run), "message"), json!([start, end]), "{}", run.log());
}

/// Waits until `status` is unhealthy and says all of this.
async fn until_told(site: &Site, words: &[&str]) {
    eventually(&format!("{words:?}"), async || {
        let ran = site.run("status").await;
        ran.code == Some(1) && words.iter().all(|word| ran.out.contains(word))
    })
    .await;
}

#[tokio::test]
async fn of_a_destination_also_across_a_pause() {
    let (hook, target) = (Hook::start(|_| 503).await, Target::new());
    let site = site(&relay_config("sqlite://app.db", &hook.url), &target).await;
    let mut run = site.start().await;
    site.stage(events(1..=1)).await;
    eventually("probes", async || hook.ids(503).len() >= 4).await;
    site.ok("outbox pause audit").await;
    site.ok("outbox resume audit").await;
    eventually("the new shift's probes", async || hook.ids(503).iter().any(|id| id != "e1")).await;
    hook.answer(|_| 200);
    assert_logs_only(&mut run, "unavailable; its events wait", "available again").await;
}

#[tokio::test]
async fn of_the_database_under_a_relay_an_input_and_a_signer() {
    let (nats, target) = (Nats::start().await.unwrap(), Target::new());
    let proxy = Proxy::start(Postgres::shared().await.port()).await.unwrap();
    let config = relay_config(&proxy.url(&postgres().await), &nats.url())
        + &format!("[trail]\ncheckpoint_every = '100ms'\ninputs.all.url = '{}'", nats.url());
    let site = site(&config, &target).await;
    let mut run = site.start().await;
    site.stage(events(1..=1)).await;
    target.until(&[("trail_records", 1), ("trail_unsigned_records", 0)]).await;
    proxy.cut();
    target.until(&[("database_up{database=trail}", 0)]).await;
    tokio::time::sleep(LASTS).await;
    proxy.heal().await.unwrap();
    site.stage(events(2..=2)).await;
    target.until(&[("trail_records", 2), ("trail_unsigned_records", 0)]).await;
    assert_logs_only(&mut run, "the database fails; trying again", "the database works again")
        .await;
}

#[tokio::test]
async fn of_an_input() {
    let (mut nats, mut redis) = (Nats::start().await.unwrap(), Redis::start().await.unwrap());
    let watch = async |database: &str, url: &str| {
        let target = Target::new();
        let site = site(&trail_config(database, url), &target).await;
        let run = site.start().await;
        target.until(&[("input_up{input=services}", 1)]).await;
        (site, target, run)
    };
    let trails = [
        watch("sqlite://audit.db", &nats.url()).await,
        watch(&postgres().await, &redis.url()).await,
    ];
    nats.kill().await.unwrap();
    redis.kill().await.unwrap();
    for (site, target, _) in &trails {
        until_told(site, &["trail: the input services cannot read"]).await;
        target.until(&[("input_up{input=services}", 0)]).await;
    }
    tokio::time::sleep(LASTS).await;
    nats.start_again().await.unwrap();
    redis.start_again().await.unwrap();
    for (site, _, mut run) in trails {
        let start = "cannot read for the input services; trying again";
        assert_logs_only(&mut run, start, "can read for the input services again").await;
        assert_eq!(site.status().await["healthy"], true);
    }
}

async fn accept(_: &mut sqlx::SqliteTransaction<'_>, _: &Message) -> sqlx::Result<()> {
    Ok(())
}

#[tokio::test]
async fn of_a_consumer_that_has_never_connected() {
    let (mut redis, target) = (Redis::stopped().unwrap(), Target::new());
    let site = site("database = 'sqlite://app.db'", &target).await;
    let _run = site.start().await;
    let url = format!("sqlite://{}", site.path("app.db").display());
    let inbox = Inbox::new(&Database::connect(&url).await.unwrap());
    let input = RedisInput::new(&Endpoint::new(redis.url()), "warehouse").unwrap();
    let pool = sqlx::SqlitePool::connect(&url).await.unwrap();
    let outage = async {
        until_told(&site, &["warehouse: it cannot read"]).await;
        target.until(&[("consumer_up{consumer=warehouse}", 0)]).await;
        redis.start_again().await.unwrap();
        target.until(&[("healthy", 1)]).await;
    };
    inbox.consumer("warehouse", input, &pool, accept).run(outage).await.unwrap();
}

#[tokio::test]
async fn of_a_confirm_endpoint_after_which_lost_events_are_resent() {
    let (mut nats, target) = (Nats::start().await.unwrap(), Target::new());
    let port = free_port().unwrap();
    let config = relay_config("sqlite://app.db", &nats.url())
        + &format!("confirm = {{ url = 'http://127.0.0.1:{port}', token = 'for-all' }}");
    let site = site(&config, &target).await;
    let mut run = site.start().await;
    site.stage(events(1..=2)).await;
    until_told(&site, &["audit (audit): its deliveries cannot be confirmed", "cannot connect"])
        .await;
    let unconfirmed = "unconfirmed_events{destination=audit,topic=audit}";
    target.until(&[("confirm_up{destination=audit}", 0), (unconfirmed, 2)]).await;
    assert_mentions(&site.ok("outbox show e1").await, &["awaits the trail's confirmation"]);
    nats.kill().await.unwrap();
    nats.wipe().unwrap();
    nats.start_again().await.unwrap();
    tokio::time::sleep(LASTS).await;

    let http = format!(
        "[http]\nlisten = '127.0.0.1:{port}'\ntokens = [{{ name = 'all', role = 'ingest', secret = 'for-all' }}]"
    );
    let audit = Site::with(&(trail_config("sqlite://audit.db", &nats.url()) + &http));
    let _trail = audit.start().await;
    let (start, end) = (
        "cannot confirm the deliveries to audit; trying again",
        "can confirm the deliveries to audit again",
    );
    run.wait_for_log(end).await.unwrap();
    let queued = ("outbox_events{destination=audit,topic=audit,state=pending}", 0);
    let resent = ("resent_total{destination=audit}", 2);
    target.until(&[("confirm_up{destination=audit}", 1), (unconfirmed, 0), queued, resent]).await;
    assert_eq!(site.json("outbox show e1").await["deliveries"][0]["confirmed"], true);
    let mut lines = logged(&run);
    lines.retain(|fields| fields["message"].as_str().unwrap().contains("confirm"));
    assert_eq!(column(&lines, "message"), json!([start, end]));
}

#[tokio::test]
async fn of_the_signer() {
    let target = Target::new();
    let config = relay_config("sqlite://app.db", "trail:")
        + "[trail]\ncheckpoint_every = '50ms'\nsigning_key = 'trail.key'";
    let site = site(&config, &target).await;
    let mut run = site.start().await;
    site.stage(events(1..=1)).await;
    target.until(&[("trail_records", 1), ("trail_unsigned_records", 0)]).await;
    std::fs::rename(site.path("trail.key"), site.path("elsewhere")).unwrap();
    until_told(&site, &["trail: it is not being signed", "its key is not at"]).await;
    site.stage(events(2..=3)).await;
    let page = target.until(&[("signer_up", 0), ("trail_unsigned_records", 2)]).await;
    let age = page.get("trail_oldest_unsigned_seconds");
    assert!(age > Some(0.0) && page.get("trail_checkpoint_age_seconds") > age);
    std::fs::rename(site.path("elsewhere"), site.path("trail.key")).unwrap();
    assert_logs_only(&mut run, "the trail is not being signed", "signing the trail again").await;
    assert_eq!(site.status().await["healthy"], true);
}

#[tokio::test]
async fn a_thousand_poison_events_are_a_few_lines() {
    let rule = |id: &str| match id.as_bytes()[0] {
        b'r' => 422,
        b'f' => 500,
        _ => 200,
    };
    let (hook, redis) = (Hook::start(rule).await, Redis::start().await.unwrap());
    let config = relay_config("sqlite://app.db", &hook.url)
        + "max_attempts = 1\nbase_delay = '10ms'\n"
        + &format!("[destinations.bus]\nurl = '{}'\ntopics = ['audit']\n", redis.url())
        + "batch_size = 20\nmax_rate = 1000\n"
        + &trail_config("sqlite://audit.db", &redis.url())
        + "sources = ['another']";
    let target = Target::new();
    let site = site(&config, &target).await;
    let run = site.start().await;
    // Runs of failures between successes look like one short outage after another.
    let id = |n: usize| format!("{}{n}", ["r", "f", "f", "ok"][n / 10 % 4]);
    site.stage((0..1400).map(|n| json!({ "id": id(n), "type": "t" }))).await;
    target
        .until(&[
            ("outbox_events{destination=audit,topic=audit,state=failed}", 350),
            ("delivered_total{destination=audit}", 350),
            ("consumer_failures_total{consumer=counterfoil.trail}", 1400),
        ])
        .await;
    assert_mentions(&run.log(), &["events need an operator", "kept apart from the trail"]);
    // Four kinds of line, three of each in a minute, and a second minute for a slow machine.
    assert!(logged(&run).len() <= 24, "{}", run.log());
}

#[tokio::test]
async fn a_destination_that_is_only_in_the_config_is_pointed_out() {
    let config = relay_config("sqlite://app.db", "trail:");
    let site = Site::with(&config).migrated().await;
    site.stage(events(1..=2)).await;
    assert_has(&site.destination().await, json!({ "has_run": false, "problems": [] }));
    site.ok("run --until-idle").await;
    let new = "[destinations.new]\nurl = 'file:new.jsonl'\ntopics = ['audit']";
    site.write("counterfoil.toml", config + new);
    until_told(&site, &["new (audit): it is in the config but has never run"]).await;
    assert_has(&site.status().await["destinations"][1], json!({ "name": "new", "pending": 2 }));
    site.ok("run --until-idle").await;
    assert_has(&site.status().await["destinations"][1], json!({ "has_run": true, "problems": [] }));
}

#[tokio::test]
async fn the_last_error_is_json_too_if_the_log_is() {
    let ran = Site::with("typo = 1").run("run --log-format json").await;
    let [line] = &json_lines(&ran.err)[..] else { panic!("{ran:?}") };
    assert_eq!((ran.code, &line["level"]), (Some(2), &json!("ERROR")));
    assert_mentions(line["fields"]["message"].as_str().unwrap(), &["typo"]);
}
