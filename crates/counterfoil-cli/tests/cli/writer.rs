//! An application that knows only SQL. Its database is `sqlite://app.db` in its site, or PostgreSQL.

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection, raw_sql};

use crate::support::Site;

pub(crate) async fn sqlite(site: &Site) -> SqliteConnection {
    SqliteConnection::connect(&format!("sqlite://{}", site.path("app.db").display())).await.unwrap()
}

/// Returns how many rows were affected.
pub(crate) async fn sql(site: &Site, url: &str, statements: &str) -> u64 {
    let statements = raw_sql(AssertSqlSafe(statements.to_owned()));
    if url.starts_with("sqlite") {
        let mut connection = sqlite(site).await;
        let done = statements.execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        done.rows_affected()
    } else {
        let mut connection = PgConnection::connect(url).await.unwrap();
        statements.execute(&mut connection).await.unwrap().rows_affected()
    }
}

pub(crate) async fn write_as(site: &Site, url: &str, actor: &str, writes: &str) {
    let statements = if url.starts_with("sqlite") {
        format!(
            "INSERT INTO counterfoil_context (actor) VALUES ('{actor}'); {writes}; DELETE FROM counterfoil_context"
        )
    } else {
        format!("SELECT counterfoil.set_context(actor => '{actor}'); {writes}")
    };
    sql(site, url, &format!("BEGIN; {statements}; COMMIT")).await;
}

/// Whether this is the first claim of the event `id`.
pub(crate) async fn claim(site: &Site, url: &str, id: &str) -> bool {
    let claim = if url.starts_with("sqlite") {
        "INSERT INTO counterfoil_claims (consumer, source, id) VALUES ('stock', 'depot', '?')"
    } else {
        "SELECT WHERE counterfoil.claim(consumer => 'stock', source => 'depot', id => '?')"
    };
    sql(site, url, &claim.replace('?', id)).await == 1
}

/// The version of Counterfoil's schema in a SQLite database. PostgreSQL's is always the same.
pub(crate) async fn schema_version(site: &Site) -> i64 {
    let version = sqlx::query_scalar("SELECT version FROM counterfoil_settings");
    let mut connection = sqlite(site).await;
    let version = version.fetch_one(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    version
}
