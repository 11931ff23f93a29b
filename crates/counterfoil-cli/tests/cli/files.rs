//! The files that people hand in, as editors and Windows save them, and far too large.

use counterfoil_testkit::free_port;
use serde_json::{Value, json};

use crate::support::*;

/// Each file, and a command that reads it as `given`.
const READERS: [(&str, &str); 10] = [
    ("export", "verify given --key key --checkpoint note"),
    ("bundle", "verify given --key key"),
    ("proof", "verify given --key key"),
    ("note", "verify export --key key --checkpoint given"),
    ("note.json", "verify export --key key --checkpoint given"),
    ("indented.json", "verify export --key key --checkpoint given"),
    ("key", "verify bundle --key given"),
    ("counterfoil.key", "verify bundle --key given"),
    ("counterfoil.key", "trail key --config with-key.toml"),
    ("with-secret.toml", "trail key --config given"),
];

async fn site_with_files() -> Site {
    let site = Site::empty().migrated().await;
    site.stage(events(1..=2).chain([json!({ "type": "t", "actor": "Zoë" })])).await;
    site.ok("run --until-idle").await;
    for (name, command) in [
        ("export", "trail export"),
        ("bundle", "trail export --proofs"),
        ("proof", "trail prove e2"),
        ("proof.json", "trail prove e2 --json"),
        ("note", "trail checkpoint"),
        ("note.json", "trail checkpoint --json"),
        ("key", "trail key"),
    ] {
        site.write(name, site.ok(command).await);
    }
    let note: Value = serde_json::from_str(&text(&site, "note.json")).unwrap();
    site.write("indented.json", format!("{note:#}"));
    site.write("url", "\u{feff}\r\nsqlite://counterfoil.db \r\n");
    site.write("with-secret.toml", "database = '${file:url}'\n[trail]\n");
    site.write("with-key.toml", "[trail]\nsigning_key = 'given'\n");
    site
}

fn text(site: &Site, name: &str) -> String {
    std::fs::read_to_string(site.path(name)).unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn what_an_editor_adds_changes_nothing_and_another_encoding_is_named() {
    let site = site_with_files().await;
    for (name, command) in READERS {
        let clean = text(&site, name);
        site.write("given", &clean);
        let expected = site.ok(command).await;
        for saved in [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            format!("\n{}\n\n", clean.replace('\n', " \n")),
            clean.trim_end().to_owned(),
        ] {
            site.write("given", &saved);
            assert_eq!(site.ok(command).await, expected, "{saved:?}");
        }
        site.write("given", utf16(&clean));
        site.run(command).await.refused(2, &["save it as UTF-8"]);
    }
    site.write("given", text(&site, "note").replace('\u{2014}', "ΓÇö"));
    site.run("verify export --checkpoint given").await.refused(2, &["encoding"]);
    site.write("given", utf16("{}"));
    site.run("verify --receipt given").await.refused(2, &["UTF-8"]);
    site.write("given", "\u{feff}{}");
    site.run("verify --receipt given").await.refused(1, &["schemaVersion"]);
}

#[tokio::test]
async fn a_file_of_another_kind_is_neither_unaltered_nor_tampered_with() {
    let site = site_with_files().await;
    for other in ["note", "key", "proof.json"] {
        site.run(&format!("verify {other}")).await.refused(2, &["trail export", "line 1"]);
    }
    site.feed("verify - --key key", "\n").await.refused(2, &["empty"]);
    assert_eq!(site.run("verify - --checkpoint note").await.code, Some(1));
    site.run("verify bundle --key absent").await.refused(2, &["names no file"]);
}

#[tokio::test]
async fn a_huge_file_is_refused_at_its_limit() {
    let site = site_with_files().await;
    // It is sparse, so it takes no room.
    std::fs::File::create(site.path("given")).unwrap().set_len(64 << 30).unwrap();
    for (_, command) in &READERS[2..] {
        site.run(command).await.refused(2, &["over the limit of", "MiB"]);
    }
    site.run("stage given").await.refused(1, &["line 1", "8 MiB"]);
    let endless = format!("{{\"a\": \"{}", "x".repeat(5 << 20));
    site.feed("verify --receipt -", endless).await.refused(2, &["4 MiB"]);

    site.write("given", "#".repeat(4 << 20));
    site.ok("outbox list --config given").await;
    site.write("given", "#".repeat((4 << 20) + 1));
    site.run("outbox list --config given").await.refused(2, &["4 MiB"]);
}

#[tokio::test]
async fn run_does_not_start_with_a_file_that_no_connection_could_use() {
    let port = free_port().unwrap();
    let to = |scheme| relay_config("sqlite://app.db", &format!("{scheme}://127.0.0.1:{port}"));
    let input = trail_config("sqlite://app.db", &format!("tls://127.0.0.1:{port}"));
    for (config, setting) in [
        (to("tls"), "tls.ca"),
        (to("rediss"), "tls.ca"),
        (to("https"), "tls.ca"),
        (to("nats"), "credentials"),
        (input, "tls.ca"),
    ] {
        let site = Site::with(&format!("{config}{setting} = 'given'"));
        site.run("run").await.refused(2, &["cannot read given", setting]);
        let pem = "-----BEGIN CERTIFICATE-----\n";
        site.write("given", utf16(pem));
        site.run("run").await.refused(2, &["UTF-8", setting]);
        if setting == "tls.ca" {
            site.write("given", format!("\u{feff}{pem}"));
            site.run("run").await.refused(2, &["byte order mark", setting]);
        }
    }
}

#[tokio::test]
async fn without_a_config_only_the_databases_own_destinations_count() {
    for database in both_stores().await {
        let site = Site::with(&relay_config(&database, "file:out.jsonl")).migrated().await;
        site.stage(events(1..=2)).await;
        site.ok("run --until-idle").await;
        std::fs::remove_file(site.path("counterfoil.toml")).unwrap();
        let site = site.env("COUNTERFOIL_DATABASE", &database);
        let status = site.status().await;
        assert_eq!(column(status["destinations"].as_array().unwrap(), "name"), json!(["audit"]));
        assert_eq!(status["healthy"], true);
        assert!(!site.run("doctor").await.out.contains("outbox forget"));
    }
}
