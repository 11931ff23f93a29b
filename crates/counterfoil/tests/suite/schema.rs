//! Migrations, and what is refused before anything is read.

use counterfoil::outbox::Outbox;
use counterfoil::relay::Settings;
use counterfoil::{Database, ErrorKind, Event, Setup};
use counterfoil_testkit::Postgres;

use crate::support::{App, Script, Site};

on_both_stores!(
    many_processes_may_migrate_at_once,
    a_newer_schema_is_refused,
    a_running_relay_stops_at_a_newer_schema,
    an_unmigrated_database_says_what_to_do,
    the_printed_migration_works,
    the_source_is_fixed_once_an_event_has_left,
);

/// The URL of an empty database of the same kind.
async fn empty_beside(site: &Site) -> String {
    if site.is_sqlite() {
        let url = site.url.replace("app.db", "empty.db");
        App::connect(&format!("{url}?mode=rwc")).await;
        return url;
    }
    Postgres::shared().await.create_database().await.unwrap()
}

async fn many_processes_may_migrate_at_once(site: Site) {
    let url = empty_beside(&site).await;
    let migrations =
        (0..6).map(async |_| Database::connect(&url).await?.migrate(&Setup::new()).await);
    let changed = futures_util::future::try_join_all(migrations).await.unwrap();
    assert_eq!(changed.iter().filter(|&&changed| changed).count(), 1);
    let status = Outbox::new(&Database::connect(&url).await.unwrap()).status().await.unwrap();
    assert!(status.source.starts_with("source-") && status.source.len() == 19, "{}", status.source);
}

async fn a_newer_schema_is_refused(site: Site) {
    site.sql("UPDATE counterfoil.settings SET version = 99").await;
    let database = Database::connect(&site.url).await.unwrap();
    let errors = [
        database.migrate(&Setup::new()).await.unwrap_err(),
        Outbox::new(&database).status().await.unwrap_err(),
        Outbox::new(&database).import([Ok(Event::new("t"))]).await.unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Schema);
        assert!(
            error.to_string().contains("version 99, which is newer")
                && error.to_string().contains("upgrade"),
            "{error}"
        );
    }
}

async fn a_running_relay_stops_at_a_newer_schema(site: Site) {
    let relay = site
        .relay(Settings::new(["audit"]), Script::default())
        .retention(std::time::Duration::ZERO);
    let upgrade = async {
        relay.idle().await.unwrap();
        site.sql("UPDATE counterfoil.settings SET version = 2").await;
        std::future::pending().await
    };
    assert_eq!(relay.run(upgrade).await.unwrap_err().kind(), ErrorKind::Schema);
}

async fn an_unmigrated_database_says_what_to_do(site: Site) {
    let url = empty_beside(&site).await;
    let from_status =
        Outbox::new(&Database::connect(&url).await.unwrap()).status().await.unwrap_err();
    let from_staging = with_connection!(App::connect(&url).await, connection => {
        let mut connection = connection;
        let mut tx = sqlx::Connection::begin(&mut connection).await.unwrap();
        counterfoil::stage(&mut tx, &Event::new("t")).await.unwrap_err()
    });
    for error in [from_status, from_staging] {
        assert_eq!(error.kind(), ErrorKind::Schema);
        assert!(error.to_string().contains("counterfoil migrate"), "{error}");
    }
}

async fn the_printed_migration_works(site: Site) {
    let url = empty_beside(&site).await;
    let setup = Setup::new().source("Event/store:1").default_topic("Events");
    let mut app = App::connect(&url).await;
    app.sql(&setup.sql(&url).unwrap()).await.unwrap();
    app.stage(&[("type", "'t'")]).await.unwrap();

    let database = Database::connect(&url).await.unwrap();
    assert!(!database.migrate(&setup).await.unwrap());
    let status = Outbox::new(&database).status().await.unwrap();
    assert_eq!((&*status.source, &*status.destinations[0].topic), ("Event/store:1", "Events"));
}

async fn the_source_is_fixed_once_an_event_has_left(site: Site) {
    site.stage([Event::new("t")]).await;
    site.database.migrate(&Setup::new().source("renamed")).await.unwrap();
    assert_eq!(site.drain().await[0].source, "renamed");

    let error = site.database.migrate(&Setup::new().source("again")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("set up with \"renamed\""), "{error}");
}

#[tokio::test]
async fn a_wrong_url_is_explained_without_its_password() {
    let closed = counterfoil_testkit::free_port().unwrap();
    let cases = [
        (
            "mysql://app:hunter2@localhost/app".to_owned(),
            "must start with postgres:// or sqlite://",
        ),
        ("postgres://app:hunter2@localhost:port/app".to_owned(), "invalid port"),
        ("postgres://localhost/app?sslmod=hunter2".to_owned(), "`sslmod`"),
        ("sqlite::memory:".to_owned(), "in-memory"),
        (
            format!("postgres://app:hunter2@127.0.0.1:{closed}/app"),
            "cannot connect to PostgreSQL at 127.0.0.1",
        ),
    ];
    for (url, expected) in cases {
        let error = Database::connect(&url).await.unwrap_err();
        assert!(
            error.to_string().contains(expected) && !format!("{error:?}").contains("hunter2"),
            "{error:?}"
        );
    }
}
