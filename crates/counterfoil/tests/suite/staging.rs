//! Staging from Rust and from SQL: what commits, the defaults, the limits and the duplicate rule.

use counterfoil::{ErrorKind, Event, Message};
use counterfoil_testkit::Postgres;
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use sqlx::Connection;

use crate::support::{App, Site, event, ids};

on_both_stores!(
    an_event_exists_only_if_its_transaction_commits,
    a_bare_connection_is_refused,
    sql_alone_gets_the_defaults,
    any_event_arrives_as_it_was_staged,
    each_limit_is_exact,
    a_refusal_names_the_event_and_stages_none,
    sql_is_held_to_the_same_rules,
    an_id_can_be_staged_again_only_with_the_same_content,
);

async fn stage_many(site: &Site, events: &[Event]) -> counterfoil::Result<Vec<String>> {
    with_connection!(&mut site.app().await, connection => {
        let mut tx = connection.begin().await.unwrap();
        let staged = counterfoil::stage_many(&mut tx, events).await;
        // A caller that ignores the error must not commit a part.
        tx.commit().await.unwrap();
        staged
    })
}

async fn an_event_exists_only_if_its_transaction_commits(site: Site) {
    with_connection!(&mut site.app().await, connection => {
        let mut tx = connection.begin().await.unwrap();
        counterfoil::stage(&mut tx, &event("rolled-back", 0)).await.unwrap();
        tx.rollback().await.unwrap();

        let mut tx = connection.begin().await.unwrap();
        assert_eq!(counterfoil::stage(&mut tx, &event("a", 0)).await.unwrap(), "a:0");
        let mut savepoint = tx.begin().await.unwrap();
        counterfoil::stage_many(&mut savepoint, &[event("undone", 0), event("undone", 1)]).await.unwrap();
        savepoint.rollback().await.unwrap();
        counterfoil::stage(&mut *tx, &event("a", 1)).await.unwrap();
        tx.commit().await.unwrap();
    });
    let delivered = site.drain().await;
    assert_eq!(ids(&delivered), ["a:0", "a:1"]);
    assert_eq!(
        delivered.iter().map(|message| message.position).collect::<Vec<_>>(),
        [Some(1), Some(2)]
    );
}

async fn a_bare_connection_is_refused(site: Site) {
    let error = with_connection!(&mut site.app().await, connection => counterfoil::stage(connection, &event("a", 0)).await);
    assert!(error.unwrap_err().to_string().contains("not in a transaction"));
}

async fn sql_alone_gets_the_defaults(site: Site) {
    let (mut app, before) = (site.app().await, Timestamp::now().as_millisecond());
    app.stage(&[("type", "'t'"), ("entity", "'e'")]).await.unwrap();
    app.stage(&[
        ("type", "'t'"),
        ("entity", "'e'"),
        ("id", "NULL"),
        ("topic", "NULL"),
        ("actor", "''"),
    ])
    .await
    .unwrap();
    app.stage(&[
        ("type", "'t'"),
        ("entity", "'e'"),
        ("occurred_at", "'2026-10-01 11:30:59.999999+02:00'"),
    ])
    .await
    .unwrap();
    let delivered = site.drain().await;
    for message in &delivered[..2] {
        let id = uuid::Uuid::parse_str(&message.id).unwrap();
        assert_eq!((id.get_version_num(), id.get_variant()), (7, uuid::Variant::RFC4122));
        for millisecond in
            [(id.as_u128() >> 80) as i64, message.occurred_at.unwrap().as_millisecond()]
        {
            assert!((before - 1..=Timestamp::now().as_millisecond() + 1).contains(&millisecond));
        }
        assert_eq!(
            (&*message.topic, &message.actor, &message.data, &message.content_type),
            ("audit", &None, &None, &None)
        );
    }
    assert_eq!(delivered[2].occurred_at.unwrap().to_string(), "2026-10-01T09:30:59.999999Z");
}

async fn any_event_arrives_as_it_was_staged(site: Site) {
    let text = || prop::option::of("[^\0]{1,12}|'; DROP TABLE x; --|\\\\'\\?\\$1");
    let json = prop::sample::select(vec![
        r#"{"b": 1.50, "a": 1e400, "a": "\u0000"}"#,
        " [\n1 ]\n",
        "null",
        "\"é\"",
    ]);
    let payload = prop_oneof![
        json.prop_map(|json| Event::new("t").data(json)),
        any::<Vec<u8>>().prop_map(|bytes| Event::new("t").bytes("image/png", bytes)),
        Just(Event::new("t").bytes("text/plain", "")),
        Just(Event::new("t")),
    ];
    let headers = prop::collection::btree_map("[^\0]{1,5}", "[^\0]{0,5}", 0..3);
    let micros = -62_135_596_800_000_000_i64..253_370_764_800_000_000;
    let strategy = (payload, [text(), text(), text(), text(), text()], headers, micros);
    let mut runner = prop::test_runner::TestRunner::deterministic();
    let events = (0..300).map(|number| {
        let (mut event, texts, headers, micros) = strategy.new_tree(&mut runner).unwrap().current();
        [event.entity, event.actor, event.tenant, event.correlation_id, event.traceparent] = texts;
        event.headers = headers;
        event.id(format!("é'{number}")).occurred_at(Timestamp::from_microsecond(micros).unwrap())
    });
    let events: Vec<_> = events.collect();
    stage_many(&site, &events[..1]).await.unwrap();
    stage_many(&site, &events[1..]).await.unwrap();

    let mut delivered = site.drain().await;
    delivered.sort_by_key(|message| message.position);
    assert_eq!(delivered.len(), events.len());
    for ((message, event), position) in delivered.into_iter().zip(events).zip(1..) {
        let mut expected = Message::new("tasks", event);
        expected.position = Some(position);
        assert_eq!(message, expected);
    }
}

async fn each_limit_is_exact(site: Site) {
    type Make = fn(usize) -> Event;
    // The type, id and topic take 7 of the 8,192 bytes.
    let limits: [(Make, usize, &str); 5] = [
        (|size| Event::new("t").data(format!("\"{}\"", "x".repeat(size - 2))), 8 << 20, "8 MiB"),
        (|size| Event::new("t").bytes("a/b", vec![0; size]), 8 << 20, "8 MiB"),
        (
            |size| Event::new("t").id(size.to_string().split_off(3)).entity("e".repeat(size - 7)),
            8192,
            "8 KiB",
        ),
        (|size| Event::new("t").id("é".repeat(size / 2) + &"x".repeat(size % 2)), 200, "200 bytes"),
        (|size| Event::new("t").topic("t".repeat(size)), 128, "128"),
    ];
    for (make, limit, named) in limits {
        stage_many(&site, &[make(limit)]).await.unwrap();
        let error = stage_many(&site, &[make(limit + 1)]).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(named), "{error}");
    }
    assert_eq!(site.drain().await.len(), 4);
}

async fn a_refusal_names_the_event_and_stages_none(site: Site) {
    let refused = [
        (Event::new(" "), "needs a type"),
        (Event::new("t").id(""), "id must"),
        (Event::new("t").topic("a b"), "topic must"),
        (Event::new("t").topic("a\n"), "topic must"),
        (Event::new("t").data("{secret"), "not valid JSON"),
        (Event::new("t").data(""), "not valid JSON"),
        (Event::new("t").data("[".repeat(500_000) + &"]".repeat(500_000)), "not valid JSON"),
        (Event::new("t").actor("a\0b"), "NUL"),
        (Event::new("t").header("", "x"), "headers must"),
        (Event::new("t").occurred_at(Timestamp::MIN), "years 1 to 9998"),
        (Event::new("t").occurred_at(Timestamp::MAX), "years 1 to 9998"),
    ];
    for (bad, expected) in refused {
        let mut events = vec![Event::new("good"); 120];
        events[77] = bad;
        let error = stage_many(&site, &events).await.unwrap_err();
        assert_eq!((error.kind(), error.index()), (ErrorKind::Invalid, Some(77)), "{error}");
        assert!(
            error.to_string().contains(expected) && !format!("{error:?}").contains("secret"),
            "{error:?}"
        );
    }
    assert_eq!(site.number("SELECT count(*) FROM counterfoil.events").await, 0);
}

async fn sql_is_held_to_the_same_rules(site: Site) {
    let refused: [(&[(&str, &str)], &str); 7] = [
        (&[("entity", "'e'")], "needs a type"),
        (&[("type", "'t'"), ("data", "'{oops'")], "not valid JSON"),
        (&[("type", "'t'"), ("data", "'1'"), ("bytes", "'x'")], "not both"),
        (&[("type", "'t'"), ("content_type", "'a/b'")], "needs data or bytes"),
        (&[("type", "'t'"), ("headers", r#"'{"a": ["b"]}'"#)], "headers must"),
        (&[("type", "'t'"), ("headers", "'[]'")], "headers must"),
        (&[("type", "'t'"), ("occurred_at", "'2026-02-30 00:00:00'")], "time"),
    ];
    for (fields, expected) in refused {
        let error = site.app().await.stage(fields).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

async fn an_id_can_be_staged_again_only_with_the_same_content(site: Site) {
    let first = event("a", 1).actor("alice").header("h", "1");
    stage_many(&site, &[first.clone(), first.clone()]).await.unwrap();
    assert_eq!(stage_many(&site, std::slice::from_ref(&first)).await.unwrap(), ["a:1"]);
    let others = [
        first.clone().data("2"),
        first.clone().topic("other"),
        first.clone().entity("b"),
        first.clone().actor("bob"),
        first.clone().header("h", "2"),
        first.clone().occurred_at(Timestamp::UNIX_EPOCH),
    ];
    for other in others {
        assert_eq!(stage_many(&site, &[other]).await.unwrap_err().kind(), ErrorKind::Conflict);
    }
    stage_many(&site, &[first.id("A:1")]).await.unwrap();
    assert_eq!(ids(&site.drain().await), ["a:1", "A:1"]);
}

#[tokio::test]
async fn sqlite_conflict_clauses_lose_no_event() {
    let site = Site::sqlite().await;
    let mut app = site.app().await;
    for clause in ["OR IGNORE", "OR REPLACE"] {
        let insert = |values: &str| {
            format!("INSERT {clause} INTO counterfoil_events (id, type, data) VALUES ({values})")
        };
        app.sql(&insert("'same', 't', '1'")).await.unwrap();
        assert!(app.sql(&insert("'same', 't', '2'")).await.is_err());
        assert!(app.sql(&insert("'untyped', NULL, '1'")).await.is_err());
        app.sql(&insert("NULL, 't', CAST('3' AS BLOB)")).await.unwrap();
    }
    app.stage(&[("type", "'t'"), ("actor", "CAST(x'ff' AS TEXT)")]).await.unwrap();
    assert_eq!(site.drain().await.len(), 4);
}

#[tokio::test]
async fn postgres_takes_data_of_any_json_type_and_the_context_ends_with_the_transaction() {
    let site = Site::postgres().await;
    let mut app = site.app().await;
    app.sql("BEGIN; SELECT counterfoil.set_context(actor => 'alice'); SELECT counterfoil.set_context(tenant => 'acme')").await.unwrap();
    for data in
        [r#"'{"b":  1}'"#, r#"'{"b":  1}'::json"#, r#"'{"b":  1}'::text"#, r#"'{"b":  1}'::jsonb"#]
    {
        app.stage(&[("type", "'t'"), ("entity", "'e'"), ("data", data)]).await.unwrap();
    }
    app.sql("COMMIT").await.unwrap();
    app.sql("PREPARE untyped AS SELECT counterfoil.stage(type => $1, entity => 'e', data => $2); EXECUTE untyped('t', '[ ]')").await.unwrap();

    let delivered = site.drain().await;
    let data: Vec<_> = delivered
        .iter()
        .map(|message| str::from_utf8(message.data.as_ref().unwrap()).unwrap())
        .collect();
    assert_eq!(data, [r#"{"b":  1}"#, r#"{"b":  1}"#, r#"{"b":  1}"#, r#"{"b": 1}"#, "[ ]"]);
    let who = |message: &Message| (message.actor.clone(), message.tenant.clone());
    assert_eq!(
        (who(&delivered[0]), who(&delivered[4])),
        ((Some("alice".into()), Some("acme".into())), (None, None))
    );
}

#[tokio::test]
async fn postgres_staging_neither_waits_for_nor_aborts_serializable_writers() {
    let site = Site::postgres().await;
    let mut apps = [site.app().await, site.app().await, site.app().await];
    for app in &mut apps {
        app.sql("BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL lock_timeout = '2s'").await.unwrap();
    }
    for _ in 0..3 {
        for app in &mut apps {
            app.stage(&[("type", "'t'")]).await.unwrap();
        }
    }
    for app in &mut apps {
        app.sql("COMMIT").await.unwrap();
    }
    assert_eq!(site.drain().await.len(), 9);
}

#[tokio::test]
async fn postgres_needs_no_superuser_and_gives_nobody_a_right_unasked() {
    let server = Postgres::shared().await;
    let url = server.create_database().await.unwrap();
    let name = url.rsplit('/').next().unwrap();
    let roles = format!(
        "CREATE ROLE owner_{name} LOGIN; CREATE ROLE guest_{name} LOGIN; ALTER DATABASE {name} OWNER TO owner_{name}"
    );
    App::connect(&url).await.sql(&roles).await.unwrap();
    let site = Site::at(&format!("{url}?user=owner_{name}")).await;
    site.stage([event("a", 0)]).await;
    assert_eq!(site.drain().await.len(), 1);

    site.sql(&format!("GRANT USAGE ON SCHEMA counterfoil TO guest_{name}")).await;
    let error = App::connect(&format!("{url}?user=guest_{name}"))
        .await
        .stage(&[("type", "'t'")])
        .await
        .unwrap_err();
    assert!(error.to_string().contains("permission denied"), "{error}");
}
