//! Sets each contender up for its turn: the same backlog, an empty stream, and nobody else at work.

use anyhow::Result;
use counterfoil_testkit::Process;

use crate::backlog::{BYTES, Ids, TEXTBOOK_TABLE, Table};
use crate::broker::{Broker, Stream};
use crate::contender::{self, Contender};
use crate::rig::Rig;
use crate::turn::Turn;

/// What a contender finds when its turn begins.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    pub(crate) events: usize,
    pub(crate) bytes: usize,
    pub(crate) broker: Broker,
}

impl Work {
    pub(crate) fn of(events: usize) -> Work {
        Work { events, bytes: BYTES, broker: Broker::JetStream }
    }
}

/// Servers that last for the whole run, so that each backlog is loaded once.
#[derive(Default)]
pub(crate) struct Arena {
    /// The events that Debezium relays before it is timed.
    pub(crate) warm_up: usize,
    rig: Option<Rig>,
    templates: Vec<Template>,
    debezium: Option<WarmDebezium>,
}

/// A database that holds a backlog, and is only ever copied.
struct Template {
    name: String,
    table: Table,
    bytes: usize,
    ids: Ids,
}

/// Debezium is frozen between its turns, so that it stays warm. It has servers of its own,
/// so that nobody else pays for `wal_level = logical`.
struct WarmDebezium {
    process: Option<Process>,
    rig: Rig,
    poll_ms: u32,
}

impl Arena {
    pub(crate) async fn turn(&mut self, contender: Contender, work: Work) -> Result<Turn<'_>> {
        if let Some(rig) = &self.rig {
            // Else autovacuum would tidy it up on the next contender's time.
            administer(rig, "DROP DATABASE IF EXISTS turn WITH (FORCE)").await?;
        }
        if contender == Contender::Debezium {
            return self.debezium(work).await;
        }
        let rig = match &mut self.rig {
            Some(rig) => rig,
            empty => empty.insert(Rig::start().await?),
        };
        rig.replace_broker(work.broker).await?;
        let ids = if contender == Contender::Ceiling {
            Ids { count: work.events, sum: (0..work.events as u128).sum() }
        } else {
            let template = template(&mut self.templates, rig, contender.table(), work).await?;
            copy(rig, &template.name, "turn").await?;
            rig.sql(contender.schema()).await?;
            rig.configure(contender.settings())?;
            template.ids
        };
        Turn::new(contender, rig, ids, None)
    }

    async fn debezium(&mut self, work: Work) -> Result<Turn<'_>> {
        let poll_ms = if work.events == 0 { 1 } else { 5 };
        let warm = match self.debezium.take().filter(|warm| warm.poll_ms == poll_ms) {
            Some(warm) => warm,
            None => WarmDebezium::start(poll_ms, self.warm_up).await?,
        };
        let WarmDebezium { process, rig, .. } = self.debezium.insert(warm);
        Stream::delete(&rig.nats.url()).await?;
        rig.stream().await?;
        rig.sql("TRUNCATE outbox").await?;
        Table::Textbook.fill(rig, work.events, work.bytes).await?;
        let ids = Ids::in_table(rig, "outbox").await?;
        Turn::new(Contender::Debezium, rig, ids, Some(process))
    }

    /// After a failure, Debezium has to start afresh.
    pub(crate) fn discard_debezium(&mut self) {
        self.debezium = None;
    }
}

impl WarmDebezium {
    async fn start(poll_ms: u32, warm_up: usize) -> Result<WarmDebezium> {
        let settings =
            [("wal_level", "logical"), ("wal_sender_timeout", "0"), ("autovacuum", "off")];
        let rig = Rig::start_with(&settings).await?;
        rig.sql(TEXTBOOK_TABLE).await?;
        let mut process = Some(contender::debezium(&rig, poll_ms).await?);
        Table::Textbook.fill(&rig, warm_up, BYTES).await?;
        let ids = Ids::in_table(&rig, "outbox").await?;
        Turn::new(Contender::Debezium, &rig, ids, Some(&mut process))?.drain().await?;
        Ok(WarmDebezium { process, rig, poll_ms })
    }
}

/// Finds the template for this work, or grows it from the largest one that is smaller.
async fn template<'a>(
    templates: &'a mut Vec<Template>,
    rig: &mut Rig,
    table: Table,
    Work { events, bytes, .. }: Work,
) -> Result<&'a Template> {
    let fits = |t: &Template| t.table == table && t.bytes == bytes && t.ids.count <= events;
    let nearest = (0..templates.len()).filter(|&index| fits(&templates[index]));
    let nearest = nearest.max_by_key(|&index| templates[index].ids.count);
    if let Some(index) = nearest.filter(|&index| templates[index].ids.count == events) {
        return Ok(&templates[index]);
    }
    let (name, nearest) = (format!("template_{}", templates.len()), nearest.map(|i| &templates[i]));
    copy(rig, nearest.map_or("template0", |template| &template.name), &name).await?;
    rig.configure("")?;
    match table {
        _ if nearest.is_some() => String::new(),
        Table::Counterfoil => rig.counterfoil(&["migrate"]).await?,
        Table::Textbook => rig.sql(TEXTBOOK_TABLE).await?,
        Table::Obix => {
            rig.sql(&std::fs::read_to_string(contender::built("obix")? + "/schema.sql")?).await?
        }
    };
    table.fill(rig, events - nearest.map_or(0, |template| template.ids.count), bytes).await?;
    if events > 0 {
        // As autovacuum would have, while a real backlog grew.
        rig.sql(&format!("VACUUM ANALYZE {}", table.name())).await?;
    }
    templates.push(Template { name, table, bytes, ids: Ids::in_table(rig, table.name()).await? });
    Ok(&templates[templates.len() - 1])
}

/// Copies a database's files, and points the rig at the copy.
async fn copy(rig: &mut Rig, from: &str, to: &str) -> Result<()> {
    let drop = format!("DROP DATABASE IF EXISTS {to} WITH (FORCE)");
    administer(rig, &format!("{drop}; CREATE DATABASE {to} TEMPLATE {from} STRATEGY FILE_COPY"))
        .await?;
    rig.url = rig.postgres.url(to);
    Ok(())
}

async fn administer(rig: &Rig, sql: &str) -> Result<()> {
    rig.postgres.psql(&rig.postgres.url("postgres"), sql).await.map(drop)
}
