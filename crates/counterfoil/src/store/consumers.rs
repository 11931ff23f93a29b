//! What readers of a broker keep: their counts, and the messages that they could not use.

use super::Session;
use super::sql::{Value, sql};
use crate::Result;
use crate::transport::Unreadable;

#[derive(sqlx::FromRow)]
pub(crate) struct ConsumerRow {
    pub(crate) duplicates: i64,
    pub(crate) bad_messages: i64,
}

impl Session {
    pub(crate) async fn count_for(
        &mut self,
        consumer: &str,
        duplicates: usize,
        failures: usize,
    ) -> Result<()> {
        if duplicates == 0 && failures == 0 {
            return Ok(());
        }
        self.execute(sql!(
            "INSERT INTO counterfoil.consumers AS c VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE
             SET duplicates = c.duplicates + excluded.duplicates, failures = c.failures + excluded.failures",
            consumer,
            duplicates,
            failures,
        ))
        .await
    }

    pub(crate) async fn keep_unreadable(
        &mut self,
        consumer: &str,
        messages: &[Unreadable],
    ) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let now = self.now_us().await?;
        let columns = [
            ("consumer", "text"),
            ("received_us", "bigint"),
            ("reason", "text"),
            ("headers", "text"),
            ("body", "bytea"),
        ];
        let rows = messages.iter().map(|Unreadable { reason, headers, body }| {
            let headers = serde_json::json!(headers).to_string();
            vec![
                consumer.into(),
                now.into(),
                crate::error::clean(reason).into(),
                headers.into(),
                Value::from(&body[..]),
            ]
        });
        self.insert("counterfoil.bad_messages", &columns, rows.collect()).await?;
        self.count_for(consumer, 0, messages.len()).await
    }

    pub(crate) async fn consumer(&mut self, name: &str) -> Result<Option<ConsumerRow>> {
        self.first(sql!(
            "SELECT duplicates, (SELECT count(*) FROM counterfoil.bad_messages WHERE consumer = name) AS bad_messages
             FROM counterfoil.consumers WHERE name = ?",
            name,
        ))
        .await
    }
}
