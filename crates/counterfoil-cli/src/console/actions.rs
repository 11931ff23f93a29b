//! What an operator can do: the buttons, the page that asks first, and the change itself.

use askama::Template;
use axum::Extension;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use counterfoil::inbox;
use counterfoil::outbox::{Entry, Filter, State};

use super::frame::{self, Frame};
use super::params::Params;
use super::words::Count;
use super::{Result, render};
use crate::http::{Intent, Problem};
use crate::operations::changes::Verb;
use crate::operations::filters::MessageFilter;

pub(super) struct Button {
    pub(super) label: &'static str,
    /// It has a query.
    pub(super) url: String,
    /// It leads to a page that asks first.
    pub(super) asks: bool,
}

/// What a request's address asks for.
enum Change {
    Deliveries(Verb, Filter),
    Messages(Verb, inbox::Filter),
    Pause(String),
    Resume(String),
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm<'a> {
    frame: &'a Frame,
    question: String,
    effect: &'static str,
    label: &'static str,
    /// It needs a reason.
    is_grave: bool,
    scope: &'a Params,
    /// How many it would change now. No more than these are discarded.
    count: u64,
    reason: &'a str,
    mistake: Option<&'static str>,
    back: &'a str,
}

impl Button {
    pub(super) fn pause(destination: &str, pauses: bool) -> Button {
        let (label, path) = if pauses {
            ("Pause", "/destinations/pause")
        } else {
            ("Resume", "/destinations/resume")
        };
        Button { label, url: Params::of("destination", destination).url(path), asks: pauses }
    }

    pub(super) fn for_delivery(entry: &Entry) -> Vec<Button> {
        let params = Params::of("id", &entry.id)
            .with("destination", entry.destination.as_deref().unwrap_or_default());
        let verbs = verbs(entry.state)
            .iter()
            .filter(|verb| entry.destination.is_some() || **verb == Verb::Discard);
        verbs.map(|&verb| Button::new("deliveries", verb, &params)).collect()
    }

    pub(super) fn for_message(entry: &inbox::Entry) -> Vec<Button> {
        let params =
            Params::of("number", &entry.number.to_string()).with("consumer", &entry.consumer);
        let applies = |verb: &&Verb| {
            **verb == Verb::Discard || (**verb == Verb::Retry && entry.event.is_some())
        };
        verbs(entry.state)
            .iter()
            .filter(applies)
            .map(|&verb| Button::new("inbox", verb, &params))
            .collect()
    }

    /// For all that match a list's filter. Events that go on by themselves are given up only one by one.
    pub(super) fn for_all(params: &Params, state: State) -> Vec<Button> {
        let is_stopped = matches!(state, State::Failed | State::DeadLettered);
        let button = |&verb: &Verb| {
            let label = match verb {
                Verb::Retry => "Retry all",
                Verb::Discard => is_stopped.then_some("Discard all")?,
                Verb::Replay => "Replay all",
            };
            Some(Button { label, asks: true, ..Button::new("deliveries", verb, params) })
        };
        verbs(state).iter().filter_map(button).collect()
    }

    fn new(list: &str, verb: Verb, params: &Params) -> Button {
        let url = params.url(&format!("/{list}/{}", verb.name()));
        Button { label: label(verb), url, asks: verb != Verb::Retry }
    }
}

fn verbs(state: State) -> &'static [Verb] {
    match state {
        State::Failed | State::DeadLettered | State::RetryableFailure | State::Deferred => {
            &[Verb::Retry, Verb::Discard]
        }
        State::Pending | State::Held => &[Verb::Discard],
        State::Delivered | State::Discarded => &[Verb::Replay],
    }
}

fn label(verb: Verb) -> &'static str {
    match verb {
        Verb::Retry => "Retry",
        Verb::Discard => "Discard",
        Verb::Replay => "Replay",
    }
}

pub(super) async fn ask(
    Extension(frame): Extension<Frame>,
    uri: Uri,
    mut params: Params,
) -> Result {
    let back = params.take_back();
    let change = Change::of(&frame, &uri, params.clone())?;
    render(&change.question(&frame, &params, &back).await?)
}

pub(super) async fn act(
    Extension(frame): Extension<Frame>,
    (uri, headers): (Uri, HeaderMap),
    mut params: Params,
    form: Bytes,
) -> Result {
    let (back, form) = (params.take_back(), Params::read(&form));
    let change = Change::of(&frame, &uri, params.clone())?;
    let reason = form.get("reason").unwrap_or_default().trim();
    if change.is_discard() {
        let question = change.question(&frame, &params, &back).await?;
        let mistake = match form.get("count").and_then(|count| count.parse::<u64>().ok()) {
            _ if reason.is_empty() => Some("Give a reason."),
            Some(seen) if seen >= question.count => None,
            _ => Some("More match than you saw, so nothing was discarded. Check the number."),
        };
        if mistake.is_some() {
            let page = render(&Confirm { mistake, reason, ..question })?;
            return Ok((StatusCode::UNPROCESSABLE_ENTITY, page).into_response());
        }
    }
    let count =
        change.make(&frame, Intent { reason: Some(reason.to_owned()), dry_run: false }).await?;
    let words = match &change {
        Change::Deliveries(verb, _) | Change::Messages(verb, _) => {
            format!("{} {}.", verb.done(), change.object(count))
        }
        Change::Pause(name) => format!("Paused {name}."),
        Change::Resume(name) => format!("Resumed {name}."),
    };
    Ok(frame::done(&headers, &back, &words))
}

impl Change {
    fn of(frame: &Frame, uri: &Uri, mut params: Params) -> Result<Change> {
        frame.access.operates()?;
        Params::check_exact(uri.query().unwrap_or_default())?;
        let unknown = || Problem::not_found("there is no such action");
        let (list, name) = uri.path()[1..].split_once('/').ok_or_else(unknown)?;
        let verb =
            [Verb::Retry, Verb::Discard, Verb::Replay].into_iter().find(|verb| verb.name() == name);
        match (list, name, verb) {
            ("destinations", "pause", _) => Ok(Change::Pause(params.need("destination")?)),
            ("destinations", "resume", _) => Ok(Change::Resume(params.need("destination")?)),
            ("deliveries", _, Some(_)) if params.is_empty() => {
                Err(Problem::bad_request("the address names no events"))
            }
            ("deliveries", _, Some(verb)) => Ok(Change::Deliveries(verb, params.deliveries()?)),
            ("inbox", _, Some(verb @ (Verb::Retry | Verb::Discard))) => {
                let numbers = vec![params.need("number")?.parse().map_err(Problem::bad_request)?];
                Ok(Change::Messages(
                    verb,
                    inbox::Filter { numbers, ..params.filter::<MessageFilter>()?.into() },
                ))
            }
            _ => Err(unknown()),
        }
    }

    fn is_discard(&self) -> bool {
        matches!(self, Change::Deliveries(Verb::Discard, _) | Change::Messages(Verb::Discard, _))
    }

    fn object(&self, count: u64) -> String {
        match self {
            Change::Deliveries(..) => count.counted("event"),
            Change::Messages(..) => count.counted("message"),
            Change::Pause(name) | Change::Resume(name) => name.clone(),
        }
    }

    /// Returns how many things it changed, which is never none.
    async fn make(&self, Frame { access, .. }: &Frame, intent: Intent) -> Result<u64> {
        let count = match self {
            Change::Deliveries(verb, filter) => {
                access.change(*verb, filter.clone(), intent).await?
            }
            Change::Messages(_, filter) => {
                access.change_messages(self.is_discard(), filter.clone(), intent).await?
            }
            Change::Pause(name) => {
                access.set_paused(name.clone(), true, intent).await.map(|()| 1)?
            }
            Change::Resume(name) => {
                access.set_paused(name.clone(), false, intent).await.map(|()| 1)?
            }
        };
        let none = || {
            Problem::not_found(
                "nothing that this applies to is left; it may have moved on meanwhile",
            )
        };
        Some(count).filter(|count| *count > 0).ok_or_else(none)
    }

    async fn question<'a>(
        &self,
        frame: &'a Frame,
        scope: &'a Params,
        back: &'a str,
    ) -> Result<Confirm<'a>> {
        let count = self
            .make(frame, Intent { reason: Some("a dry run".to_owned()), dry_run: true })
            .await?;
        let (label, effect) = match self {
            Change::Pause(_) => (
                "Pause",
                "Nothing is sent to it, by any relay, until it is resumed. Its events wait, and none is lost.",
            ),
            Change::Resume(_) => ("Resume", "The events that have waited go out in order."),
            Change::Messages(verb @ Verb::Discard, _) => (
                label(*verb),
                "The consumer will never apply it, even if it comes again. What is held behind it goes on.",
            ),
            Change::Deliveries(verb, _) | Change::Messages(verb, _) => (
                label(*verb),
                match verb {
                    Verb::Retry => "What matches is tried again now, with all its attempts.",
                    Verb::Discard => {
                        "What matches will not be delivered, and later events of the same entity go on without it. \
                                  It can be replayed until its retention ends."
                    }
                    Verb::Replay => {
                        "What matches is sent again under the same id. A consumer without an inbox may apply it twice."
                    }
                },
            ),
        };
        let (question, is_grave) = (format!("{label} {}?", self.object(count)), self.is_discard());
        Ok(Confirm {
            frame,
            question,
            effect,
            label,
            is_grave,
            scope,
            count,
            reason: "",
            mistake: None,
            back,
        })
    }
}
