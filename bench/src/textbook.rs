//! The usual hand-written outbox, tuned: the yardstick for the relay and for writers.

use anyhow::Result;
use async_nats::{HeaderMap, jetstream};
use sqlx::{Connection, PgConnection};

use crate::rig::{DATA, ENTITIES, Rig, SUBJECT};

pub(crate) const CREATE: &str = "
    CREATE TABLE outbox (
      seq bigserial PRIMARY KEY, id uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(), type text NOT NULL, entity text,
      data json, occurred_at timestamptz NOT NULL DEFAULT now())";

pub(crate) async fn fill(rig: &Rig, events: usize) -> Result<()> {
    rig.sql(CREATE).await?;
    rig.sql(&format!(
        "INSERT INTO outbox (type, entity, data)
         SELECT 'order.paid', 'order/' || n % {ENTITIES}, ({DATA})::json FROM generate_series(1, {events}) n;
         ANALYZE outbox; CHECKPOINT"
    ))
    .await
    .map(drop)
}

/// `SKIP LOCKED` a thousand at a time, pipelined, with the headers that Counterfoil sends.
pub(crate) async fn drain(rig: &Rig) -> Result<()> {
    let mut connection = PgConnection::connect(&rig.url).await?;
    let jetstream = jetstream::new(rig.client().await?);
    loop {
        let mut tx = connection.begin().await?;
        let rows: Vec<(i64, String, String, String, String, String)> = sqlx::query_as(
            "SELECT seq, id::text, type, entity, data::text, to_json(occurred_at) #>> '{}'
             FROM outbox ORDER BY seq LIMIT 1000 FOR UPDATE SKIP LOCKED",
        )
        .fetch_all(&mut *tx)
        .await?;
        if rows.is_empty() {
            return Ok(());
        }
        let (mut seqs, mut acknowledgements) = (Vec::new(), Vec::new());
        for (seq, id, r#type, entity, data, time) in rows {
            let mut headers = HeaderMap::new();
            let values = [
                "1.0",
                &id,
                "bench",
                &r#type,
                &entity,
                &time,
                "audit",
                &seq.to_string(),
                "application/json",
                &id,
            ];
            let names = [
                "ce-specversion",
                "ce-id",
                "ce-source",
                "ce-type",
                "ce-subject",
                "ce-time",
                "ce-topic",
                "ce-position",
                "ce-datacontenttype",
                "Nats-Msg-Id",
            ];
            names.into_iter().zip(values).for_each(|(name, value)| headers.insert(name, value));
            acknowledgements
                .push(jetstream.publish_with_headers(SUBJECT, headers, data.into()).await?);
            seqs.push(seq);
        }
        for acknowledgement in acknowledgements {
            acknowledgement.await?;
        }
        sqlx::query("DELETE FROM outbox WHERE seq = ANY ($1)").bind(seqs).execute(&mut *tx).await?;
        tx.commit().await?;
    }
}
