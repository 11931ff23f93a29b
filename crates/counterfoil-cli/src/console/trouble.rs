//! Trouble in words: what is wrong, why, and what to do about it.

use counterfoil::outbox::{Condition, DestinationStatus, State};

use super::Result;
use super::deliveries::list_url;
use super::params::Params;
use super::verifier::Verifying;
use super::words::{Count, Text};
use crate::http::Access;
use crate::operations::status::Status;

/// Each cause takes a query.
const MAX_CAUSES: usize = 12;

pub(super) const TAMPERED: &str = "The trail's table was changed from outside Counterfoil, or damaged. \
    Keep the database as evidence, find out who can write to it, and compare the record with a backup or an export.";

pub(super) struct Trouble {
    pub(super) tone: &'static str,
    pub(super) title: String,
    pub(super) causes: Vec<String>,
    pub(super) advice: &'static str,
    /// A label, and where it leads.
    pub(super) link: Option<(String, String)>,
}

impl Trouble {
    pub(super) fn new(
        tone: &'static str,
        title: impl Into<String>,
        advice: &'static str,
    ) -> Trouble {
        Trouble { tone, title: title.into(), causes: Vec::new(), advice, link: None }
    }

    pub(super) fn because(self, causes: impl IntoIterator<Item = impl Into<String>>) -> Trouble {
        Trouble { causes: causes.into_iter().map(Into::into).collect(), ..self }
    }

    pub(super) fn link(self, label: impl Into<String>, url: impl Into<String>) -> Trouble {
        Trouble { link: Some((label.into(), url.into())), ..self }
    }
}

/// All that needs somebody, the worst first.
pub(super) async fn all(
    access: &Access,
    status: &Status,
    verifying: &Verifying,
) -> Result<Vec<Trouble>> {
    let mut all = Vec::from_iter(of_verification(verifying));
    for lane in &status.destinations {
        // A destination's outage is the same for each of its topics.
        let is_told = |new: &Trouble| {
            all.iter().any(|told| (&told.title, &told.causes) == (&new.title, &new.causes))
        };
        let trouble = of_destination(lane).filter(|trouble| !is_told(trouble));
        all.extend(trouble);
        for state in [State::Failed, State::DeadLettered, State::RetryableFailure] {
            if lane.count(state) > 0 {
                all.push(of_events(access, lane, state, all.len() < MAX_CAUSES).await?);
            }
        }
    }
    for consumer in status.consumers.iter().filter(|consumer| !consumer.problems.is_empty()) {
        let trouble =
            Trouble::new("bad", format!("The consumer {} needs attention", consumer.name), "");
        let url = Params::of("consumer", &consumer.name).url("/inbox");
        all.push(trouble.because(&consumer.problems).link("See its messages", url));
    }
    for watched in status.watches.iter().filter(|watched| !watched.problems.is_empty()) {
        let title =
            format!("Changes of the table {} are not captured as they should be", watched.table);
        all.push(Trouble::new("bad", title, "").because(&watched.problems));
    }
    all.extend(of_trail(status, verifying).map(|trouble| match trouble.link {
        None => trouble.link("See its integrity", "/integrity"),
        Some(_) => trouble,
    }));
    all.sort_by_key(|trouble| trouble.tone != "bad");
    Ok(all)
}

pub(super) fn of_trail(status: &Status, verifying: &Verifying) -> Option<Trouble> {
    let trail = status.trail.as_ref()?;
    if trail.problems.is_empty() {
        // The loss of a topic's last events leaves no hole. Only a verification compares with what was sent.
        let missing =
            verifying.last.as_ref().map(|last| last.missing).filter(|missing| *missing > 0)?;
        let title =
            format!("At the last verification, the trail lacked {}", missing.counted("event"));
        let advice = "They were delivered, and are late or lost on the way. Replay them if they do not come.";
        return Some(Trouble::new("warn", title, advice));
    }
    let trouble = Trouble::new("bad", "The trail needs attention", "").because(&trail.problems);
    let messages = Params::of("consumer", counterfoil::inbox::TRAIL).url("/inbox");
    Some(if trail.bad_messages > 0 { trouble.link("See the messages", messages) } else { trouble })
}

pub(super) fn of_verification(verifying: &Verifying) -> Option<Trouble> {
    let Some(found) = verifying.found().filter(|found| !found.intact) else {
        let trouble =
            Trouble::new("warn", "The trail could not be verified", "It is tried again shortly.");
        return Some(trouble.because([verifying.error.as_ref()?]));
    };
    let first = found.problems.first().map(|problem| problem.message.clone());
    let more = (found.problem_count > 1)
        .then(|| format!("There are {} in all", found.problem_count.counted("problem")));
    let trouble =
        |title: String| Trouble::new("bad", title, TAMPERED).because(first.into_iter().chain(more));
    Some(match found.first_bad {
        Some(index) => trouble(format!("The trail fails verification, first at record {index}"))
            .link(format!("Open record {index}"), format!("/trail/records/{index}")),
        None => trouble("The trail fails verification".to_owned()),
    })
}

fn of_destination(lane: &DestinationStatus) -> Option<Trouble> {
    // Stuck events are told apart, with their cause in place of a command that would show it.
    let causes: Vec<_> = lane
        .problems
        .iter()
        .filter(|problem| !problem.contains("outbox list --state"))
        .cloned()
        .collect();
    let name = lane.name.as_deref().unwrap_or_default();
    let (tone, title, advice) = match lane.state {
        Condition::Paused => (
            "warn",
            format!("{name} is paused"),
            "Its events wait until an operator resumes it. The operators' actions tell who paused it, and why.",
        ),
        Condition::Deferred if lane.deferred > 0 => (
            "warn",
            format!("No destination takes the topic {}", lane.topic),
            "Its events are kept. Add the topic to a destination in the config, or discard them.",
        ),
        _ if causes.is_empty() => return None,
        Condition::Unavailable => (
            "bad",
            format!("{name} is unavailable"),
            "Nothing is lost: its events wait, spend no attempts, and go out in order once it answers. \
             Check that it runs, that it can be reached from the relay, and its credentials.",
        ),
        Condition::Halted => ("bad", format!("{name} is halted on the topic {}", lane.topic), ""),
        Condition::Stopped => ("bad", format!("No relay serves {name}"), ""),
        _ if lane.confirm_error.is_some() => (
            "bad",
            format!("The trail cannot be asked about {name}"),
            "Its events are kept until they are confirmed.",
        ),
        _ => (
            "warn",
            format!("{name} is behind on the topic {}", lane.topic),
            "Its events are kept until it has them.",
        ),
    };
    let since =
        lane.unavailable_since.map(|at| format!("since {} UTC", at.strftime("%Y-%m-%d %H:%M:%S")));
    let causes = causes.iter().map(|cause| {
        cause.replacen("it is unavailable", since.as_deref().unwrap_or("it is unavailable"), 1)
    });
    let trouble = Trouble::new(tone, title, advice).because(causes);
    let waiting =
        [State::Pending, State::Deferred].into_iter().find(|&state| lane.count(state) > 0);
    Some(match waiting {
        Some(state) => trouble.link("See what waits", list_url(lane, state)),
        None => trouble,
    })
}

async fn of_events(
    access: &Access,
    lane: &DestinationStatus,
    state: State,
    with_cause: bool,
) -> Result<Trouble> {
    let (name, events) =
        (lane.name.as_deref().unwrap_or_default(), lane.count(state).counted("event"));
    const DECIDE: &str = "Fix the cause and retry, or discard with a reason. \
                          Until then, later events of the same entity are held, and all others flow on.";
    let trouble = match state {
        State::Failed => Trouble::new("bad", format!("{name} rejected {events}"), DECIDE),
        State::DeadLettered => {
            Trouble::new("bad", format!("{events} for {name} ran out of attempts"), DECIDE)
        }
        _ => Trouble::new(
            "warn",
            format!("{name} failed on {events}"),
            "The relay tries again by itself, at growing intervals.",
        ),
    };
    let first = if with_cause { access.first_parked(lane, state).await? } else { None };
    let cause = first.map(|entry| {
        let entity = entry.entity.map(|entity| format!(" of {}", entity.short(80)));
        let event = entry.r#type.short(80) + &entity.unwrap_or_default();
        let which = if lane.count(state) > 1 { "the first, " } else { "" };
        format!("for {which}{event}: {}", entry.last_error.unwrap_or(entry.why))
    });
    Ok(trouble.because(cause).link("See the events", list_url(lane, state)))
}
