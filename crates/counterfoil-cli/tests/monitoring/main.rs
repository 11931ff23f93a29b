//! The alert rules, the dashboard and their pages, against what a process really serves. It needs `promtool`.

#[allow(dead_code)]
#[path = "../cli/scrape.rs"]
mod scrape;
#[allow(dead_code)]
#[path = "../cli/support.rs"]
mod support;

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;

use counterfoil_testkit::{Postgres, Redis};
use scrape::Target;
use serde_json::{Value, json};
use support::{Site, events, postgres, relay_config};

const ALERTS: &str = include_str!("../../../../deploy/prometheus/alerts.yml");
const ALERT_TESTS: &str = include_str!("../../../../deploy/prometheus/alerts.test.yml");
const DASHBOARD: &str = include_str!("../../../../deploy/grafana/dashboard.json");
const MONITORING: &str = include_str!("../../../../docs/monitoring.md");
const RUNBOOK: &str = include_str!("../../../../docs/runbook.md");

fn promtool(command: impl FnOnce(&mut Command) -> &mut Command) {
    let output = command(&mut Command::new("promtool")).output().expect("promtool");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

/// The words in `text` that start so.
fn names<'a>(text: &'a str, start: &str) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.len() > start.len() && word.starts_with(start)).collect()
}

#[tokio::test]
async fn all_that_is_named_is_served_and_all_that_is_served_is_documented() {
    let (database, redis) = (postgres().await, Redis::start().await.unwrap());
    let target = Target::new();
    let config = relay_config(&database, &redis.url())
        + &format!("confirm = 'trail:'\n[trail.inputs.all]\nurl = '{}'", redis.url());
    let site = Site::with(&(config + &target.config())).migrated().await;
    let consumer = "INSERT INTO counterfoil.consumers (name) VALUES ('warehouse')";
    Postgres::shared().await.psql(&database, consumer).await.unwrap();
    site.stage(events(1..=3)).await;
    site.ok("run --until-idle").await;
    let _run = site.start().await;
    let page = target.scrape().await.0;

    site.write("metrics", &page);
    let input = File::open(site.path("metrics")).unwrap();
    promtool(|command| command.args(["check", "metrics"]).stdin(input));
    let served = names(&page, "counterfoil_");
    for text in [ALERTS, ALERT_TESTS, DASHBOARD, MONITORING, RUNBOOK] {
        let named = names(text, "counterfoil_");
        assert_eq!(Vec::from_iter(named.difference(&served)), [] as [&&str; 0]);
    }
    for family in page.lines().filter_map(|line| line.strip_prefix("# TYPE counterfoil_")) {
        let (name, _) = family.split_once(' ').unwrap();
        assert!(MONITORING.contains(&format!("`{name}`")), "{name} is not documented");
    }
}

#[test]
fn each_alert_has_a_test_and_a_row_in_the_runbook() {
    let alerts = names(ALERTS, "Counterfoil");
    assert!(!alerts.is_empty());
    assert_eq!(alerts, names(ALERT_TESTS, "Counterfoil"));
    assert_eq!(alerts, names(RUNBOOK, "Counterfoil"));
}

#[test]
fn each_query_of_the_dashboard_parses() {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let rules = queries.enumerate().map(|(index, query)| {
        let expr = query["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        json!({ "record": format!("query_{index}"), "expr": expr })
    });
    let rules: Vec<_> = rules.collect();
    assert_eq!(rules.len(), DASHBOARD.matches("\"expr\"").count());
    let site = Site::empty();
    // JSON is YAML.
    site.write("rules", json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string());
    promtool(|command| command.args(["check", "rules"]).arg(site.path("rules")));
}
