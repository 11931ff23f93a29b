//! Staging from another driver than sqlx, by implementing `counterfoil::Transaction` for it.

use counterfoil::{Database, Error, ErrorKind, Event, Setup};
use counterfoil_testkit::Postgres;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;

const STAGE: &str = "
    SELECT counterfoil.stage(type => $1, entity => $2, data => $3::text, actor => $4, tenant => $5,
                             correlation_id => $6, traceparent => $7, id => $8, topic => $9,
                             occurred_at => $10::text::timestamptz, headers => $11::text::jsonb,
                             bytes => $12, content_type => $13)";

struct Staging<'a>(&'a tokio_postgres::Transaction<'a>);

impl counterfoil::Transaction for Staging<'_> {
    /// It is all or none, because an error aborts the transaction.
    async fn stage(&mut self, events: &[Event]) -> counterfoil::Result<Vec<String>> {
        let mut ids = Vec::new();
        for event in events {
            let values: [&(dyn ToSql + Sync); _] = [
                &event.r#type,
                &event.entity,
                &event.data,
                &event.actor,
                &event.tenant,
                &event.correlation_id,
                &event.traceparent,
                &event.id,
                &event.topic,
                &event.occurred_at.map(|time| format!("{time:.6}")),
                &serde_json::json!(event.headers).to_string(),
                &event.bytes.as_deref(),
                &event.content_type,
            ];
            ids.push(self.0.query_one(STAGE, &values).await.map_err(explain)?.get(0));
        }
        Ok(ids)
    }
}

fn explain(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else { return Error::new(ErrorKind::Database, error) };
    let kind = match *refusal.code() {
        SqlState::INVALID_PARAMETER_VALUE => ErrorKind::Invalid,
        SqlState::UNIQUE_VIOLATION => ErrorKind::Conflict,
        _ => ErrorKind::Database,
    };
    Error::new(kind, refusal.message())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let postgres = Postgres::start().await?;
    let url = postgres.create_database().await?;
    Database::connect(&url).await?.migrate(&Setup::new()).await?;
    let (mut client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);

    let tx = client.transaction().await?;
    // Your own change goes here, in the same transaction.
    let event = Event::new("task.approved").entity("task/42").data(r#"{"level":2}"#);
    let id = counterfoil::stage(&mut Staging(&tx), &event).await?;
    tx.commit().await?;

    let staged =
        client.query_one("SELECT data FROM counterfoil.events WHERE id = $1", &[&id]).await?;
    assert_eq!(staged.get::<_, &str>(0), r#"{"level":2}"#);
    println!("staged {id}");
    Ok(())
}

#[test]
fn runs() -> anyhow::Result<()> {
    main()
}
