//! One event's way through every hop, and the search box that leads to it.

use askama::Template;
use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use counterfoil::outbox::{Entry, Report, State};
use counterfoil::trail::{Query, Record};
use counterfoil::{Message, Paging};
use jiff::Timestamp;

use super::actions::Button;
use super::frame::Frame;
use super::params::Params;
use super::trail::verdict;
use super::words::{Badge, Shown, Text, Tried};
use super::{Result, render};
use crate::http::Problem;
use crate::operations::filters::RecordFilter;

const ONE: Paging = Paging { limit: 1, after: None };

#[derive(Template)]
#[template(path = "event.html")]
struct Way {
    frame: Frame,
    event: Message,
    hops: Vec<Hop>,
}

#[derive(Default)]
struct Hop {
    tone: &'static str,
    title: String,
    words: String,
    state: Option<State>,
    at: Option<Timestamp>,
    link: Option<(String, String)>,
    buttons: Vec<Button>,
}

fn hop(tone: &'static str, title: impl Into<String>, words: impl Into<String>) -> Hop {
    Hop { tone, title: title.into(), words: words.into(), ..Hop::default() }
}

/// The event is in this outbox, in the trail, or in both.
pub(super) async fn page(Extension(frame): Extension<Frame>, mut params: Params) -> Result {
    let (id, source) = (params.need("id")?, params.take("source"));
    let report = unless_absent(frame.access.event(&id, true).await)?;
    let report =
        report.filter(|report| source.as_ref().is_none_or(|source| *source == report.event.source));
    let source = source.or(report.as_ref().map(|report| report.event.source.clone()));
    let query = Query { id: Some(id), source, ..Query::default() };
    // The trail may be in a database of its own, and the outage that keeps the event from it.
    let found = unless_absent(frame.access.search(query, &ONE).await);
    let record = found.map(|page| page.and_then(|mut page| page.items.pop()));

    let (event, mut hops) = match (report, &record) {
        (Some(report), _) => (report.event.clone(), outbox_hops(report)),
        (None, Ok(Some(Record { event, .. }))) => {
            let words = "this process cannot see them: the event is from another outbox, or was pruned after its delivery";
            let hops = [staged(event)].into_iter().chain(event.position.map(|_| sealed(event)));
            (event.clone(), hops.chain([hop("idle", "Deliveries", words)]).collect())
        }
        (None, Ok(None)) => {
            return Err(Problem::not_found(
                "no event has this id: it never committed, or it has been pruned",
            ));
        }
        (None, Err(problem)) => return Err(problem.clone()),
    };
    match record {
        Ok(Some(record)) => hops.extend(trail_hops(&frame, &record).await?),
        Ok(None) if frame.has_trail => hops.push(hop(
            "idle",
            "Not in the trail",
            "it has not arrived yet, or no destination takes it there",
        )),
        Ok(None) => {}
        Err(problem) => hops.push(hop("warn", "The trail cannot be read", problem.detail)),
    }
    render(&Way { frame, event, hops })
}

fn staged(event: &Message) -> Hop {
    let words = format!("committed with its transaction in {}", event.source);
    hop("good", "Staged", words)
}

fn sealed(event: &Message) -> Hop {
    match event.position {
        Some(position) => hop(
            "good",
            "Sealed",
            format!("it has position {position} in the topic {}", event.topic),
        ),
        None => hop("busy", "Not sealed yet", "a running relay gives it its position in the topic"),
    }
}

fn outbox_hops(Report { event, deliveries, skipped, .. }: Report) -> Vec<Hop> {
    let to = |destination: &Option<String>| {
        format!("To {}", destination.as_deref().unwrap_or("no destination"))
    };
    let mut hops = vec![staged(&event), sealed(&event)];
    for entry @ Entry { destination, state, why, .. } in &deliveries {
        let tries = Some(entry.tries()).filter(|tries| !tries.is_empty());
        let words = tries.map_or_else(|| why.clone(), |tries| format!("{why} ({tries})"));
        let (buttons, at) = (Button::for_delivery(entry), entry.delivered_at);
        hops.push(Hop {
            state: Some(*state),
            at,
            buttons,
            ..hop(state.tone(), to(destination), words)
        });
        let name = destination.as_deref().unwrap_or_default();
        hops.extend(entry.confirmed.map(|is_confirmed| match is_confirmed {
            true => hop(
                "good",
                format!("Confirmed for {name}"),
                "the trail has told the relay that it has the event",
            ),
            false => hop(
                "busy",
                format!("Not confirmed for {name} yet"),
                "it is kept, and sent again if the trail lacks it",
            ),
        }));
    }
    hops.extend(skipped.into_iter().map(|skipped| {
        hop("idle", format!("{}: left out", to(&skipped.destination)), skipped.why)
    }));
    hops
}

async fn trail_hops(frame: &Frame, record: &Record) -> Result<[Hop; 2]> {
    let link = Some(("Open the record".to_owned(), format!("/trail/records/{}", record.index)));
    let stored = hop("good", "In the trail", format!("stored once, as record {}", record.index));
    let verdict = verdict(record, &frame.access.standing(record).await?);
    let checked = hop(verdict.tone, verdict.title, verdict.causes.join("; "));
    Ok([Hop { at: Some(record.recorded_at), link, ..stored }, checked])
}

/// Leads to whatever the text names: an event, an entity, or the records that have it in another field.
pub(super) async fn find(
    Extension(Frame { access, has_trail, .. }): Extension<Frame>,
    mut params: Params,
) -> Result {
    let text = params.need("q")?;
    let text = text.trim();
    let go = |path, params: Params| Ok(Redirect::to(&params.url(path)).into_response());
    if text.is_empty() {
        return go("/", Params::default());
    }
    if unless_absent(access.event(text, false).await)?.is_some() {
        return go("/event", Params::of("id", text));
    }
    for field in ["entity", "id", "correlation_id", "actor", "type", "source"]
        .into_iter()
        .filter(|_| has_trail)
    {
        let params = Params::of(field, text);
        let page = access.search(params.filter::<RecordFilter>()?.into(), &ONE).await?;
        match field {
            _ if page.items.is_empty() => {}
            "entity" => return go("/trail/entity", params),
            "id" if page.next.is_none() => return go("/event", params),
            _ => return go("/trail", params),
        }
    }
    let params = Params::of("entity", text);
    match unless_absent(access.deliveries(params.deliveries()?, &ONE, false).await)? {
        Some(page) if !page.items.is_empty() => go("/deliveries", params.with("state", "all")),
        _ => Err(Problem::not_found(format_args!(
            "no event has “{}” as its id, entity, correlation id, actor, type or source; only whole values match",
            text.short(200)
        ))),
    }
}

/// Nothing, if the thing or the part that would hold it is not here.
fn unless_absent<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(problem) if problem.status == StatusCode::NOT_FOUND => Ok(None),
        found => found.map(Some),
    }
}
