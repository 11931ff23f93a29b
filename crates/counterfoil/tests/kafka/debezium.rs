//! An adopted table in the `debezium` format, compared byte for byte with the real outbox router.

use counterfoil::outbox::{Adoption, Outbox};
use counterfoil::relay::{Relay, Settings};
use counterfoil::transport::{Endpoint, Format, KafkaDestination};
use counterfoil::{Database, Setup};
use counterfoil_testkit::{DebeziumRouter, Postgres, eventually};

use crate::broker::*;

/// The types that a payload column can have.
const COLUMNS: [&str; 4] = ["json", "jsonb", "text", "bytea"];

fn rows(column: &str) -> &'static str {
    match column {
        "text" => {
            r#"('42', '{"a": 1}'), ('43', ''), (E'"\\/\b\t\n\f\r\x1f\x7f é😀', E'not\x1f json 😀')"#
        }
        "bytea" => r"('42', '\x00fffe'::bytea), ('43', 'text'), ('44', '')",
        _ => r#"('42', '{"b": 1.50,  "a":"é\/", "n":null}'), ('43', 'null'), ('44', '"text"')"#,
    }
}

#[tokio::test]
async fn records_equal_those_of_the_outbox_router() {
    let postgres = Postgres::start_with(&[("wal_level", "logical")]).await.unwrap();
    let url = postgres.url("postgres");
    let database = Database::connect(&url).await.unwrap();
    database.migrate(&Setup::new()).await.unwrap();
    for column in COLUMNS {
        let create = format!(
            "CREATE TABLE outbox_{column} (id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
             aggregatetype varchar(255) NOT NULL DEFAULT 'Order', aggregateid varchar(255),
             type varchar(255) NOT NULL DEFAULT 'OrderPlaced', payload {column})"
        );
        postgres.psql(&url, &create).await.unwrap();
        Outbox::new(&database).adopt(&Adoption::new(format!("outbox_{column}"))).await.unwrap();
    }
    let router = DebeziumRouter::start(&postgres, "postgres", "public.outbox_.*").await.unwrap();
    for column in COLUMNS {
        let write = format!(
            "BEGIN; INSERT INTO outbox_{column} (aggregateid, payload) VALUES {}, (NULL, NULL), ('45', NULL);
             DELETE FROM outbox_{column}; COMMIT",
            rows(column)
        );
        postgres.psql(&url, &write).await.unwrap();
    }
    eventually("Debezium", async || router.records("json").unwrap().len() >= 20).await;

    let kafka = &shared().await.kafka;
    let mut plain = Endpoint::new(kafka.url());
    plain.format = Format::Debezium;
    let json = plain.clone().option("key.converter", "json").option("value.converter", "json");
    let mut expected = Vec::new();
    for (converter, endpoint) in [("plain", plain), ("json", json)] {
        let destination = KafkaDestination::new(&endpoint).unwrap();
        let relay = Relay::new(&database).destination(converter, Settings::new(["*"]), destination);
        relay.unwrap().run_until_idle().await.unwrap();
        expected.extend(router.records(converter).unwrap());
    }
    let mut ours: Vec<_> =
        stored(kafka, &expected[0].topic).into_iter().map(|(_, record)| record).collect();
    expected.sort();
    ours.sort();
    ours.dedup();
    assert_eq!((ours.len(), ours), (40, expected));
}
