//! The project's speed targets, and whether the medians meet them.

use std::fmt;

use super::{contenders, table};
use crate::contender::Contender::{self, *};
use crate::figures::{LOAD, MEDIAN, MEMORY, RATE, Spread, TAIL};
use crate::results::Results;
use crate::scenarios::Scenario::{self, *};
use crate::scenarios::{idle, writers};

enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

use Bound::*;

impl Bound {
    fn holds(&self, value: f64) -> bool {
        match *self {
            AtLeast(bound) => value >= bound,
            AtMost(bound) => value <= bound,
            Under(bound) => value < bound,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            AtLeast(bound) => write!(f, "at least {bound}"),
            AtMost(bound) => write!(f, "at most {bound}"),
            Under(bound) => write!(f, "under {bound}"),
        }
    }
}

/// What was measured, in words, and its figure.
type Finding = Option<(String, Spread)>;

/// Leaves out the targets whose scenario or contenders did not run.
pub(super) fn section(results: &Results) -> String {
    let own = |scenario, who: Option<Contender>, measure: &str| -> Finding {
        let words = format!("{}: {measure}", who.unwrap_or(Counterfoil).label());
        Some((words, results.spread(scenario, who, measure)?))
    };
    let over = |scenario, ours: Contender, theirs: Contender, measure: &str| -> Finding {
        let words = format!("{} ÷ {}: {measure}", ours.label(), theirs.label());
        Some((words, results.ratio(scenario, [ours, theirs], measure)?))
    };
    let over_best = |scenario, ours, measure: &str| {
        over(scenario, ours, best_peer(results, scenario, measure)?, measure)
    };
    let mut targets = vec![
        (Drain, over_best(Drain, Counterfoil, RATE), AtLeast(1.25)),
        (Drain, over(Drain, Counterfoil, Ceiling, RATE), AtLeast(0.75)),
        (Drain, over_best(Drain, Packed, RATE), AtLeast(3.0)),
        (Million, over(Million, Counterfoil, Debezium, RATE), AtLeast(2.5)),
        (Redis, over_best(Redis, Counterfoil, RATE), AtLeast(1.5)),
        (Latency, own(Latency, Some(Counterfoil), MEDIAN), AtMost(3.0)),
        (Latency, own(Latency, Some(Counterfoil), TAIL), AtMost(6.0)),
        (Latency, over(Latency, Counterfoil, Debezium, LOAD), Under(0.5)),
        (Latency, over_best(Latency, LowestPoll, TAIL), Under(1.0)),
        (Idle, own(Idle, None, LOAD), Under(1.0)),
        (Idle, own(Idle, None, idle::QUERIES), Under(20.0)),
        (Idle, own(Idle, None, idle::SLOWEST), AtMost(100.0)),
    ];
    for (interface, clients) in writers::CASES {
        let ratio = own(Writers, None, &writers::ratio(interface, clients));
        targets.push((Writers, ratio, AtLeast(0.9)));
    }
    targets.extend([
        (Snapshot, over(Snapshot, Counterfoil, NoSnapshot, RATE), AtLeast(0.9)),
        (Snapshot, over(Snapshot, Counterfoil, NoSnapshot, TAIL), AtMost(1.1)),
        (ToTrail, own(ToTrail, Some(Counterfoil), RATE), AtLeast(25_000.0)),
        (ToTrail, own(ToTrail, Some(Packed), RATE), AtLeast(45_000.0)),
        (Million, own(Million, Some(Counterfoil), MEMORY), Under(50.0)),
        (Million, own(Million, Some(Packed), MEMORY), Under(50.0)),
        (Snapshot, own(Snapshot, Some(Counterfoil), MEMORY), Under(50.0)),
        (Backlog, own(Backlog, None, MEMORY), Under(50.0)),
        (Memory, own(Memory, Some(Counterfoil), MEMORY), Under(256.0)),
    ]);
    let row = |(scenario, finding, bound): (Scenario, Finding, Bound)| {
        let (words, figure) = finding?;
        let met = if bound.holds(figure.median) { "yes" } else { "**no**" };
        Some(vec![crate::name(&scenario), words, bound.to_string(), figure.to_string(), met.into()])
    };
    let rows: Vec<_> = targets.into_iter().filter_map(row).collect();
    if rows.is_empty() {
        return String::new();
    }
    let header = ["scenario", "measure", "target", "median (range)", "met"];
    format!("### Targets\n\n{}\n\n", table(header, rows))
}

/// The fastest of the peers that leave the writer's transaction free of `NOTIFY`.
fn best_peer(results: &Results, scenario: Scenario, measure: &str) -> Option<Contender> {
    let is_peer = |who: &Contender| !who.is_ours() && ![Ceiling, SkipLockedNotify].contains(who);
    let merit = |who| {
        let median = results.spread(scenario, Some(who), measure)?.median;
        Some((who, if measure == RATE { median } else { -median }))
    };
    let peers = contenders(results, scenario).into_iter().filter(is_peer).filter_map(merit);
    peers.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(who, _)| who)
}
