//! Runs each example in another language on a database of its own. `scripts/all/examples.sh` builds them.

use std::path::Path;

use counterfoil::{Database, Setup};
use counterfoil_testkit::Postgres;
use serde_json::{Value, json};
use tokio::process::Command;

/// Checks that it staged one event with its order and applied it once, and returns what it printed before.
async fn run(folder: &str, program: &str, arguments: &[&str]) -> String {
    let postgres = Postgres::shared().await;
    let url = postgres.create_database().await.unwrap();
    Database::connect(&url).await.unwrap().migrate(&Setup::new().source("shop")).await.unwrap();
    let pool = sqlx::PgPool::connect(&url).await.unwrap();
    sqlx::raw_sql(include_str!("../../schema.sql")).execute(&pool).await.unwrap();

    let options = pool.connect_options();
    let (port, name, user) =
        (postgres.port(), options.get_database().unwrap(), options.get_username());
    let output = Command::new(program)
        .args(arguments)
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(folder))
        .env("DATABASE_URL", &url)
        .env("JDBC_URL", format!("jdbc:postgresql://127.0.0.1:{port}/{name}?user={user}"))
        .output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let mut tx = pool.begin().await.unwrap();
    let event = counterfoil::testing::assert_staged(&mut tx, "order.placed").await;
    assert_eq!(event.entity.as_deref(), Some("order/1"));
    assert_eq!(event.json::<Value>().unwrap(), json!({ "item": "lamp" }));
    let applied = sqlx::query_scalar::<_, String>(
        "SELECT c.id FROM counterfoil.claims c, orders, reservations",
    );
    assert_eq!(applied.fetch_all(&mut *tx).await.unwrap(), [event.id]);
    let printed = String::from_utf8(output.stdout).unwrap();
    printed.strip_suffix("applied\nduplicate\n").expect(&printed).to_owned()
}

#[tokio::test]
async fn psycopg() {
    assert_eq!(run("python", "python3", &["with_psycopg.py"]).await, "");
}

#[tokio::test]
async fn django() {
    assert_eq!(
        run("python", "python3", &["with_django.py"]).await,
        "refused outside a transaction\n"
    );
}

#[tokio::test]
async fn node() {
    assert_eq!(run("node", "node", &["orders.js"]).await, "");
}

#[tokio::test]
async fn go() {
    assert_eq!(run("go", "go", &["run", "."]).await, "");
}

#[tokio::test]
async fn java() {
    let arguments = ["-cp", "target/classes:target/dependency/*", "example.Orders"];
    assert_eq!(run("java", "java", &arguments).await, "");
}
