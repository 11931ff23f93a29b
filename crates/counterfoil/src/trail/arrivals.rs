//! Noting which positions arrive, duplicates included, and which are said not to be coming.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::writer::Entry;
use crate::Result;
use crate::event::DISCARD;
use crate::store::{Arrival, Session};

#[derive(Deserialize)]
struct Discarded {
    /// None if no destination took the topic.
    destination: Option<String>,
    topic: String,
    positions: Vec<[i64; 2]>,
}

/// What some messages tell of their sources' positions.
pub(super) struct Arrivals {
    positions: BTreeMap<(String, String), Vec<i64>>,
    /// Each with the source and the id of the event that tells of it.
    discards: Vec<(String, String, Discarded)>,
}

impl Arrivals {
    pub(super) fn of(entries: &[Entry]) -> Arrivals {
        let (mut positions, mut discards) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for Entry { message, .. } in entries {
            if let Some(position) = message.position {
                let key = (&message.source, &message.topic);
                positions.entry(key).or_default().push(position.cast_signed());
            }
            if message.r#type == DISCARD
                && let Ok(discarded) = message.json::<Discarded>()
                && message.via.is_some()
                && (discarded.destination.is_none() || discarded.destination == message.via)
            {
                discards.push((message.source.clone(), message.id.clone(), discarded));
            }
        }
        let positions = positions.into_iter();
        let owned = positions.map(|((source, topic), all)| ((source.clone(), topic.clone()), all));
        Arrivals { positions: owned.collect(), discards }
    }

    /// Call it under the trail's lock, in the transaction that stores the messages.
    pub(super) async fn note(self, session: &mut Session, now: Timestamp) -> Result<()> {
        for (source, id, Discarded { topic, mut positions, .. }) in self.discards {
            positions.retain(|&[low, high]| {
                0 < low && low <= high && source.len() + topic.len() <= 2000
            });
            let reason = format!("discarded; see the event {id}");
            session.explain(&source, &topic, &positions, &reason).await?;
        }
        for ((source, topic), mut positions) in self.positions {
            positions.sort_unstable();
            let (low, high) = (positions[0], positions[positions.len() - 1]);
            let old = session.arrivals_near(&source, &topic, low, high).await?;
            let runs = positions.chunk_by(|a, b| b - a <= 1).map(|run| Arrival {
                source: source.clone(),
                topic: topic.clone(),
                low: run[0],
                high: run[run.len() - 1],
                since_us: now.as_microsecond(),
            });
            let merged = merge(old.iter().cloned().chain(runs).collect());
            session.replace_arrivals(&without(&old, &merged), &without(&merged, &old)).await?;
        }
        Ok(())
    }
}

fn merge(mut ranges: Vec<Arrival>) -> Vec<Arrival> {
    ranges.sort_by_key(|range| range.low);
    ranges.dedup_by(|next, kept| {
        let joins = next.low - 1 <= kept.high;
        if joins {
            (kept.high, kept.since_us) =
                (kept.high.max(next.high), kept.since_us.min(next.since_us));
        }
        joins
    });
    ranges
}

/// Both lists rise.
fn without<'a>(ranges: &'a [Arrival], others: &[Arrival]) -> Vec<&'a Arrival> {
    let is_among_others = |range: &Arrival| {
        others
            .binary_search_by_key(&range.high, |other| other.high)
            .is_ok_and(|at| others[at] == *range)
    };
    ranges.iter().filter(|range| !is_among_others(range)).collect()
}
