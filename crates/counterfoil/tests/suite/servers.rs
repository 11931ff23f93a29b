//! Databases, logins and URLs that are not set up in the usual way.

use std::os::unix::fs::PermissionsExt;

use counterfoil::capture::{Capture, Policy, Watch};
use counterfoil::outbox::Outbox;
use counterfoil::{Database, ErrorKind, Event, Role, Setup};
use counterfoil_testkit::{PgBouncer, Postgres};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection, SqliteConnection};

use crate::support::{App, Site, event};

async fn encoded(encoding: &str) -> String {
    let (server, name) = (Postgres::shared().await, format!("encoded_{}", fastrand::u32(..)));
    let create = format!("CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0");
    server.psql(&server.url("postgres"), &create).await.unwrap();
    server.url(&name)
}

#[tokio::test]
async fn bytes_are_read_whatever_bytea_output_says() {
    let url = Site::postgres().await.url + "?options=-c%20bytea_output%3Descape";
    let site = Site::at(&url).await;
    site.stage([Event::new("t").bytes("image/png", &b"\0\\x41"[..])]).await;
    assert_eq!(site.drain().await[0].data.as_deref().unwrap(), b"\0\\x41");
}

#[tokio::test]
async fn text_that_is_not_utf8_stops_no_topic_in_sql_ascii() {
    let site = Site::at(&encoded("SQL_ASCII").await).await;
    site.sql("SELECT counterfoil.stage(type => 'caf' || chr(233), entity => 'a')").await;
    site.stage([Event::new("café").entity("a")]).await;
    let types: Vec<_> = site.drain().await.into_iter().map(|message| message.r#type).collect();
    assert_eq!(types, ["caf\u{fffd}", "café"]);
}

#[tokio::test]
async fn truncating_splits_no_character_in_sql_ascii() {
    let site = Site::at(&encoded("SQL_ASCII").await).await;
    site.sql("CREATE TABLE notes (id integer PRIMARY KEY, body text)").await;
    let watch = Watch::new("notes").column("body", Policy::Truncate(4));
    Capture::new(&site.database).watch(&watch).await.unwrap();
    site.sql("INSERT INTO notes VALUES (1, 'café au lait')").await;
    let change: serde_json::Value = site.drain().await[0].json().unwrap();
    assert_eq!(change["current"]["body"], "caf");
}

#[tokio::test]
async fn an_encoding_that_lacks_characters_is_refused() {
    let error = Database::connect(&encoded("LATIN1").await).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("LATIN1"), "{error}");
}

#[tokio::test]
async fn each_missing_right_is_met_with_a_statement_that_mends_it() {
    let server = Postgres::shared().await;
    let (url, other) =
        (server.create_database().await.unwrap(), server.create_database().await.unwrap());
    let logins = r#"CREATE ROLE "The Owner" LOGIN; CREATE ROLE its_reader LOGIN; CREATE TABLE tasks (id integer)"#;
    server.psql(&url, logins).await.unwrap();
    let connect = async |url: &str| {
        Database::connect(&url.replace("postgres@", "The%20Owner@")).await.unwrap()
    };
    let setup = Setup::new().grant("its_reader", Role::Reader);
    let follow_advice = async |url: &str| {
        let database = connect(url).await;
        let error = database.migrate(&setup).await.unwrap_err().to_string();
        assert!(!error.contains("--grant"), "{error}");
        server.psql(url, error.rsplit('`').nth(1).unwrap()).await.unwrap();
        assert!(database.migrate(&setup).await.unwrap());
        let reader = Database::connect(&url.replace("postgres@", "its_reader@")).await.unwrap();
        Outbox::new(&reader).status().await.unwrap();
    };
    follow_advice(&url).await;
    for rights in ["USAGE", "ALL"] {
        let schema = format!(
            r#"DROP SCHEMA IF EXISTS counterfoil CASCADE; CREATE SCHEMA counterfoil;
               GRANT {rights} ON SCHEMA counterfoil TO "The Owner""#
        );
        server.psql(&other, &schema).await.unwrap();
        follow_advice(&other).await;
    }

    let capture = Capture::new(&connect(&url).await);
    let error = capture.watch(&Watch::new("tasks")).await.unwrap_err().to_string();
    assert!(error.contains("GRANT TRIGGER") && !error.contains("--grant"), "{error}");
    server.psql(&url, r#"GRANT TRIGGER ON tasks TO "The Owner""#).await.unwrap();
    capture.watch(&Watch::new("tasks")).await.unwrap();
}

#[tokio::test]
async fn only_our_own_missing_objects_ask_for_a_migration() {
    let url = Postgres::shared().await.create_database().await.unwrap();
    App::connect(&url).await.sql("CREATE SCHEMA counterfoil").await.unwrap();
    let refusal = async || {
        let mut connection = PgConnection::connect(&url).await.unwrap();
        counterfoil::stage(&mut connection.begin().await.unwrap(), &event("a", 1))
            .await
            .unwrap_err()
    };
    assert_eq!(refusal().await.kind(), ErrorKind::Schema);

    let broken = "CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM counterfoil_copies; END';
                  CREATE TRIGGER copy AFTER INSERT ON counterfoil.events EXECUTE FUNCTION copy()";
    Site::at(&url).await.sql(broken).await;
    let error = refusal().await;
    assert!(
        error.kind() == ErrorKind::Database && error.to_string().contains("_copies"),
        "{error}"
    );
}

#[tokio::test]
async fn more_than_one_message_holds_is_refused_and_the_transaction_lives() {
    let site = Site::postgres().await;
    let mut connection = PgConnection::connect(&site.url).await.unwrap();
    let mut tx = connection.begin().await.unwrap();
    let events = vec![Event::new("t").bytes("image/png", vec![0; 8 << 20]); 130];
    let error = counterfoil::stage_many(&mut tx, &events).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("1 GB"), "{error}");
    counterfoil::stage(&mut tx, &event("a", 1)).await.unwrap();
}

#[tokio::test]
async fn what_pgbouncer_refuses_is_explained() {
    let (site, server) = (Site::postgres().await, Postgres::shared().await);
    let pgbouncer = PgBouncer::start(server).await.unwrap();
    let url = pgbouncer.url(&site.url);
    let error = Database::connect(&format!("{url}?options=-c%20jit%3Doff")).await.unwrap_err();
    assert!(error.to_string().contains("ALTER ROLE"), "{error}");

    // Both clients get the pool's one server connection.
    for step in 1..=2 {
        let options: PgConnectOptions = url.parse().unwrap();
        let options = options.extra_float_digits(None).statement_cache_capacity(0);
        let mut connection = PgConnection::connect_with(&options).await.unwrap();
        let mut tx = connection.begin().await.unwrap();
        counterfoil::stage(&mut tx, &event("a", step)).await.unwrap();
        tx.commit().await.unwrap();
    }
    assert_eq!(site.drain().await.len(), 2);
}

#[tokio::test]
async fn a_socket_is_named_as_for_psql() {
    let folder = tempfile::tempdir().unwrap();
    // The server may run as another user.
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    let path = folder.path().to_str().unwrap();
    let mut server = Postgres::start_with(&[("unix_socket_directories", path)]).await.unwrap();
    let login = "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'a+b&c:d/e'";
    server.psql(&server.url("postgres"), login).await.unwrap();
    server.stop().await.unwrap();
    server.write("pg_hba.conf", "local all app scram-sha-256\n").unwrap();
    let port = server.port();
    let url = |password| format!("postgres://app:{password}@/postgres?host={path}&port={port}");
    let refusal = async |password| Database::connect(&url(password)).await.unwrap_err().to_string();
    assert!(refusal("a").await.contains(path));

    server.start_again().await.unwrap();
    Site::at(&url("a+b&c:d%2Fe")).await;
    let error = refusal("a%07").await;
    assert!(error.contains("the password has a character") && !error.contains("u{7}"), "{error}");
}

#[test]
fn a_url_that_would_be_misread_is_refused_without_its_password() {
    for (url, cause) in [
        ("postgres://app:12/hunter@localhost/app", "percent-encode"),
        ("postgres://app:12?hunter@localhost/app", "percent-encode"),
        ("postgres://app:x@hunter#2@localhost/app", "percent-encode"),
        ("postgres://localhost/app?password=hunter#2", "percent-encode"),
        ("postgres://app:hunter@localhost:port/app", "USER:PASSWORD@"),
        ("postgres://app:hunter@localhost:1,localhost:2/app", "several hosts"),
        ("postgres:///app?host=localhost,localhost", "several hosts"),
        ("sqlite://app.db?vfs=memdb", "in-memory"),
    ] {
        let error = Database::connect_later(url).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter"), "{url}: {error}");
    }
    Database::connect_later("postgres://app:a,b@localhost/app?user=app@server").unwrap();
}

#[tokio::test]
async fn a_backup_of_sqlite_is_read_without_being_written() {
    let site = Site::sqlite().await;
    site.stage([event("a", 1)]).await;
    let backup = site.url.replace("app.db", "backup.db");
    site.sql(&format!("VACUUM INTO '{}'", &backup["sqlite://".len()..])).await;
    let outbox = Outbox::new(&Database::connect(&format!("{backup}?mode=ro")).await.unwrap());
    assert_eq!(outbox.show("a:1", false).await.unwrap().event.id, "a:1");
    let error = outbox.import([Ok(event("a", 2))]).await.unwrap_err();
    assert!(error.to_string().contains("may write to the file"), "{error}");
}

#[tokio::test]
async fn sqlites_shared_cache_locks_no_reader_out() {
    let site = Site::sqlite().await;
    let url = format!("{}?cache=shared", site.url);
    let (own, mut app) = (Site::at(&url).await, App::connect(&url).await);
    app.sql("BEGIN IMMEDIATE").await.unwrap();
    app.stage(&[("type", "'t'")]).await.unwrap();
    own.outbox.status().await.unwrap();
}

#[tokio::test]
async fn a_sqlite_transaction_that_began_as_a_reader_is_told_the_fix() {
    let site = Site::sqlite().await;
    let mut connection = SqliteConnection::connect(&site.url).await.unwrap();
    let mut tx = connection.begin().await.unwrap();
    sqlx::raw_sql("SELECT * FROM counterfoil_settings").execute(&mut *tx).await.unwrap();
    site.stage([event("a", 1)]).await;
    let error = counterfoil::stage(&mut tx, &event("a", 2)).await.unwrap_err();
    assert!(error.to_string().contains("BEGIN IMMEDIATE"), "{error}");
}
