//! `/metrics`: its figures, the bounds on its labels and its cost; and `traceparent` along the whole path.

use std::future::pending;
use std::time::Instant;

use counterfoil::inbox::Inbox;
use counterfoil::transport::{
    Delivery, Destination, Endpoint, NatsInput, Outcome, RedisDestination,
};
use counterfoil::{Database, Event, Message};
use counterfoil_testkit::{Nats, Postgres, Proxy, Redis};
use futures_util::future::join_all;
use serde_json::json;

use crate::hook::Hook;
use crate::scrape::Target;
use crate::support::*;

#[tokio::test]
async fn an_outage_and_then_poison_events_show_in_the_figures() {
    for database in both_stores().await {
        let (hook, target) = (Hook::start(|_| 503).await, Target::new());
        let config = relay_config(&database, &hook.url) + "max_attempts = 2\nbase_delay = '10ms'";
        let site = Site::with(&(config + &target.config())).migrated().await;
        site.stage(events(1..=6)).await;
        let _run = site.start().await;
        let page = target
            .until(&[
                ("destination_up{destination=audit}", 0),
                ("destination_unowned{destination=audit}", 0),
                ("outbox_events{destination=audit,topic=audit,state=pending}", 6),
                ("delivered_total{destination=audit}", 0),
                ("retries_total{destination=audit,topic=audit}", 0),
                ("database_up{database=outbox}", 1),
                ("healthy", 0),
            ])
            .await;
        assert!(page.get("oldest_pending_seconds{destination=audit,topic=audit}") > Some(0.0));

        // The entity of e1 also has e4.
        hook.answer(|id| match id {
            "e1" => 500,
            "e5" => 422,
            _ => 200,
        });
        let page = target
            .until(&[
                ("destination_up{destination=audit}", 1),
                ("outbox_events{destination=audit,topic=audit,state=pending}", 0),
                ("outbox_events{destination=audit,topic=audit,state=dead_lettered}", 1),
                ("outbox_events{destination=audit,topic=audit,state=failed}", 1),
                ("outbox_events{destination=audit,topic=audit,state=held}", 1),
                ("oldest_pending_seconds{destination=audit,topic=audit}", 0),
                ("retries_total{destination=audit,topic=audit}", 2),
                ("delivered_total{destination=audit}", 3),
                ("delivery_latency_seconds_count{destination=audit}", 3),
                ("delivery_latency_seconds_bucket{destination=audit,le=0.001}", 0),
                ("delivery_latency_seconds_bucket{destination=audit,le=300}", 3),
            ])
            .await;
        for (reason, status) in [("unavailable", 503), ("failed", 500), ("rejected", 422)] {
            let series = format!("publish_failures_total{{destination=audit,reason={reason}}}");
            assert_eq!(page.get(&series), Some(hook.ids(status).len() as f64), "{reason}");
        }
        site.ok("outbox pause audit").await;
        target.until(&[("destination_paused{destination=audit}", 1)]).await;
    }
}

#[tokio::test]
async fn writers_cannot_multiply_the_series() {
    let (database, target) = (postgres().await, Target::new());
    let config = format!(
        "database = '{database}'\n[destinations.out]\nurl = 'trail:'\ntopics = ['audit', 'order.*']"
    );
    let site = Site::with(&(config + &target.config())).migrated().await;
    let topics = (0..40).flat_map(|n| [format!("order.planted{n}"), format!("planted{n}")]);
    site.stage(topics.map(|topic| json!({ "type": "planted", "topic": topic }))).await;
    let consumers = "INSERT INTO counterfoil.consumers (name, duplicates)
                     SELECT 'c' || n, 1 FROM generate_series(1, 80) n";
    Postgres::shared().await.psql(&database, consumers).await.unwrap();
    let _run = site.start().await;
    let page = target
        .until(&[
            ("outbox_events{destination=(none),topic=(other),state=deferred}", 40),
            ("outbox_events{destination=out,topic=(other),state=pending}", 0),
            ("consumer_duplicates_total{consumer=(other)}", 30),
            ("trail_records", 40),
        ])
        .await;
    assert!(!page.0.contains("planted"), "{}", page.0);
}

#[tokio::test]
async fn a_database_that_is_down_leaves_the_processs_counts_and_the_other_databases_figures() {
    let (proxy, target) =
        (Proxy::start(Postgres::shared().await.port()).await.unwrap(), Target::new());
    let config = relay_config(&proxy.url(&postgres().await), "trail:")
        + "[trail]\ndatabase = 'sqlite://audit.db'";
    let site = Site::with(&(config + &target.config()));
    let _run = site.start().await;
    site.stage(events(1..=3)).await;
    let lasting = [("delivered_total{destination=audit}", 3), ("trail_records", 3)];
    target.until(&[lasting[0], lasting[1], ("healthy", 1)]).await;

    for fail in [Proxy::cut, Proxy::silence] {
        fail(&proxy);
        let down = [("database_up{database=outbox}", 0), ("database_up{database=trail}", 1)];
        let page = target.until(&[&lasting[..], &down, &[("healthy", 0)]].concat()).await;
        assert!(!page.0.contains("outbox_events") && !page.0.contains("destination_up"));
        proxy.heal().await.unwrap();
        target.until(&[("database_up{database=outbox}", 1)]).await;
    }
}

#[tokio::test]
async fn many_scrapes_share_one_reading() {
    let target = Target::new();
    let site = Site::with(&(relay_config("sqlite://app.db", "trail:") + &target.config()));
    let _run = site.start().await;
    site.stage([json!({ "type": "t", "topic": "nobody" })]).await;
    let started = Instant::now();
    let pages = join_all((0..100).map(|_| target.scrape())).await;
    // The age is another in each reading.
    let age = "oldest_pending_seconds{destination=(none),topic=(other)}";
    let mut ages: Vec<_> = pages.iter().map(|page| page.get(age).unwrap()).collect();
    ages.sort_by(f64::total_cmp);
    ages.dedup();
    assert!(ages.len() as u64 <= started.elapsed().as_secs() + 1, "{ages:?}");
}

#[tokio::test]
async fn what_is_wrong_with_the_trail_or_a_watched_table_shows() {
    let (database, redis) = (postgres().await, Redis::start().await.unwrap());
    let (target, sql) = (Target::new(), async |sql: &str| {
        Postgres::shared().await.psql(&database, sql).await.unwrap();
    });
    let config = relay_config(&database, &redis.url())
        + &format!(
            "[trail]\ncheckpoint_every = '100ms'\n[trail.inputs.all]\nurl = '{}'",
            redis.url()
        );
    let site = Site::with(&(config + &target.config())).migrated().await;
    sql("CREATE TABLE tasks (id int PRIMARY KEY)").await;
    site.ok("watch tasks").await;
    site.stage(events(1..=3)).await;
    let _run = site.start().await;
    target.until(&[("trail_records", 3), ("trail_unsigned_records", 0), ("healthy", 1)]).await;

    site.ok("outbox replay e2").await;
    let mut stranger = Message::new("forms", Event::new("t").id("f1"));
    let bus = RedisDestination::new(&Endpoint::new(redis.url())).unwrap();
    for (id, position, actor) in [("f1", 1, "alice"), ("f4", 4, "alice"), ("f4", 4, "bob")] {
        (stranger.id, stranger.position) = (id.into(), Some(position));
        stranger.actor = Some(actor.into());
        assert_eq!(bus.send(&[Delivery::new("bus", stranger.clone())]).await, [Outcome::Delivered]);
    }
    sql("ALTER TABLE tasks ADD COLUMN state text").await;
    let page = target
        .until(&[
            ("consumer_duplicates_total{consumer=counterfoil.trail}", 1),
            ("trail_missing_events", 2),
            ("trail_conflicts", 1),
            ("watched_tables{state=stale}", 1),
            ("trail_damaged", 0),
        ])
        .await;
    assert!(page.get("trail_oldest_missing_seconds") > Some(0.0) && !page.0.contains("forms"));
    sql("UPDATE counterfoil.bookmarks SET note = 'forged'").await;
    target.until(&[("trail_damaged", 1), ("database_up{database=trail}", 1)]).await;
}

async fn note_trace(tx: &mut sqlx::PgTransaction<'_>, event: &Message) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO traces VALUES ($1)").bind(&event.traceparent);
    insert.execute(&mut **tx).await.map(drop)
}

#[tokio::test]
async fn a_traceparent_reaches_a_handler_the_trail_and_a_webhooks_own_header() {
    let traces = [1, 2].map(|n| format!("00-{n:032x}-00f067aa0ba902b7-01"));
    let (database, nats) = (postgres().await, Nats::start().await.unwrap());
    let hook = Hook::start(|_| 200).await;
    let config = relay_config(&database, &nats.url())
        + &format!("[destinations.hook]\nurl = '{}'\ntopics = ['audit']\n", hook.url)
        + &trail_config("sqlite://audit.db", &nats.url());
    let site = Site::with(&config).migrated().await;
    let in_context = format!(
        "CREATE TABLE traces (trace text); BEGIN; SELECT counterfoil.set_context(traceparent => '{}');
         SELECT counterfoil.stage(type => 't', entity => 'task/1'); COMMIT",
        traces[0]
    );
    Postgres::shared().await.psql(&database, &in_context).await.unwrap();
    site.stage([json!({ "type": "t", "entity": "task/1", "traceparent": traces[1] })]).await;
    site.ok("run --until-idle").await;

    assert_eq!(column(&site.export().await, "traceparent"), json!(traces));
    for name in ["traceparent", "ce-traceparent"] {
        let sent: Vec<_> = hook.requests(200).iter().map(|headers| headers[name].clone()).collect();
        assert_eq!(sent, traces);
    }
    let pool = sqlx::PgPool::connect(&database).await.unwrap();
    let input = NatsInput::new(&Endpoint::new(nats.url()), "warehouse").unwrap();
    let inbox = Inbox::new(&Database::connect(&database).await.unwrap());
    inbox.consumer("warehouse", input, &pool, note_trace).run_until_idle(pending()).await.unwrap();
    let handled = sqlx::query_scalar::<_, String>("SELECT trace FROM traces ORDER BY trace");
    assert_eq!(handled.fetch_all(&pool).await.unwrap(), traces);
}
