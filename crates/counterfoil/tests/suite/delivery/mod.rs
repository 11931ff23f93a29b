//! Delivery and its operation: states, routing, instances, faults, commands and retention.

mod commands;
mod connections;
mod failing;
mod instances;
#[cfg(feature = "nats")]
mod nats;
mod queries;
mod retention;
mod routing;
mod states;
mod status;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use counterfoil::outbox::{DestinationStatus, Entry, Filter, Request, State};
use counterfoil::relay::{Relay, Settings};
use counterfoil::transport::{Delivery, Destination, Outcome};
use counterfoil::{Database, Event, Paging};
use counterfoil_testkit::eventually;

use crate::support::{Script, Site, event};

const HOUR: Duration = Duration::from_secs(3600);

/// The topic `audit`, with retries that need no patience.
fn quick() -> Settings {
    taking(["audit"])
}

fn taking<const N: usize>(topics: [&str; N]) -> Settings {
    let delay = Duration::from_millis(10);
    Settings { base_delay: delay, max_delay: delay, ..Settings::new(topics) }
}

/// `steps` events for each of the entities `e0`, `e1` and so on, interleaved.
fn events(entities: usize, steps: std::ops::Range<usize>) -> impl Iterator<Item = Event> {
    steps.flat_map(move |step| (0..entities).map(move |entity| event(format!("e{entity}"), step)))
}

/// A destination that gives these events this answer, and accepts the rest.
fn answering(ids: &'static [&str], outcome: Outcome) -> Script {
    let script = Script::default();
    script.answer(move |delivery| {
        if ids.contains(&&*delivery.message.id) { outcome.clone() } else { Outcome::Delivered }
    });
    script
}

/// Has the script give every event this answer, and counts how often it does.
fn always(script: &Script, outcome: Outcome) -> impl Fn() -> usize + use<> {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    script.answer(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        outcome.clone()
    });
    move || count.load(Ordering::Relaxed)
}

/// A destination that never answers. It tells a script what it was given.
struct Hanging(Script);

impl Destination for Hanging {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        self.0.send(batch).await;
        std::future::pending().await
    }
}

/// Delivers to `out` until nothing is left to do.
async fn settle(site: &Site, settings: Settings, script: &Script) {
    until_idle(site.relay(settings, script.clone())).await;
}

async fn until_idle(relay: Relay) {
    let idle = tokio::time::timeout(Duration::from_secs(90), relay.run_until_idle()).await;
    idle.expect("the relay never became idle").unwrap();
}

/// A relay for `out` with connections of its own, as another process would have.
async fn instance(url: &str, destination: impl Destination) -> Relay {
    let database = Database::connect(url).await.unwrap();
    Relay::new(&database).destination("out", quick(), destination).unwrap()
}

async fn arrival(script: &Script, count: usize) {
    eventually("the events arrive", async || script.count() >= count).await;
}

/// The ids that a script accepted, sorted.
fn accepted(script: &Script) -> Vec<String> {
    let mut ids: Vec<_> = script.accepted().into_iter().map(|message| message.id).collect();
    ids.sort();
    ids
}

/// Waits until the status of `out` is as wanted.
async fn status_when(
    site: &Site,
    wanted: impl Fn(&DestinationStatus) -> bool,
) -> DestinationStatus {
    eventually("the status changes", async || site.status("out").await.filter(&wanted)).await
}

async fn is_healthy(site: &Site) -> bool {
    site.outbox.status().await.unwrap().healthy
}

/// Where an event stands with its only destination.
async fn entry(site: &Site, id: &str) -> Entry {
    let [entry] = site.outbox.show(id, false).await.unwrap().deliveries.try_into().unwrap();
    entry
}

async fn entry_when(site: &Site, id: &str, state: State) -> Entry {
    eventually(state.as_str(), async || Some(entry(site, id).await).filter(|e| e.state == state))
        .await
}

async fn listed(site: &Site, filter: Filter) -> Vec<String> {
    let page = site.outbox.list(&filter, &Paging { limit: 10_000, after: None }).await.unwrap();
    page.items.into_iter().map(|entry| entry.id).collect()
}

fn all() -> Filter {
    Filter::default()
}

fn in_state(state: State) -> Filter {
    Filter { state: Some(state), ..all() }
}

fn with_ids(ids: &[&str]) -> Filter {
    Filter { ids: ids.iter().map(|id| id.to_string()).collect(), ..all() }
}

fn alice() -> Request<'static> {
    Request::by("alice").reason("ticket 7")
}

async fn retained(site: &Site) -> i64 {
    site.number("SELECT count(*) FROM counterfoil.events").await
}
