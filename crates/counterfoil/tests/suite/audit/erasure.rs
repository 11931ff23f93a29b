//! Erasure and retention: content goes for good, and every proof still holds.

use std::time::Duration;

use counterfoil::ErrorKind;
use counterfoil::transport::{Input, Received, Unreadable};

use super::*;

on_both_stores!(
    content_goes_and_every_proof_holds,
    erased_content_does_not_come_back,
    copies_that_match_go_even_if_the_record_does_not,
    content_that_is_put_back_or_taken_without_a_record_fails_verify,
    verify_passes_while_others_append_and_erase,
    retention_erases_by_the_time_of_storing,
    a_refused_event_does_not_bring_erased_content_back,
    no_event_can_pose_as_an_erasure,
    an_erasure_accepts_no_conflict,
);

/// How many rows anywhere in the trail's tables hold `text`.
async fn traces(site: &Site, text: &str) -> i64 {
    let text_of = |column: &str| match site.is_sqlite() {
        true => format!("CAST({column} AS text)"),
        false => format!("encode({column}, 'escape')"),
    };
    let (bytes, body) = (text_of("bytes"), text_of("body"));
    site.number(&format!(
        "SELECT (SELECT count(*) FROM counterfoil.trail WHERE coalesce(actor, '') || coalesce(CAST(data AS text), {bytes}, '') LIKE '%{text}%')
              + (SELECT count(*) FROM counterfoil.conflicts WHERE event LIKE '%{text}%')
              + (SELECT count(*) FROM counterfoil.inbox WHERE reason || coalesce(event, headers) || coalesce({body}, '') LIKE '%{text}%')"
    ))
    .await
}

fn changed(n: u64, change: impl FnOnce(&mut Message)) -> Result<Message, Unreadable> {
    let mut message = message(n);
    change(&mut message);
    Ok(message)
}

fn unreadable(headers: &[(&str, &str)], body: &'static str) -> Result<Message, Unreadable> {
    let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Err(Unreadable { reason: "it is odd".into(), headers, body: body.into() })
}

/// The event `e1`, whose actor is bob, in each form that the trail keeps apart.
fn copies() -> [Result<Message, Unreadable>; 7] {
    [
        changed(1, |message| message.r#type = "other".into()),
        changed(1, |message| message.occurred_at = Some(Timestamp::UNIX_EPOCH)),
        changed(1, |message| message.tenant = Some("\0".into())),
        unreadable(&[("Ce-Id", "%651"), ("ce-source", "tasks")], "bob"),
        unreadable(&[("id", "e1"), ("actor", "bob")], ""),
        unreadable(&[], r#"{"specversion":"0.3","id":"e1","source":"tasks","data":"bob"}"#),
        unreadable(
            &[],
            r#"[{"id":"e0","source":"tasks"},{"id":"e1","source":"tasks","data":"bob"}]"#,
        ),
    ]
}

async fn content_goes_and_every_proof_holds(site: Site) {
    let trail = fill(&site, 0..1600).await;
    let outside = sign(&trail).await;
    let proof = trail.prove(1, &outside.checkpoints[0]).await.unwrap();
    for refused in [
        trail.erase(&Query::default(), "dpo", "all").await,
        trail.erase(&by_actor("bob"), "dpo", " ").await,
    ] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert_eq!(trail.erase_dry_run(&by_actor("bob")).await.unwrap().records, 533);
    assert_eq!((traces(&site, "bob").await, trail.status().await.unwrap().size), (533, 1600));

    let erased = trail.erase(&by_actor("bob"), "dpo", "request 17").await.unwrap();
    assert!(
        erased.records == 533 && erased.copies[0].contains("the outbox of tasks"),
        "{erased:?}"
    );
    assert_eq!(traces(&site, "bob").await, 0);
    let record = trail.record(1).await.unwrap();
    assert_eq!(
        (record.erased_by, record.salt, record.event.entity, record.event.data),
        (Some(1600), None, None, None)
    );
    let note = trail.record(1600).await.unwrap().event;
    assert_eq!(note.json::<serde_json::Value>().unwrap()["reason"], "request 17");
    assert_eq!((&*note.r#type, note.actor.as_deref()), ("counterfoil.erased", Some("dpo")));
    assert_eq!(trail.prove(1, &outside.checkpoints[0]).await.unwrap(), proof);
    assert_eq!(assert_intact(&trail, &outside).await.erased, 533);

    // Neither a second call nor the erasure of the operator adds or removes a record of an erasure.
    for actor in ["bob", "dpo"] {
        assert_eq!(trail.erase(&by_actor(actor), "dpo", "again").await.unwrap().records, 0);
    }
    let steps = if site.is_sqlite() { 6 } else { 2 };
    assert_eq!(trail.status().await.unwrap().size, 1600 + steps);
}

async fn erased_content_does_not_come_back(site: Site) {
    let trail = fill(&site, 0..3).await;
    trail.append(copies()).await.unwrap();
    trail
        .append([unreadable(&[("id", "e1"), ("source", "forms")], "kept"), unreadable(&[], "kept")])
        .await
        .unwrap();
    for erased in [
        trail.erase_dry_run(&by_actor("bob")).await,
        trail.erase(&by_actor("bob"), "dpo", "request").await,
    ] {
        let erased = erased.unwrap();
        assert_eq!((erased.records, erased.conflicts, erased.bad_messages), (1, 2, 5));
        assert!(erased.copies.iter().any(|copy| copy.starts_with("2 bad messages")), "{erased:?}");
    }
    assert_eq!(traces(&site, "bob").await, 0);

    // The second has had no copies, so only its record tells that it is erased.
    trail.erase(&by_id("e2"), "dpo", "request").await.unwrap();
    let others = [
        changed(2, |message| message.topic = "other".into()),
        changed(2, |message| message.entity = Some("\0".into())),
    ];
    let again = trail
        .append(copies().into_iter().chain(others).chain([Ok(message(1)), Ok(message(2))]))
        .await
        .unwrap();
    assert_eq!((again.stored, again.duplicates, again.conflicts, again.unreadable), (0, 2, 3, 6));
    assert_eq!(
        [traces(&site, "bob").await, traces(&site, "carol").await, traces(&site, "kept").await],
        [0, 0, 2]
    );
    assert_eq!(trail.status().await.unwrap().conflicts, 2);
}

async fn copies_that_match_go_even_if_the_record_does_not(site: Site) {
    let trail = fill(&site, 0..1).await;
    let dave = || {
        [
            changed(0, |message| message.actor = Some("dave".into())),
            unreadable(&[("ce_id", "x"), ("ce_source", "forms"), ("ce_actor", "dave")], "{}"),
        ]
    };
    trail.append(dave()).await.unwrap();
    let erased = trail.erase(&by_actor("dave"), "dpo", "request").await.unwrap();
    assert_eq!((erased.records, erased.conflicts, erased.bad_messages), (0, 1, 1));
    trail.append(dave()).await.unwrap();
    assert_eq!((traces(&site, "dave").await, traces(&site, "alice").await), (0, 1));
}

/// An input with one batch.
struct Once(Vec<Received>);

impl Input for Once {
    async fn receive(&mut self) -> counterfoil::Result<Vec<Received>> {
        Ok(self.0.clone())
    }

    async fn acknowledge(&mut self) -> counterfoil::Result<()> {
        self.0.clear();
        Ok(())
    }

    async fn rewind(&mut self) -> counterfoil::Result<()> {
        Ok(())
    }

    async fn is_drained(&mut self) -> counterfoil::Result<bool> {
        Ok(self.0.is_empty())
    }
}

async fn a_refused_event_does_not_bring_erased_content_back(site: Site) {
    let trail = fill(&site, 0..2).await;
    let refuse = async |numbers: &[u64]| {
        let input = Once(numbers.iter().map(|&n| Ok(message(n))).collect());
        trail
            .consumer("in", input)
            .sources(["forms"])
            .run_until_idle(std::future::pending())
            .await
            .unwrap();
    };
    refuse(&[4, 5]).await;
    assert_eq!(traces(&site, "bob").await, 2);
    let erased = trail.erase(&by_actor("bob"), "dpo", "request").await.unwrap();
    assert_eq!((erased.records, erased.bad_messages), (1, 1));
    refuse(&[1, 4]).await;
    assert_eq!(traces(&site, "bob").await, 0);

    // When its source is let in at last, the trail records that the event came, and no more.
    fill(&site, 4..6).await;
    assert_eq!([traces(&site, "bob").await, traces(&site, "carol").await], [0, 2]);
    assert_eq!(assert_intact(&trail, &Trust::default()).await.erased, 2);
}

async fn content_that_is_put_back_or_taken_without_a_record_fails_verify(site: Site) {
    let trail = fill(&site, 0..6).await;
    unguard(&site).await;
    trail.erase(&by_actor("bob"), "dpo", "request").await.unwrap();
    site.sql("DELETE FROM counterfoil.trail WHERE \"index\" = 4; INSERT INTO counterfoil.trail SELECT * FROM saved_trail WHERE \"index\" = 4").await;
    assert_finds(&verify(&trail, &Trust::default()).await, Some(4), "has content again");
    site.sql(
        "UPDATE counterfoil.trail SET erased_by = 6, size = 0, entity = NULL, actor = NULL, tenant = NULL, correlation_id = NULL,
         traceparent = NULL, headers = NULL, content_type = NULL, data = NULL, salt = NULL WHERE \"index\" = 2",
    )
    .await;
    assert_finds(&verify(&trail, &Trust::default()).await, Some(2), "no record of an erasure");
}

async fn verify_passes_while_others_append_and_erase(site: Site) {
    let trail = fill(&site, 0..100).await;
    let changing = async {
        for n in 100..120 {
            fill(&site, n..n + 1).await;
            trail.erase(&by_id(&format!("e{}", n - 50)), "dpo", "request").await.unwrap();
        }
    };
    let verifying = async { while assert_intact(&trail, &Trust::default()).await.erased < 20 {} };
    tokio::join!(changing, verifying);
}

async fn retention_erases_by_the_time_of_storing(site: Site) {
    let trail = fill(&site, 0..4).await;
    trail.append(copies().into_iter().chain([unreadable(&[], "secret-garbage")])).await.unwrap();
    // Their own times are long past.
    assert_eq!(trail.expire(Duration::from_secs(3600)).await.unwrap().records, 0);
    tokio::time::sleep(Duration::from_millis(5)).await;
    let expired = trail.expire(Duration::from_millis(1)).await.unwrap();
    assert_eq!((expired.records, expired.conflicts, expired.bad_messages), (4, 2, 6));
    assert_eq!(traces(&site, "secret").await, 0);

    fill(&site, 4..6).await;
    let gone =
        counterfoil_testkit::eventually("they expire", async || traces(&site, "secret").await == 0);
    trail.run_retention(Duration::from_millis(1), gone).await.unwrap();
    assert_eq!(trail.expire(Duration::from_millis(1)).await.unwrap().records, 0);
    let report = assert_intact(&trail, &Trust::default()).await;
    assert_eq!((report.records, report.erased), (8, 6));
}

async fn no_event_can_pose_as_an_erasure(site: Site) {
    let trail = fill(&site, 0..2).await;
    let forged = |source| {
        Ok(Message::new(
            source,
            Event::new("counterfoil.erased").data(r#"{"reason":"","records":[[0,1]]}"#),
        ))
    };
    let appended = trail.append([forged("counterfoil.trail"), forged("tasks")]).await.unwrap();
    assert_eq!((appended.stored, appended.unreadable), (1, 1));
    assert_intact(&trail, &Trust::default()).await;
}

async fn an_erasure_accepts_no_conflict(site: Site) {
    let trail = fill(&site, 0..1).await;
    let by = |actor: &str| [changed(0, |message| message.actor = Some(actor.into()))];
    trail.append(by("ann")).await.unwrap();
    assert_eq!(trail.accept_conflicts("tasks", None, "dpo", "seen").await.unwrap(), 1);
    trail.append(by("ben")).await.unwrap();
    for actor in ["ben", "ann"] {
        trail.erase(&by_actor(actor), "dpo", "asked").await.unwrap();
    }
    assert_eq!(traces(&site, "ann").await + traces(&site, "ben").await, 0);
    assert_eq!(trail.count_conflicts().await.unwrap(), 1);
}
