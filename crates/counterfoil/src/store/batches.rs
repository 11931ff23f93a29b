//! Batches: the map between positions in a topic and row numbers.

use std::collections::{BTreeSet, HashMap};

use super::sql::sql;
use super::{Session, damaged};
use crate::Result;

pub(super) const COLUMNS: &str = "SELECT topic, first_position, last_position, low_seq, high_seq, size, CAST(seqs AS text) AS seqs";

/// The most events in a batch.
pub(super) const MAX_EVENTS: i64 = 1000;

#[derive(Clone, serde::Deserialize, sqlx::FromRow)]
pub(crate) struct Batch {
    pub(crate) topic: String,
    pub(crate) first_position: i64,
    pub(crate) last_position: i64,
    pub(super) low_seq: i64,
    pub(super) high_seq: i64,
    pub(crate) size: i64,
    pub(super) seqs: Option<String>,
}

/// Row numbers and their positions.
pub(crate) type Located = HashMap<i64, i64>;

impl Batch {
    pub(crate) fn len(&self) -> usize {
        (self.last_position - self.first_position + 1) as usize
    }

    /// Each event's position and row number, in order.
    pub(crate) fn members(&self) -> Result<impl Iterator<Item = (i64, i64)> + use<>> {
        let seqs: Vec<i64> = match &self.seqs {
            Some(list) => {
                list.trim_matches(['{', '}']).split(',').map_while(|seq| seq.parse().ok()).collect()
            }
            None => (self.low_seq..=self.high_seq).take(MAX_EVENTS as usize).collect(),
        };
        if seqs.len() != self.len() {
            return Err(damaged(format_args!(
                "the batch at position {} of {} is malformed",
                self.first_position, self.topic
            )));
        }
        Ok((self.first_position..).zip(seqs))
    }
}

impl Session {
    /// The batches of a topic that hold positions above `after`, oldest first.
    pub(crate) async fn batches(
        &mut self,
        topic: &str,
        after: i64,
        limit: usize,
    ) -> Result<Vec<Batch>> {
        self.all(sql!(COLUMNS).then(sql!(
            " FROM counterfoil.batches WHERE topic = ? AND last_position > ? ORDER BY last_position LIMIT ?",
            topic,
            after,
            limit,
        )))
        .await
    }

    /// Like `batches`, up to the one that holds `upto`.
    pub(crate) async fn batches_up_to(
        &mut self,
        topic: &str,
        after: i64,
        upto: i64,
    ) -> Result<Vec<Batch>> {
        self.all(sql!(COLUMNS).then(sql!(
            " FROM counterfoil.batches
             WHERE topic = ? AND last_position > ? AND last_position < ? AND first_position <= ?
             ORDER BY last_position",
            topic,
            after,
            upto + MAX_EVENTS,
            upto,
        )))
        .await
    }

    /// The row number at a position, while its batch is kept.
    pub(crate) async fn seq_at(&mut self, topic: &str, position: i64) -> Result<Option<i64>> {
        let Some(batch) = self.batches(topic, position - 1, 1).await?.pop() else {
            return Ok(None);
        };
        Ok(batch.members()?.find(|&(at, _)| at == position).map(|(_, seq)| seq))
    }

    /// The lowest row number among the batches that hold positions above `after`.
    pub(crate) async fn lowest_seq_after(
        &mut self,
        topic: &str,
        after: i64,
    ) -> Result<Option<i64>> {
        self.number(sql!(
            "SELECT min(low_seq) FROM counterfoil.batches WHERE topic = ? AND last_position > ?",
            topic,
            after
        ))
        .await
    }

    /// The positions of those rows that are sealed.
    pub(crate) async fn locate(&mut self, seqs: &[i64]) -> Result<Located> {
        let mut located = Located::with_capacity(seqs.len());
        let mut missing: BTreeSet<i64> = seqs.iter().copied().collect();
        // A row's batch ends at or after it, and nearly always soon after.
        let (mut from, mut limit) = (0, 0_usize);
        while let Some(&lowest) = missing.first() {
            limit = if lowest > from { 4 } else { (limit * 4).clamp(4, 1000) };
            from = from.max(lowest);
            let clause = sql!(
                " FROM counterfoil.batches WHERE high_seq >= ? ORDER BY high_seq LIMIT ?",
                from,
                limit
            );
            let batches: Vec<Batch> = self.all(sql!(COLUMNS).then(clause)).await?;
            for batch in &batches {
                if missing.range(batch.low_seq..=batch.high_seq).next().is_some() {
                    let found = batch.members()?.filter(|(_, seq)| missing.remove(seq));
                    located.extend(found.map(|(position, seq)| (seq, position)));
                }
                from = batch.high_seq + 1;
            }
            if batches.len() < limit {
                break;
            }
        }
        Ok(located)
    }
}
