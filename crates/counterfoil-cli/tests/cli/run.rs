//! `run`: from the outbox over JetStream to the trail, and its starts and stops.

use std::collections::BTreeSet;

use counterfoil_testkit::workload::{self, SERVICES};
use counterfoil_testkit::{Nats, Postgres, Process, Proxy, eventually};
use futures_util::future::join_all;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn workflows_of_three_services_reach_a_trail_with_two_processes_once() {
    let nats = Nats::start().await.unwrap();
    let trail = Site::with(&trail_config(&postgres().await, &nats.url()));
    // Both migrate the new database at once.
    let readers = join_all([trail.start(), trail.start()]).await;

    let steps: Vec<_> = (1..=946).flat_map(workload::workflow).collect();
    let services = SERVICES.iter().enumerate().map(async |(service, name)| {
        let config = relay_config(&postgres().await, &nats.url());
        let site = Site::with(&format!("source = '{name}'\n{config}")).migrated().await;
        let own = steps.iter().filter(|step| step.service == service);
        site.stage(own.map(|step| json!({ "type": step.r#type, "entity": step.entity }))).await;
        site.ok("run --until-idle").await;
        assert_has(&site.destination().await, json!({ "pending": 0, "problems": [] }));
    });
    join_all(services).await;
    trail.ok("run --until-idle").await;
    for mut reader in readers {
        assert!(reader.terminate().await.unwrap().success());
    }

    let records = trail.export().await;
    assert_eq!(records.len(), 6622);
    let stored = records.iter().map(|r| json!([r["source"], r["type"], r["entity"]]).to_string());
    let owed = steps.iter().map(|s| json!([SERVICES[s.service], s.r#type, s.entity]).to_string());
    assert!(stored.collect::<BTreeSet<_>>() == owed.collect());
    assert_has(&trail.status().await, json!({ "healthy": true, "destinations": [] }));
    assert!(!trail.path("counterfoil.db").exists());
    trail.run("outbox list").await.refused(2, &["only a trail"]);
}

#[tokio::test]
async fn a_broker_that_is_down_at_the_start_is_waited_for() {
    let mut nats = Nats::stopped().unwrap();
    let config = relay_config("sqlite://app.db", &nats.url())
        + "max_attempts = 1\n"
        + &trail_config("sqlite://audit.db", &nats.url());
    let site = Site::with(&config).migrated().await;
    site.stage(events(1..=5)).await;
    let mut run = Process::spawn(site.command("run --until-idle")).unwrap();
    site.until(json!({ "state": "unavailable", "pending": 5, "retries": 0 })).await;
    assert_eq!(site.status().await["healthy"], false);
    assert!(run.is_running());

    nats.start_again().await.unwrap();
    assert!(run.wait().await.unwrap().success(), "{}", run.log());
    assert_eq!(site.export().await.len(), 5);
    assert_eq!(site.status().await["healthy"], true);
}

#[tokio::test]
async fn sigint_and_sigterm_stop_cleanly() {
    let site = Site::with(&relay_config(&postgres().await, "trail:"));
    for n in 1..=2 {
        let mut run = site.start().await;
        site.stage(events(n..=n)).await;
        site.until(json!({ "state": "running", "position": n })).await;
        let status = if n == 1 { run.interrupt().await } else { run.terminate().await };
        assert!(status.unwrap().success());
        assert_mentions(&run.log(), &["stopped"]);
        assert_has(&site.destination().await, json!({ "state": "stopped", "owner": null }));
    }
}

#[tokio::test]
async fn a_stop_ends_while_the_database_is_silent() {
    let proxy = Proxy::start(Postgres::shared().await.port()).await.unwrap();
    let site = Site::with(&relay_config(&proxy.url(&postgres().await), "trail:"));
    let mut run = site.start().await;
    site.until(json!({ "state": "running" })).await;
    proxy.silence();
    run.wait_for_log("trying again").await.unwrap();
    assert!(run.terminate().await.unwrap().success(), "{}", run.log());
}

#[tokio::test]
async fn an_input_keeps_other_sources_out_of_the_trail() {
    let nats = Nats::start().await.unwrap();
    let config = relay_config("sqlite://app.db", &nats.url())
        + &trail_config("sqlite://audit.db", &nats.url());
    let site = Site::with(&format!("source = 'forms'\n{config}sources = ['tasks']"));
    let run = site.start().await;
    site.stage(events(1..=1)).await;
    eventually("a bad message", async || site.status().await["healthy"] == false).await;
    assert_has(&site.status().await["trail"], json!({ "size": 0, "bad_messages": 1 }));
    drop(run);
}

#[tokio::test]
async fn a_config_without_destinations_is_pointed_out() {
    assert_mentions(&Site::with("").run("run --until-idle").await.err, &["delivers nothing"]);
}

#[tokio::test]
async fn the_log_is_json_when_asked() {
    let ran = Site::empty().run("run --until-idle --json").await;
    assert_eq!(json_lines(&ran.err).last().unwrap()["fields"]["message"], "stopped");
    assert_eq!(ran.ok(), "");
}

#[tokio::test]
async fn a_trail_whose_database_is_down_at_the_start_stops_no_other_destination() {
    let proxy = counterfoil_testkit::Postgres::shared().await.port();
    let proxy = counterfoil_testkit::Proxy::start(proxy).await.unwrap();
    let site = Site::with(&relay_config("sqlite://app.db", "file:out.jsonl")).migrated().await;
    site.stage(events(1..=3)).await;
    let trail = format!(
        "[destinations.trail]\nurl = 'trail:'\ntopics = ['audit']\n[trail]\ndatabase = '{}'",
        proxy.url(&postgres().await)
    );
    site.write("counterfoil.toml", relay_config("sqlite://app.db", "file:out.jsonl") + &trail);
    proxy.cut();

    let _relay = site.start().await;
    site.until(json!({ "name": "audit", "position": 3 })).await;
    let status = site.status().await;
    assert_eq!(status["healthy"], false);
    assert_mentions(status["trail"]["problems"][0].as_str().unwrap(), &["cannot connect"]);
    proxy.heal().await.unwrap();
    let is_signed = async || site.run("status --json").await.out.contains(r#""signed":3"#);
    counterfoil_testkit::eventually("the trail", is_signed).await;
}

#[tokio::test]
async fn an_empty_list_of_tenants_does_not_mean_all() {
    let site = Site::with(&(relay_config("sqlite://app.db", "file:out.jsonl") + "tenants = []"));
    site.run("run --until-idle").await.refused(2, &["line 5", "tenants", "empty"]);
}
