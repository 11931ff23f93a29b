//! Staging the rows of a table that was written for Debezium.

use counterfoil::ErrorKind;
use counterfoil::outbox::Adoption;
use counterfoil::relay::Settings;

use crate::support::{App, Script, Site, ids};

on_both_stores!(
    a_row_is_staged_with_its_transaction_even_if_deleted_at_once,
    other_names_are_found_or_asked_for
);

async fn everything(site: &Site) -> Vec<counterfoil::Message> {
    let script = Script::default();
    site.relay(Settings::new(["*"]), script.clone()).run_until_idle().await.unwrap();
    let mut messages = script.accepted();
    messages.sort_by(|a, b| a.id.cmp(&b.id));
    messages
}

async fn a_row_is_staged_with_its_transaction_even_if_deleted_at_once(site: Site) {
    site.sql("CREATE TABLE outbox (id text, aggregatetype text, aggregateid text, type text, payload json)").await;
    site.sql("INSERT INTO outbox VALUES ('before', 'Order', '1', 'Placed', '{}')").await;
    let adoption = Adoption::new("outbox");
    site.outbox.adopt(&adoption).await.unwrap();
    site.sql(
        &site
            .outbox
            .adopt_sql(&adoption)
            .await
            .unwrap()
            .replace("counterfoil.unroutable", "nowhere"),
    )
    .await;
    site.sql("BEGIN; INSERT INTO outbox VALUES ('undone', 'Order', '1', 'Placed', '{}'); ROLLBACK")
        .await;
    site.sql(
        r#"BEGIN; INSERT INTO outbox VALUES ('a', 'Order', '1', 'Placed', '{"b": 1.50}'), ('b', 'Or der', NULL, NULL, NULL);
           UPDATE outbox SET type = 'x'; DELETE FROM outbox; COMMIT"#,
    )
    .await;
    site.outbox.end_adoption(&adoption).await.unwrap();
    site.sql("INSERT INTO outbox VALUES ('after', 'Order', '1', 'Placed', '{}')").await;

    let messages = everything(&site).await;
    assert_eq!(ids(&messages), ["a", "b"]);
    let [a, b] = &messages[..] else { unreachable!() };
    assert_eq!((&*a.topic, a.entity.as_deref(), &*a.r#type), ("Order", Some("1"), "Placed"));
    assert_eq!(
        (a.data.as_deref(), a.content_type.as_deref()),
        (Some(&br#"{"b": 1.50}"#[..]), Some("application/json"))
    );
    assert_eq!((&*b.topic, &*b.headers["aggregatetype"], &b.data), ("nowhere", "Or der", &None));
}

async fn other_names_are_found_or_asked_for(site: Site) {
    site.sql(r#"CREATE TABLE "Out ""box'" ("Id" integer, aggregate_type text, "key'\""" integer, payload text)"#).await;
    let adoption = Adoption::new(if site.is_sqlite() { r#"Out "box'"# } else { r#""Out ""box'""# });
    let error = site.outbox.adopt(&adoption).await.unwrap_err();
    assert!(error.to_string().contains("--column aggregateid=NAME"), "{error}");
    for missing in ["nothing", "counterfoil.events", "counterfoil_events"] {
        assert_eq!(
            site.outbox.adopt(&Adoption::new(missing)).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
    }

    site.outbox.adopt(&adoption.column("aggregateid", r#"key'\""#)).await.unwrap();
    site.sql(r#"INSERT INTO "Out ""box'" VALUES (7, 'Order', 42, 'not JSON')"#).await;
    let message = everything(&site).await.remove(0);
    assert_eq!(
        (&*message.id, &*message.r#type, message.entity.as_deref()),
        ("7", "Order", Some("42"))
    );
    assert_eq!(
        (message.data.as_deref(), message.content_type.as_deref()),
        (Some(&b"not JSON"[..]), Some("text/plain; charset=utf-8"))
    );
}

#[tokio::test]
async fn a_writer_needs_no_new_right() {
    let site = Site::postgres().await;
    let role = format!("writer_{}", site.url.rsplit('/').next().unwrap());
    site.sql(&format!(
        "CREATE TABLE outbox (id uuid, aggregatetype text, aggregateid text, payload bytea);
         CREATE ROLE {role} LOGIN; GRANT INSERT ON outbox TO {role}"
    ))
    .await;
    site.outbox.adopt(&Adoption::new("public.outbox")).await.unwrap();
    let mut writer = App::connect(&format!("{}?user={role}", site.url)).await;
    writer
        .sql(r"INSERT INTO outbox VALUES (gen_random_uuid(), 'Order', '1', '\x00ff')")
        .await
        .unwrap();
    assert_eq!(everything(&site).await[0].data.as_deref(), Some(&[0, 255][..]));
}
