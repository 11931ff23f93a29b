//! A case's events, staged through SQL, Rust and the command line; and claims of as many.

use std::ops::Range;

use anyhow::{Result, ensure};
use counterfoil::{Event, Message};
use serde_json::json;

use super::shape::Shape;
use super::site::{Site, Store, with_pool};
use super::stopwatch::Stopwatch;

/// Events have the types `order.0` to `order.2`, so that three interfaces can each change a third.
pub(super) const TYPES: usize = 3;
const TRANSACTION: usize = 1000;

/// A JSON string that hardly compresses, as SQL and Rust can both quote it.
pub(super) fn data(shape: Shape) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    format!("\"{}\"", String::from_iter((2..shape.bytes()).map(|_| random.alphanumeric())))
}

/// The type, entity and topic of the event `n`.
fn names(shape: Shape, n: usize) -> [String; 3] {
    let (entity, topic) = (n % shape.entities(), n % shape.topics());
    [format!("order.{}", n % TYPES), format!("order/{entity}"), format!("orders.{topic}")]
}

pub(super) fn events(shape: Shape, numbers: Range<usize>) -> Vec<Event> {
    let data = data(shape);
    let event = |[r#type, entity, topic]: [String; 3]| {
        Event::new(r#type).entity(entity).topic(topic).data(data.clone())
    };
    numbers.map(|n| event(names(shape, n))).collect()
}

pub(super) fn json_lines(shape: Shape, numbers: Range<usize>) -> String {
    let data = data(shape);
    let line = |[r#type, entity, topic]: [String; 3]| {
        let data = data.trim_matches('"');
        format!("{}\n", json!({ "type": r#type, "entity": entity, "topic": topic, "data": data }))
    };
    numbers.map(|n| line(names(shape, n))).collect()
}

/// The start of a statement, with a table `numbers` of the column `n`.
fn with(Range { start, end }: Range<usize>) -> String {
    format!(
        "WITH RECURSIVE numbers (n) AS (SELECT {start} UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {end})"
    )
}

fn transaction_size(shape: Shape) -> usize {
    if shape == Shape::SingleCommits { 1 } else { TRANSACTION }
}

pub(super) async fn through_sql(site: &Site, numbers: Range<usize>) -> Result<()> {
    let shape = site.case.shape;
    let (entities, topics, data) = (shape.entities(), shape.topics(), data(shape));
    let (r#type, entity) =
        (format!("'order.' || (n % {TYPES})"), format!("'order/' || (n % {entities})"));
    let topic = format!("'orders.' || (n % {topics})");
    let stage = match site.case.store {
        Store::Postgres => format!(
            "SELECT count(counterfoil.stage({type}, {entity}, '{data}', topic => {topic})) FROM numbers"
        ),
        Store::Sqlite => format!(
            "INSERT INTO counterfoil_events (type, entity, data, topic) SELECT {type}, {entity}, '{data}', {topic} FROM numbers"
        ),
    };
    for first in numbers.clone().step_by(transaction_size(shape)) {
        let end = numbers.end.min(first + transaction_size(shape));
        site.sql(format!("{} {stage}", with(first..end))).await?;
    }
    Ok(())
}

pub(super) async fn through_rust(site: &Site, events: &[Event]) -> Result<()> {
    for events in events.chunks(transaction_size(site.case.shape)) {
        with_pool!(site, pool => {
            let mut tx = pool.begin().await?;
            counterfoil::stage_many(&mut tx, events).await?;
            tx.commit().await?;
        });
    }
    Ok(())
}

pub(super) async fn claim(site: &Site, watch: &mut Stopwatch) -> Result<()> {
    let claim = match site.case.store {
        Store::Postgres => {
            "SELECT count(counterfoil.claim('stock', 'shop', 'id-' || n)) FROM numbers"
        }
        Store::Sqlite => {
            "INSERT INTO counterfoil_claims (consumer, source, id) SELECT 'stock', 'shop', 'id-' || n FROM numbers"
        }
    };
    let claims = site.sql(format!("{} {claim}", with(0..site.events)));
    watch.bulk("SQL: inbox claim", site.events, claims).await?;

    // Each is a transaction of several round trips.
    let count =
        site.events.div_ceil(if site.case.shape == Shape::FarDatabase { 1000 } else { 100 });
    let apply = async {
        for event in events(site.case.shape, 0..count) {
            let message = Message::new("shop", event);
            let applied = with_pool!(site, pool => {
                counterfoil::inbox::apply(pool, "stock", &message, async |_| anyhow::Ok(())).await?
            });
            ensure!(applied.is_some(), "a new event was taken for a duplicate");
        }
        Ok(())
    };
    watch.bulk("Rust: inbox apply", count, apply).await
}
