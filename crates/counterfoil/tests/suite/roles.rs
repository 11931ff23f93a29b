//! What each role can and cannot do, as real logins on PostgreSQL.

use std::error::Error;

use counterfoil::capture::{Capture, Context, ReceiptMessage, Receipts, Watch, audited};
use counterfoil::outbox::Adoption;
use counterfoil::relay::Settings;
use counterfoil::trail::Trail;
use counterfoil::{Database, ErrorKind, Event, Role, Setup};
use counterfoil_testkit::{Postgres, eventually};
use sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};

use crate::support::{App, Running, Script, Site, event};

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// The tables that have no secret, and no event's content.
const OPEN_TO_WRITERS: &str = "rights,settings";

impl Site {
    /// Makes a login that has only this role. Logins belong to the server, which the tests share.
    async fn login(&self, role: Role) -> (String, String) {
        let name = format!("{role}_{}", self.url.rsplit('/').next().unwrap());
        self.sql(&format!("CREATE ROLE {name} LOGIN")).await;
        assert!(!self.database.migrate(&Setup::new().grant(&name, role)).await.unwrap());
        (self.url.replace("postgres@", &format!("{name}@")), name)
    }

    async fn text(&self, sql: &str) -> String {
        Postgres::shared().await.psql(&self.url, sql).await.unwrap()
    }

    /// The tables on which a login has one of these privileges, for any column.
    async fn tables_open_to(&self, login: &str, privileges: &str) -> String {
        let on_columns = privileges.replace(",DELETE,TRUNCATE,TRIGGER", "");
        self.text(&format!(
            "SELECT string_agg(relname, ',' ORDER BY relname) FROM pg_class
             WHERE relnamespace = 'counterfoil'::regnamespace AND relkind IN ('r', 'p', 'v')
               AND (has_table_privilege('{login}', oid, '{privileges}') OR has_any_column_privilege('{login}', oid, '{on_columns}'))"
        ))
        .await
    }

    /// A watched table with receipts, and the URL of a writer that may insert into it.
    async fn writer_of_tasks(&self) -> String {
        let (url, name) = self.login(Role::Writer).await;
        self.sql(&format!(
            "CREATE TABLE tasks (id integer PRIMARY KEY); GRANT INSERT ON tasks TO {name}"
        ))
        .await;
        let watch = Watch::new("tasks").receipts(Some("default"));
        Capture::new(&self.database).watch(&watch).await.unwrap();
        url
    }
}

const WRITES: &str = "INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER";

async fn assert_denied(url: &str, statements: &[&str]) {
    for statement in statements {
        let error = App::connect(url).await.sql(statement).await.expect_err(statement);
        assert_eq!(
            error.as_database_error().unwrap().code().unwrap(),
            "42501",
            "{statement}: {error}"
        );
    }
}

#[tokio::test]
async fn every_table_and_function_is_given_to_a_role_or_to_none_on_purpose() {
    let site = Site::postgres().await;
    let unlisted = site
        .text(
            "WITH made (name) AS (
               SELECT relname::text FROM pg_class c
               WHERE relnamespace = 'counterfoil'::regnamespace AND relkind NOT IN ('i', 'I', 'c')
                 AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND classid = c.tableoid AND deptype = 'i')
               UNION SELECT proname::text FROM pg_proc WHERE pronamespace = 'counterfoil'::regnamespace)
             SELECT DISTINCT name FROM made FULL JOIN counterfoil.rights r USING (name)
             WHERE made.name IS NULL OR r.name IS NULL",
        )
        .await;
    assert_eq!(unlisted, "", "the schema and the list of rights in privileges.sql differ in these");
    let public = "SELECT proname FROM pg_proc WHERE pronamespace = 'counterfoil'::regnamespace
                  AND has_function_privilege('public', oid, 'EXECUTE')";
    assert_eq!(site.text(public).await, "");
}

#[tokio::test]
async fn a_writer_writes_in_every_way_and_reads_no_table_of_events() {
    let site = Site::postgres().await;
    let url = site.writer_of_tasks().await;
    let name = url.split(['/', '@']).nth(2).unwrap();
    site.sql(&format!(
        "CREATE DOMAIN document AS jsonb;
         CREATE TABLE outbox (id text, aggregatetype text, aggregateid text, payload document);
         GRANT INSERT ON outbox TO {name}"
    ))
    .await;
    site.outbox.adopt(&Adoption::new("outbox")).await.unwrap();

    let mut app = PgConnection::connect(&url).await.unwrap();
    let script = "SELECT counterfoil.set_context(actor => 'alice'), counterfoil.stage('a.b'),
                         counterfoil.claim('warehouse', 'orders', '1', now());
                  INSERT INTO tasks VALUES (1); INSERT INTO outbox VALUES ('o', 'audit', '1', '{}')";
    raw_sql(script).execute(&mut app).await.unwrap();
    // Enough rows for both ways of reading a batch.
    for rows in ["VALUES (2)", "SELECT generate_series(10, 1509)"] {
        let insert = raw_sql(AssertSqlSafe(format!("INSERT INTO tasks {rows}")));
        let done = audited(
            &mut app,
            &Context::new(),
            async |tx| Outcome::Ok(insert.execute(tx).await?.rows_affected()),
            async |tx, receipt| Ok(Receipts::new().stage(tx, receipt).await?),
        )
        .await
        .unwrap();
        assert_eq!(done.receipt.unwrap().audit_record_count, done.value);
    }
    // An application may migrate at its start, and stage through a handle of its own.
    Site::at(&url).await.stage([Event::new("c.d")]).await;
    assert_eq!(site.number("SELECT count(*) FROM counterfoil.events").await, 3 + 2 + 1501 + 1);
    assert_eq!(site.number("SELECT count(*) FROM counterfoil.due_receipts").await, 1);
    assert_eq!(site.text("SELECT data FROM counterfoil.events WHERE id = 'o'").await, "{}");

    assert_eq!(site.tables_open_to(name, "SELECT").await, OPEN_TO_WRITERS);
    assert_eq!(site.tables_open_to(name, WRITES).await, "");
    let denied = [
        "SELECT * FROM counterfoil.events",
        "SELECT counterfoil.hmac('guess')",
        "SELECT counterfoil.record_change('row.added', 'tasks/9', '', 'audit', NULL, false)",
        "SELECT counterfoil.sweep('{}')",
        "CALL counterfoil.grant_role(current_user::text, 'relay')",
    ];
    assert_denied(&url, &denied).await;
}

#[tokio::test]
async fn staging_runs_no_cast_of_the_writers_with_the_owners_rights() {
    let site = Site::postgres().await;
    let (url, _) = site.login(Role::Writer).await;
    let script = "CREATE TYPE pg_temp.own AS ENUM ('1');
                  CREATE FUNCTION pg_temp.who(pg_temp.own) RETURNS text LANGUAGE sql RETURN to_json(current_user::text)::text;
                  CREATE CAST (pg_temp.own AS text) WITH FUNCTION pg_temp.who;
                  SELECT counterfoil.stage('a.b', data => '1'::pg_temp.own), counterfoil.stage('a.b', data => true)";
    App::connect(&url).await.sql(script).await.unwrap();
    assert_eq!(site.text("SELECT data FROM counterfoil.events ORDER BY seq").await, "1\ntrue");
}

#[tokio::test]
async fn a_writer_gets_at_no_other_transactions_changes_or_receipt() {
    let site = Site::postgres().await;
    let url = site.writer_of_tasks().await;
    let mut app = PgConnection::connect(&url).await.unwrap();
    let enter = "BEGIN; SET LOCAL counterfoil.part = 'p'; SELECT counterfoil.batch('p')";
    let batch: String = sqlx::Row::get(&raw_sql(enter).fetch_one(&mut app).await.unwrap(), 0);
    // Another transaction's event, with the id that it would have if the two batches' ids were the same.
    site.stage([Event::new("row.added").id(format!("{batch}:1"))]).await;
    for places in ["(0,1)".to_owned(), " ".repeat(10_000)] {
        let read = format!(
            "SET LOCAL counterfoil.places = '{places}'; SELECT * FROM counterfoil.own_changes('', 10)"
        );
        assert!(raw_sql(AssertSqlSafe(read)).fetch_all(&mut app).await.unwrap().is_empty());
    }

    site.sql("INSERT INTO tasks VALUES (1)").await;
    let other = site.text("SELECT batch FROM counterfoil.due_receipts").await;
    let call_off = format!("SELECT counterfoil.stage_receipt('{other}', 'default', 'x', '{{}}')");
    App::connect(&url).await.sql(&call_off).await.unwrap();
    assert_eq!(site.text("SELECT batch FROM counterfoil.due_receipts").await, other);
}

#[tokio::test]
async fn an_event_under_a_receipts_id_is_reported_and_stops_no_other_receipt() {
    let site = Site::postgres().await;
    let mut app = PgConnection::connect(&site.writer_of_tasks().await).await.unwrap();
    audited(
        &mut app,
        &Context::new(),
        async |tx| Outcome::Ok(raw_sql("INSERT INTO tasks VALUES (1)").execute(tx).await?),
        async |tx, receipt| {
            let id = ReceiptMessage::new("default", receipt.clone())?.idempotency_key();
            sqlx::query("SELECT counterfoil.stage('a.b', id => $1)").bind(id).execute(tx).await?;
            Ok(())
        },
    )
    .await
    .unwrap();
    site.sql("INSERT INTO tasks VALUES (2)").await;

    let (relay, receipts) = (Site::at(&site.login(Role::Relay).await.0).await, Script::default());
    let running = Running::start(relay.relay(Settings::new(["default"]), receipts.clone()));
    eventually("the other receipt", async || receipts.count() == 1).await;
    running.stop().await;
    let watched = Capture::new(&site.database).status().await.unwrap();
    assert!(watched[0].problems[0].starts_with("1 receipts cannot be made"));
}

#[tokio::test]
async fn a_relay_cannot_rewrite_the_trail_and_a_reader_changes_nothing() {
    let site = Site::postgres().await;
    let ((relay, _), (reader, reader_name)) =
        (site.login(Role::Relay).await, site.login(Role::Reader).await);
    site.stage([event("a", 1)]).await;
    let running = Site::at(&relay).await;
    let trail = Trail::new(&running.database);
    running.relay(Settings::new(["audit"]), trail.clone()).run_until_idle().await.unwrap();
    assert_eq!(trail.status().await.unwrap().size, 1);

    let denied = [
        "UPDATE counterfoil.trail SET actor = 'bob'",
        "UPDATE counterfoil.trail SET erased_by = 0, size = 0, entity = NULL, content_type = NULL, data = NULL, salt = NULL",
        "DELETE FROM counterfoil.trail",
        "TRUNCATE counterfoil.trail",
        "ALTER TABLE counterfoil.trail DISABLE TRIGGER USER",
        "DROP TRIGGER trail_keeps_fields ON counterfoil.trail",
        "DROP FUNCTION counterfoil.refuse_trail_change CASCADE",
        "SET session_replication_role = replica",
        "UPDATE counterfoil.events SET actor = 'bob'",
        "UPDATE counterfoil.settings SET source = 'other'",
        "DELETE FROM counterfoil.actions",
        "CREATE TABLE counterfoil.more ()",
        "SELECT * FROM counterfoil.hash_key",
        "SELECT counterfoil.hmac('guess')",
    ];
    assert_denied(&relay, &denied).await;
    assert_denied(&reader, &denied).await;
    assert_eq!(site.tables_open_to(&reader_name, WRITES).await, "");
    let callable = format!(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'counterfoil'::regnamespace
         AND has_function_privilege('{reader_name}', oid, 'EXECUTE')"
    );
    assert_eq!(site.text(&callable).await, "now");

    let error = running.database.migrate(&Setup::new().source("other")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    let error = running.database.migrate(&Setup::new().grant(reader_name, Role::Relay)).await;
    assert!(error.unwrap_err().to_string().contains("as the schema's owner"));
}

#[cfg(feature = "nats")]
#[tokio::test]
async fn a_consumer_runs_the_inbox_and_reads_neither_outbox_nor_trail() {
    use std::time::Duration;

    use counterfoil::Message;
    use counterfoil::inbox::{Filter, Inbox, Request};
    use counterfoil::transport::{Endpoint, NatsDestination, NatsInput};

    async fn handle(tx: &mut sqlx::PgTransaction<'_>, message: &Message) -> Outcome {
        counterfoil::stage(tx, &Event::new("seen").topic("seen")).await?;
        if message.id == "bad:1" { Err("no".into()) } else { Ok(()) }
    }

    let (site, nats) = (Site::postgres().await, counterfoil_testkit::Nats::start().await.unwrap());
    let ((url, name), endpoint) = (site.login(Role::Consumer).await, Endpoint::new(nats.url()));
    site.stage([event("good", 1), event("bad", 1)]).await;
    let relay = site.relay(Settings::new(["audit"]), NatsDestination::new(&endpoint).unwrap());
    relay.run_until_idle().await.unwrap();

    let inbox = Inbox::new(&Database::connect(&url).await.unwrap());
    let (input, pool) =
        (NatsInput::new(&endpoint, "w").unwrap(), sqlx::PgPool::connect(&url).await.unwrap());
    let settings = counterfoil::inbox::Settings { max_attempts: 1, ..Default::default() };
    let mut consumer = inbox.consumer("w", input, &pool, handle).settings(settings);
    consumer.run_until_idle(tokio::time::sleep(Duration::from_secs(60))).await.unwrap();
    assert_eq!(
        site.number("SELECT count(*) FROM counterfoil.events WHERE topic = 'seen'").await,
        1
    );
    assert_eq!(inbox.status().await.unwrap()[0].dead_lettered, 1);
    assert_denied(&url, &["DELETE FROM counterfoil.claims"]).await;

    let inbox = Inbox::new(&Database::connect(&site.login(Role::Relay).await.0).await.unwrap());
    assert_eq!(inbox.retry(&Filter::default(), Request::by("ops")).await.unwrap(), 1);
    assert_eq!(
        inbox.discard(&Filter::default(), Request::by("ops").reason("bad")).await.unwrap(),
        1
    );
    assert_eq!(inbox.prune("w", Duration::ZERO, Request::by("ops")).await.unwrap(), 1);

    let open = format!("claims,consumers,horizons,inbox,{OPEN_TO_WRITERS},troubles");
    assert_eq!(site.tables_open_to(&name, "SELECT").await, open);
}

#[tokio::test]
async fn grants_are_renewed_by_a_migration_unless_they_were_revoked() {
    let site = Site::postgres().await;
    let ((kept, _), (_, revoked)) = (site.login(Role::Reader).await, site.login(Role::Relay).await);
    let (_, dropped) = site.login(Role::Writer).await;
    site.sql(&format!(
        "REVOKE ALL ON ALL TABLES IN SCHEMA counterfoil FROM {revoked};
         REVOKE ALL ON ALL ROUTINES IN SCHEMA counterfoil FROM {revoked};
         REVOKE ALL ON SCHEMA counterfoil FROM {revoked};
         DROP OWNED BY {dropped}; DROP ROLE {dropped};
         DROP TABLE counterfoil.tombstones; CREATE TABLE counterfoil.tombstones ()"
    ))
    .await;
    assert_denied(&kept, &["SELECT FROM counterfoil.tombstones"]).await;

    site.sql(Setup::new().sql(&site.url).unwrap().lines().last().unwrap()).await;
    App::connect(&kept).await.sql("SELECT FROM counterfoil.tombstones").await.unwrap();
    site.database.migrate(&Setup::new().grant(&revoked, Role::Writer)).await.unwrap();
    assert_eq!(site.tables_open_to(&revoked, "SELECT").await, OPEN_TO_WRITERS);
}

#[tokio::test]
async fn a_name_is_only_ever_the_name_of_a_login_that_exists() {
    let server = Postgres::shared().await;
    let url = server.create_database().await.unwrap();
    let database = Database::connect(&url).await.unwrap();
    let odd = r#"O'Neil "x"; -- \ {source} $$ %I ?"#;
    let long = "l".repeat(63);
    let create = format!("CREATE ROLE \"{}\"; CREATE ROLE {long}", odd.replace('"', "\"\""));
    server.psql(&url, &create).await.unwrap();

    for missing in ["public", "PUBLIC", "current_user", "", &format!("{long}x")] {
        let error = database.migrate(&Setup::new().grant(missing, Role::Reader)).await.unwrap_err();
        assert!(error.to_string().contains("has no role"), "{error}");
    }
    server.psql(&url, &Setup::new().grant(odd, Role::Reader).sql(&url).unwrap()).await.unwrap();
    let readers = "SELECT grantee FROM information_schema.table_privileges
                   WHERE table_name = 'trail' AND grantee <> 'postgres'";
    assert_eq!(server.psql(&url, readers).await.unwrap(), odd);
}

#[tokio::test]
async fn only_a_relay_stages_the_record_of_a_discard() {
    let site = Site::postgres().await;
    let ((writer, name), (relay, _)) =
        (site.login(Role::Writer).await, site.login(Role::Relay).await);
    let stage = "SELECT counterfoil.stage('counterfoil.outbox.discard')";
    for (url, before) in [(&writer, String::new()), (&site.url, format!("SET ROLE {name};"))] {
        let error = App::connect(url).await.sql(&(before + stage)).await.unwrap_err();
        assert!(error.to_string().contains("Counterfoil's own"), "{error}");
    }
    App::connect(&relay).await.sql(stage).await.unwrap();
    assert_eq!(site.number("SELECT count(*) FROM counterfoil.events").await, 1);
}
