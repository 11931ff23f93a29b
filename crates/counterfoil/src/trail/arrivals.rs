//! Noting which positions arrive, duplicates included, and which are said not to be coming.

use std::collections::BTreeMap;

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

/// Call it under the trail's lock, in the transaction that stores the messages.
pub(super) async fn note(session: &mut Session, entries: &[Entry], now_us: i64) -> Result<()> {
    let mut positions = BTreeMap::<_, Vec<_>>::new();
    for Entry { message, .. } in entries {
        if let Some(position) = message.position {
            positions
                .entry((&message.source, &message.topic))
                .or_default()
                .push(position.cast_signed());
        }
        if message.r#type == DISCARD
            && let Ok(Discarded { destination, topic, mut positions }) = message.json()
            && message.via.is_some()
            && (destination.is_none() || destination == message.via)
        {
            let source = &message.source;
            positions.retain(|&[low, high]| {
                0 < low && low <= high && source.len() + topic.len() <= 2000
            });
            session
                .explain(
                    source,
                    &topic,
                    &positions,
                    &format!("discarded; see the event {}", message.id),
                )
                .await?;
        }
    }
    for ((source, topic), mut positions) in positions {
        positions.sort_unstable();
        let old = session
            .arrivals_near(source, topic, positions[0], positions[positions.len() - 1])
            .await?;
        let runs = positions.chunk_by(|a, b| b - a <= 1).map(|run| Arrival {
            source: source.clone(),
            topic: topic.clone(),
            low: run[0],
            high: run[run.len() - 1],
            since_us: now_us,
        });
        let merged = merge(old.iter().cloned().chain(runs).collect());
        session.replace_arrivals(&without(&old, &merged), &without(&merged, &old)).await?;
    }
    Ok(())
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
