//! Asking a trail about delivered events, and sending again what a broker lost.
//!
//! A resend is a parked row, as a replay's is. The second cursor passes it, and the
//! row itself is asked about once it has been delivered.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::commands::resend;
use super::overview::{Lane, Overview};
use super::scan::{Found, Standing, classify};
use super::{Filter, Outbox, State};
use crate::store::{Budget, Seqs, Session, Ticket};
use crate::transport::{Answer, Question, Verdict};
use crate::{Error, ErrorKind, Result};

const EVENTS: usize = 2000;
const BYTES: i64 = 4 << 20;
/// A mark's time is up to this much before the deliveries that it covers.
const MARK_SPAN_US: i64 = 1_000_000;
/// However wrong a trail is, no more than about this many resends await its word at a time.
const MAX_RESENDS: usize = 20_000;
const LONGEST_WAIT_US: i64 = 3_600_000_000;

/// A [`Confirmation`](crate::transport::Confirmation) in a form that can be stored.
pub(crate) type Ask = Arc<dyn Fn(Question) -> BoxFuture<'static, Result<Answer>> + Send + Sync>;

/// Hears the topic and the positions of the events that were queued again.
type OnResent = Box<dyn Fn(&str, &[i64]) + Send + Sync>;

pub(crate) struct Confirmer {
    outbox: Outbox,
    destination: String,
    ask: Ask,
    /// See [`Destination::buffers`](crate::transport::Destination::buffers).
    buffers: bool,
    on_resent: OnResent,
    /// For each topic, how far this pass has come through the parked rows.
    rows_asked_to: HashMap<String, i64>,
}

/// An event to ask about.
struct Owed {
    found: Found,
    ticket: Ticket,
    /// It was acknowledged at least this long ago.
    age_us: i64,
    /// Each further resend waits as long as all before it took.
    may_resend: bool,
}

/// What one step has to ask about.
struct Step {
    owed: Vec<Owed>,
    /// Where the second cursor can go if none of them is in doubt.
    upto: i64,
    has_room: bool,
}

impl Confirmer {
    pub(crate) fn new(
        outbox: Outbox,
        destination: &str,
        ask: Ask,
        buffers: bool,
        on_resent: OnResent,
    ) -> Confirmer {
        Confirmer {
            outbox,
            destination: destination.to_owned(),
            ask,
            buffers,
            on_resent,
            rows_asked_to: HashMap::new(),
        }
    }

    /// Takes one step in each topic. Returns whether another may get further at once.
    pub(crate) async fn round(&mut self) -> Result<bool> {
        let mut session = self.outbox.database.session().await?;
        let overview = self.outbox.overview(&mut session).await?;
        drop(session);
        let lanes = overview.heads.keys().flat_map(|topic| overview.lanes(topic));
        let lanes: Vec<_> = lanes
            .filter(|lane| lane.name() == Some(&self.destination) && lane.cursor.is_some())
            .collect();
        let mut more = false;
        for lane in lanes {
            more |= self.step(&overview, &lane).await?;
        }
        Ok(more)
    }

    async fn step(&mut self, overview: &Overview, lane: &Lane<'_>) -> Result<bool> {
        let mut session = self.outbox.database.snapshot().await?;
        let stamp = session.heads().await?.stamp;
        let Step { owed, mut upto, has_room } = self.find(&mut session, overview, lane).await?;
        session.commit().await?;
        drop(session);

        let answer = self.ask_about(&overview.source, &owed).await?;
        let caught_up_us = if self.buffers {
            answer.caught_up_seconds_ago.map(|seconds| (seconds * 1e6) as i64)
        } else {
            Some(-1)
        };
        let (mut confirmed_rows, mut lost) = (Vec::new(), Vec::new());
        for (owed, verdict) in owed.iter().zip(answer.verdicts) {
            let has_row = matches!(owed.found.standing, Standing::Parked(_));
            let is_lost = caught_up_us.is_some_and(|ago| ago < owed.age_us)
                && owed.may_resend
                && (has_row || has_room);
            match verdict {
                Verdict::Missing if is_lost && (has_row || owed.ticket.position <= upto) => {
                    lost.push(owed)
                }
                Verdict::Missing if !has_row => upto = upto.min(owed.ticket.position - 1),
                Verdict::Present | Verdict::Conflicting if has_row => {
                    confirmed_rows.push(owed.ticket.position)
                }
                _ => {}
            }
        }
        let moved = upto - lane.confirmed(overview);
        if moved <= 0 && confirmed_rows.is_empty() && lost.is_empty() {
            return Ok(false);
        }

        let mut session = self.outbox.database.session().await?;
        session.begin().await?;
        session.lock_pruning().await?;
        if !session
            .still_owns(&self.destination, overview.destination(&self.destination)?.0.fence, stamp)
            .await?
        {
            return Ok(false);
        }
        // An operator may have queued a replay of some of them meanwhile.
        let positions: Vec<_> = lost
            .iter()
            .map(|owed| owed.ticket.position)
            .chain(confirmed_rows.iter().copied())
            .collect();
        let rows = session.parked_at(lane.topic, &positions).await?.into_iter();
        let busy: BTreeSet<_> = rows
            .filter(|row| row.destination == self.destination && row.state != State::Delivered)
            .map(|row| row.ticket.position)
            .collect();
        confirmed_rows.retain(|position| !busy.contains(position));
        lost.retain(|owed| !busy.contains(&owed.ticket.position));

        let (number, now_us) = (fastrand::i64(1..), session.now_us().await?);
        let resends = lost.iter().map(|Owed { found, ticket, .. }| {
            let since_us = if ticket.resend == 0 { now_us } else { ticket.since_us };
            resend(lane, &found.message, Ticket { resend: number, since_us, ..*ticket })
        });
        session.park(&self.destination, lane.topic, &resends.collect::<Vec<_>>()).await?;
        session.confirm(lane.key(), upto, &confirmed_rows).await?;
        session.commit().await?;
        let resent: Vec<_> = lost.iter().map(|owed| owed.ticket.position).collect();
        (self.on_resent)(lane.topic, &resent);
        Ok(moved.max(0) as usize + confirmed_rows.len() >= EVENTS / 20)
    }

    async fn ask_about(&self, source: &str, owed: &[Owed]) -> Result<Answer> {
        if owed.is_empty() {
            return Ok(Answer { verdicts: Vec::new(), caught_up_seconds_ago: None });
        }
        let answer =
            (self.ask)(Question::about(source, owed.iter().map(|owed| &*owed.found.message))).await;
        // The trail's troubles, a wrong schema among them, are not the outbox's.
        let answer = answer.map_err(|error| Error::new(ErrorKind::Transport, error))?;
        if answer.verdicts.len() != owed.len() {
            return Err(Error::new(
                ErrorKind::Transport,
                "the trail did not answer for each event",
            ));
        }
        Ok(answer)
    }

    /// The next events after the second cursor, and the next parked rows, that have had a moment to arrive.
    async fn find(
        &mut self,
        session: &mut Session,
        overview: &Overview,
        lane: &Lane<'_>,
    ) -> Result<Step> {
        let (after, now_us) = (lane.confirmed(overview), session.now_us().await?);
        let (mut seqs, mut upto, mut budget) = (Vec::new(), after, Budget::new(BYTES));
        if after < lane.position {
            for batch in session.batches(lane.topic, after, 500).await? {
                if seqs.len() >= EVENTS || !budget.admits(batch.size) {
                    break;
                }
                let members = batch
                    .members()?
                    .filter(|(position, _)| (after + 1..=lane.position).contains(position));
                seqs.extend(members.map(|(_, seq)| seq));
                upto = batch.last_position.min(lane.position);
            }
        }
        let rows_asked_to = self.rows_asked_to.entry(lane.topic.to_owned()).or_default();
        let (mut rows, mut budget) = (
            session.unconfirmed_rows(lane.key(), *rows_asked_to, EVENTS).await?,
            Budget::new(BYTES),
        );
        let is_cut =
            rows.len() == EVENTS || rows.iter().map(|row| row.ticket.size).sum::<i64>() > BYTES;
        rows.retain(|row| budget.admits(row.ticket.size));
        *rows_asked_to = rows.last().filter(|_| is_cut).map_or(0, |row| row.ticket.position);
        seqs.extend(rows.iter().map(|row| row.ticket.seq));
        seqs.sort_unstable();
        seqs.dedup();

        let events =
            if seqs.is_empty() { Vec::new() } else { session.events(Seqs::Exactly(&seqs)).await? };
        let filter = Filter {
            destination: Some(self.destination.clone()),
            state: Some(State::Delivered),
            ..Filter::default()
        };
        let mut owed = Vec::new();
        for found in classify(session, overview, &filter, events).await? {
            let ticket = found.ticket();
            let (age_us, wait_us) = match &found.standing {
                Standing::Parked(row) if ticket.resend != 0 => {
                    (now_us - row.updated_us, row.updated_us - ticket.since_us)
                }
                Standing::Parked(row) => (now_us - row.updated_us, 0),
                Standing::Passed(at_us) => (now_us - at_us.unwrap_or(0) - MARK_SPAN_US, 0),
                Standing::Ahead | Standing::Skipped(_) => continue,
            };
            if age_us < 0 {
                upto = upto.min(ticket.position - 1);
                continue;
            }
            owed.push(Owed {
                found,
                ticket,
                age_us,
                may_resend: age_us >= wait_us.min(LONGEST_WAIT_US),
            });
        }
        owed.sort_by_key(|owed| owed.ticket.position);
        let awaiting = session.count_unconfirmed_rows(lane.key(), MAX_RESENDS).await?.0;
        let queued = overview.tally(lane, State::Pending).map_or(0, |tally| tally.count);
        Ok(Step { owed, upto, has_room: awaiting + queued < MAX_RESENDS as i64 })
    }
}
