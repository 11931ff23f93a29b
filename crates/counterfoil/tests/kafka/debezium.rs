//! The `debezium` format, compared byte for byte with the real outbox router.

use counterfoil::Event;
use counterfoil::transport::{Endpoint, Format, KafkaDestination};
use counterfoil_testkit::{DebeziumRouter, Postgres, eventually};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use crate::broker::*;

/// A payload column's type, how it reads as bytes, and its content type.
const COLUMNS: [(&str, &str, &str); 4] = [
    ("json", "convert_to(payload::text, 'UTF8')", "application/json"),
    ("jsonb", "convert_to(payload::text, 'UTF8')", "application/json"),
    ("text", "convert_to(payload, 'UTF8')", "text/plain"),
    ("bytea", "payload", "application/octet-stream"),
];

fn rows(column: &str) -> &'static str {
    match column {
        "text" => {
            r#"('42', '{"a": 1}'), ('', ''), (E'"\\/\b\t\n\f\r\x1f\x7f é😀', E'not\x1f json 😀')"#
        }
        "bytea" => r"('42', '\x00fffe'::bytea), ('43', 'text'), ('44', '')",
        _ => r#"('42', '{"b": 1.50,  "a":"é\/", "n":null}'), ('43', 'null'), ('44', '"text"')"#,
    }
}

/// Fills a table as a writer does that deletes its rows at once, and returns them as events.
async fn write(
    connection: &mut PgConnection,
    (column, bytes, content_type): (&str, &str, &str),
) -> Vec<Event> {
    let sql = format!(
        "INSERT INTO outbox_{column} (aggregateid, payload) VALUES {}, (NULL, NULL), ('45', NULL)
         RETURNING id::text, aggregatetype, aggregateid, type, {bytes};
         DELETE FROM outbox_{column}",
        rows(column)
    );
    let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await.unwrap();
    let adopt = |row: &sqlx::postgres::PgRow| {
        let text = |index| row.get::<String, _>(index);
        let mut event = Event::new(text(3)).id(text(0)).topic(text(1));
        event.entity = row.get(2);
        match row.get::<Option<Vec<u8>>, _>(4) {
            Some(payload) => event.bytes(content_type, payload),
            None => event,
        }
    };
    rows.iter().map(adopt).collect()
}

#[tokio::test]
async fn records_equal_those_of_the_outbox_router() {
    let postgres = Postgres::start_with(&[("wal_level", "logical")]).await.unwrap();
    let url = postgres.url("postgres");
    for (column, ..) in COLUMNS {
        let create = format!(
            "CREATE TABLE outbox_{column} (id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
             aggregatetype varchar(255) NOT NULL DEFAULT 'Order', aggregateid varchar(255),
             type varchar(255) NOT NULL DEFAULT 'OrderPlaced', payload {column})"
        );
        postgres.psql(&url, &create).await.unwrap();
    }
    let router = DebeziumRouter::start(&postgres, "postgres", "public.outbox_.*").await.unwrap();
    let (mut connection, mut events) = (PgConnection::connect(&url).await.unwrap(), Vec::new());
    for column in COLUMNS {
        events.extend(write(&mut connection, column).await);
    }
    assert_eq!(events.len(), 20);
    eventually("Debezium", async || router.records("json").unwrap().len() >= events.len()).await;

    let kafka = &shared().await.kafka;
    let mut plain = Endpoint::new(kafka.url());
    plain.format = Format::Debezium;
    let json = plain.clone().option("key.converter", "json").option("value.converter", "json");
    let mut expected = Vec::new();
    for (converter, endpoint) in [("plain", plain), ("json", json)] {
        deliver(&KafkaDestination::new(&endpoint).unwrap(), events.clone()).await;
        expected.extend(router.records(converter).unwrap());
    }
    let mut ours: Vec<_> =
        stored(kafka, &expected[0].topic).into_iter().map(|(_, record)| record).collect();
    expected.sort();
    ours.sort();
    ours.dedup();
    assert_eq!(ours, expected);
}
