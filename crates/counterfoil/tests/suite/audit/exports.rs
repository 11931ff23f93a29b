//! Proofs, exports and bundles, checked with no database.

use counterfoil::ErrorKind;
use counterfoil::trail::{ConsistencyProof, InclusionProof, verify_file};
use serde_json::{Value, json};

use super::*;

on_both_stores!(
    proofs_hold_for_every_shape_of_tree,
    an_export_verifies_offline_and_no_change_to_it_does,
    a_filtered_bundle_proves_inclusion_and_says_so,
    an_erasure_during_an_export_is_exported_with_it,
);

async fn proofs_hold_for_every_shape_of_tree(site: Site) {
    let (key, mut size, mut checkpoints) = (SigningKey::generate(None).unwrap(), 0, Vec::new());
    let (trail, keys) = (Trail::new(&site.database), key.verifier_keys());
    for grown in [0, 1, 2, 63, 64, 65, 128, 191, 256, 333] {
        fill(&site, size..grown).await;
        checkpoints.push(trail.signer_with(key.clone()).sign().await.unwrap());
        size = grown;
    }
    for (place, new) in checkpoints.iter().enumerate() {
        for old in &checkpoints[..=place] {
            let text = trail.prove_consistency(old, new).await.unwrap().to_string();
            text.parse::<ConsistencyProof>().unwrap().verify(old, &keys).unwrap();
            assert!(verify_lines(&[text], &trust(old, &key)).proved.is_some());
        }
        let bundle = lines(trail.bundle(&Query::default(), new).await.unwrap()).await;
        let report = verify_file(bundle.join("\n").as_bytes(), &trust(new, &key));
        assert_eq!(
            report.ok().map(|report| report.signed),
            Some(new.size()).filter(|size| *size > 0)
        );
        assert_eq!(trail.prove(new.size(), new).await.unwrap_err().kind(), ErrorKind::NotFound);
    }

    let text = trail.prove(70, &checkpoints[9]).await.unwrap().to_string();
    text.parse::<InclusionProof>().unwrap().verify(&keys).unwrap();
    let outside = Trust { keys, ..Trust::default() };
    assert!(
        verify_lines(std::slice::from_ref(&text), &outside)
            .proved
            .unwrap()
            .contains("e70 from tasks is record 70")
    );
    for (from, to) in [
        ("index 70", "index 71"),
        ("index 70", "index 070"),
        ("\n333\n", "\n334\n"),
        ("extra A", "extra B"),
    ] {
        let report = verify_lines(&[text.replace(from, to)], &outside);
        assert!(!report.intact && report.proved.is_none(), "{to}");
    }
    let stranger = SigningKey::generate(Some(checkpoints[9].origin())).unwrap();
    assert_finds(
        &verify_lines(&[text], &trust(&checkpoints[9], &stranger)),
        None,
        "not signed by the given key",
    );
}

async fn an_export_verifies_offline_and_no_change_to_it_does(site: Site) {
    let trail = fill(&site, 0..6).await;
    let odd = ["null", " [1,\r\n2] ", "1e400", r#""\ud800""#]
        .map(|data| Ok(Message::new("tasks", Event::new("t").data(data))));
    trail.append(odd).await.unwrap();
    trail.erase(&by_id("e2"), "dpo", "request").await.unwrap();
    let (outside, genuine) = (sign(&trail).await, export(&trail).await);
    let report = verify_lines(&genuine, &outside);
    assert!(report.intact && report.unchecked.is_empty(), "{report:?}");
    assert_eq!((report.records, report.erased, report.signed), (11, 1, 11));
    assert_eq!(report.root, verify(&trail, &outside).await.root);

    let with = |index: usize, line: String| {
        let mut lines = genuine.clone();
        assert_ne!(std::mem::replace(&mut lines[index], line), lines[index]);
        verify_lines(&lines, &outside)
    };
    // Line 3 has a payload in base64, which writing the line again leaves as it is.
    let line: Value = serde_json::from_str(&genuine[3]).unwrap();
    assert!(with(3, line.to_string()).intact);
    for (field, value) in
        line.as_object().unwrap().iter().chain([(&"approved".to_owned(), &Value::Null)])
    {
        let mut changed = line.clone();
        changed[field] = match value {
            Value::String(time) if field.ends_with("_at") => json!(time.replacen('2', "1", 1)),
            Value::String(text) => json!(format!("AAAA{text}")),
            Value::Object(_) => json!({ "region": "us" }),
            _ => json!(10),
        };
        assert_eq!(with(3, changed.to_string()).first_bad, Some(3), "{field}");
    }
    assert_eq!(with(0, genuine[0].replace("0.123456789", "0.1234567890")).first_bad, Some(0));
    assert_eq!(with(0, genuine[0].replace(".123456Z", ".1234561Z")).first_bad, Some(0));
    assert_eq!(
        with(2, genuine[2].replace("\"actor\":null", "\"actor\":\"eve\"")).first_bad,
        Some(2)
    );
    assert_eq!(with(6, genuine[6].replace("\"data\":null,", "")).first_bad, Some(6));
    assert_eq!(with(7, genuine[7].replace("2]", "3]")).first_bad, Some(7));
    assert_finds(&with(4, String::new()), Some(4), "record 4 is missing");
    assert_finds(&with(4, genuine[4][..50].into()), Some(4), "malformed, on line 5");
    assert_finds(&with(4, genuine[3].clone()), Some(3), "comes twice");
    assert_finds(&verify_lines(&[], &outside), Some(0), "records 0 to 10 are missing");
    assert_finds(&with(10, String::new()), Some(10), "record 10 is missing");
    assert_finds(
        &verify_lines(&genuine[..10], &Trust::default()),
        Some(2),
        "no record of an erasure",
    );

    let cut = verify_lines(&genuine[..2], &Trust::default());
    assert!(cut.intact && cut.unchecked[0].contains("cut from the end"), "{cut:?}");
}

async fn a_filtered_bundle_proves_inclusion_and_says_so(site: Site) {
    let trail = fill(&site, 0..700).await;
    trail.erase(&by_id("e5"), "dpo", "request").await.unwrap();
    fill(&site, 700..710).await;
    let outside = sign(&trail).await;
    let checkpoint = &outside.checkpoints[0];
    let moved = Query { r#type: Some("task.moved".into()), ..Query::default() };
    for (query, records) in [(by_actor("bob"), 237), (by_id("e5"), 2), (moved, 711)] {
        let bundle = lines(trail.bundle(&query, checkpoint).await.unwrap()).await;
        let report = verify_lines(&bundle, &outside);
        assert!(report.intact && bundle[0].contains("inclusion, not completeness"), "{report:?}");
        assert!(report.unchecked[0].contains("inclusion, not completeness"));
        assert_eq!((report.records, report.signed), (records, records));
    }

    let mut bundle = lines(trail.bundle(&by_actor("bob"), checkpoint).await.unwrap()).await;
    let earlier = vec![checkpoint.to_string().replace("\n711\n", "\n9\n").parse().unwrap()];
    assert_finds(
        &verify_lines(&bundle, &Trust { checkpoints: earlier, keys: Vec::new() }),
        None,
        "give a verifier key",
    );
    bundle[2] = bundle[2].replace("\"index\":4,", "\"index\":5,");
    assert_finds(&verify_lines(&bundle, &outside), Some(5), "no proof that leads");
    let mut whole = lines(trail.bundle(&Query::default(), checkpoint).await.unwrap()).await;
    whole.pop();
    assert_finds(&verify_lines(&whole, &Trust::default()), Some(710), "record 710 is missing");
    let plain = verify_lines(&lines(trail.export(&by_actor("bob")).await.unwrap()).await, &outside);
    assert!(!plain.intact && plain.unchecked[0].contains("--proofs"), "{plain:?}");

    trail.erase(&by_id("e4"), "dpo", "request").await.unwrap();
    let late = trail.bundle(&by_id("e4"), checkpoint).await.unwrap().next().await.unwrap_err();
    assert!(late.to_string().contains("erased after the checkpoint"));
}

async fn an_erasure_during_an_export_is_exported_with_it(site: Site) {
    let trail = fill(&site, 0..5).await;
    let (outside, export) = (sign(&trail).await, trail.export(&Query::default()).await.unwrap());
    trail.erase(&by_id("e1"), "dpo", "request").await.unwrap();
    let report = verify_lines(&lines(export).await, &outside);
    assert!(report.intact && report.records == 6, "{report:?}");
    assert!(report.unchecked[1].contains("erasures are genuine"), "{report:?}");
}
