//! The real Debezium outbox router, as an oracle for the `debezium` format.

use anyhow::{Context, Result};

use crate::java::java;
use crate::{Postgres, Process, Scratch};

/// Debezium's engine with the outbox router at its defaults.
#[derive(Debug)]
pub struct DebeziumRouter {
    process: Process,
    _scratch: Scratch,
}

/// A Kafka record.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Record {
    /// Its topic.
    pub topic: String,
    /// Its key.
    pub key: Option<Vec<u8>>,
    /// Its value.
    pub value: Option<Vec<u8>>,
    /// Its headers, in order.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl DebeziumRouter {
    /// Routes what is inserted into `tables` from now on. They are patterns such as
    /// `public.outbox`, with commas between. The server needs `wal_level = logical`.
    pub async fn start(
        postgres: &Postgres,
        database: &str,
        tables: &str,
    ) -> Result<DebeziumRouter> {
        let scratch = Scratch::new()?;
        let mut command = java(&scratch, "debezium", "Router")?;
        command.args([
            "name=router",
            "topic.prefix=app",
            "connector.class=io.debezium.connector.postgresql.PostgresConnector",
            "offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            "plugin.name=pgoutput",
            "snapshot.mode=no_data",
            "transforms=outbox",
            "transforms.outbox.type=io.debezium.transforms.outbox.EventRouter",
            "database.hostname=127.0.0.1",
            "database.user=postgres",
            &format!("database.port={}", postgres.port()),
            &format!("database.dbname={database}"),
            &format!("table.include.list={tables}"),
        ]);
        let mut process = Process::spawn(command)?;
        process.wait_for_log("Processing messages").await?;
        Ok(DebeziumRouter { process, _scratch: scratch })
    }

    /// The records so far, as the `plain` or the `json` converters write them.
    ///
    /// The `__debezium.context.*` headers, which describe the connector's run, are left out.
    pub fn records(&self, converter: &str) -> Result<Vec<Record>> {
        let (log, start) = (self.process.log(), format!("record {converter} "));
        let whole_lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        let lines = whole_lines.filter_map(|line| line.strip_prefix(&start));
        lines.map(|line| parse(line).with_context(|| format!("not a record: {line}"))).collect()
    }
}

fn parse(line: &str) -> Option<Record> {
    let mut words = line.split(' ');
    let (topic, key, value) = (words.next()?.into(), bytes(words.next()?)?, bytes(words.next()?)?);
    let header = |word: &str| {
        let (name, value) = word.split_once('=')?;
        Some((name.to_owned(), bytes(value)?))
    };
    let headers = words.filter(|word| !word.starts_with("__debezium.context."));
    Some(Record { topic, key, value, headers: headers.map(header).collect::<Option<_>>()? })
}

fn bytes(hex: &str) -> Option<Option<Vec<u8>>> {
    if hex == "-" {
        return Some(None);
    }
    let byte = |start| u8::from_str_radix(hex.get(start..start + 2)?, 16).ok();
    (0..hex.len()).step_by(2).map(byte).collect::<Option<_>>().map(Some)
}
