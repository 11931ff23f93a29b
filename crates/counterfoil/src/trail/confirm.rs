//! Answering a relay that asks what the trail lacks, and whether more is on its way.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Trail;
use crate::transport::{Answer, Confirmation, Input, Question, Received, Verdict};
use crate::{Error, Result};

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// How far an outbox's clock may be ahead of the trail's before a late event is taken for a lost one.
const CLOCK_MARGIN_US: i64 = 2_000_000;

impl Confirmation for Trail {
    async fn confirm(&self, Question { source, events }: &Question) -> Result<Answer> {
        if events.len() > Question::MAX_EVENTS {
            return Err(Error::invalid(format_args!(
                "ask about at most {} events at a time",
                Question::MAX_EVENTS
            )));
        }
        let mut session = self.database.session().await?;
        // Read first: whatever had been read by then is among the records below.
        let caught_up_us_ago = session.caught_up_us_ago().await?;
        let asked = Instant::now();

        let mut digests = HashMap::new();
        for indexes in session.records_of(source, events.iter().map(|(id, _)| &**id)).await? {
            for record in session.records(&indexes).await? {
                // An erased record has nothing to compare, and must not be sent again.
                let digest = record.salt.is_some().then(|| record.event.digest());
                digests.insert(record.event.id, digest);
            }
        }
        let is_same = |id: &String, asked: &String| {
            digests.get(id).map(|stored| stored.as_ref().is_none_or(|stored| stored == asked))
        };
        let differing: Vec<_> = events
            .iter()
            .filter(|(id, digest)| is_same(id, digest) == Some(false))
            .map(|(id, _)| &**id)
            .collect();
        let conflicting = if differing.is_empty() {
            Vec::new()
        } else {
            session.conflicting_ids(source, &differing).await?
        };
        let verdicts = events.iter().map(|(id, digest)| match is_same(id, digest) {
            Some(true) => Verdict::Present,
            Some(false) if conflicting.contains(id) => Verdict::Conflicting,
            _ => Verdict::Missing,
        });
        let verdicts: Vec<_> = verdicts.collect();
        if verdicts.contains(&Verdict::Missing) {
            session.ask_inputs().await?;
        }
        let caught_up_seconds_ago = caught_up_us_ago
            .map(|micros| micros.max(0) as f64 / 1e6 + asked.elapsed().as_secs_f64());
        Ok(Answer { verdicts, caught_up_seconds_ago })
    }
}

/// An input that tells the trail how far it has read, while a relay wants to know.
pub(super) struct Watched<I> {
    input: I,
    trail: Trail,
    name: String,
    looked_at: Option<Instant>,
    /// The database's time at the last look, if a relay was asking then.
    asked_us: Option<i64>,
    caught_up_us: i64,
    /// When the events in hand occurred, going by the middle one.
    in_hand_us: i64,
}

impl<I: Input> Watched<I> {
    pub(super) fn new(trail: &Trail, name: &str, input: I) -> Watched<I> {
        Watched {
            input,
            trail: trail.clone(),
            name: name.to_owned(),
            looked_at: None,
            asked_us: None,
            caught_up_us: 0,
            in_hand_us: 0,
        }
    }

    /// Runs between batches, when all that this reader was given is stored.
    async fn report(&mut self) -> Result<()> {
        if self.looked_at.is_none_or(|at| at.elapsed() >= REPORT_EVERY) {
            self.looked_at = Some(Instant::now());
            let mut session = self.trail.database.session().await?;
            self.asked_us = session.inputs_are_asked().await?;
            if self.asked_us.is_some() {
                session.report_input(&self.name, self.caught_up_us).await?;
            }
        }
        if let Some(asked_us) = self.asked_us.filter(|&asked_us| asked_us > self.caught_up_us)
            && self.input.is_drained().await?
        {
            self.caught_up_us = asked_us;
        }
        Ok(())
    }
}

impl<I: Input> Input for Watched<I> {
    async fn receive(&mut self) -> Result<Vec<Received>> {
        self.report().await?;
        let batch = self.input.receive().await?;
        let times = batch.iter().filter_map(|received| received.as_ref().ok()?.occurred_at);
        let mut times: Vec<_> = times.map(|time| time.as_microsecond()).collect();
        let middle = times.len() / 2;
        self.in_hand_us = if times.is_empty() { 0 } else { *times.select_nth_unstable(middle).1 };
        Ok(batch)
    }

    async fn acknowledge(&mut self) -> Result<()> {
        self.input.acknowledge().await?;
        // A busy input is never drained. But what the broker held before these events occurred has been read.
        if self.asked_us.is_some_and(|now_us| self.in_hand_us < now_us + CLOCK_MARGIN_US) {
            self.caught_up_us = self.caught_up_us.max(self.in_hand_us - CLOCK_MARGIN_US);
        }
        Ok(())
    }

    async fn rewind(&mut self) -> Result<()> {
        self.input.rewind().await
    }

    async fn is_drained(&mut self) -> Result<bool> {
        self.input.is_drained().await
    }
}
