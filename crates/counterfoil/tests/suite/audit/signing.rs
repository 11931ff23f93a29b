//! Checkpoints: who may sign, what is never signed, rotation, and witnesses.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use counterfoil::ErrorKind;
use counterfoil::relay::Settings;
use counterfoil::trail::CHECKPOINT_TOPIC;
use counterfoil_testkit::eventually;
use futures_util::future::join_all;

use super::*;
use crate::support::{Running, Script};

on_both_stores!(
    a_key_is_made_only_for_a_trail_that_was_never_signed,
    replicas_sign_one_history,
    a_fork_is_never_signed_and_stops_every_replica,
    keys_rotate_while_replicas_sign,
    it_signs_where_it_can_write_no_file,
    checkpoints_reach_a_witness_and_do_not_feed_themselves,
);

async fn a_key_is_made_only_for_a_trail_that_was_never_signed(site: Site) {
    let (trail, folder) = (Trail::new(&site.database), tempfile::tempdir().unwrap());
    let file = folder.path().join("counterfoil.key");
    let signers = [(); 4].map(|()| trail.signer(&file));
    let first = join_all(signers.iter().map(|signer| signer.sign()))
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect::<Vec<_>>();
    assert!(first.iter().all(|checkpoint| checkpoint.size() == 0 && *checkpoint == first[0]));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let secret = std::fs::read_to_string(&file).unwrap();
    let key: SigningKey = secret.parse().unwrap();
    assert!(!format!("{key:?}").contains(&secret.trim()[secret.len() - 20..]));

    fill(&site, 0..3).await;
    let elsewhere = trail.signer(folder.path().join("other.key"));
    assert!(elsewhere.sign().await.unwrap_err().to_string().contains("its key is not at"));
    assert!(!folder.path().join("other.key").exists());
    let stranger = trail.signer_with(SigningKey::generate(Some(first[0].origin())).unwrap());
    assert!(stranger.sign().await.unwrap_err().to_string().contains("signed by another key"));

    // After a loss, going on with a new key is on record.
    let anew = elsewhere.start_over("ops", "the key was lost").await.unwrap();
    let record = trail.record(3).await.unwrap().event;
    assert_eq!(
        (&*record.r#type, record.actor.as_deref()),
        ("counterfoil.signing.restarted", Some("ops"))
    );
    assert_eq!((anew.size(), elsewhere.sign().await.unwrap()), (4, anew));
    let report = verify(&trail, &Trust { keys: key.verifier_keys(), ..Trust::default() }).await;
    assert_finds(&report, None, "not signed by the given key");
}

async fn replicas_sign_one_history(site: Site) {
    let (trail, key) = (Trail::new(&site.database), SigningKey::generate(None).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let replicas = (0..4).map(|replica| {
        let signer = trail
            .signer_with(key.clone())
            .last_checkpoint(folder.path().join(format!("{}", replica / 2)));
        let site = &site;
        async move {
            let mut signed = Vec::new();
            for first in (replica * 100..).step_by(9).take(5) {
                fill(site, first..first + 9).await;
                signed.push(signer.sign().await.unwrap());
            }
            signed
        }
    });
    let checkpoints = join_all(replicas).await.concat();
    let latest = trail.checkpoint().await.unwrap().unwrap();
    for old in &checkpoints {
        trail
            .prove_consistency(old, &latest)
            .await
            .unwrap()
            .verify(old, &key.verifier_keys())
            .unwrap();
    }
    let report = assert_intact(&trail, &Trust { checkpoints, keys: key.verifier_keys() }).await;
    assert!(report.signed == 180 && report.unchecked.is_empty(), "{report:?}");
    assert_eq!(trail.status().await.unwrap().signed, Some(180));
}

async fn a_fork_is_never_signed_and_stops_every_replica(site: Site) {
    let (trail, folder) = (fill(&site, 0..10).await, tempfile::tempdir().unwrap());
    let key = SigningKey::generate(None).unwrap();
    let restarted = || trail.signer_with(key.clone()).last_checkpoint(folder.path().join("last"));
    let lagging = trail.signer_with(key.clone());
    lagging.sign().await.unwrap();
    unguard(&site).await;
    fill(&site, 10..80).await;
    let genuine = restarted().sign().await.unwrap();

    for (more, words) in [
        (0, "has only 10"),
        (70, "not the ones that were signed"),
        (200, "not the ones that were signed"),
    ] {
        put_back(&site).await;
        fill(&site, 1000..1000 + more).await;
        assert!(trail.status().await.unwrap().problems.is_empty());
        assert_eq!(restarted().check().await.unwrap_err().kind(), ErrorKind::Damaged);
        for signer in [restarted(), lagging.clone()] {
            let refusal = signer.sign().await.unwrap_err();
            assert!(
                refusal.kind() == ErrorKind::Damaged && refusal.to_string().contains(words),
                "{refusal}"
            );
        }
        assert!(trail.status().await.unwrap().problems[0].contains(words));
        assert!(!verify(&trail, &Trust::default()).await.intact);
        assert_eq!(restarted().kept().await.unwrap().unwrap(), genuine);
    }

    assert_eq!(
        restarted().start_over("ops", "restored").await.unwrap_err().kind(),
        ErrorKind::Damaged
    );
    let new_key = SigningKey::generate(None).unwrap();
    let signer = trail.signer_with(new_key.clone()).last_checkpoint(folder.path().join("last"));
    let anew = signer.start_over("ops", "restored").await.unwrap();
    assert_intact(&trail, &trust(&anew, &new_key)).await;
    assert!(trail.status().await.unwrap().problems.is_empty());
    assert!(!verify(&trail, &trust(&genuine, &key)).await.intact);
}

async fn keys_rotate_while_replicas_sign(site: Site) {
    let (trail, folder) = (fill(&site, 0..3).await, tempfile::tempdir().unwrap());
    let file = folder.path().join("key");
    let (operator, running) = (trail.signer(&file), trail.signer(&file));
    let before = running.sign().await.unwrap();
    let old: SigningKey = std::fs::read_to_string(&file).unwrap().parse().unwrap();
    let not_yet_updated = trail.signer_with(old.clone());

    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    operator.rotate().await.unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    let new = operator.verifier_keys().await.unwrap()[..1].to_vec();
    fill(&site, 3..6).await;
    assert!(not_yet_updated.sign().await.unwrap().verify(&new).is_err());
    let both = running.sign().await.unwrap();
    both.verify(&new).and(both.verify(&old.verifier_keys())).unwrap();
    assert_eq!(not_yet_updated.sign().await.unwrap(), both);

    operator.retire().await.unwrap();
    fill(&site, 6..9).await;
    let after = running.sign().await.unwrap();
    assert!(after.verify(&new).is_ok() && after.verify(&old.verifier_keys()).is_err());
    assert_eq!(after.origin(), before.origin());
    assert_eq!(not_yet_updated.sign().await.unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(assert_intact(&trail, &trust(&before, &old)).await.signed, 3);
}

async fn it_signs_where_it_can_write_no_file(site: Site) {
    let trail = fill(&site, 0..3).await;
    // Nobody can write below a file, not even root.
    let file = tempfile::NamedTempFile::new().unwrap();
    let refusal = trail.signer(file.path().join("key")).sign().await.unwrap_err();
    assert!(refusal.to_string().contains("cannot write the signing key"), "{refusal}");
    let signer = trail
        .signer_with(SigningKey::generate(None).unwrap())
        .last_checkpoint(file.path().join("last"));
    unguard(&site).await;
    fill(&site, 3..5).await;
    assert_eq!(signer.sign().await.unwrap().size(), 5);
    put_back(&site).await;
    assert_eq!(signer.sign().await.unwrap_err().kind(), ErrorKind::Damaged);
}

async fn checkpoints_reach_a_witness_and_do_not_feed_themselves(site: Site) {
    let (trail, witness) = (fill(&site, 0..3).await, Script::default());
    let key = SigningKey::generate(None).unwrap();
    let signer = || {
        trail
            .signer_with(key.clone())
            .witnessed_through(&site.database)
            .every(Duration::from_millis(20))
    };
    let relay = site.relay(Settings::new([CHECKPOINT_TOPIC]), witness.clone());
    let running =
        Running::start(relay.destination("trail", Settings::new(["*"]), trail.clone()).unwrap());
    for (size, count) in [(4, 1), (8, 2)] {
        let settled =
            async || witness.count() == count && trail.status().await.unwrap().signed == Some(size);
        signer().run(eventually("the checkpoint comes back and is signed", settled)).await;
        let signed_at = trail.status().await.unwrap().signed_at;
        for _ in 0..3 {
            assert_eq!(signer().sign().await.unwrap().size(), size);
        }
        assert_eq!(site.number("SELECT count(*) FROM counterfoil.events").await, count as i64);
        assert_eq!(trail.status().await.unwrap().signed_at, signed_at);
        fill(&site, size..size + 3).await;
    }
    running.stop().await;
    let note = |message: &Message| {
        message.json::<serde_json::Value>().unwrap()["note"].as_str().unwrap().parse().unwrap()
    };
    let checkpoints = witness.accepted().iter().map(note).collect();
    assert_intact(&trail, &Trust { checkpoints, keys: key.verifier_keys() }).await;
}

#[tokio::test]
async fn an_idle_signer_and_retention_need_no_write_lock_on_sqlite() {
    let site = Site::sqlite().await;
    let (trail, key) = (fill(&site, 0..3).await, SigningKey::generate(None).unwrap());
    let signer = || trail.signer_with(key.clone()).witnessed_through(&site.database);
    signer().sign().await.unwrap();
    let mut app = site.app().await;
    app.sql("BEGIN IMMEDIATE").await.unwrap();
    signer().sign().await.unwrap();
    trail.expire(Duration::from_secs(3600)).await.unwrap();
}
