//! Parked events: those that a cursor has passed without a plain delivery.
//!
//! The unsettled rows of one entity form a chain. Only its first row is ever due;
//! the others are held, and each is promoted when the one before it is settled.

use std::collections::HashMap;
use std::time::Duration;

use super::Session;
use super::sql::{Sql, Value, sql};
use crate::Result;
use crate::event::State;

pub(super) const COLUMNS: &str = "SELECT topic, position, destination, seq, size, coalesce(chain, 0) AS chain, resend, attempts,
                              state, error, since_us, due_us, updated_us, confirmed FROM counterfoil.parked WHERE ";

/// What the relay needs to know of an event to schedule it.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, sqlx::FromRow)]
pub(crate) struct Ticket {
    pub(crate) position: i64,
    pub(crate) seq: i64,
    pub(crate) size: i64,
    /// Events of one chain are sent in order. In a row, 0 means that it holds nothing back.
    pub(crate) chain: i64,
    pub(crate) resend: i64,
    pub(crate) attempts: i64,
    /// Since when it is owed.
    pub(crate) since_us: i64,
}

/// A row to write.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Parking {
    pub(crate) ticket: Ticket,
    pub(crate) state: State,
    pub(crate) error: Option<String>,
    /// How long until it is due, if it is to be tried again.
    pub(crate) delay: Option<Duration>,
}

impl Parking {
    pub(crate) fn due_now(ticket: Ticket) -> Parking {
        Parking { ticket, state: State::Pending, error: None, delay: Some(Duration::ZERO) }
    }
}

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct ParkedRow {
    pub(crate) destination: String,
    pub(crate) topic: String,
    #[sqlx(flatten)]
    pub(crate) ticket: Ticket,
    #[sqlx(try_from = "String")]
    pub(crate) state: State,
    pub(crate) error: Option<String>,
    pub(crate) due_us: Option<i64>,
    pub(crate) updated_us: i64,
    /// It was delivered, and a trail has it.
    pub(crate) confirmed: bool,
}

#[derive(sqlx::FromRow)]
pub(crate) struct Tally {
    pub(crate) destination: String,
    pub(crate) topic: String,
    #[sqlx(try_from = "String")]
    pub(crate) state: State,
    pub(crate) count: i64,
    /// Since when the first of them is owed.
    pub(crate) oldest_us: Option<i64>,
}

impl Session {
    /// Writes rows of one topic, and makes due the held rows that they leave first in their chains.
    pub(crate) async fn park(
        &mut self,
        destination: &str,
        topic: &str,
        parkings: &[Parking],
    ) -> Result<()> {
        if parkings.is_empty() {
            return Ok(());
        }
        let now = self.now_us().await?;
        for parkings in parkings.chunks(2000) {
            let rows =
                Value::rows(parkings.iter().map(|Parking { ticket, state, error, delay }| {
                    [
                        topic.into(),
                        ticket.position.into(),
                        destination.into(),
                        ticket.seq.into(),
                        ticket.size.into(),
                        (ticket.chain != 0 && !state.is_settled()).then_some(ticket.chain).into(),
                        ticket.resend.into(),
                        ticket.attempts.into(),
                        state.as_str().into(),
                        error.as_ref().into(),
                        ticket.since_us.into(),
                        delay.map(|delay| now + delay.as_micros().min(1 << 60) as i64).into(),
                        now.into(),
                        false.into(),
                    ]
                }));
            self.execute(sql!(
                "INSERT INTO counterfoil.parked VALUES ? ON CONFLICT (topic, position, destination) DO UPDATE
                 SET chain = excluded.chain, resend = excluded.resend, attempts = excluded.attempts, state = excluded.state,
                     error = excluded.error, since_us = excluded.since_us, due_us = excluded.due_us, updated_us = excluded.updated_us,
                     confirmed = false",
                rows,
            ))
            .await?;
        }
        let unblocking = parkings
            .iter()
            .filter(|parking| parking.state.is_settled() || parking.state == State::Held);
        let mut chains: Vec<_> =
            unblocking.map(|parking| parking.ticket.chain).filter(|&chain| chain != 0).collect();
        chains.sort_unstable();
        chains.dedup();
        let first_if_held =
            "SELECT CASE WHEN state = 'held' THEN position END FROM counterfoil.parked p
                             WHERE p.chain = wanted.chain ORDER BY position LIMIT 1";
        let firsts = self.for_each_chain(&chains, first_if_held).await?;
        if firsts.is_empty() {
            return Ok(());
        }
        self.execute(sql!(
            "UPDATE counterfoil.parked SET state = 'pending', due_us = ? WHERE topic = ? AND position IN ? AND destination = ?",
            now,
            topic,
            Value::list(firsts.into_values()),
            destination,
        ))
        .await
    }

    /// The last position in each of these chains that has an unsettled row.
    pub(crate) async fn chain_ends(&mut self, chains: &[i64]) -> Result<HashMap<i64, i64>> {
        self.for_each_chain(
            chains,
            "SELECT max(position) FROM counterfoil.parked p WHERE p.chain = wanted.chain",
        )
        .await
    }

    async fn for_each_chain(
        &mut self,
        chains: &[i64],
        look_up: &'static str,
    ) -> Result<HashMap<i64, i64>> {
        if chains.is_empty() {
            return Ok(HashMap::new());
        }
        let wanted = Value::rows(chains.iter().map(|&chain| [chain.into()]));
        let statement =
            sql!("WITH wanted (chain) AS (VALUES ?) SELECT CAST(chain AS bigint), (", wanted);
        let rows: Vec<(i64, Option<i64>)> =
            self.all(statement.then(sql!(look_up)).then(sql!(") FROM wanted"))).await?;
        Ok(rows.into_iter().filter_map(|(chain, position)| Some((chain, position?))).collect())
    }

    /// Rows that are due, longest due first, leaving out the row numbers in `busy`.
    /// There are none unless the destination has this fence.
    pub(crate) async fn due(
        &mut self,
        owned: (&str, i64),
        topics: &[&str],
        busy: &[i64],
        limit: usize,
    ) -> Result<Vec<ParkedRow>> {
        let statement = sql!(COLUMNS).then(due_among(owned.0, topics, busy)).then(sql!(
            " AND due_us <= counterfoil.now() AND (SELECT fence FROM counterfoil.destinations WHERE name = ?) = ?
             ORDER BY due_us LIMIT ?",
            owned.0,
            owned.1,
            limit,
        ));
        self.all(statement).await
    }

    /// How long until the next row is due.
    pub(crate) async fn next_due(
        &mut self,
        destination: &str,
        topics: &[&str],
        busy: &[i64],
    ) -> Result<Option<Duration>> {
        let statement = sql!("SELECT due_us - counterfoil.now() FROM counterfoil.parked WHERE ")
            .then(due_among(destination, topics, busy))
            .then(sql!(" ORDER BY due_us LIMIT 1"));
        Ok(self
            .number(statement)
            .await?
            .map(|micros| Duration::from_micros(micros.max(0).unsigned_abs())))
    }

    pub(crate) async fn is_due(&mut self, destination: &str, topics: &[&str]) -> Result<bool> {
        Ok(self.next_due(destination, topics, &[]).await? == Some(Duration::ZERO))
    }

    /// Up to `each` of the rows that follow each of these in its chain.
    pub(crate) async fn followers(
        &mut self,
        firsts: &[Ticket],
        each: usize,
    ) -> Result<Vec<ParkedRow>> {
        let mut statement = Sql::default();
        for (index, first) in firsts.iter().enumerate() {
            statement = statement.then(sql!(if index == 0 {
                "SELECT * FROM ("
            } else {
                " UNION ALL SELECT * FROM ("
            }));
            statement = statement.then(sql!(COLUMNS)).then(sql!(
                "chain = ? AND position > ? ORDER BY position LIMIT ?) f",
                first.chain,
                first.position,
                each,
            ));
        }
        if firsts.is_empty() { Ok(Vec::new()) } else { self.all(statement).await }
    }

    /// The row that holds back the rest of a chain.
    pub(crate) async fn first_in_chain(&mut self, chain: i64) -> Result<Option<ParkedRow>> {
        self.first(sql!(COLUMNS).then(sql!("chain = ? ORDER BY position LIMIT 1", chain))).await
    }

    /// Every destination's rows at these positions.
    pub(crate) async fn parked_at(
        &mut self,
        topic: &str,
        positions: &[i64],
    ) -> Result<Vec<ParkedRow>> {
        self.all(sql!(COLUMNS).then(sql!(
            "topic = ? AND position IN ?",
            topic,
            Value::list(positions.iter().copied())
        )))
        .await
    }

    /// Rows of one state, in the order of their row numbers, from `seq` on.
    pub(crate) async fn parked_in(
        &mut self,
        lane: (&str, &str),
        state: State,
        seq: i64,
        limit: usize,
    ) -> Result<Vec<ParkedRow>> {
        self.all(sql!(COLUMNS).then(sql!(
            "state = ? AND destination = ? AND topic = ? AND seq >= ? ORDER BY seq LIMIT ?",
            state.as_str(),
            lane.0,
            lane.1,
            seq,
            limit,
        )))
        .await
    }

    /// The positions in a range that have a row. Ahead of a cursor, those are the discarded ones.
    pub(crate) async fn parked_between(
        &mut self,
        lane: (&str, &str),
        after: i64,
        upto: i64,
    ) -> Result<Vec<i64>> {
        self.column(
            sql!("SELECT position")
                .then(between(lane, after, upto))
                .then(sql!(" ORDER BY position")),
        )
        .await
    }

    /// How many rows lie ahead of a cursor, and the last of their positions.
    pub(crate) async fn parked_ahead(
        &mut self,
        lane: (&str, &str),
        cursor: i64,
    ) -> Result<(i64, i64)> {
        let statement = sql!("SELECT count(*), coalesce(max(position), 0)").then(between(
            lane,
            cursor,
            i64::MAX,
        ));
        Ok(self.first(statement).await?.unwrap_or_default())
    }

    /// Gives one destination the rows that another has after a position.
    pub(crate) async fn copy_parked(
        &mut self,
        from: (&str, &str),
        after: i64,
        to: &str,
    ) -> Result<()> {
        let select = sql!(
            "INSERT INTO counterfoil.parked
             SELECT topic, position, ?, seq, size, chain, resend, attempts, state, error, since_us, due_us, updated_us, false",
            to,
        );
        self.execute(
            select.then(between(from, after, i64::MAX)).then(sql!(" ON CONFLICT DO NOTHING")),
        )
        .await
    }

    /// Deletes some of a destination's rows, and tells whether there may be more.
    pub(crate) async fn forget_parked(
        &mut self,
        destination: &str,
        topic: Option<&str>,
        limit: usize,
    ) -> Result<bool> {
        let states = Value::list(State::ALL.map(State::as_str));
        let select = sql!(
            "SELECT topic, position FROM counterfoil.parked WHERE state IN ? AND destination = ?",
            states,
            destination
        );
        let rows: Vec<(String, i64)> =
            self.all(select.and("topic = ?", topic).then(sql!(" LIMIT ?", limit))).await?;
        for run in rows.chunk_by(|a, b| a.0 == b.0) {
            self.unpark(
                (destination, &run[0].0),
                &run.iter().map(|&(_, position)| position).collect::<Vec<_>>(),
            )
            .await?;
        }
        Ok(rows.len() == limit)
    }

    pub(crate) async fn unpark(&mut self, lane: (&str, &str), positions: &[i64]) -> Result<()> {
        if positions.is_empty() {
            return Ok(());
        }
        self.execute(sql!(
            "DELETE FROM counterfoil.parked WHERE topic = ? AND position IN ? AND destination = ?",
            lane.1,
            Value::list(positions.iter().copied()),
            lane.0,
        ))
        .await
    }

    pub(crate) async fn tallies(&mut self, destination: Option<&str>) -> Result<Vec<Tally>> {
        let statement = sql!(
            "SELECT t.*, (SELECT since_us FROM counterfoil.parked p
                          WHERE p.state = t.state AND p.destination = t.destination AND p.topic = t.topic
                          ORDER BY seq LIMIT 1) AS oldest_us
             FROM counterfoil.tallies t WHERE count > 0"
        );
        self.all(statement.and("destination = ?", destination)).await
    }
}

fn due_among(destination: &str, topics: &[&str], busy: &[i64]) -> Sql {
    let busy = (!busy.is_empty()).then(|| Value::list(busy.iter().copied()));
    // The concatenation keeps the planner off the primary key.
    sql!(
        "destination = ? AND due_us IS NOT NULL AND topic || '' IN ?",
        destination,
        Value::list(topics.iter().copied())
    )
    .and("seq NOT IN ?", busy)
}

fn between((destination, topic): (&str, &str), after: i64, upto: i64) -> Sql {
    sql!(
        " FROM counterfoil.parked WHERE topic = ? AND position > ? AND position <= ? AND destination = ?",
        topic,
        after,
        upto,
        destination
    )
}
