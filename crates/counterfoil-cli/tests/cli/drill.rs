//! `drill`: its figures, and that it leaves nothing behind.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use counterfoil_testkit::{Process, eventually};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

/// A site whose drills keep all their files in the returned folder.
fn site() -> (Site, TempDir) {
    // Under root, PostgreSQL runs as another user.
    let open = Permissions::from_mode(0o755);
    let folder = tempfile::Builder::new().permissions(open).tempdir().unwrap();
    // The user's own config and database are none of the drill's business.
    let site = Site::with("not a config").env("COUNTERFOIL_DATABASE", "sqlite://own.db");
    (site.env("PGSSLMODE", "require").env("TMPDIR", folder.path().to_str().unwrap()), folder)
}

/// The files in `folder`, and the processes that work in it.
fn traces(folder: &Path) -> (usize, usize) {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let places = processes.filter_map(|process| fs::read_link(process.path().join("cwd")).ok());
    (
        fs::read_dir(folder).unwrap().count(),
        places.filter(|place| place.starts_with(folder)).count(),
    )
}

#[tokio::test]
async fn every_scenario_sees_its_failure_and_loses_nothing() {
    let (site, folder) = site();
    let report = site.json("drill").await;
    assert_eq!(report["passed"], true);
    let expected = [
        ("broker-outage", 20),
        ("network-cut", 10),
        ("process-kill", 10),
        ("disk-loss", 20),
        ("load", 6622),
    ];
    for (name, count) in expected {
        let scenarios = report["scenarios"].as_array().unwrap();
        let scenario = scenarios.iter().find(|scenario| scenario["name"] == name).unwrap();
        let figures = json!({
            "committed": count, "stored": count, "missing": 0, "duplicates": 0, "pending": 0,
            "completeness_rate": 1.0, "duplicate_rate": 0.0, "pending_rate": 0.0,
        });
        assert_has(scenario, figures);
        assert!(name == "load" || scenario["pending_seen"] == count, "{scenario}");
        assert!(scenario["recovery_seconds"].as_f64().unwrap() > 0.0);
    }
    assert_eq!(traces(folder.path()), (0, 0));
    assert!(!site.path("own.db").exists());
}

#[tokio::test]
async fn one_scenario_is_printed_as_a_table() {
    let (site, _folder) = site();
    let table = site.ok("drill network-cut").await;
    assert_mentions(&table, &["PENDING SEEN", "network-cut", "100.00%", "passed"]);
    assert!(!table.contains("load"));
}

#[tokio::test]
async fn ctrl_c_leaves_nothing_behind() {
    let (site, folder) = site();
    let mut drill = Process::spawn(site.command("drill load")).unwrap();
    // Two folders for each server, one for the configs, and one for each of the four processes.
    eventually("the broker and the relays", async || traces(folder.path()).0 >= 9).await;
    assert!(traces(folder.path()).1 > 0);
    assert_eq!(drill.interrupt().await.unwrap().code(), Some(1));
    assert_mentions(&drill.log(), &["interrupted"]);
    assert_eq!(traces(folder.path()).0, 0);
    eventually("no process is left", async || traces(folder.path()).1 == 0).await;
}

#[tokio::test]
async fn a_missing_server_is_named() {
    let (site, folder) = site();
    let site = site.env("COUNTERFOIL_PG_BIN", folder.path().to_str().unwrap());
    site.run("drill").await.refused(1, &["initdb", "install"]);
    assert_eq!(traces(folder.path()), (0, 0));
}
