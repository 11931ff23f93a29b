//! The lists of deliveries, of the inbox's messages and of operators' actions.

use askama::Template;
use axum::Extension;
use counterfoil::Paging;
use counterfoil::inbox::{self, TRAIL};
use counterfoil::outbox::{Action, DestinationStatus, Entry, Filter, State};

use super::actions::Button;
use super::frame::Frame;
use super::params::{Pager, Params, mistake};
use super::words::{Badge, Count, Text, Tried};
use super::{Result, render};
use crate::operations::filters::MessageFilter;
use crate::operations::status::Status;

const PATH: &str = "/deliveries";
/// How many of each state the list of all stuck events starts with.
const STUCK_ROWS: usize = 10;

/// The worst first. All but the last are stuck.
pub(super) const UNDELIVERED: [State; 6] = [
    State::Failed,
    State::DeadLettered,
    State::RetryableFailure,
    State::Held,
    State::Deferred,
    State::Pending,
];
const STUCK: &[State] = UNDELIVERED.split_at(5).0;

/// The links beside a list, under their headings.
type Side = Vec<(&'static str, Vec<Link>)>;

struct Link {
    label: &'static str,
    tone: &'static str,
    url: String,
    count: u64,
    is_current: bool,
}

#[derive(Template)]
#[template(path = "deliveries.html")]
struct Deliveries {
    frame: Frame,
    side: Side,
    params: Params,
    destinations: Vec<String>,
    /// The same list with no filter, if it has one.
    clear: Option<String>,
    meaning: &'static str,
    mistake: Option<String>,
    groups: Vec<Group>,
}

/// The deliveries in one state, or in any.
struct Group {
    state: Option<State>,
    meaning: &'static str,
    buttons: Vec<Button>,
    rows: Vec<(Vec<Button>, Entry)>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct Inbox {
    frame: Frame,
    side: Side,
    rows: Vec<(Vec<Button>, inbox::Entry)>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "actions.html")]
struct Actions {
    frame: Frame,
    side: Side,
    actions: Vec<Action>,
    pager: Pager,
}

/// Without `state` it lists what is stuck, and with `state=all` everything.
pub(super) async fn page(Extension(frame): Extension<Frame>, mut params: Params) -> Result {
    let paging = params.take_paging();
    let (groups, mistake) = mistake(groups(&frame, &params, paging).await)?;
    let status = counts(&frame).await?;
    let lanes = status.iter().flat_map(|status| &status.destinations);
    let mut destinations: Vec<_> = lanes.filter_map(|lane| lane.name.clone()).collect();
    destinations.dedup();
    let state = params.get("state").unwrap_or_default();
    render(&Deliveries {
        side: side(&frame, status.as_ref(), &params, &params.url(PATH)),
        clear: (!params.with("state", "").is_empty()).then(|| Params::of("state", state).url(PATH)),
        meaning: meaning(state.parse().ok()),
        frame,
        params,
        destinations,
        mistake,
        groups,
    })
}

async fn groups(frame: &Frame, params: &Params, paging: Paging) -> Result<Vec<Group>> {
    let (lists, paging) = match params.get("state") {
        Some(_) => (vec![params.clone()], paging),
        None => {
            let lists = STUCK.iter().map(|state| params.with("state", state.as_str()));
            (lists.collect(), Paging { limit: STUCK_ROWS, after: None })
        }
    };
    let mut groups = Vec::new();
    for list in lists {
        let filter @ Filter { state, .. } = match list.has("state", "all") {
            true => list.with("state", "").deliveries()?,
            false => list.deliveries()?,
        };
        let page = frame.access.deliveries(filter, &paging, false).await?;
        if page.items.is_empty() {
            continue;
        }
        groups.push(Group {
            state,
            meaning: meaning(state),
            buttons: state
                .filter(|_| page.items.len() > 1)
                .map(|state| Button::for_all(&list, state))
                .unwrap_or_default(),
            pager: list.pager(PATH, &paging, page.next.as_deref()),
            rows: page
                .items
                .into_iter()
                .map(|entry| (Button::for_delivery(&entry), entry))
                .collect(),
        });
    }
    Ok(groups)
}

pub(super) async fn inbox(Extension(frame): Extension<Frame>, mut params: Params) -> Result {
    let paging = params.take_paging();
    let page =
        frame.access.messages(&params.filter::<MessageFilter>()?.into(), &paging, false).await?;
    let is_trails = params.has("consumer", TRAIL) || !frame.has_outbox;
    let current = Params::of("consumer", if is_trails { TRAIL } else { "" }).url("/inbox");
    render(&Inbox {
        side: side(&frame, counts(&frame).await?.as_ref(), &Params::default(), &current),
        pager: params.pager("/inbox", &paging, page.next.as_deref()),
        rows: page.items.into_iter().map(|entry| (Button::for_message(&entry), entry)).collect(),
        frame,
    })
}

pub(super) async fn actions(Extension(frame): Extension<Frame>, mut params: Params) -> Result {
    let paging = params.take_paging();
    let page = frame.access.actions(&paging).await?;
    render(&Actions {
        side: side(&frame, counts(&frame).await?.as_ref(), &Params::default(), "/actions"),
        pager: params.pager("/actions", &paging, page.next.as_deref()),
        actions: page.items,
        frame,
    })
}

/// A tenant's reader gets none, since they are of all tenants together.
async fn counts(frame: &Frame) -> Result<Option<Status>> {
    Ok(if frame.sees_all { Some(frame.access.status().await?) } else { None })
}

/// The lists of deliveries keep the filters in `params`.
fn side(frame: &Frame, status: Option<&Status>, params: &Params, current: &str) -> Side {
    let link = |label, tone, url: String, count| Link {
        label,
        tone,
        is_current: url == current,
        url,
        count,
    };
    // The counts know of no filter but these.
    let others = params.with("state", "").with("destination", "").with("topic", "");
    let is_counted = |lane: &&DestinationStatus| {
        others.is_empty()
            && params.get("destination").is_none_or(|name| lane.name.as_deref() == Some(name))
            && params.get("topic").is_none_or(|topic| lane.topic == topic)
    };
    let lanes = status.iter().flat_map(|status| &status.destinations).filter(is_counted);
    let total = |state| lanes.clone().map(|lane| lane.count(state)).sum::<u64>();
    let list = |state: &str| params.with("state", state).url(PATH);

    let mut side = Side::new();
    if frame.has_outbox {
        let states = UNDELIVERED.into_iter().chain([State::Delivered, State::Discarded]);
        let states = states
            .map(|state| link(state.label(), state.tone(), list(state.as_str()), total(state)));
        let stuck = link("Stuck", "idle", list(""), STUCK.iter().copied().map(total).sum());
        side.push((
            "Outbox",
            [stuck]
                .into_iter()
                .chain(states)
                .chain([link("All", "idle", list("all"), 0)])
                .collect(),
        ));
    }
    if let Some(status) = status {
        let waiting = status
            .consumers
            .iter()
            .map(|of| of.pending + of.retryable_failure + of.held + of.failed + of.dead_lettered);
        let consumers =
            frame.has_outbox.then(|| link("Consumers", "warn", "/inbox".to_owned(), waiting.sum()));
        let trail = status.trail.as_ref().map(|trail| {
            link(
                "The trail's inputs",
                "bad",
                Params::of("consumer", TRAIL).url("/inbox"),
                trail.bad_messages,
            )
        });
        side.push(("Inbox", consumers.into_iter().chain(trail).collect()));
        side.extend(frame.has_outbox.then(|| {
            ("On record", vec![link("Operators' actions", "idle", "/actions".to_owned(), 0)])
        }));
    }
    side
}

pub(super) fn list_url(lane: &DestinationStatus, state: State) -> String {
    let params = Params::of("state", state.as_str()).with("topic", &lane.topic);
    params.with("destination", lane.name.as_deref().unwrap_or_default()).url(PATH)
}

fn meaning(state: Option<State>) -> &'static str {
    match state {
        Some(State::Pending) => "Committed, and not yet acknowledged.",
        Some(State::Delivered) => {
            "Acknowledged, and kept for a while so that they can be replayed."
        }
        Some(State::RetryableFailure) => "They failed, and are tried again at growing intervals.",
        Some(State::Deferred) => "Postponed by their destination, or on a topic that none takes.",
        Some(State::Failed) => "Rejected for good. They wait for an operator.",
        Some(State::DeadLettered) => "They used up their attempts, and wait for an operator.",
        Some(State::Held) => {
            "They wait behind an earlier event of their entity, and go on when it does."
        }
        Some(State::Discarded) => {
            "Given up by an operator. They can be replayed while they are kept."
        }
        None => "Every event that the outbox holds, in the order of staging.",
    }
}
