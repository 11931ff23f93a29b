//! What only PostgreSQL has: its types, partitions, roles and TRUNCATE.

use counterfoil::capture::{Condition, Policy, Watch};
use counterfoil_testkit::Postgres;
use serde_json::json;

use super::{TASKS, assert_refused, data, text};
use crate::support::Site;

#[tokio::test]
async fn values_are_exact_and_the_same_from_any_session() {
    let site = Site::postgres().await;
    let create = "CREATE TABLE v (id timestamptz PRIMARY KEY, price numeric(12, 2), free numeric, big bigint, ratio float8,
                  span interval, raw bytea, days daterange, times timestamptz[], doc json, spot point)";
    site.watch(create, Watch::new("v")).await;
    let insert = r#"INSERT INTO v VALUES ('2026-10-01 09:30:00.000001+02', 12.5, 1.0, 9007199254740993, 0.1::float8 + 0.2,
        '1 day', '\x00ff', '[2026-01-02,2026-03-04)', '{2026-10-01 00:00Z}', '{"a": "\u0000", "b": 1e999999}', '(1,2)')"#;
    let expected = r#""current":{"id":"2026-10-01T07:30:00.000001+00:00","price":12.50,"free":1.0,"big":9007199254740993,"ratio":0.30000000000000004,"span":"P1D","raw":"\\x00ff","days":"[2026-01-02,2026-03-04)","times":["2026-10-01T00:00:00+00:00"],"doc":{"a": "\u0000", "b": 1e999999},"spot":"(1,2)""#;
    let mut app = site.app().await;
    let settings = "SET timezone = 'Pacific/Kiritimati'; SET datestyle = 'German'; SET extra_float_digits = -3;
                    SET bytea_output = 'escape'; SET intervalstyle = 'sql_standard'";
    app.sql(settings).await.unwrap();
    for alter in ["", "ALTER TABLE v ADD COLUMN more text"] {
        app.sql(&format!("DELETE FROM v; {alter}; {insert}")).await.unwrap();
        let event = site.last_change().await;
        assert!(text(&event).contains(expected), "{}", text(&event));
        assert_eq!(event.entity.as_deref(), Some("v/2026-10-01T07:30:00.000001+00:00"));

        // Equal to SQL, but not the same.
        app.sql("UPDATE v SET free = 1.00, span = '24 hours'; UPDATE v SET doc = doc")
            .await
            .unwrap();
        let event = site.last_change().await;
        assert!(
            text(&event).contains(r#""current":{"free":1.00,"span":"PT24H"}"#),
            "{}",
            text(&event)
        );
    }
}

#[tokio::test]
async fn a_changed_time_is_the_same_in_any_zone() {
    let site = Site::postgres().await;
    site.watch("CREATE TABLE t (id integer PRIMARY KEY, at timestamptz)", Watch::new("t")).await;
    let mut app = site.app().await;
    app.sql("INSERT INTO t VALUES (1)").await.unwrap();
    for zone in ["UTC", "Etc/UTC", "GMT", "Europe/London", "Asia/Kolkata"] {
        for (time, json) in [
            ("'2026-07-01 09:30:00.5+02'", r#""2026-07-01T07:30:00.5+00:00""#),
            ("'0044-03-15 12:00Z BC'", r#""0044-03-15T12:00:00+00:00 BC""#),
            ("'infinity'", r#""infinity""#),
            ("NULL", "null"),
        ] {
            app.sql(&format!("SET timezone = '{zone}'; UPDATE t SET at = {time}")).await.unwrap();
            let event = site.last_change().await;
            let expected = format!(r#""current":{{"at":{json}}}"#);
            assert!(text(&event).contains(&expected), "{zone}: {}", text(&event));
        }
    }
}

#[tokio::test]
async fn a_hash_is_an_hmac_under_the_databases_own_key() {
    let (site, other) = (Site::postgres().await, Site::postgres().await);
    let mut hashes = Vec::new();
    // RFC 4231, test case 2.
    site.sql("UPDATE counterfoil.hash_key SET key = 'Jefe'").await;
    for site in [site, other] {
        site.watch(TASKS, Watch::new("tasks").column("title", Policy::Hash)).await;
        site.sql("INSERT INTO tasks VALUES (1, 'what do ya want for nothing?')").await;
        hashes.push(data(&site.last_change().await)["current"]["title"].take());
    }
    assert_eq!(
        hashes[0],
        "hmac-sha256:5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
    );
    assert_ne!(hashes[0], hashes[1]);
}

#[tokio::test]
async fn dropped_and_retyped_columns_fail_no_write() {
    let site = Site::postgres().await;
    site.watch_tasks().await;
    let mut app = site.app().await;
    app.sql("INSERT INTO tasks VALUES (1, '5'); UPDATE tasks SET title = '6'").await.unwrap();
    site.sql("ALTER TABLE tasks ALTER title TYPE json USING title::json, ALTER id TYPE bigint")
        .await;
    assert_eq!(site.condition().await, Condition::Stale);
    app.sql("UPDATE tasks SET title = '[7]'").await.unwrap();
    site.sql("ALTER TABLE tasks DROP title").await;
    app.sql("UPDATE tasks SET state = state; UPDATE tasks SET state = 'done'; DELETE FROM tasks")
        .await
        .unwrap();
    assert_eq!(
        site.changes().await.as_array().unwrap()[2..],
        [
            json!(["row.modified", "tasks/1", { "title": 6 }, { "title": [7] }]),
            json!(["row.modified", "tasks/1", { "state": "open" }, { "state": "done" }]),
            json!(["row.deleted", "tasks/1", { "id": 1, "state": "done" }, {}]),
        ]
    );
}

#[tokio::test]
async fn times_are_right_at_the_edges_and_after_a_change_of_type() {
    let site = Site::postgres().await;
    site.watch("CREATE TABLE t (at timestamptz)", Watch::new("t")).await;
    site.sql("INSERT INTO t VALUES (NULL), ('infinity'), ('0044-03-15 12:00Z BC')").await;
    site.sql("ALTER TABLE t ALTER at TYPE timestamp; SET timezone = 'Asia/Tokyo'; INSERT INTO t VALUES ('2026-10-01 09:00')").await;
    let times: Vec<_> = site
        .staged("audit")
        .await
        .iter()
        .map(|event| data(event)["current"]["at"].take())
        .collect();
    assert_eq!(
        json!(times),
        json!([null, "infinity", "0044-03-15T12:00:00+00:00 BC", "2026-10-01T09:00:00"])
    );
}

#[tokio::test]
async fn a_column_added_after_a_snapshot_is_captured() {
    let site = Site::postgres().await;
    site.watch_tasks().await;
    let mut app = site.app().await;
    app.sql("INSERT INTO tasks (id) VALUES (1); UPDATE tasks SET state = 'done'").await.unwrap();
    app.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    site.sql("ALTER TABLE tasks ADD COLUMN owner text").await;
    app.sql("UPDATE tasks SET owner = 'bob'; COMMIT").await.unwrap();
    assert_eq!(data(&site.last_change().await)["current"], json!({ "owner": "bob" }));
}

#[tokio::test]
async fn a_table_without_a_key_has_whole_rows_and_its_truncate_recorded() {
    let site = Site::postgres().await;
    site.watch(
        "CREATE SCHEMA sales; CREATE TABLE sales.log (a int, b int)",
        Watch::new("SALES.Log"),
    )
    .await;
    site.sql("INSERT INTO sales.log VALUES (1, 2); UPDATE sales.log SET b = 3; UPDATE sales.log SET b = 3").await;
    site.sql(&site.in_context(&[("actor", "'alice'")], "TRUNCATE sales.log")).await;
    let changes = site.changes().await;
    assert_eq!(
        changes[1],
        json!(["row.modified", "sales.log", { "a": 1, "b": 2 }, { "a": 1, "b": 3 }])
    );
    assert_eq!(changes[2], json!(["table.truncated", "sales.log", {}, {}]));
    assert_eq!(site.last_change().await.actor.as_deref(), Some("alice"));
}

#[tokio::test]
async fn partitions_are_captured_under_their_tables_name() {
    let site = Site::postgres().await;
    let create = "CREATE TABLE orders (id int PRIMARY KEY, secret text) PARTITION BY RANGE (id);
                  CREATE TABLE low (secret text, id int NOT NULL);
                  ALTER TABLE orders ATTACH PARTITION low FOR VALUES FROM (0) TO (10)";
    site.watch(create, Watch::new("orders")).await;
    assert_eq!(site.condition().await, Condition::Watching);
    assert_refused(site.capture().watch(&Watch::new("low")).await, "orders is watched already");
    site.sql("CREATE TABLE high PARTITION OF orders FOR VALUES FROM (10) TO (20)").await;
    site.sql("INSERT INTO low VALUES ('HID', 1); UPDATE orders SET id = 11").await;
    // The new partition has the row triggers, but none for its own TRUNCATE.
    assert_eq!(site.condition().await, Condition::Gone);
    site.capture().watch(&Watch::new("orders")).await.unwrap();
    site.sql("ALTER TABLE orders ADD more int; INSERT INTO orders VALUES (2, 'HID', 3)").await;
    site.sql("BEGIN; TRUNCATE orders; TRUNCATE high; COMMIT").await;
    site.sql("ALTER TABLE orders DETACH PARTITION low; TRUNCATE low").await;
    let row = |id| json!({ "id": id, "secret": "***" });
    assert_eq!(
        site.changes().await,
        json!([
            ["row.added", "orders/1", {}, row(1)],
            ["row.deleted", "orders/1", row(1), {}],
            ["row.added", "orders/11", {}, row(11)],
            ["row.added", "orders/2", {}, { "id": 2, "secret": "***", "more": 3 }],
            ["table.truncated", "orders", {}, {}],
            ["table.truncated", "orders", {}, {}],
            ["table.truncated", "orders", {}, {}],
            ["table.truncated", "orders", {}, {}],
        ])
    );
    let truncations = site.staged("audit").await.split_off(4);
    let partitions = truncations.iter().map(|event| data(event)["key"]["partition"].take());
    assert_eq!(
        json!(Vec::from_iter(partitions)),
        json!([null, "public.low", "public.high", "public.high"])
    );

    site.capture().unwatch("orders").await.unwrap();
    assert_eq!(
        site.number("SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'counterfoil_capture%'")
            .await,
        0
    );
}

/// The triggers run with their owner's rights and no search path of their own.
#[tokio::test]
async fn a_writer_needs_no_grant_and_its_search_path_changes_nothing() {
    let site = Site::postgres().await;
    let create = "CREATE TABLE t (id int PRIMARY KEY, name text, at timestamptz, doc jsonb, ratio float8, secret text);
                  CREATE TABLE u (id text PRIMARY KEY); CREATE TABLE w (a int, b int, PRIMARY KEY (a, b))";
    site.sql(create).await;
    for table in ["t", "u", "w"] {
        site.capture().watch(&Watch::new(table)).await.unwrap();
    }
    // Each built-in function and operator that could be in a trigger gets a namesake that fails.
    let namesakes = "CREATE SCHEMA own; DO $$ DECLARE it record; BEGIN
        FOR it IN SELECT proname, pg_get_function_identity_arguments(oid) AS arguments, prorettype::regtype AS result FROM pg_proc
                  WHERE proname IN ('substr', 'left', 'octet_length', 'to_json', 'record_image_ne', 'nextval', 'current_setting',
                                    'texteq', 'int4eq', 'int4lt', 'int4gt', 'int4pl', 'int84le', 'timestamptz_eq', 'textcat') LOOP
          EXECUTE format('CREATE FUNCTION own.%I(%s) RETURNS %s LANGUAGE plpgsql AS $f$ BEGIN ASSERT false; END $f$', it.proname, it.arguments, it.result);
        END LOOP;
        FOR it IN SELECT oprname, oprleft::regtype, oprright::regtype, proname FROM pg_operator JOIN pg_proc p ON p.oid = oprcode
                  WHERE proname IN (SELECT proname FROM pg_proc WHERE pronamespace = 'own'::regnamespace) LOOP
          EXECUTE format('CREATE OPERATOR own.%s (leftarg = %s, rightarg = %s, function = own.%I)', it.oprname, it.oprleft, it.oprright, it.proname);
        END LOOP; END $$";
    site.sql(namesakes).await;
    site.sql("CREATE ROLE plain_writer; GRANT ALL ON t, u, w TO plain_writer; GRANT USAGE ON SCHEMA own TO PUBLIC").await;
    let mut app = site.app().await;
    app.sql("SET ROLE plain_writer; SET search_path = own, pg_catalog, public").await.unwrap();
    assert_refused(app.sql("SELECT 1 + 1").await, "assertion failed");
    app.sql(
        "INSERT INTO t VALUES (1, 'a', now(), '1', 1, 'a'); UPDATE t SET name = 'b', at = NULL, doc = '2', ratio = 2, secret = 'b';
         DELETE FROM t; TRUNCATE t; INSERT INTO u VALUES ('a'); INSERT INTO w VALUES (1, 2)",
    )
    .await
    .unwrap();
    assert_eq!(site.staged("audit").await.len(), 6);
}

/// A fault in the generated statements would only make them slow, because the general function takes over.
#[tokio::test]
async fn an_unaltered_table_never_needs_the_general_function() {
    let site = Site::postgres().await;
    let create = "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
        a smallint, b int, c bigint, d varchar(9), e text COLLATE \"POSIX\", f char(2), g timestamp(3), h timestamptz, i date, j boolean,
        k numeric(5, 2), l numeric, m json, n jsonb, o bytea, p real, q mood, r int[], s time, token text, u text, v text, w text)";
    let watch = Watch::new("t")
        .column("u", Policy::Hash)
        .column("v", Policy::Omit)
        .column("w", Policy::Truncate(1));
    site.watch(create, watch).await;
    site.sql("DROP FUNCTION counterfoil.capture_row").await;
    site.sql(
        "INSERT INTO t DEFAULT VALUES; UPDATE t SET a = a;
         UPDATE t SET (a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, token, u, v, w) =
           (1, 1, 1, 'a', 'a', 'a', now(), now(), now(), true, 1, 1, '1', '1', 'a', 1, 'ok', '{1}', now(), 'a', 'a', 'a', 'ab');
         DELETE FROM t",
    )
    .await;
    assert_eq!(site.changes().await[1][3].as_object().unwrap().len(), 22);
}

#[tokio::test]
async fn a_watch_survives_a_dump_and_restore() {
    let (site, server) = (Site::postgres().await, Postgres::shared().await);
    let create = format!("{TASKS}; ALTER TABLE tasks DROP title, ADD ssn text");
    site.watch(&create, Watch::new("tasks").column("ssn", Policy::Mask)).await;
    let url = server.create_database().await.unwrap();
    server.restore(&url, &server.dump(&site.url).await.unwrap()).await.unwrap();

    let site = Site::at(&url).await;
    assert_eq!(site.condition().await, Condition::Watching);
    site.sql("ALTER TABLE tasks RENAME ssn TO tax_id; INSERT INTO tasks VALUES (1, 'open', 'HID')")
        .await;
    assert_eq!(site.changes().await[0][3], json!({ "id": 1, "state": "open", "tax_id": "***" }));
}

#[tokio::test]
async fn a_generated_column_has_its_value_or_is_left_out() {
    let site = Site::postgres().await;
    let generated = "integer GENERATED ALWAYS AS (id * 2)";
    // From version 18 on, such a column is virtual unless it is declared STORED.
    let has_virtual =
        site.number("SELECT current_setting('server_version_num')::bigint").await >= 180_000;
    let usual = if has_virtual { "" } else { "STORED" };
    let create = format!(
        "CREATE TABLE t (id integer PRIMARY KEY, a {generated} {usual}, b {generated} STORED)"
    );
    site.watch(&create, Watch::new("t")).await;
    site.sql("INSERT INTO t VALUES (1)").await;
    assert_eq!(site.condition().await, Condition::Watching);
    let first = data(&site.last_change().await)["current"].take();
    site.sql(&format!("DELETE FROM t; ALTER TABLE t ADD c {generated} {usual}, ADD d text; INSERT INTO t VALUES (1)")).await;
    let second = data(&site.last_change().await)["current"].take();
    let expected = match has_virtual {
        true => json!([{ "id": 1, "b": 2 }, { "id": 1, "b": 2, "d": null }]),
        false => {
            json!([{ "id": 1, "a": 2, "b": 2 }, { "id": 1, "a": 2, "b": 2, "c": 2, "d": null }])
        }
    };
    assert_eq!(json!([first, second]), expected);
}
