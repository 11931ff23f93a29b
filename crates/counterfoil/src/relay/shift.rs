//! An owner's time under one fence: it feeds the scheduler from the database and the destination.
//!
//! Any doubt about the database ends the shift. The next one loads everything again.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::lease::Beat;
use super::ledger::{Chunk, Cursors, Due, Grant, Ledger, Loaded, Located, Save, Stale, Stretch};
use super::reads::{Reads, take_batches};
use super::scheduler::{Batch, Limits, Progress, Scheduler};
use super::sealer::View;
use super::sender::{self, Answer, Cargo, Sender};
use super::worker::Worker;
use crate::Result;
use crate::store::{self, CursorRow, Stamp};
use crate::trouble::{Trouble, joined};

const SAVE_EVERY: Duration = Duration::from_millis(100);
/// This many rows are worth a save at once.
const SAVE_ROWS: usize = 500;
const MARK_EVERY: Duration = Duration::from_secs(1);
const HALTED_PAUSE: Duration = Duration::from_secs(2);
/// How long a stop waits for the answers to what was sent.
const STOP_GRACE: Duration = Duration::from_secs(3);

struct Lane {
    /// The cursor as of the last save that was begun, but for `halted`, which is as it is now.
    cursor: CursorRow,
    halted_saved: bool,
    head: i64,
    discarded_to: i64,
    /// Batches that are known, and not read yet.
    batches: VecDeque<store::Batch>,
    read_after: Instant,
    marked_at: Option<Instant>,
}

enum Done {
    Sent(Batch<Cargo>, Answer),
    Located(usize, i64, Result<Result<Located, Stale>>),
    Read(u64, Result<Result<Chunk, Stale>>),
    Looked(usize, Chunk, Result<HashMap<i64, i64>>),
    Due(Result<Result<Due, Stale>>),
    Saved(Save, Result<Result<Option<bool>, Stale>>),
    Subscribed(Result<Cursors>),
}

pub(super) struct Shift {
    ledger: Arc<Ledger>,
    sender: Arc<dyn Sender>,
    grant: Grant,
    scheduler: Scheduler<Cargo>,
    tasks: JoinSet<Done>,
    started: Instant,
    history: u64,
    stamp: Stamp,
    paused: bool,

    lanes: Vec<Lane>,
    next_lane: usize,
    topics_seen: usize,
    subscribe: bool,
    /// The sum of the cursors of topics that the destination no longer takes.
    dropped_sum: i64,

    /// A lane's next batches are being looked up.
    locating: bool,
    reads: Reads,
    /// A save, a look-up or a load of parked rows is under way. See the scheduler.
    booking: bool,
    /// A steady supply of due rows must not keep new events from their look-up.
    look_up_next: bool,
    /// When the cursors last changed in the database, as far as this shift knows.
    settled_at: Instant,
    save_after: Instant,
    due_at: Option<Instant>,

    was_unavailable: bool,
    saved_health: (bool, Option<String>),
}

impl Shift {
    pub(super) fn new(worker: &Worker, loaded: Loaded, history: u64) -> Shift {
        let Loaded { grant, destination, cursors, has_parked } = loaded;
        let (now, ledger) = (Instant::now(), worker.ledger.clone());
        let was_unavailable = destination.unavailable_us.is_some();
        let mut shift = Shift {
            scheduler: Scheduler::new(
                ledger.settings.clone(),
                ledger.capacity,
                Limits::of(ledger.capacity),
                has_parked,
            ),
            ledger,
            sender: worker.sender.clone(),
            grant,
            tasks: JoinSet::new(),
            started: now,
            history,
            stamp: Stamp::default(),
            paused: destination.paused,
            lanes: Vec::new(),
            next_lane: 0,
            topics_seen: 0,
            subscribe: false,
            dropped_sum: 0,
            locating: false,
            reads: Reads::default(),
            booking: false,
            look_up_next: false,
            settled_at: now,
            save_after: now,
            due_at: has_parked.then_some(now),
            was_unavailable,
            saved_health: (was_unavailable, None),
        };
        for (cursor, discarded_to) in cursors {
            if shift.ledger.plan.route.takes_topic(&cursor.topic) {
                shift.add_lane(cursor, discarded_to);
            } else {
                shift.dropped_sum += cursor.position;
            }
        }
        shift
    }

    fn add_lane(&mut self, cursor: CursorRow, discarded_to: i64) {
        self.scheduler.add_lane(cursor.position);
        self.lanes.push(Lane {
            cursor,
            halted_saved: true,
            head: 0,
            discarded_to,
            batches: VecDeque::new(),
            read_after: self.started,
            marked_at: None,
        });
    }

    /// Returns when the relay stops or the state must be loaded again.
    pub(super) async fn serve(mut self, worker: &mut Worker, trouble: &mut Trouble) -> Result<()> {
        worker.view.mark_changed();
        loop {
            let now = Instant::now();
            let wake_at = self.start_work(now);
            let holds = tokio::select! {
                biased;
                () = worker.stop.cancelled() => return self.stop().await,
                Ok(()) = worker.view.changed() => self.see_view(&worker.view.borrow_and_update()),
                Ok(()) = worker.beats.changed() => {
                    // A shift that lasts from one beat to the next is past whatever ended the last.
                    trouble.ended();
                    self.see_beat(worker.beats.borrow_and_update().as_ref(), &worker.owner)
                }
                Some(done) = self.tasks.join_next() => {
                    let done = joined(done)?;
                    if matches!(done, Done::Subscribed(_)) {
                        // The new lanes need their heads.
                        worker.view.mark_changed();
                    }
                    self.finish(done)?
                }
                () = tokio::time::sleep_until(wake_at.unwrap_or(now).into()), if wake_at.is_some() => Ok(()),
            };
            if holds.is_err() {
                tracing::debug!(destination = &*self.ledger.plan.name, "loading again");
                return Ok(());
            }
        }
    }

    fn see_view(&mut self, view: &View) -> Result<(), Stale> {
        if view.history != self.history {
            return Err(Stale);
        }
        let topics = &view.heads.topics;
        self.stamp = view.heads.stamp;
        for lane in &mut self.lanes {
            lane.head = topics.get(&lane.cursor.topic).copied().unwrap_or(0);
            let is_head = |batch: &&store::Batch| {
                batch.topic == lane.cursor.topic && batch.last_position == lane.head
            };
            if lane.batches.is_empty() {
                lane.batches.extend(view.newest.as_ref().filter(is_head).cloned());
            }
        }
        if self.topics_seen != topics.len() {
            self.topics_seen = topics.len();
            let taken =
                topics.keys().filter(|topic| self.ledger.plan.route.takes_topic(topic)).count();
            self.subscribe |= taken > self.lanes.iter().filter(|lane| lane.head > 0).count();
        }
        Ok(())
    }

    fn see_beat(&mut self, beat: Option<&Beat>, owner: &str) -> Result<(), Stale> {
        let Some(beat) = beat.filter(|beat| beat.asked_at > self.started) else { return Ok(()) };
        let lease = beat.lease(&self.ledger.plan.name).ok_or(Stale)?;
        let saved =
            self.dropped_sum + self.lanes.iter().map(|lane| lane.cursor.position).sum::<i64>();
        let lost_write = !self.booking && beat.asked_at > self.settled_at && lease.saved < saved;
        if lease.owner.as_deref() != Some(owner) || lease.fence != self.grant.fence || lost_write {
            return Err(Stale);
        }
        if lease.due {
            self.due_at = Some(beat.asked_at);
        }
        Ok(())
    }

    /// Starts whatever can start, and returns when time alone will let more start.
    fn start_work(&mut self, now: Instant) -> Option<Instant> {
        if self.stamp == Stamp::default() {
            return None;
        }
        while !self.scheduler.needs_chain_ends()
            && let Some((lane, chunk)) = self.reads.next()
        {
            self.admit(lane, chunk, &HashMap::new());
        }
        while let Some(mut batch) = self.scheduler.next_batch(now - self.started) {
            let (sender, timeout) = (self.sender.clone(), self.ledger.settings.timeout);
            self.tasks.spawn(async move {
                let answer = sender::send(&*sender, &mut batch.payloads, timeout).await;
                Done::Sent(batch, answer)
            });
        }
        let sends = self.scheduler.wake_at().map(|elapsed| self.started + elapsed);
        [sends, self.start_reads(now), self.start_booking(now)].into_iter().flatten().min()
    }

    fn start_reads(&mut self, now: Instant) -> Option<Instant> {
        while !self.paused
            && !self.locating
            && self.reads.has_room()
            && self.scheduler.wants_events()
        {
            // Topics take turns.
            let turns =
                (0..self.lanes.len()).map(|turn| (self.next_lane + turn) % self.lanes.len());
            let behind = turns.filter(|&index| self.reach(index) < self.lanes[index].head);
            let index = behind.min_by_key(|&index| self.lanes[index].read_after.max(now))?;
            if self.lanes[index].read_after > now {
                return Some(self.lanes[index].read_after);
            }
            self.start_read(index);
        }
        None
    }

    /// The last position of a lane that is read, or being read.
    fn reach(&self, lane: usize) -> i64 {
        self.reads.reach(lane).unwrap_or(self.scheduler.read_to(lane))
    }

    fn start_read(&mut self, index: usize) {
        let after = self.reach(index);
        let (ledger, grant, lane) =
            (self.ledger.clone(), self.grant.clone(), &mut self.lanes[index]);
        let (topic, head, discarded_to) = (lane.cursor.topic.clone(), lane.head, lane.discarded_to);
        let batches = take_batches(&mut lane.batches, after);
        if let Some(last) = batches.last() {
            let number = self.reads.begin(index, after, last.last_position);
            let stretch = Stretch { topic, after, batches, discarded_to };
            self.tasks.spawn(async move { Done::Read(number, ledger.read(&grant, stretch).await) });
            self.next_lane = index + 1;
        } else {
            self.tasks.spawn(async move {
                Done::Located(index, after, ledger.locate(&grant, &topic, after, head).await)
            });
            (self.locating, self.next_lane) = (true, index);
        }
    }

    fn start_booking(&mut self, now: Instant) -> Option<Instant> {
        if self.booking {
            return None;
        }
        let (ledger, grant) = (self.ledger.clone(), self.grant.clone());
        let save_at = self
            .has_changes()
            .then(|| if self.scheduler.parkings() >= SAVE_ROWS { now } else { self.save_after });
        let due_at = self.due_at.filter(|_| !self.paused && self.scheduler.wants_parked());
        // Due rows come before a look-up, so that new events can queue behind them and need no row.
        let may_wait = !std::mem::take(&mut self.look_up_next) || !self.reads.has_next();
        if may_wait && save_at.is_some_and(|at| at <= now) {
            let save = self.take_changes(now);
            self.tasks.spawn(async move {
                let saved = ledger.save(&grant, &save).await;
                Done::Saved(save, saved)
            });
        } else if std::mem::take(&mut self.subscribe) {
            self.tasks.spawn(async move { Done::Subscribed(ledger.subscribe().await) });
        } else if may_wait && due_at.is_some_and(|at| at <= now) {
            let topics: Vec<_> = self.lanes.iter().map(|lane| lane.cursor.topic.clone()).collect();
            let busy = self.scheduler.busy();
            self.tasks.spawn(async move { Done::Due(ledger.due(&grant, &topics, busy).await) });
        } else if let Some((lane, chunk)) = self.reads.next() {
            self.tasks.spawn(async move {
                let ends = ledger.chain_ends(&chunk).await;
                Done::Looked(lane, chunk, ends)
            });
        } else {
            return [save_at, due_at].into_iter().flatten().min();
        }
        self.booking = true;
        None
    }

    fn finish(&mut self, done: Done) -> Result<Result<(), Stale>> {
        let now = Instant::now();
        self.booking &= matches!(done, Done::Sent(..) | Done::Located(..) | Done::Read(..));
        match done {
            Done::Sent(batch, answer) => {
                self.ledger.recorder.sent(batch.tickets(), &answer);
                self.scheduler.complete(batch, answer, now - self.started);
                self.was_unavailable = false;
                self.ledger.recorder.outage(self.scheduler.outage());
            }
            Done::Located(lane, after, located) => {
                self.locating = false;
                match located? {
                    Ok(Ok(batches)) => self.lanes[lane].batches = batches.into(),
                    // It halts once all before it is read.
                    Ok(Err(halted)) if after == self.reach(lane) => {
                        let number = self.reads.begin(lane, after, after);
                        self.reads.end(number, Chunk { events: Vec::new(), halted: Some(halted) });
                        self.lanes[lane].read_after = now + HALTED_PAUSE;
                    }
                    Ok(Err(_)) => {}
                    Err(stale) => return Ok(Err(stale)),
                }
            }
            Done::Read(number, chunk) => match chunk? {
                Ok(chunk) => self.reads.end(number, chunk),
                Err(stale) => return Ok(Err(stale)),
            },
            Done::Looked(lane, chunk, ends) => self.admit(lane, chunk, &ends?),
            Done::Due(due) => {
                let Ok(Due { events, next }) = due? else { return Ok(Err(Stale)) };
                for (row, delivery) in events {
                    if let Some(lane) =
                        self.lanes.iter().position(|lane| lane.cursor.topic == row.topic)
                    {
                        self.scheduler.admit_parked(
                            lane,
                            row.ticket,
                            row.error.is_some(),
                            delivery,
                        );
                    }
                }
                self.due_at = next.and_then(|next| now.checked_add(next));
                self.look_up_next = self.reads.has_next();
            }
            Done::Saved(save, saved) => {
                let Ok(has_parked) = saved? else { return Ok(Err(Stale)) };
                let progress: Vec<_> =
                    save.lanes.into_iter().map(|(progress, ..)| progress).collect();
                self.ledger.recorder.saved(&progress);
                self.scheduler.saved(&progress, has_parked);
                if has_parked == Some(true) {
                    self.due_at = Some(now);
                }
                self.settled_at = now;
            }
            Done::Subscribed(cursors) => {
                for (cursor, discarded_to) in cursors? {
                    let is_new = self.lanes.iter().all(|lane| lane.cursor.topic != cursor.topic);
                    if is_new && self.ledger.plan.route.takes_topic(&cursor.topic) {
                        self.add_lane(cursor, discarded_to);
                    }
                }
                self.settled_at = now;
            }
        }
        Ok(Ok(()))
    }

    fn admit(&mut self, index: usize, chunk: Chunk, chain_ends: &HashMap<i64, i64>) {
        self.scheduler.admit(index, chunk.events, chain_ends);
        self.reads.admitted(self.scheduler.read_to(index));
        let lane = &mut self.lanes[index];
        if chunk.halted.is_some() {
            lane.read_after = Instant::now() + HALTED_PAUSE;
        }
        if lane.cursor.halted != chunk.halted {
            if let Some(halted) = &chunk.halted {
                tracing::error!(
                    destination = &*self.ledger.plan.name,
                    topic = lane.cursor.topic,
                    "halted: {halted}"
                );
            }
            (lane.cursor.halted, lane.halted_saved) = (chunk.halted, false);
        }
    }

    /// An outage that an earlier shift saw lasts until the destination answers.
    fn is_unavailable(&self) -> bool {
        self.was_unavailable || self.scheduler.outage().is_some()
    }

    fn health_changed(&self) -> bool {
        (self.is_unavailable(), self.scheduler.last_error())
            != (self.saved_health.0, self.saved_health.1.as_deref())
    }

    fn has_changes(&self) -> bool {
        self.scheduler.has_progress()
            || self.health_changed()
            || self.lanes.iter().any(|lane| !lane.halted_saved)
    }

    fn take_changes(&mut self, now: Instant) -> Save {
        let mut progress = self.scheduler.take_progress();
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            if !std::mem::replace(&mut lane.halted_saved, true)
                && progress.iter().all(|progress| progress.lane != index)
            {
                let position = lane.cursor.position;
                progress.push(Progress {
                    lane: index,
                    from: position,
                    to: position,
                    retries: 0,
                    parkings: Vec::new(),
                });
            }
        }
        let lanes = progress.into_iter().map(|progress| {
            let lane = &mut self.lanes[progress.lane];
            lane.cursor.position = progress.to;
            lane.cursor.retries += progress.retries;
            let mark = progress.to > progress.from
                && lane.marked_at.is_none_or(|at| now - at >= MARK_EVERY);
            if mark {
                lane.marked_at = Some(now);
            }
            (progress, lane.cursor.clone(), mark)
        });
        let lanes = lanes.collect();
        let health = self.health_changed().then(|| {
            self.saved_health =
                (self.is_unavailable(), self.scheduler.last_error().map(str::to_owned));
            self.saved_health.clone()
        });
        self.save_after = now + SAVE_EVERY;
        Save { stamp: self.stamp, lanes, health }
    }

    /// Waits a little for the answers, and saves, so that a clean stop sends nothing twice.
    async fn stop(mut self) -> Result<()> {
        let give_up = Instant::now() + STOP_GRACE;
        // During an outage there is only a probe to wait for.
        while self.booking || (self.scheduler.in_flight() > 0 && self.scheduler.outage().is_none())
        {
            match tokio::time::timeout_at(give_up.into(), self.tasks.join_next()).await {
                Ok(Some(Ok(done))) => {
                    if self.finish(done)?.is_err() {
                        return Ok(());
                    }
                }
                _ => break,
            }
        }
        if !self.booking && self.has_changes() {
            let save = self.take_changes(Instant::now());
            let _ = self.ledger.save(&self.grant, &save).await?;
        }
        Ok(())
    }
}
