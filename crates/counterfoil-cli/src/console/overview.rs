//! The overview: any trouble, the way from the source to the trail, and the charts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use askama::Template;
use axum::Extension;
use axum::extract::State as Shared;
use axum::response::{IntoResponse, Redirect};
use counterfoil::outbox::{Condition, DestinationStatus, State};

use super::actions::Button;
use super::chart::{Chart, Measure};
use super::deliveries::{UNDELIVERED, list_url};
use super::frame::Frame;
use super::trouble::{self, Trouble};
use super::words::{Badge, Count, Seconds, Text};
use super::{Console, Result, render};
use crate::config::Config;
use crate::operations::status::Status;

/// The charts turn amber when an event has waited longer.
const LATE_SECONDS: f64 = 10.0;

const BACKLOG: Measure = Measure {
    title: "Backlog",
    unit: "undelivered",
    value: |sample| Some(sample.backlog),
    words: |count| (count as u64).grouped(),
};
const OLDEST: Measure = Measure {
    title: "Oldest pending event",
    unit: "waiting",
    value: |sample| Some(sample.oldest_seconds),
    words: |seconds| seconds.age(),
};
const THROUGHPUT: Measure = Measure {
    title: "Throughput",
    unit: "events/s",
    value: |sample| sample.rate,
    words: |rate| if rate < 100.0 { format!("{rate:.1}") } else { (rate as u64).grouped() },
};

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    status: Status,
    troubles: Vec<Trouble>,
    /// The events that have a position.
    sealed: u64,
    lanes: Vec<Lane>,
    /// The tone and the label of the trail.
    seal: (&'static str, &'static str),
    charts: [Chart; 3],
}

/// One destination's topic, or one input of a process that is only a trail.
#[derive(Default)]
struct Lane {
    name: String,
    route: String,
    tone: &'static str,
    state: Option<Condition>,
    /// It leads to this config's trail.
    feeds: bool,
    is_moving: bool,
    button: Option<Button>,
    /// The undelivered events: their state, how many, and the list of them.
    counts: Vec<(State, String, String)>,
    notes: Vec<String>,
}

pub(super) async fn page(
    Shared(console): Shared<Arc<Console>>,
    Extension(frame): Extension<Frame>,
) -> Result {
    // Each figure here is of all tenants together.
    if !frame.sees_all {
        return Ok(
            Redirect::to(if frame.has_trail { "/trail" } else { "/deliveries" }).into_response()
        );
    }
    let verifying = if frame.has_trail {
        console.verifier.look(&frame.access).await
    } else {
        Default::default()
    };
    let status = frame.access.status().await?;
    let samples = console.history.add(&status, Instant::now());
    let troubles = trouble::all(&frame.access, &status, &verifying).await?;

    let config = &console.shared.config;
    let is_moving = samples.last().is_some_and(|sample| sample.rate > Some(0.0));
    let mut lanes: Vec<_> =
        status.destinations.iter().map(|of| lane(config, of, is_moving)).collect();
    lanes.sort_by_key(|lane| !lane.feeds);
    let is_down =
        |name| status.trail.as_ref().is_some_and(|trail| trail.input_errors.contains_key(name));
    lanes.extend(config.inputs.keys().filter(|_| !frame.has_outbox).map(|name| Lane {
        name: name.clone(),
        tone: if is_down(name) { "bad" } else { "idle" },
        feeds: true,
        is_moving,
        ..Lane::default()
    }));
    let heads: BTreeMap<_, _> =
        status.destinations.iter().map(|lane| (&lane.topic, lane.head)).collect();
    let is_late = samples.last().is_some_and(|sample| sample.oldest_seconds > LATE_SECONDS);
    let tone = if is_late { "warn" } else { "busy" };
    render(&Overview {
        charts: [(BACKLOG, tone), (OLDEST, tone), (THROUGHPUT, "good")]
            .map(|(measure, tone)| Chart::new(&measure, tone, &samples)),
        seal: match verifying.badge() {
            ("good", _) if trouble::of_trail(&status, &verifying).is_some() => ("warn", "Check"),
            badge => badge,
        },
        sealed: heads.values().sum(),
        frame,
        status,
        troubles,
        lanes,
    })
}

fn lane(config: &Config, of: &DestinationStatus, is_moving: bool) -> Lane {
    let settings = of.name.as_ref().and_then(|name| config.destinations.get(name));
    let counts = UNDELIVERED.into_iter().filter(|&state| of.count(state) > 0).map(|state| {
        let is_rough = of.estimated && (state == State::Pending || of.name.is_none());
        let shown =
            format!("{}{}", if is_rough { "about " } else { "" }, of.count(state).grouped());
        (state, shown, list_url(of, state))
    });
    let oldest = of.oldest_pending_seconds.filter(|seconds| *seconds >= 1.0);
    let unconfirmed = of.unconfirmed.map(|count| format!("{} unconfirmed", count.grouped()));
    let is_stuck = of.state == Condition::Running && !of.problems.is_empty();
    Lane {
        name: of.name.clone().unwrap_or_else(|| "No destination".to_owned()),
        route: format!("topic {}", of.topic),
        tone: if is_stuck { "warn" } else { of.state.tone() },
        state: Some(of.state),
        feeds: settings.is_some_and(|settings| settings.leads_to_trail(&config.inputs)),
        is_moving: is_moving && of.state == Condition::Running,
        button: of.name.as_deref().map(|name| Button::pause(name, of.state != Condition::Paused)),
        counts: counts.collect(),
        notes: oldest
            .map(|seconds| format!("oldest {}", seconds.age()))
            .into_iter()
            .chain(unconfirmed)
            .collect(),
    }
}
