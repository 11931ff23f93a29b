//! Audited transactions.

use std::error::Error;

use counterfoil::capture::{
    Audited, Context, Ownership, ReceiptMessage, Receipts, Verdict, Watch, audited, verify,
};
use counterfoil::trail::Trail;
use counterfoil::{Event, relay::Settings};
use sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};

use super::{TASKS, assert_refused, data, text};
use crate::support::{App, Site};

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

on_both_stores!(
    it_commits_the_change_and_its_receipt,
    it_joins_a_transaction_and_leaves_it_as_it_was,
    a_failure_anywhere_rolls_back_all,
    no_change_means_no_receipt,
    receipts_go_where_they_are_told_once_or_nowhere,
    a_large_batch_is_read_whole,
);

/// Runs statements as alice, and stages the receipt for the destination `receipts`.
pub(super) async fn run(app: &mut App, sql: &str) -> Outcome<Audited<()>> {
    let (context, sql) = (Context::new().actor("alice"), AssertSqlSafe(sql.to_owned()));
    with_connection!(app, connection => audited(
        connection,
        &context,
        async |tx| Ok(raw_sql(sql).execute(tx).await.map(drop)?),
        async |tx, receipt| Ok(Receipts::new().stage_for(tx, receipt, "receipts").await?),
    ).await)
}

async fn it_commits_the_change_and_its_receipt(site: Site) {
    site.watch_tasks().await;
    let context = Context::new()
        .actor("alice")
        .tenant("acme")
        .correlation_id("req-7")
        .traceparent("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
        .operation_id("op")
        .attempt_id("try")
        .decision_id(" ");
    let mut app = site.app().await;
    // In a task, to show that its future can be sent.
    let call = tokio::spawn(async move {
        with_connection!(&mut app, connection => audited(
            connection,
            &context,
            async |tx| {
                sqlx::query("INSERT INTO tasks (id) VALUES (1), (2)").execute(&mut *tx).await?;
                counterfoil::stage(tx, &Event::new("tasks.made")).await?;
                Outcome::Ok(7)
            },
            async |tx, receipt| Ok(Receipts::new().stage(tx, receipt).await?),
        ).await)
    });
    let done = call.await.unwrap().unwrap();
    let receipt = done.receipt.unwrap();
    assert_eq!((done.value, done.ownership, receipt.audit_record_count), (7, Ownership::Owned, 2));
    assert_eq!(receipt.trace_id.as_deref(), Some("0af7651916cd43dd8448eb211c80319c"));
    assert_eq!(receipt.correlation_id.as_deref(), Some("req-7"));
    assert_eq!(receipt.operation_execution_id.as_deref(), Some("op"));
    assert_eq!(receipt.execution_attempt_id.as_deref(), Some("try"));
    assert_eq!(receipt.decision_audit_record_id, None);

    let events = site.staged("audit").await;
    assert_eq!(events.iter().filter(|event| event.actor.as_deref() == Some("alice")).count(), 3);
    assert_eq!(data(&events[0])["batch"], receipt.mutation_batch_id);
    let [event] = &site.staged("default").await[..] else { panic!() };
    let message = ReceiptMessage::parse(text(event)).unwrap();
    assert_eq!((message.receipt(), message.idempotency_key()), (&receipt, event.id.clone()));
    let bare = "SELECT count(*) FROM counterfoil.events WHERE coalesce(entity, actor, tenant, correlation_id, traceparent) IS NULL";
    assert_eq!(site.number(bare).await, 1);

    // With no destination for it, it waits, and nothing is unhealthy.
    let trail = Trail::new(&site.database);
    site.relay(Settings::new(["audit"]), trail.clone()).run_until_idle().await.unwrap();
    let status = site.outbox.status().await.unwrap();
    assert!(
        status.healthy
            && status.destinations.iter().any(|it| it.topic == "default" && it.deferred == 1)
    );
    assert_eq!(verify(&trail, &receipt).await.unwrap().verdict, Verdict::Match);
}

async fn it_joins_a_transaction_and_leaves_it_as_it_was(site: Site) {
    site.watch_tasks().await;
    let insert = |id: u8| raw_sql(AssertSqlSafe(format!("INSERT INTO tasks (id) VALUES ({id})")));
    for commit in [false, true] {
        with_connection!(&mut site.app().await, connection => {
            let mut tx = connection.begin().await.unwrap();
            let outer = audited(&mut *tx, &Context::new().actor("bob").tenant("acme"), async |tx| {
                insert(1).execute(&mut *tx).await?;
                let inner = audited(&mut *tx, &Context::new().actor("alice"),
                    async |tx| Outcome::Ok(insert(2).execute(tx).await?), async |_, _| Ok(())).await?;
                assert_eq!(inner.receipt.unwrap().audit_record_count, 1);
                let failed = audited(&mut *tx, &Context::new().actor("eve"),
                    async |tx| Outcome::Ok(insert(9).execute(tx).await?), async |_, _| Err("no".into())).await;
                assert_refused(failed, "no");
                Outcome::Ok(insert(3).execute(tx).await?)
            }, async |tx, receipt| {
                Receipts::new().stage(tx, receipt).await?;
                Ok(insert(4).execute(tx).await.map(drop)?)
            }).await.unwrap();
            assert_eq!((outer.ownership, outer.receipt.unwrap().audit_record_count), (Ownership::Joined, 2));
            insert(5).execute(&mut *tx).await.unwrap();
            if commit { tx.commit().await.unwrap() } else { tx.rollback().await.unwrap() }
        });
        assert_eq!(site.staged("default").await.len(), usize::from(commit));
    }
    let events = site.staged("audit").await;
    let who: Vec<_> = events.iter().map(|it| (it.actor.as_deref(), it.tenant.as_deref())).collect();
    let (bob, alice) = ((Some("bob"), Some("acme")), (Some("alice"), Some("acme")));
    assert_eq!(who, [bob, alice, bob, bob, (None, None)]);
    let with_first = |event| data(event)["batch"] == data(&events[0])["batch"];
    assert_eq!(
        events.iter().map(with_first).collect::<Vec<_>>(),
        [true, false, true, false, false]
    );
}

async fn a_failure_anywhere_rolls_back_all(site: Site) {
    site.watch_tasks().await;
    let (mut app, insert) = (site.app().await, "INSERT INTO tasks (id) VALUES (1)");
    assert!(run(&mut app, &format!("{insert}; {insert}")).await.is_err());
    with_connection!(&mut app, connection => {
        let (context, receipts) = (Context::new(), Receipts::new());
        let failed = audited(&mut *connection, &context, async |tx| Outcome::Ok(raw_sql(insert).execute(tx).await?),
            async |tx, receipt| {
                receipts.stage(tx, receipt).await?;
                Ok(receipts.stage_for(tx, receipt, "not a topic").await?)
            }).await;
        assert_refused(failed, "`destination`");

        let (staged, cancel) = tokio::sync::oneshot::channel();
        let call = audited(&mut *connection, &context, async |tx| Outcome::Ok(raw_sql(insert).execute(tx).await?),
            async |tx, receipt| {
                staged.send(receipts.stage(tx, receipt).await?).unwrap();
                std::future::pending().await
            });
        tokio::select! { _ = call => panic!(), _ = cancel => {} }
    });
    assert_eq!(app.number("SELECT count(*) FROM tasks").await, 0);
    assert_eq!(app.number("SELECT count(*) FROM counterfoil.events").await, 0);
    assert_eq!(run(&mut app, insert).await.unwrap().ownership, Ownership::Owned);

    // A transaction that sqlx does not know of must not be committed for its owner.
    app.sql("BEGIN").await.unwrap();
    assert_refused(run(&mut app, "DELETE FROM tasks").await, "transaction");
    app.sql("ROLLBACK").await.unwrap();
    assert_eq!(site.number("SELECT count(*) FROM tasks").await, 1);
}

async fn no_change_means_no_receipt(site: Site) {
    site.watch(
        &format!("{TASKS}; INSERT INTO tasks (id) VALUES (1); CREATE TABLE other (n integer)"),
        Watch::new("tasks"),
    )
    .await;
    let done =
        run(&mut site.app().await, "UPDATE tasks SET id = 1; INSERT INTO other VALUES (1)").await;
    assert_eq!(done.unwrap().receipt, None);
    assert_eq!(site.number("SELECT count(*) FROM other").await, 1);
    assert_eq!(site.number("SELECT count(*) FROM counterfoil.events").await, 0);
}

async fn receipts_go_where_they_are_told_once_or_nowhere(site: Site) {
    site.watch_tasks().await;
    let receipts = Receipts::new().default_destination(" archive ");
    with_connection!(&mut site.app().await, connection => {
        let done = audited(&mut *connection, &Context::new(),
            async |tx| Outcome::Ok(raw_sql("INSERT INTO tasks (id) VALUES (1)").execute(tx).await?),
            async |tx, receipt| {
                receipts.stage(tx, receipt).await?;
                receipts.stage_for(tx, receipt, "archive").await?;
                receipts.stage_for(tx, receipt, "other").await?;
                Ok(receipts.clone().enabled(false).stage_for(tx, receipt, "off").await?)
            }).await;
        assert_refused(receipts.stage(connection, &done.unwrap().receipt.unwrap()).await, "not in a transaction");
    });
    for (topic, count) in [("archive", 1), ("other", 1), ("off", 0), ("default", 0)] {
        assert_eq!(site.staged(topic).await.len(), count, "{topic}");
    }
}

async fn a_large_batch_is_read_whole(site: Site) {
    site.watch_tasks().await;
    // More rows than a page, and then more bytes.
    let sql = format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
         INSERT INTO tasks (id) SELECT i FROM n; UPDATE tasks SET title = '{}' WHERE id <= 80",
        "x".repeat(60_000)
    );
    let receipt = run(&mut site.app().await, &sql).await.unwrap().receipt.unwrap();
    assert_eq!(receipt.audit_record_count, 2580);
    let trail = Trail::new(&site.database);
    site.relay(Settings::new(["audit"]), trail.clone()).run_until_idle().await.unwrap();
    assert_eq!(verify(&trail, &receipt).await.unwrap().verdict, Verdict::Match);
}

#[tokio::test]
async fn a_swallowed_error_is_not_taken_for_a_commit() {
    let site = Site::postgres().await;
    site.watch_tasks().await;
    let done = audited(
        &mut PgConnection::connect(&site.url).await.unwrap(),
        &Context::new(),
        async |tx| Outcome::Ok(raw_sql("INSERT INTO tasks (id) VALUES (1)").execute(tx).await?),
        async |tx, _| Ok(_ = raw_sql("SELECT 1 / 0").execute(tx).await),
    )
    .await;
    assert_refused(done, "aborted");
}

#[tokio::test]
async fn serializable_writers_with_only_their_grants_do_not_abort_each_other() {
    let site = Site::postgres().await;
    site.watch(TASKS, Watch::new("tasks").receipts(Some("default"))).await;
    site.sql(
        "CREATE ROLE auditing; GRANT INSERT ON tasks TO auditing; GRANT USAGE ON SCHEMA counterfoil TO auditing;
         GRANT EXECUTE ON FUNCTION counterfoil.set_context, counterfoil.batch, counterfoil.own_changes, counterfoil.stage_receipt TO auditing",
    )
    .await;
    let begin = "SET ROLE auditing; BEGIN ISOLATION LEVEL SERIALIZABLE";
    let connect = async || PgConnection::connect(&site.url).await.unwrap();
    let (mut a, mut b) = (connect().await, connect().await);
    let mut both = [a.begin_with(begin).await.unwrap(), b.begin_with(begin).await.unwrap()];
    for id in 0..4 {
        let insert = sqlx::query("INSERT INTO tasks (id) VALUES ($1)").bind(id as i32);
        let context = Context::new();
        let call = audited(
            &mut *both[id % 2],
            &context,
            async |tx| Outcome::Ok(insert.execute(tx).await?),
            async |tx, receipt| Ok(Receipts::new().stage(tx, receipt).await?),
        );
        call.await.unwrap();
    }
    for transaction in both {
        transaction.commit().await.unwrap();
    }
    assert_eq!(site.staged("default").await.len(), 4);
}
