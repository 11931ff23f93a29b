//! Which of the events that are ready go into the next batch, and when it may leave.

use std::collections::VecDeque;
use std::time::Duration;

use super::outage::{Cause, Outage};
use super::rate::Rate;
use super::{Batch, Scheduler};

impl<T> Scheduler<T> {
    /// The next batch to send, if one may go now. Call it until there is none.
    pub(in crate::relay) fn next_batch(&mut self, now: Duration) -> Option<Batch<T>> {
        let [has_new, has_failed] = self.ready.each_ref().map(|ready| !ready.is_empty());
        if self.in_flight >= self.capacity.batches || !(has_new || has_failed) {
            return None;
        }
        let mut room = self
            .rate
            .as_mut()
            .map_or(usize::MAX, |rate| rate.allows(now))
            .min(self.capacity.batch_size);
        if room == 0 {
            return None;
        }
        // They take turns, or events that are postponed again and again could use up all the room.
        self.retries_first = !self.retries_first;
        let mut queues: &[usize] = if self.retries_first { &[1, 0] } else { &[0, 1] };
        if let Some(outage) = &mut self.outage {
            let probe = outage.probe(has_new, has_failed, now)?;
            room = room.min(probe.events);
            queues = if probe.failed { &[1] } else { &[0] };
            // Those that have failed keep their turns: a postponed event comes back as the newest, again and again.
            if outage.cause == Cause::Unavailable && !probe.failed {
                self.put_newest_first();
            }
        }
        let most = room.min(self.loads.iter().map(|load| load.events).sum());
        let (payloads, slips) = (Vec::with_capacity(most), Vec::with_capacity(most));
        let mut batch = Batch { payloads, slips, probe: self.outage.is_some() };
        for &queue in queues {
            self.fill(&mut batch, queue, &mut room);
        }
        let events = batch.slips.len();
        self.rate.iter_mut().for_each(|rate| rate.spend(events));
        self.outage.iter_mut().for_each(|outage| outage.sent(events));
        self.in_flight += 1;
        Some(batch)
    }

    /// A long line of events that pose as an outage must not keep a new one from its probe.
    fn put_newest_first(&mut self) {
        let is_untried = |key: &i64| {
            self.chains[key].queue.front().is_some_and(|(slip, _)| slip.refused_at.is_none())
        };
        if let Some(index) = self.ready[0].iter().rposition(is_untried) {
            let key = self.ready[0].remove(index);
            key.into_iter().for_each(|key| self.ready[0].push_front(key));
        }
    }

    fn fill(&mut self, batch: &mut Batch<T>, queue: usize, room: &mut usize) {
        while let Some(chain) = self.ready[queue].front().and_then(|key| self.chains.get_mut(key)) {
            while (self.capacity.atomic || !chain.sending)
                && let Some((slip, payload)) =
                    chain.queue.pop_front_if(|(slip, _)| batch.slips.len() < slip.room.min(*room))
            {
                chain.sending = true;
                *room = slip.room.min(*room);
                batch.slips.push(slip);
                batch.payloads.push(payload);
            }
            if !chain.sending {
                return;
            }
            self.ready[queue].pop_front();
        }
    }

    /// When `next_batch` may have something that it has not now, if only time stands in the way.
    pub(in crate::relay) fn wake_at(&self) -> Option<Duration> {
        if self.in_flight >= self.capacity.batches || self.ready.iter().all(VecDeque::is_empty) {
            return None;
        }
        let probe = self.outage.as_ref().map_or(Some(Duration::ZERO), Outage::next_probe)?;
        Some(probe.max(self.rate.as_ref().map_or(Duration::ZERO, Rate::next_event)))
    }

    /// Nothing is in flight, and nothing waits to be.
    pub(super) fn is_quiet(&self) -> bool {
        self.in_flight == 0 && self.ready.iter().all(VecDeque::is_empty)
    }
}
