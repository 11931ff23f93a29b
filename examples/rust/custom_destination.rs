//! A destination of your own: a search index, which here is a map in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use counterfoil::outbox::Outbox;
use counterfoil::relay::{Relay, Settings};
use counterfoil::transport::{Delivery, Destination, Outcome};
use counterfoil::{Database, Event, Setup};
use tokio::sync::Mutex;

#[derive(Clone, Default)]
struct SearchIndex(Arc<Mutex<BTreeMap<String, String>>>);

impl Destination for SearchIndex {
    /// Answers for each event. If the index itself were down, the answer for all would be
    /// `Outcome::unavailable`, which costs no attempts.
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        let mut titles = self.0.lock().await;
        let index = |Delivery { message, .. }: &Delivery| match (&message.entity, message.json()) {
            (Some(entity), Ok(title)) => {
                // An event may come twice, so this must be safe to repeat.
                titles.insert(entity.clone(), title);
                Outcome::Delivered
            }
            _ => Outcome::reject("it needs an entity, and a title as its data"),
        };
        batch.iter().map(index).collect()
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let database =
        Database::connect(&format!("sqlite://{}/app.db", folder.path().display())).await?;
    database.migrate(&Setup::new()).await?;
    let (outbox, renamed) = (Outbox::new(&database), Event::new("task.renamed").topic("tasks"));
    let events = [renamed.clone().entity("task/42").json("Buy a lamp"), renamed.json("No entity")];
    outbox.import(events).await?;

    let index = SearchIndex::default();
    let relay =
        Relay::new(&database).destination("search", Settings::new(["tasks"]), index.clone())?;
    relay.run_until_idle().await?;

    let (titles, failed) = (index.0.lock().await, outbox.status().await?.destinations[0].failed);
    assert_eq!((&*titles["task/42"], failed), ("Buy a lamp", 1));
    println!("indexed {titles:?}; {failed} event waits for an operator");
    Ok(())
}

#[test]
fn runs() -> anyhow::Result<()> {
    main()
}
