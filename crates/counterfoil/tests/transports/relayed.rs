//! A real relay in front of a destination, for what only the two together can get right.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use counterfoil::outbox::{DestinationStatus, Outbox};
use counterfoil::relay::{Relay, Settings};
use counterfoil::transport::Destination;
use counterfoil::{Database, Event, Message, Setup};
use counterfoil_testkit::eventually;

/// `steps` events for each entity, interleaved, with ids such as `3:17`.
pub(crate) fn steps(entities: usize, steps: usize) -> impl Iterator<Item = Event> {
    (0..steps).flat_map(move |step| {
        (0..entities).map(move |entity| {
            let event = Event::new("changed").entity(entity.to_string());
            event.id(format!("{entity}:{step}")).data(step.to_string())
        })
    })
}

/// A new database in the folder, with these events in its outbox.
pub(crate) async fn staged(folder: &Path, events: impl IntoIterator<Item = Event>) -> Database {
    let url = format!("sqlite://{}/app.db", folder.display());
    let database = Database::connect(&url).await.unwrap();
    database.migrate(&Setup::new().source("tasks")).await.unwrap();
    Outbox::new(&database).import(events.into_iter().map(Ok)).await.unwrap();
    database
}

/// Stages the events, and relays them until nothing is left to do. One failure makes a dead letter.
pub(crate) async fn relay(
    destination: impl Destination,
    events: impl IntoIterator<Item = Event>,
) -> DestinationStatus {
    let folder = tempfile::tempdir().unwrap();
    let database = staged(folder.path(), events).await;
    let settings = Settings { max_attempts: 1, ..Settings::new(["audit"]) };
    let relay = Relay::new(&database).destination("out", settings, destination).unwrap();
    eventually("the relay is idle", async || Some(relay.run_until_idle().await)).await.unwrap();
    Outbox::new(&database).status().await.unwrap().destinations.remove(0)
}

/// Checks that `count` different events came, and each entity's with no step left out or swapped.
pub(crate) fn assert_steps(messages: &[Message], count: usize) {
    let (mut seen, mut next) = (HashSet::new(), HashMap::new());
    for message in messages.iter().filter(|message| seen.insert(&message.id)) {
        let (entity, step) = message.id.split_once(':').unwrap();
        let expected = next.entry(entity).or_insert(0);
        assert_eq!(step, expected.to_string(), "of entity {entity}");
        *expected += 1;
    }
    assert_eq!(seen.len(), count);
}
