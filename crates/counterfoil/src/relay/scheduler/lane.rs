//! One topic's cursor: which positions it may pass, and what must be saved with it.

use std::collections::VecDeque;

use crate::store::Parking;

pub(super) struct Lane {
    /// The cursor as of the last save that was begun.
    saved: i64,
    /// Every position up to here is done with.
    passed: i64,
    /// The positions after `passed` that have been read.
    ahead: VecDeque<Place>,
    parkings: Vec<Parking>,
    retries: i64,
}

enum Place {
    Open,
    /// A row is written only with the cursor that passes it, so none lies ahead of a cursor.
    Done(Option<Box<Parking>>),
}

/// What one save writes for one topic.
#[derive(Clone, Debug)]
pub(in crate::relay) struct Progress {
    pub(in crate::relay) lane: usize,
    pub(in crate::relay) from: i64,
    pub(in crate::relay) to: i64,
    /// The attempts that were spent.
    pub(in crate::relay) retries: i64,
    pub(in crate::relay) parkings: Vec<Parking>,
}

impl Lane {
    pub(super) fn new(cursor: i64) -> Lane {
        Lane {
            saved: cursor,
            passed: cursor,
            ahead: VecDeque::new(),
            parkings: Vec::new(),
            retries: 0,
        }
    }

    pub(super) fn read_to(&self) -> i64 {
        self.passed + self.ahead.len() as i64
    }

    pub(super) fn span(&self) -> usize {
        self.ahead.len()
    }

    /// Takes in the next position, and returns it.
    pub(super) fn open(&mut self) -> i64 {
        self.ahead.push_back(Place::Open);
        self.read_to()
    }

    /// Is done with a position: for good, or until its row is due.
    pub(super) fn close(&mut self, position: i64, parking: Option<Parking>) {
        if position <= self.passed {
            self.parkings.extend(parking);
            return;
        }
        self.ahead[(position - self.passed - 1) as usize] = Place::Done(parking.map(Box::new));
        while let Some(Place::Done(parking)) = self.ahead.front_mut() {
            self.parkings.extend(parking.take().map(|parking| *parking));
            self.ahead.pop_front();
            self.passed += 1;
        }
    }

    pub(super) fn count_retry(&mut self) {
        self.retries += 1;
    }

    pub(super) fn has_progress(&self) -> bool {
        self.passed > self.saved || !self.parkings.is_empty()
    }

    pub(super) fn parkings(&self) -> usize {
        self.parkings.len()
    }

    pub(super) fn take_progress(&mut self, lane: usize) -> Progress {
        Progress {
            lane,
            from: std::mem::replace(&mut self.saved, self.passed),
            to: self.passed,
            retries: std::mem::take(&mut self.retries),
            parkings: std::mem::take(&mut self.parkings),
        }
    }
}
