//! Which positions have reached the trail, and how far its inputs have read.

use super::Session;
use super::sql::{Value, sql};
use super::trail_reads::pages;
use crate::Result;

/// The row of `inputs` that is about the questions, not about an input.
const QUESTIONS: &str = "";
/// Questions, and inputs' signs of life, count for this long.
const FRESH_US: i64 = 15_000_000;

#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct Arrival {
    pub(crate) source: String,
    pub(crate) topic: String,
    pub(crate) low: i64,
    pub(crate) high: i64,
    pub(crate) since_us: i64,
}

#[derive(sqlx::FromRow)]
pub(crate) struct Explanation {
    pub(crate) source: String,
    pub(crate) topic: String,
    pub(crate) low: i64,
    pub(crate) high: i64,
    pub(crate) why: String,
}

impl Session {
    /// The ranges that hold or touch a position from `low` to `high`.
    pub(crate) async fn arrivals_near(
        &mut self,
        source: &str,
        topic: &str,
        low: i64,
        high: i64,
    ) -> Result<Vec<Arrival>> {
        // Only one range can reach beyond `high`, so the walk along the index ends there.
        self.all(sql!(
            "SELECT * FROM counterfoil.arrivals WHERE source = ? AND topic = ? AND high >= ? AND low - 1 <= ?
               AND high <= coalesce((SELECT min(high) FROM counterfoil.arrivals WHERE source = ? AND topic = ? AND high > ?), ?)
             ORDER BY high",
            source,
            topic,
            low - 1,
            high,
            source,
            topic,
            high,
            high,
        ))
        .await
    }

    /// Swaps ranges of one source and topic. The caller holds the trail's lock.
    pub(crate) async fn replace_arrivals(
        &mut self,
        old: &[&Arrival],
        new: &[&Arrival],
    ) -> Result<()> {
        let Some(Arrival { source, topic, .. }) = new.first() else { return Ok(()) };
        let rows = new.iter().map(|new| {
            [source.into(), topic.into(), new.low.into(), new.high.into(), new.since_us.into()]
        });
        self.execute(sql!(
            "DELETE FROM counterfoil.arrivals WHERE source = ? AND topic = ? AND high IN ?; INSERT INTO counterfoil.arrivals VALUES ?",
            source,
            topic,
            Value::list(old.iter().map(|old| old.high)),
            Value::rows(rows),
        ))
        .await
    }

    /// The ranges after `after`, by source, topic and position.
    pub(crate) async fn arrivals(
        &mut self,
        after: Option<&Arrival>,
        limit: usize,
    ) -> Result<Vec<Arrival>> {
        let after = after.map(|after| {
            Value::List(vec![(&after.source).into(), (&after.topic).into(), after.high.into()])
        });
        let statement = sql!("SELECT * FROM counterfoil.arrivals WHERE true")
            .and("(source, topic, high) > ?", after);
        self.all(statement.then(sql!(" ORDER BY source, topic, high LIMIT ?", limit))).await
    }

    pub(crate) async fn explain(
        &mut self,
        source: &str,
        topic: &str,
        ranges: &[[i64; 2]],
        why: &str,
    ) -> Result<()> {
        if ranges.is_empty() {
            return Ok(());
        }
        let rows = ranges
            .iter()
            .map(|&[low, high]| [source.into(), topic.into(), low.into(), high.into(), why.into()]);
        self.execute(sql!(
            "INSERT INTO counterfoil.explanations VALUES ? ON CONFLICT DO NOTHING",
            Value::rows(rows)
        ))
        .await
    }

    pub(crate) async fn explanations(&mut self) -> Result<Vec<Explanation>> {
        self.all(sql!("SELECT * FROM counterfoil.explanations ORDER BY source, topic, low")).await
    }

    /// The indexes of the records with these ids, in pages that are bounded in bytes.
    pub(crate) async fn records_of(
        &mut self,
        source: &str,
        ids: impl Iterator<Item = &str>,
    ) -> Result<Vec<Vec<u64>>> {
        let ids = Value::list(ids);
        // The concatenation keeps the planner on the index of ids.
        let found = sql!(
            "SELECT \"index\", size FROM counterfoil.trail WHERE id IN ? AND source || '' = ?",
            ids,
            source
        );
        Ok(pages(&self.all(found).await?, usize::MAX))
    }

    /// How many records repeat another's source and id. It walks the whole index.
    pub(crate) async fn count_stored_twice(&mut self) -> Result<i64> {
        let twice = sql!(
            "SELECT CAST(sum(n - 1) AS bigint) FROM (SELECT count(*) AS n FROM counterfoil.trail GROUP BY id, source HAVING count(*) > 1) t"
        );
        Ok(self.number(twice).await?.unwrap_or(0))
    }

    pub(crate) async fn conflicting_ids(
        &mut self,
        source: &str,
        ids: &[&str],
    ) -> Result<Vec<String>> {
        let ids = Value::list(ids.iter().copied());
        self.column(sql!(
            "SELECT id FROM counterfoil.conflicts WHERE source = ? AND id IN ?",
            source,
            ids
        ))
        .await
    }

    /// Has the inputs report how far they have read, for the next few seconds.
    pub(crate) async fn ask_inputs(&mut self) -> Result<()> {
        self.execute(sql!(
            "INSERT INTO counterfoil.inputs AS i VALUES (?, counterfoil.now(), counterfoil.now()) ON CONFLICT (name) DO UPDATE
             SET seen_us = excluded.seen_us,
                 caught_up_us = CASE WHEN i.seen_us < excluded.seen_us - ? THEN excluded.seen_us ELSE i.caught_up_us END",
            QUESTIONS,
            FRESH_US,
        ))
        .await
    }

    /// The database's time, if a relay wants to know how far the inputs have read.
    pub(crate) async fn inputs_are_asked(&mut self) -> Result<Option<i64>> {
        self.number(sql!("SELECT counterfoil.now() FROM counterfoil.inputs WHERE name = ? AND seen_us > counterfoil.now() - ?", QUESTIONS, FRESH_US))
            .await
    }

    pub(crate) async fn report_input(&mut self, name: &str, caught_up_us: i64) -> Result<()> {
        self.execute(sql!(
            "INSERT INTO counterfoil.inputs AS i VALUES ('input ' || ?, counterfoil.now(), ?) ON CONFLICT (name) DO UPDATE
             SET seen_us = excluded.seen_us,
                 caught_up_us = CASE WHEN excluded.caught_up_us > i.caught_up_us THEN excluded.caught_up_us ELSE i.caught_up_us END",
            name,
            caught_up_us,
        ))
        .await
    }

    /// How long ago every living input had read all there was. Each gets three seconds to show that it lives.
    pub(crate) async fn caught_up_us_ago(&mut self) -> Result<Option<i64>> {
        self.number(sql!(
            "SELECT counterfoil.now() - min(caught_up_us) FROM counterfoil.inputs
             WHERE name <> ? AND seen_us > counterfoil.now() - ?
               AND (SELECT caught_up_us FROM counterfoil.inputs WHERE name = ?) < counterfoil.now() - 3000000",
            QUESTIONS,
            FRESH_US,
            QUESTIONS,
        ))
        .await
    }
}
