//! Several relays on one database: ownership, takeover, and sharing a SQLite file.

use std::collections::HashSet;
use std::process::Command;

use counterfoil::outbox::Condition;
use counterfoil_testkit::Process;
use tokio::time::sleep;

use super::*;
use crate::support::{App, Running, assert_in_order};

on_both_stores!(
    one_of_several_instances_delivers_and_a_stop_hands_over,
    a_killed_owner_is_replaced,
    a_replaced_owner_cannot_write,
    a_killed_owners_destination_can_be_forgotten,
    one_destination_hangs_and_one_is_misconfigured,
);

async fn one_of_several_instances_delivers_and_a_stop_hands_over(site: Site) {
    let (first, others) = (Script::default(), Script::default());
    let owner = Running::start(instance(&site.url, first.clone()).await);
    let name = status_when(&site, |status| status.owner.is_some()).await.owner;
    site.stage(events(10, 0..10)).await;
    arrival(&first, 100).await;
    let mut standbys = Vec::new();
    for _ in 0..2 {
        standbys.push(Running::start(instance(&site.url, others.clone()).await));
    }
    owner.stop().await;
    // It gave the lease back, so nobody waits for that to run out.
    let held = format!("SELECT count(*) FROM counterfoil.leases WHERE owner = '{}'", name.unwrap());
    assert_eq!(site.number(&held).await, 0);
    site.stage(events(10, 10..20)).await;
    arrival(&others, 100).await;
    for standby in standbys {
        standby.stop().await;
    }
    assert_eq!((first.count(), others.count()), (100, 100), "nothing was sent twice");
    assert_in_order(&[first.accepted(), others.accepted()].concat());
}

async fn a_killed_owner_is_replaced(site: Site) {
    let (unanswered, script) = (Script::default(), Script::default());
    site.stage(events(10, 0..10)).await;
    let owner = Running::start(instance(&site.url, Hanging(unanswered.clone())).await);
    arrival(&unanswered, 1).await;
    let standby = Running::start(instance(&site.url, script.clone()).await);
    owner.kill().await;
    let until_us = site.number("SELECT until_us FROM counterfoil.leases").await;
    assert!(
        until_us - jiff::Timestamp::now().as_microsecond() < 4_000_000,
        "time to replace it in 5 s"
    );
    site.stage([event("new", 1).topic("other")]).await;
    arrival(&script, 100).await;
    standby.stop().await;
    assert_eq!(script.count(), 100);
    assert_in_order(&script.accepted());
}

async fn a_killed_owners_destination_can_be_forgotten(site: Site) {
    let owner = Running::start(site.relay(quick(), Script::default()));
    status_when(&site, |status| status.owner.is_some()).await;
    owner.kill().await;
    eventually("its lease runs out", async || {
        site.outbox.forget("out", None, alice()).await.is_ok()
    })
    .await;
    assert!(site.status("out").await.is_none());
}

async fn a_replaced_owner_cannot_write(site: Site) {
    /// Rejects, once it is let go.
    struct Late(Arc<tokio::sync::Barrier>);
    impl Destination for Late {
        async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
            self.0.wait().await;
            self.0.wait().await;
            vec![Outcome::reject("late"); batch.len()]
        }
    }
    let gate = Arc::new(tokio::sync::Barrier::new(2));
    site.stage([event("a", 1)]).await;
    let owner = Running::start(site.relay(quick(), Late(gate.clone())));
    gate.wait().await;
    // Only the fence tells it: its lease and its cursor are as it left them.
    site.sql("UPDATE counterfoil.destinations SET fence = fence - 1, paused = true").await;
    let _ = tokio::time::timeout(Duration::from_secs(1), gate.wait()).await;
    owner.stop().await;
    assert_eq!(entry(&site, "a:1").await.state, State::Pending);
}

async fn one_destination_hangs_and_one_is_misconfigured(site: Site) {
    let (well, unanswered, wrong) = (Script::default(), Script::default(), Script::default());
    let _ = always(&wrong, Outcome::unavailable("the password is wrong"));
    let brief = Settings { timeout: Duration::from_millis(50), ..quick() };
    let relay = site.relay(quick(), well.clone()).destination("wrong", quick(), wrong).unwrap();
    let relay = relay.destination("slow", brief, Hanging(Script::default())).unwrap();
    let endless = Settings { timeout: HOUR, ..quick() };
    let relay = relay.destination("hung", endless, Hanging(unanswered.clone())).unwrap();
    let relay = Running::start(relay);
    // More than the others can hold in memory.
    site.stage(events(1000, 0..7)).await;
    arrival(&unanswered, 1).await;
    status_when(&site, |status| status.position == 7000).await;
    for (name, cause) in [("wrong", "the password is wrong"), ("slow", "no answer within 50ms")] {
        let is_ill = |status: &DestinationStatus| status.state == Condition::Unavailable;
        let ill = eventually(name, async || site.status(name).await.filter(is_ill)).await;
        assert!(ill.problems[0].contains(cause), "{ill:?}");
        assert_eq!((ill.pending, ill.retries), (7000, 0));
    }
    assert!(site.status("out").await.unwrap().problems.is_empty() && !is_healthy(&site).await);
    relay.stop().await;
    assert_eq!(HashSet::<String>::from_iter(accepted(&well)).len(), 7000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn idle_relays_on_sqlite_write_nothing() {
    let site = Site::sqlite().await;
    let script = answering(&["later:1"], Outcome::Retry { reason: "no".into(), delay: Some(HOUR) });
    // A topic that it no longer takes, and a retry that is far off, are no work.
    site.stage([event("a", 1).topic("old")]).await;
    settle(&site, taking(["old"]), &script).await;
    site.stage([event("a", 2).topic("old"), event("later", 1)]).await;
    let first = Running::start(instance(&site.url, script.clone()).await);
    let second = Running::start(instance(&site.url, script.clone()).await);
    entry_when(&site, "later:1", State::RetryableFailure).await;

    let mut app = site.app().await;
    eventually("nothing is written for longer than any timer", async || {
        let before = app.number("PRAGMA data_version").await;
        sleep(Duration::from_millis(5500)).await;
        app.number("PRAGMA data_version").await == before
    })
    .await;
    assert_eq!(site.status("out").await.unwrap().state, Condition::Running);
    let refusal = site.outbox.forget("out", None, alice()).await.unwrap_err();
    assert!(refusal.to_string().contains("still serves out"), "{refusal}");
    site.stage([event("new", 1).topic("audit")]).await;
    entry_when(&site, "new:1", State::Delivered).await;
    first.stop().await;
    second.stop().await;
}

/// Each process is this test again, which stages and relays.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn several_processes_share_one_sqlite_file() {
    const URL: &str = "COUNTERFOIL_TEST_SHARED_FILE";
    const STEPS: usize = 150;
    if let Ok(url) = std::env::var(URL) {
        let script = Script::default();
        let relay = Running::start(instance(&url, script.clone()).await.retention(Duration::ZERO));
        let mut app = App::connect(&url).await;
        app.sql("PRAGMA busy_timeout = 20000").await.unwrap();
        let data = format!("'\"{}\"'", "x".repeat(50_000));
        for _ in 0..STEPS {
            app.sql("BEGIN IMMEDIATE; SELECT count(*) FROM counterfoil.settings").await.unwrap();
            app.stage(&[("type", "'thing.changed'"), ("data", &data)]).await.unwrap();
            app.sql("COMMIT").await.unwrap();
            sleep(Duration::from_millis(10)).await;
        }
        relay.stop().await;
        return script.accepted().iter().for_each(|message| println!("\naccepted {}", message.id));
    }
    let site = Site::sqlite().await;
    let mut processes = [(); 3].map(|()| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["several_processes_share_one_sqlite_file", "--nocapture"])
            .env(URL, &site.url);
        Process::spawn(command).unwrap()
    });
    let wal = format!("{}-wal", site.url.trim_start_matches("sqlite://"));
    let mut largest_wal = 0;
    eventually("the writers end", async || {
        largest_wal = largest_wal.max(std::fs::metadata(&wal).unwrap().len());
        !processes.iter_mut().any(Process::is_running)
    })
    .await;
    let mut delivered: HashSet<_> =
        site.drain().await.into_iter().map(|message| message.id).collect();
    for log in processes.iter().map(Process::log) {
        assert!(log.contains("1 passed"), "{log}");
        delivered.extend(
            log.lines().filter_map(|line| Some(line.strip_prefix("accepted ")?.to_owned())),
        );
    }
    assert_eq!(delivered.len(), 3 * STEPS);
    // Without checkpoints it would hold all 22 MB of the events.
    assert!(largest_wal <= 16 << 20, "{largest_wal}");
}
