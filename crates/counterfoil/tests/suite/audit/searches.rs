//! Each filter, both orders, and an entity's changes.

use counterfoil::Paging;
use counterfoil_testkit::eventually;

use super::*;

on_both_stores!(
    each_filter_finds_just_its_records_in_either_order,
    a_captured_change_shows_its_fields
);

async fn ids(trail: &Trail, query: &Query) -> Vec<String> {
    let (mut paging, mut ids) = (Paging { limit: 7, after: None }, Vec::new());
    loop {
        let page = trail.search(query, &paging).await.unwrap();
        ids.extend(page.items.into_iter().map(|record| record.event.id));
        paging.after = page.next;
        if paging.after.is_none() {
            return ids;
        }
    }
}

async fn each_filter_finds_just_its_records_in_either_order(site: Site) {
    let mut random = fastrand::Rng::with_seed(2);
    // Too long for an index, and alike in all that an index holds of them.
    let long: String = (0..1200).map(|_| random.char('一'..'龥')).collect();
    let values = ["a".to_owned(), "o'%\\".into(), format!("{long}1"), format!("{long}2")];
    let time = |second| Timestamp::from_second(second).unwrap();
    let messages = (0..60).map(|n| {
        let [r#type, entity, actor, tenant, request] =
            [(); 5].map(|()| random.choice(&values).unwrap());
        let event =
            Event::new(r#type).entity(entity).actor(actor).tenant(tenant).correlation_id(request);
        Message::new(
            random.choice(&values[..2]).unwrap(),
            event.id(n.to_string()).occurred_at(time(random.i64(0..9))),
        )
    });
    let (trail, mut messages) = (Trail::new(&site.database), Vec::from_iter(messages));
    assert_eq!(trail.append(messages.iter().cloned().map(Ok)).await.unwrap().stored, 60);
    messages.sort_by_key(|message| message.occurred_at);

    for round in 0..40 {
        let like = random.choice(&messages).unwrap().clone();
        let uses = |filter| round % 8 == filter || round >= 24 && round % 5 == filter;
        let query = Query {
            source: Some(like.source).filter(|_| uses(0)),
            r#type: Some(like.r#type).filter(|_| uses(1)),
            entity: like.entity.filter(|_| uses(2)),
            actor: like.actor.filter(|_| uses(3)),
            tenant: like.tenant.filter(|_| uses(4)),
            correlation_id: like.correlation_id.filter(|_| uses(5)),
            since: like.occurred_at.filter(|_| uses(6)),
            until: like.occurred_at.filter(|_| uses(7)),
            newest_first: round % 3 == 0,
            id: None,
        };
        let matches = |message: &&Message| {
            let is = |wanted: &Option<String>, value: Option<&String>| {
                wanted.is_none() || wanted.as_ref() == value
            };
            is(&query.source, Some(&message.source))
                && is(&query.r#type, Some(&message.r#type))
                && is(&query.entity, message.entity.as_ref())
                && is(&query.actor, message.actor.as_ref())
                && is(&query.tenant, message.tenant.as_ref())
                && is(&query.correlation_id, message.correlation_id.as_ref())
                && query.since <= message.occurred_at
                && (query.until.is_none() || message.occurred_at < query.until)
        };
        let mut expected: Vec<_> =
            messages.iter().filter(matches).map(|message| message.id.clone()).collect();
        if query.newest_first {
            expected.reverse();
        }
        assert_eq!(ids(&trail, &query).await, expected, "round {round}");
        assert_eq!(lines(trail.export(&query).await.unwrap()).await.len(), expected.len());
    }
}

async fn a_captured_change_shows_its_fields(site: Site) {
    let data = r#"{"original": {"price": 12.50, "note": null}, "current": {"price": 14.00, "note": "x", "new": [1,
        2]}}"#;
    let trail = Trail::new(&site.database);
    trail
        .append(
            ["row.modified", "other"]
                .map(|r#type| Ok(Message::new("tasks", Event::new(r#type).data(data)))),
        )
        .await
        .unwrap();
    assert_eq!(
        serde_json::to_string(&trail.record(0).await.unwrap().changes()).unwrap().replace(' ', ""),
        r#"[{"field":"new","to":[1,2]},{"field":"note","from":null,"to":"x"},{"field":"price","from":12.50,"to":14.00}]"#
    );
    assert!(trail.record(1).await.unwrap().changes().is_none());
}

/// Each search must be served by its own index, also for a value that is common but comes late.
#[tokio::test]
async fn a_first_page_reads_no_more_rows_than_it_returns() {
    let site = Site::postgres().await;
    site.sql(
        "ALTER TABLE counterfoil.trail SET (autovacuum_enabled = off);
         INSERT INTO counterfoil.trail (\"index\", occurred_at, recorded_at, size, id, topic, digest, leaf,
                                        source, type, entity, actor, tenant, correlation_id)
         SELECT n, to_timestamp(n), now(), 1, n, 't', '', '', half, half, half, half, half, half
         FROM generate_series(0, 5999) n, LATERAL (SELECT (n / 3000)::text AS half) h",
    )
    .await;
    let (late, all) = (|| Some("1".to_owned()), Query::default);
    let queries = [
        ("source", Query { source: late(), ..all() }),
        ("type", Query { r#type: late(), ..all() }),
        ("entity", Query { entity: late(), ..all() }),
        ("actor", Query { actor: late(), ..all() }),
        ("tenant", Query { tenant: late(), ..all() }),
        ("correlation_id", Query { correlation_id: late(), ..all() }),
        ("time", Query { since: Timestamp::from_second(3000).ok(), ..all() }),
    ];
    for (round, statistics) in [(1, "SELECT 1"), (2, "ANALYZE counterfoil.trail")] {
        site.sql(statistics).await;
        for (_, query) in &queries {
            let page = Trail::new(&site.database).search(query, &Paging::default()).await.unwrap();
            assert_eq!(page.items[0].index, 3000);
        }
        // A connection reports its counts at the latest when it closes.
        site.database.close().await;
        for (index, _) in &queries {
            let read = format!(
                "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'trail_by_{index}'"
            );
            let read = eventually(index, async || {
                Some(site.number(&read).await).filter(|&read| read >= round * 101)
            })
            .await;
            assert!(read < round * 110, "{read} entries of the index by {index}");
        }
    }
}
