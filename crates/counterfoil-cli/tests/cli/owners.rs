//! Several instances: an owner that is frozen, killed or stopped, and clocks that disagree.

use std::process::Command;

use counterfoil_testkit::{Postgres, Process, eventually, find_program};
use jiff::Timestamp;
use serde_json::json;
use sqlx::{Connection, PgConnection};

use crate::hook::{HOLD, Hook};
use crate::support::*;

async fn owns(site: &Site, process: &Process) -> bool {
    let pid = format!(":{}:", process.id().unwrap());
    site.destination().await["owner"].as_str().is_some_and(|owner| owner.contains(&pid))
}

/// An owner whose first three events the receiver has not answered, and a standby.
async fn mid_batch(database: &str) -> (Site, Hook, Process, Process) {
    let hook = Hook::start(|_| HOLD).await;
    let site = Site::with(&(relay_config(database, &hook.url) + "timeout = '5m'"))
        .env("COUNTERFOIL_LOG", "debug");
    let owner = site.start().await;
    site.stage(events(1..=9)).await;
    eventually("a request in flight for each entity", async || hook.ids(HOLD).len() == 3).await;
    let standby = site.start().await;
    assert!(owns(&site, &owner).await);
    assert_has(&site.destination().await, json!({ "pending": 9 }));
    (site, hook, owner, standby)
}

/// Each of `e1` to `e<count>` was accepted, first in the order of its entity.
fn assert_delivered(hook: &Hook, count: u32) {
    let mut numbers: Vec<u32> = Vec::new();
    for number in hook.ids(200).iter().map(|id| id[1..].parse().unwrap()) {
        numbers.extend(Some(number).filter(|number| !numbers.contains(number)));
    }
    let mut expected = Vec::from_iter(1..=count);
    for list in [&mut numbers, &mut expected] {
        list.sort_by_key(|number| number % 3);
    }
    assert_eq!(numbers, expected);
}

#[tokio::test]
async fn a_frozen_owner_is_replaced_and_its_late_writes_are_refused() {
    let database = postgres().await;
    let (site, hook, mut frozen, standby) = mid_batch(&database).await;
    frozen.freeze().unwrap();
    hook.answer(|_| 200);
    site.until(json!({ "pending": 0, "position": 9 })).await;
    assert!(owns(&site, &standby).await);

    // It wakes to rejections of events that are delivered by now. With the leases locked
    // away, only a refused write can tell it that it was replaced.
    let mut lock = PgConnection::connect(&database).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK counterfoil.leases").execute(&mut lock).await.unwrap();
    let reloads = |process: &Process| process.log().matches("loading again").count();
    let before = reloads(&frozen);
    hook.release(422);
    frozen.thaw().unwrap();
    eventually("its write is refused", async || reloads(&frozen) > before).await;
    lock.close().await.unwrap();

    site.stage(events(10..=12)).await;
    site.until(json!({ "position": 12 })).await;
    assert!(frozen.terminate().await.unwrap().success());
    assert_has(&site.destination().await, json!({ "failed": 0, "held": 0, "position": 12 }));
    assert_delivered(&hook, 12);
}

#[tokio::test]
async fn a_killed_owner_is_replaced() {
    let (site, hook, mut owner, standby) = mid_batch(&postgres().await).await;
    owner.kill().await.unwrap();
    hook.answer(|_| 200);
    site.until(json!({ "pending": 0, "position": 9, "retries": 0 })).await;
    assert!(owns(&site, &standby).await);
    assert_delivered(&hook, 9);
}

#[tokio::test]
async fn a_stopped_owner_hands_over_without_waiting_for_its_lease() {
    let database = postgres().await;
    let site = Site::with(&relay_config(&database, "trail:"));
    let mut owner = site.start().await;
    eventually("an owner", async || owns(&site, &owner).await).await;
    let standby = site.start().await;
    // With a lease that lasts a day, only a handover can bring a new owner.
    let prolong = "UPDATE counterfoil.leases SET until_us = until_us + 86400000000";
    Postgres::shared().await.psql(&database, prolong).await.unwrap();
    assert!(owner.terminate().await.unwrap().success());
    eventually("the handover", async || owns(&site, &standby).await).await;
}

#[tokio::test]
async fn a_lease_that_is_being_taken_at_the_stop_is_handed_over_too() {
    let (server, database) = (Postgres::shared().await, postgres().await);
    let site = Site::with(&relay_config(&database, "trail:")).migrated().await;
    let slow_taking = "
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NEW; END';
        CREATE TRIGGER dawdle BEFORE UPDATE ON counterfoil.leases
        FOR EACH ROW WHEN (NEW.owner IS NOT NULL) EXECUTE FUNCTION dawdle()";
    server.psql(&database, slow_taking).await.unwrap();
    for _ in 0..5 {
        site.ok("run --until-idle").await;
        // The lock waits for a statement that the stopped relay has left behind.
        let owners = "SELECT owner FROM counterfoil.leases FOR UPDATE";
        assert_eq!(server.psql(&database, owners).await.unwrap(), "");
    }
}

/// Its commands live at UTC+14, with a clock that is `minutes` off.
fn with_clock(config: &str, minutes: i64) -> Site {
    // The wrapper would stand between a signal and the command, so only its library is used.
    let mut faketime = Command::new(find_program("faketime", "faketime").unwrap());
    let library = faketime.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap();
    Site::with(config)
        .env("LD_PRELOAD", str::from_utf8(&library.stdout).unwrap().trim())
        .env("FAKETIME", &format!("{minutes:+}m"))
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("TZ", "<+14>-14")
}

fn minutes_from_now(time: &str) -> i64 {
    let seconds = time.parse::<Timestamp>().unwrap().duration_since(Timestamp::now()).as_secs_f64();
    (seconds / 300.0).round() as i64 * 5
}

#[tokio::test]
async fn clocks_ten_minutes_off_and_utc_plus_14_change_nothing() {
    let (server, database) = (Postgres::shared().await, postgres().await);
    let name = database.rsplit('/').next().unwrap();
    server
        .psql(&database, &format!("ALTER DATABASE {name} SET timezone = 'Etc/GMT-14'"))
        .await
        .unwrap();
    let hook = Hook::start(|id| if id == "e1" { 500 } else { 200 }).await;
    let config = relay_config(&database, &hook.url)
        + "base_delay = '5m'\n[destinations.trail]\nurl = 'trail:'\ntopics = ['audit']";
    let (behind, ahead) = (with_clock(&config, -10), with_clock(&config, 10));

    let mut slow = behind.start().await;
    eventually("an owner", async || owns(&ahead, &slow).await).await;
    let mut fast = ahead.start().await;
    let logged = |process: &Process| minutes_from_now(process.log().split(' ').next().unwrap());
    assert_eq!((logged(&slow), logged(&fast)), (-10, 10));

    ahead.stage(events(1..=6)).await;
    let local = "SELECT counterfoil.stage('t', id => 'e7', occurred_at => '2026-10-01 14:00')";
    server.psql(&database, local).await.unwrap();
    ahead.until(json!({ "pending": 0, "retryable_failure": 1, "held": 1, "position": 7 })).await;
    assert!(owns(&ahead, &slow).await, "the fast clock took a lease that had not run out");
    assert!(ahead.destination().await["oldest_pending_seconds"].as_f64().unwrap() < 300.0);

    // The retry is five minutes away, whichever clock looks at it.
    assert!(slow.terminate().await.unwrap().success());
    eventually("the handover", async || owns(&behind, &fast).await).await;
    behind.stage(events(8..=8)).await;
    behind.until(json!({ "position": 8 })).await;
    let retry = behind.json("outbox show e1").await["deliveries"][0].take();
    assert_eq!(minutes_from_now(retry["next_attempt_at"].as_str().unwrap()), 5);
    assert_eq!(hook.ids(500), ["e1"]);

    // A slow clock sees a fast one's lease run out.
    let mut slow = behind.start().await;
    fast.freeze().unwrap();
    hook.answer(|_| 200);
    behind.ok("outbox retry e1").await;
    eventually("the retry", async || hook.ids(200).contains(&"e4".into())).await;
    eventually("a full trail", async || behind.export().await.len() >= 8).await;
    for process in [&mut fast, &mut slow] {
        assert!(process.terminate().await.unwrap().success());
    }
    for record in ahead.export().await {
        let time = |field: &str| record[field].as_str().unwrap();
        match time("id") {
            "e7" => assert_eq!(time("occurred_at"), "2026-10-01T00:00:00Z"),
            _ => assert_eq!(minutes_from_now(time("occurred_at")), 0),
        }
        assert_eq!(minutes_from_now(time("recorded_at")), 0);
    }
}
