//! What a seed decides before the run: the settings, the events, and how hostile the world is.

use std::time::Duration;

use fastrand::Rng;

use crate::relay::Settings;
use crate::relay::scheduler::Limits;
use crate::transport::Capacity;

pub(super) const LARGEST_EVENT: i64 = 100;

/// How the destination treats an event while it is well itself.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Nature {
    Good,
    Retried,
    Rejected,
    Deferred,
    Panics,
    /// Every batch that holds it is answered with "unavailable".
    Poses,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    pub(super) lane: usize,
    /// Above zero, and never shared between lanes.
    pub(super) entity: i64,
    pub(super) size: i64,
    /// The destination's filters leave it out.
    pub(super) filtered: bool,
    pub(super) nature: Nature,
}

/// How an atomic destination divides a batch into messages, if it does.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packing {
    pub(super) events: usize,
    pub(super) bytes: usize,
    pub(super) subjects: i64,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) settings: Settings,
    pub(super) capacity: Capacity,
    pub(super) packing: Option<Packing>,
    pub(super) limits: Limits,
    pub(super) lanes: usize,
    /// The most events that a read returns, and the most due rows that a load does.
    pub(super) read_size: usize,
    /// Faults and commands happen before this time.
    pub(super) calm_at: Duration,
    pub(super) faults: usize,
    /// The chances that a step is followed by a crash, and that an answer goes wrong.
    pub(super) crashes: f32,
    pub(super) mishaps: f32,
    /// A new owner may have another `hold`.
    pub(super) changes_hold: bool,
}

pub(super) fn millis(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_micros(rng.u64(1..=most * 1000))
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Plan {
    pub(super) fn new(rng: &mut Rng) -> Plan {
        let base_delay = Duration::from_millis(pick(rng, &[1, 50, 400]));
        let tiny = Limits {
            events: rng.usize(1..12),
            bytes: rng.i64(1..10 * LARGEST_EVENT),
            span: rng.usize(1..30),
            unsaved: rng.usize(1..12),
        };
        let atomic = rng.u8(..3) > 0;
        let packing = Packing {
            events: pick(rng, &[2, 3, 100]),
            bytes: pick(rng, &[250, 700, usize::MAX]),
            subjects: pick(rng, &[1, 1, 3]),
        };
        Plan {
            packing: (atomic && rng.bool()).then_some(packing),
            settings: Settings {
                hold: rng.u8(..4) > 0,
                max_attempts: rng.u32(1..4),
                base_delay,
                max_delay: base_delay * 3,
                defer_delay: Duration::from_millis(pick(rng, &[50, 1000])),
                max_rate: pick(rng, &[None, None, None, Some(3.0), Some(70.0)]),
                ..Settings::new(["*"])
            },
            capacity: Capacity {
                batch_size: pick(rng, &[1, 3, 100]),
                batches: rng.usize(1..5),
                atomic,
            },
            limits: pick(rng, &[tiny, Limits::default()]),
            lanes: rng.usize(1..4),
            read_size: pick(rng, &[1, 4, 12]),
            calm_at: millis(rng, 3000),
            faults: rng.usize(..12),
            crashes: pick(rng, &[0.0, 0.0, 0.01, 0.05]),
            mishaps: pick(rng, &[0.0, 0.05, 0.3]),
            changes_hold: rng.u8(..10) == 0,
        }
    }

    pub(super) fn events(&self, rng: &mut Rng) -> Vec<Event> {
        use Nature::{Deferred, Good, Panics, Poses, Rejected, Retried};
        let (entities, poison) = (pick(rng, &[1, 2, 4, 30]), pick(rng, &[0.0, 0.1, 0.1, 0.6]));
        // Many events that pose as an outage cannot be told from one.
        let mut posers = pick(rng, &[0, 0, 1, 2]);
        let count = rng.usize(1..32);
        let event = |_| {
            let lane = rng.usize(..self.lanes);
            let mut nature = Good;
            if posers > 0 && rng.u8(..8) == 0 {
                (nature, posers) = (Poses, posers - 1);
            } else if rng.f32() < poison {
                nature = pick(rng, &[Retried, Retried, Rejected, Deferred, Panics]);
            }
            Event {
                lane,
                entity: 100 * lane as i64 + rng.i64(1..=entities),
                size: rng.i64(1..=LARGEST_EVENT),
                filtered: rng.u8(..12) == 0,
                nature,
            }
        };
        (0..count).map(event).collect()
    }
}
