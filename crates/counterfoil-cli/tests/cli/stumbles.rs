//! A new user's likely mistakes are each met with their cause.

use counterfoil_testkit::{Postgres, eventually, free_port};

use crate::hook::Hook;
use crate::roles::{as_login, logins};
use crate::support::*;

#[tokio::test]
async fn a_relay_that_may_not_name_the_source_is_told_who_may() {
    let url = postgres().await;
    let [relay] = logins(&url, ["relay"]).await;
    Site::empty().ok(&format!("migrate --database {url} --grant {relay}=relay")).await;
    let config = relay_config(&as_login(&url, &relay), "trail:");
    let site = Site::with(&format!("source = 'orders'\n{config}"));
    site.run("run --until-idle").await.refused(2, &["`source`", "the schema's owner"]);
    site.ok(&format!("migrate --database {url}")).await;
    site.ok("run --until-idle").await;
    assert_eq!(site.status().await["source"], "orders");
}

#[tokio::test]
async fn a_reader_beside_the_key_takes_the_signers_checkpoint() {
    let url = postgres().await;
    let [reader] = logins(&url, ["reader"]).await;
    let site = Site::with(&(relay_config(&url, "trail:") + "[trail]\ncheckpoint_every = '1h'"));
    site.ok(&format!("migrate --grant {reader}=reader")).await;
    site.ok("trail checkpoint").await;
    let _run = site.start().await;
    site.stage(events(1..=2)).await;
    eventually("two records", async || site.export().await.len() == 2).await;

    let export = format!("trail export --proofs --database {}", as_login(&url, &reader));
    let sign_once_refused = async {
        let server = Postgres::shared().await;
        let is_refused = async || server.log().contains("permission denied for table bookmarks");
        eventually("the reader's attempt", is_refused).await;
        site.ok("trail checkpoint").await;
        std::future::pending().await
    };
    let bundle: String = tokio::select! {
        bundle = site.ok(&export) => bundle,
        never = sign_once_refused => never,
    };
    assert_eq!(bundle.lines().count(), 3);
}

#[tokio::test]
async fn finding_nothing_is_explained() {
    let site = Site::empty().migrated().await;
    site.stage(events(1..=2)).await;
    assert_mentions(&site.run("trail search").await.err, &["2 undelivered", "counterfoil run"]);
    site.ok("run --until-idle").await;
    assert_eq!(site.run("trail search --actor nobody").await.err, "");
    assert_eq!(site.run("trail export --proofs --actor nobody").await.err, "No record matches.\n");
}

#[tokio::test]
async fn a_wrong_webhook_path_shows_in_the_log() {
    let hook = Hook::start(|_| 404).await;
    let site = Site::with(&relay_config("sqlite://app.db", &hook.url)).migrated().await;
    site.stage(events(1..=1)).await;
    let mut run = site.start().await;
    run.wait_for_log("will be tried again").await.unwrap();
    assert_mentions(&run.log(), &["404 Not Found"]);
}

#[tokio::test]
async fn a_trail_that_is_fed_over_http_does_not_warn() {
    let http = format!("[http]\nlisten = '127.0.0.1:{}'", free_port().unwrap());
    let site = Site::with(&format!("[trail]\ndatabase = 'sqlite://audit.db'\n{http}"));
    let log = site.start().await.log();
    assert!(!log.contains("delivers nothing"), "{log}");
}
