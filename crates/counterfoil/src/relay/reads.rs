//! The reads that a shift has under way. One is taken in while the database serves the next.

use std::collections::VecDeque;

use super::ledger::Chunk;
use crate::store::{Batch, Budget};

const AT_ONCE: usize = 2;
const READ_EVENTS: i64 = 1000;
pub(super) const READ_BYTES: i64 = 1 << 20;
/// How many positions ahead a lane looks up its batches.
pub(super) const LOOK_AHEAD: i64 = 8 * READ_EVENTS;

/// Reads, in the order in which the scheduler must get them.
#[derive(Default)]
pub(super) struct Reads {
    queue: VecDeque<Read>,
    begun: u64,
}

struct Read {
    number: u64,
    lane: usize,
    after: i64,
    last: i64,
    chunk: Option<Chunk>,
}

impl Reads {
    pub(super) fn has_room(&self) -> bool {
        self.queue.len() < AT_ONCE
    }

    /// The last position of a lane that is being read.
    pub(super) fn reach(&self, lane: usize) -> Option<i64> {
        self.queue.iter().rfind(|read| read.lane == lane).map(|read| read.last)
    }

    /// Notes a read of the positions after `after` up to `last`, and returns its number.
    pub(super) fn begin(&mut self, lane: usize, after: i64, last: i64) -> u64 {
        self.begun += 1;
        self.queue.push_back(Read { number: self.begun, lane, after, last, chunk: None });
        self.begun
    }

    pub(super) fn end(&mut self, number: u64, chunk: Chunk) {
        if let Some(read) = self.queue.iter_mut().find(|read| read.number == number) {
            read.chunk = Some(chunk);
        }
    }

    pub(super) fn has_next(&self) -> bool {
        self.queue.front().is_some_and(|read| read.chunk.is_some())
    }

    /// The oldest read's lane and events, if it has ended. It counts as under way until it is `admitted`.
    pub(super) fn next(&mut self) -> Option<(usize, Chunk)> {
        let read = self.queue.front_mut()?;
        Some((read.lane, read.chunk.take()?))
    }

    /// Ends the oldest read. If it stopped short of its last position, the next in its lane is void.
    pub(super) fn admitted(&mut self, read_to: i64) {
        let Some(Read { lane, .. }) = self.queue.pop_front() else { return };
        self.queue.retain(|read| read.lane != lane || read.after == read_to);
    }
}

/// Takes from a lane's known batches those for one read after `after`: none if the next is not among them.
pub(super) fn take_batches(known: &mut VecDeque<Batch>, after: i64) -> Vec<Batch> {
    let (mut taken, mut last, mut budget) = (Vec::new(), after, Budget::new(READ_BYTES));
    known.retain(|batch| batch.last_position > after);
    while let Some(batch) = known.pop_front_if(|batch| {
        batch.first_position <= last + 1 && last < after + READ_EVENTS && budget.admits(batch.size)
    }) {
        last = batch.last_position;
        taken.push(batch);
    }
    taken
}
