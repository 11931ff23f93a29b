//! Claiming from SQL, and `apply`.

use std::time::Duration;

use counterfoil::inbox::{Driver, HandlerError, Inbox, Request, apply};
use counterfoil::{ErrorKind, Message};
use counterfoil_testkit::eventually;
use sqlx::{AssertSqlSafe, Pool};

use crate::support::{App, Site, event};

on_both_stores!(
    a_claim_is_true_the_first_time_only,
    a_claim_that_breaks_a_rule_is_an_error_and_no_duplicate,
    only_claims_with_a_time_are_pruned,
    apply_commits_the_handler_with_its_claim_or_neither,
);

const OLD: &str = "'w', 's', 'old', '2020-01-01T00:00:00Z'";

/// Claims as another language would. `values` are SQL.
async fn claim(app: &mut App, values: &str) -> sqlx::Result<bool> {
    match app {
        App::Postgres(connection) => {
            let sql = AssertSqlSafe(format!("SELECT counterfoil.claim({values})"));
            sqlx::query_scalar(sql).fetch_one(connection).await
        }
        App::Sqlite(connection) => {
            let sql = format!(
                "INSERT OR IGNORE INTO counterfoil_claims (consumer, source, id, occurred_at) VALUES ({values})"
            );
            Ok(sqlx::query(AssertSqlSafe(sql)).execute(connection).await?.rows_affected() == 1)
        }
    }
}

async fn prune(site: &Site, consumer: &str, days: u64) -> counterfoil::Result<u64> {
    let age = Duration::from_secs(days * 86_400);
    Inbox::new(&site.database).prune(consumer, age, Request::by("alice")).await
}

async fn a_claim_is_true_the_first_time_only(site: Site) {
    let app = &mut site.app().await;
    app.sql("BEGIN").await.unwrap();
    assert!(claim(app, "'w', 's', 'e', NULL").await.unwrap());
    app.sql("ROLLBACK").await.unwrap();
    for values in
        ["'w', 's', 'e'", "'x', 's', 'e'", "'w', 't', 'e'", "'w', 's', 'E'", "'w', 's', 'e '"]
    {
        assert!(claim(app, &format!("{values}, NULL")).await.unwrap(), "{values}");
        assert!(!claim(app, &format!("{values}, NULL")).await.unwrap(), "{values}");
    }
}

async fn a_claim_that_breaks_a_rule_is_an_error_and_no_duplicate(site: Site) {
    let sized = |name, id| format!("'{}', 's', '{}', NULL", "w".repeat(name), "x".repeat(id));
    assert!(claim(&mut site.app().await, &sized(128, 1999)).await.unwrap());
    let (long, long_name) = (sized(1, 2000), sized(129, 1));
    for (values, says) in [
        ("'w', 's', NULL, NULL", "needs a consumer"),
        ("'', 's', 'e', NULL", "needs a consumer"),
        (&long, "2,000 bytes"),
        (&long_name, "128 bytes"),
        ("'w', 's', 'e', 'infinity'", "occurred_at must"),
    ] {
        let error = claim(&mut site.app().await, values).await.unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
}

async fn only_claims_with_a_time_are_pruned(site: Site) {
    let app = &mut site.app().await;
    let kept = ["'w', 's', 'timeless', NULL", "'w', 's', 'new', '2999-01-01 00:00:00+02:00'"];
    for values in [OLD, kept[0], kept[1]] {
        assert!(claim(app, values).await.unwrap());
    }
    assert_eq!(prune(&site, "typo", 1).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(prune(&site, "w", 1).await.unwrap(), 1);
    // A longer retention cannot bring the claims back.
    assert_eq!(prune(&site, "w", 100_000).await.unwrap(), 0);

    assert!(claim(app, OLD).await.unwrap_err().to_string().contains("older than the pruned"));
    assert!(!claim(app, kept[0]).await.unwrap() && !claim(app, kept[1]).await.unwrap());
    assert!(claim(app, &OLD.replace("'w'", "'other'")).await.unwrap());
}

#[tokio::test]
async fn a_transaction_that_began_before_a_prune_cannot_claim_again() {
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let site = Site::postgres().await;
        let app = &mut site.app().await;
        app.sql(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1")).await.unwrap();
        assert!(claim(&mut site.app().await, OLD).await.unwrap());
        assert_eq!(prune(&site, "w", 1).await.unwrap(), 1);
        assert!(claim(app, OLD).await.is_err(), "{level}");
    }
}

#[tokio::test]
async fn a_claim_waits_for_the_same_claim_and_follows_its_outcome() {
    let site = Site::postgres().await;
    for (end, is_first) in [("COMMIT", false), ("ROLLBACK", true)] {
        let values = format!("'w', 's', '{end}'");
        let (first, second) = (&mut site.app().await, &mut site.app().await);
        first.sql("BEGIN").await.unwrap();
        assert!(claim(first, &values).await.unwrap());
        let ending = async {
            let waiting = "SELECT count(*) FROM pg_stat_activity
                           WHERE datname = current_database() AND wait_event_type = 'Lock'";
            eventually("the second waits", async || site.number(waiting).await == 1).await;
            first.sql(end).await.unwrap();
        };
        assert_eq!(tokio::join!(claim(second, &values), ending).0.unwrap(), is_first);
    }
}

#[tokio::test]
async fn claiming_takes_a_grant_on_the_function_and_none_on_its_tables() {
    let site = Site::postgres().await;
    let app = &mut site.app().await;
    site.sql("CREATE ROLE claimant; GRANT USAGE ON SCHEMA counterfoil TO claimant").await;
    app.sql("SET ROLE claimant").await.unwrap();
    let named = "consumer => 'w', source => 's', id => 'e', occurred_at => now()";
    assert!(claim(app, named).await.is_err());
    site.sql("GRANT EXECUTE ON FUNCTION counterfoil.claim TO claimant").await;
    assert!(claim(app, named).await.unwrap());
}

async fn apply_commits_the_handler_with_its_claim_or_neither(site: Site) {
    site.sql("CREATE TABLE effects (id text NOT NULL)").await;
    macro_rules! on {
        ($pool:ty, $ends_the_transaction:expr) => {{
            let pool = <$pool>::connect(&site.url).await.unwrap();
            // In a task, to see that the future is `Send`.
            let run = |then: &'static str, swallow: bool| {
                let (pool, message) = (pool.clone(), Message::new("tasks", event("a", 1)));
                tokio::spawn(async move {
                    let applying = apply(&pool, "w", &message, async |tx| {
                        sqlx::query("INSERT INTO effects VALUES ('a')").execute(&mut **tx).await?;
                        match sqlx::query(then).execute(&mut **tx).await {
                            Err(error) if !swallow => Err(HandlerError::from(error)),
                            _ => Ok(7),
                        }
                    });
                    applying.await.map_err(|error| error.to_string())
                })
            };
            assert!(run("SELECT nonsense", false).await.unwrap().unwrap_err().contains("nonsense"));
            for swallowed in [$ends_the_transaction, "ROLLBACK"] {
                assert!(run(swallowed, true).await.unwrap().unwrap_err().contains("had failed"));
            }
            cancel_in_the_handler(&pool).await;
            let copies =
                futures_util::future::try_join_all([(); 4].map(|()| run("SELECT 1", false)));
            let values = copies.await.unwrap().into_iter().filter_map(Result::unwrap);
            assert_eq!(values.collect::<Vec<_>>(), [7]);
            // No connection of the pool is left unable to commit.
            let mut all = Vec::new();
            for _ in 0..pool.size() {
                all.push(pool.acquire().await.unwrap());
            }
            for connection in &mut all {
                sqlx::query("UPDATE effects SET id = id || '.'")
                    .execute(&mut **connection)
                    .await
                    .unwrap();
            }
        }};
    }
    match site.is_sqlite() {
        true => on!(sqlx::SqlitePool, "INSERT OR ROLLBACK INTO effects VALUES (NULL)"),
        false => on!(sqlx::PgPool, "SELECT 1 / 0"),
    }
    assert_eq!(site.number("SELECT count(*) FROM effects").await, 1);
}

async fn cancel_in_the_handler<DB: Driver>(pool: &Pool<DB>) {
    let (entered, is_entered) = tokio::sync::oneshot::channel();
    let message = Message::new("tasks", event("a", 1));
    let applying = apply(pool, "w", &message, async |_| {
        entered.send(()).unwrap();
        std::future::pending::<counterfoil::Result<()>>().await
    });
    tokio::select! {
        ended = applying => panic!("{ended:?}"),
        entered = is_entered => entered.unwrap(),
    }
}
