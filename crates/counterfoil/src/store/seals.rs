//! Sealing, which gives committed events their positions, and following its progress.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::sql::{Value, sql};
use super::{Batch, Dialect, Session, damaged};
use crate::Result;

/// Names one seal. While it exists, so does everything that was sealed before it;
/// after a failover or a restore that lost commits, it does not.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Stamp {
    pub(super) number: i64,
    pub(super) token: i64,
}

/// The last position of each topic, as of one seal.
#[derive(Clone, Debug, Default)]
pub(crate) struct Heads {
    pub(crate) stamp: Stamp,
    pub(crate) topics: BTreeMap<String, i64>,
}

/// What one round of sealing found.
pub(crate) struct Sealed {
    /// Committed events may be left without a position.
    pub(crate) more: bool,
    /// The new stamp and the topics that grew, or `None` if the known seal is gone.
    pub(crate) grown: Option<Heads>,
    /// The batch of the newest event, if that is at hand. It spares those who keep up a look for it.
    pub(crate) newest: Option<Batch>,
}

#[derive(Deserialize)]
struct News {
    more: bool,
    seals: Vec<SealRow>,
    newest: Option<Batch>,
}

#[derive(Deserialize, sqlx::FromRow)]
struct SealRow {
    number: i64,
    token: i64,
    heads: String,
}

const MAX_SEALS_AT_ONCE: usize = 500;

/// The last position of the topic `t`. The bound keeps the look-up off pruned rows.
const HEAD: &str = "coalesce((SELECT max(b.last_position) FROM counterfoil.batches b
                                         WHERE b.topic = t.topic AND b.last_position > t.pruned_to), t.pruned_to)";

impl Session {
    /// Seals a bounded number of events, and reports every seal since `known`, whoever made it.
    pub(crate) async fn seal(&mut self, known: Stamp) -> Result<Sealed> {
        let Stamp { number, token } = known;
        let News { more, seals: rows, newest } = match self.dialect() {
            // One round trip and one transaction: this is the relay's poll.
            Dialect::Postgres => {
                let poll = self.opening("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;", "")
                    + &format!("SELECT counterfoil.poll({number}, {token}, {MAX_SEALS_AT_ONCE})");
                let Some((Some(news),)) = self.run::<(Option<String>,)>(poll).await?.pop() else {
                    let grown = Some(Heads { stamp: known, ..Heads::default() });
                    return Ok(Sealed { more: false, grown, newest: None });
                };
                serde_json::from_str(&news).map_err(|_| damaged("a seal is malformed"))?
            }
            Dialect::Sqlite => {
                let more = self.seal_on_sqlite().await?;
                let since = sql!(
                    "SELECT number, token, heads FROM counterfoil.seals WHERE number >= ? ORDER BY number LIMIT ?",
                    number,
                    MAX_SEALS_AT_ONCE,
                );
                News { more, seals: self.all(since).await?, newest: None }
            }
        };
        let more = more || rows.is_empty() || rows.len() == MAX_SEALS_AT_ONCE;
        let stamp_of = |row: &SealRow| Stamp { number: row.number, token: row.token };
        if rows.first().map(stamp_of) != Some(known) {
            return Ok(Sealed { more, grown: None, newest: None });
        }
        let mut grown = Heads { stamp: rows.last().map_or(known, stamp_of), ..Heads::default() };
        for row in &rows[1..] {
            let heads: BTreeMap<_, _> =
                serde_json::from_str(&row.heads).map_err(|_| damaged("a seal is malformed"))?;
            grown.topics.extend(heads);
        }
        Ok(Sealed { more, grown: Some(grown), newest })
    }

    /// Seals everything that had committed when it was called.
    pub(crate) async fn seal_all(&mut self) -> Result<()> {
        let top = self.top_seq(0).await?.unwrap_or(0);
        loop {
            let known = self.heads().await?.stamp;
            // Writers may keep `more` true for ever.
            if !self.seal(known).await?.more
                || self.unsealed().await?.first().is_none_or(|&(low, _)| low > top)
            {
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    }

    pub(crate) async fn heads(&mut self) -> Result<Heads> {
        let statement = sql!("SELECT s.number, s.token, t.topic, ").then(sql!(HEAD)).then(sql!(
            " FROM (SELECT number, token FROM counterfoil.seals ORDER BY number DESC LIMIT 1) s
              LEFT JOIN counterfoil.topics t ON true"
        ));
        let rows: Vec<(i64, i64, Option<String>, Option<i64>)> = self.all(statement).await?;
        let &(number, token, ..) =
            rows.first().ok_or_else(|| damaged("the table of seals is empty"))?;
        let topics = rows.into_iter().filter_map(|(_, _, topic, head)| topic.zip(head)).collect();
        Ok(Heads { stamp: Stamp { number, token }, topics })
    }

    /// The row number up to which sealing has looked.
    pub(crate) async fn sealed_to(&mut self) -> Result<i64> {
        Ok(self
            .number(sql!("SELECT high FROM counterfoil.seals ORDER BY number DESC LIMIT 1"))
            .await?
            .unwrap_or(0))
    }

    /// Rising ranges of row numbers that hold committed events with no position yet.
    pub(crate) async fn unsealed(&mut self) -> Result<Vec<(i64, i64)>> {
        let gaps = sql!(
            "SELECT low, high FROM counterfoil.gaps g
             WHERE (SELECT min(seq) FROM counterfoil.events WHERE seq BETWEEN g.low AND g.high) IS NOT NULL
             ORDER BY high LIMIT 200"
        );
        let high = self.sealed_to().await?;
        let mut ranges: Vec<(i64, i64)> = self.all(gaps).await?;
        ranges.extend(self.top_seq(high).await?.map(|top| (high + 1, top)));
        Ok(ranges)
    }

    /// Has the next seal look again at rows that are in no batch, and drops the
    /// gaps that can no longer fill. Returns how many rows sealing had lost track of.
    /// Only PostgreSQL has gaps.
    pub(crate) async fn sweep(&mut self, suspects: &[i64]) -> Result<i64> {
        let suspects: Vec<_> = suspects.iter().map(i64::to_string).collect();
        let statement = sql!("SELECT counterfoil.sweep(?)", format!("{{{}}}", suspects.join(",")));
        Ok(self.number(statement).await?.unwrap_or(0))
    }

    /// Forgets old seals. The newest of the old stays, because an idle relay still names it.
    pub(crate) async fn prune_seals(&mut self) -> Result<()> {
        let bound = sql!(
            "SELECT max(number) FROM (SELECT number, sealed_us FROM counterfoil.seals ORDER BY number LIMIT 50000) s
             WHERE sealed_us < counterfoil.now() - 60000000 HAVING count(*) > 100"
        );
        if let Some(bound) = self.number(bound).await? {
            self.execute(sql!("DELETE FROM counterfoil.seals WHERE number < ?", bound)).await?;
        }
        Ok(())
    }

    /// SQLite has one writer at a time, so whatever is new has a higher row number.
    async fn seal_on_sqlite(&mut self) -> Result<bool> {
        const NEWEST: &str = "SELECT seq, topic, max(size, 1049) AS weight, size FROM counterfoil.events
                              WHERE seq > (SELECT high FROM counterfoil.seals ORDER BY number DESC LIMIT 1) ORDER BY seq LIMIT ?";
        const CHUNK: usize = 10_000;
        if self.number(sql!(NEWEST, 1_i64)).await?.is_none() {
            return Ok(false);
        }
        self.begin().await?;
        // An event weighs at least 1,049, so a batch holds up to 1,000 of them and about 1 MiB.
        let grouped = sql!(
            "SELECT topic, count(*), min(seq), max(seq), sum(size), '{' || group_concat(seq ORDER BY seq) || '}'
             FROM (SELECT *, (sum(weight) OVER (PARTITION BY topic ORDER BY seq) - weight) / 1048576 AS batch FROM ("
        );
        let grouped = grouped
            .then(sql!(NEWEST, CHUNK))
            .then(sql!(")) GROUP BY topic, batch ORDER BY topic, batch"));
        let batches: Vec<(String, i64, i64, i64, i64, String)> = self.all(grouped).await?;
        let sealed: i64 = batches.iter().map(|batch| batch.1).sum();
        if let Some(high) = batches.iter().map(|batch| batch.3).max() {
            let before = self.heads().await?;
            let mut grown = BTreeMap::new();
            let rows =
                Value::rows(batches.into_iter().map(|(topic, count, low, high, size, seqs)| {
                    let head = grown
                        .entry(topic.clone())
                        .or_insert(before.topics.get(&topic).copied().unwrap_or(0));
                    *head += count;
                    let seqs = (high - low + 1 != count).then_some(seqs);
                    [
                        topic.into(),
                        (*head - count + 1).into(),
                        (*head).into(),
                        low.into(),
                        high.into(),
                        size.into(),
                        seqs.into(),
                    ]
                }));
            self.execute(sql!(
                "INSERT INTO counterfoil.batches VALUES ?;
                 INSERT INTO counterfoil.topics (topic) VALUES ? ON CONFLICT DO NOTHING;
                 INSERT INTO counterfoil.seals (number, high, heads) VALUES (?, ?, ?);
                 DELETE FROM counterfoil.seals WHERE number < ? - 1000",
                rows,
                Value::rows(grown.keys().map(|topic| [topic.into()])),
                before.stamp.number + 1,
                high,
                serde_json::json!(grown).to_string(),
                before.stamp.number,
            ))
            .await?;
        }
        self.commit().await?;
        Ok(sealed == CHUNK as i64)
    }
}
