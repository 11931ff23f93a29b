//! Code that shares nothing with Counterfoil reads what it prints. scripts/all/trail.sh sets that code up.

#[allow(dead_code)]
#[path = "../cli/support.rs"]
mod support;

use std::process::Command;

use serde_json::json;
use support::{Site, assert_mentions, events};

const VERIFIER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/verify_export.py");

/// What a program printed, as an error if it failed.
fn outside(site: &Site, program: &str, args: &[&str]) -> Result<String, String> {
    let output =
        Command::new(program).args(args).current_dir(site.path("")).output().expect(program);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

async fn grow(site: &Site, from: u32, to: u32) {
    site.stage(events(from..=to)).await;
    site.ok("run --until-idle").await;
    site.write(&to.to_string(), site.ok("trail checkpoint").await);
}

#[tokio::test]
async fn the_python_verifier_accepts_an_export_and_no_change_to_it() {
    let site = Site::empty().migrated().await;
    let odd = r#"{"type":"é😀","actor":"a\u2028\"b","headers":{"z":"","é":"1","Z":"2"},"data":{"b": 1.50,"a":1e400}}
        {"type":"t","entity":"","data":null,"occurred_at":"0001-01-01T00:00:00.000001Z"}
        {"type":"t","bytes":"IFsxLAoyXQ==","content_type":"application/json"}
        {"type":"t","bytes":"/wA=","occurred_at":"1969-12-31T23:59:59.5Z"}"#;
    site.feed("stage", odd).await.ok();
    grow(&site, 1, 70).await;
    site.ok("trail erase --entity task/1 --reason request").await;
    site.ok("trail key --rotate").await;
    site.write("checkpoint", site.ok("trail checkpoint").await);
    let (export, keys) = (site.ok("trail export").await, site.ok("trail key").await);
    let check = |export: &str, key| {
        site.write("export", export);
        outside(&site, "python3", &[VERIFIER, "export", "checkpoint", key])
    };
    for key in keys.lines() {
        assert_mentions(&check(&export, key).unwrap(), &["75 records are as signed"]);
    }
    let key = keys.lines().next().unwrap();
    let without_last = &export[..=export.trim_end().rfind('\n').unwrap()];
    for (changed, words) in [
        (&*export.replace("1.50", "1.5"), "record 0: its content was altered"),
        (&export.replace("\"e9\"", "\"e90\""), "record 12: its fields were altered"),
        (&export.replace("[1, 2]", "[1, 3]"), "record 2: its data is not"),
        (without_last, "record 4: no erasure names it"),
        ("", "record 0: it is missing"),
    ] {
        assert_mentions(&check(changed, key).unwrap_err(), &[words]);
    }
    let stranger = site.json("trail key --generate").await["key"].take();
    assert_mentions(
        &check(&export, stranger.as_str().unwrap()).unwrap_err(),
        &["not signed by that key"],
    );
}

#[tokio::test]
async fn go_accepts_the_notes_and_proofs_and_signs_alike() {
    let site = Site::empty().migrated().await;
    let sizes = [1, 2, 7, 64, 128, 333];
    for (before, size) in [0].into_iter().chain(sizes).zip(sizes) {
        grow(&site, before + 1, size).await;
    }
    let key = site.ok("trail key").await;
    let go = |task: &str, proof: &str, old: &str| {
        site.write("proof", proof);
        outside(&site, "sumdb-check", &[key.trim(), task, "proof", old])
    };
    for new in sizes {
        for old in sizes.into_iter().filter(|&old| old <= new) {
            let proof = site.ok(&format!("trail prove --from {old} --checkpoint {new}")).await;
            go("consistency", &proof, &old.to_string()).unwrap();
            let proof =
                site.ok(&format!("trail prove --index {} --checkpoint {new}", old - 1)).await;
            go("inclusion", &proof, "").unwrap();
        }
    }
    go("inclusion", &site.ok("trail prove e5").await.replace("index 4", "index 5"), "")
        .unwrap_err();
    go("consistency", &site.ok("trail prove --from 7").await, "2").unwrap_err();

    let secret = std::fs::read_to_string(site.path("counterfoil.key")).unwrap();
    let theirs = outside(&site, "sumdb-check", &[secret.trim(), "sign", "333"]).unwrap();
    assert_eq!(json!(theirs), site.json("trail checkpoint").await["note"]);
}
