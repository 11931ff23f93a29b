//! A destination as its config describes it, and how the database comes to know it.

use std::collections::HashSet;
use std::sync::Arc;

use super::{NOBODY, Route, State};
use crate::Result;
use crate::store::{DestinationRow, Parking, Session, Ticket};

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) name: Arc<str>,
    pub(crate) route: Route,
    pub(crate) enabled: bool,
    /// If the database has never heard of it, it skips the events that are already there.
    pub(crate) starts_now: bool,
}

impl Plan {
    /// Stores the destination, so that from now on pruning waits for it.
    pub(crate) async fn register(&self, session: &mut Session) -> Result<()> {
        let starts_now =
            self.starts_now && session.destinations(Some(&self.name)).await?.is_empty();
        if starts_now {
            session.seal_all().await?;
        }
        session.begin().await?;
        session.lock_pruning().await?;
        let stored = session.lock_destination(&self.name).await?;
        self.store_route(session, stored.as_ref()).await?;
        self.start_cursors(session, starts_now && stored.is_none()).await?;
        session.commit().await?;
        self.release_held(session).await
    }

    /// The caller holds the destination's lock.
    pub(crate) async fn store_route(
        &self,
        session: &mut Session,
        stored: Option<&DestinationRow>,
    ) -> Result<()> {
        let route = self.route.to_json();
        if let Some(stored) = stored {
            if stored.route == route && stored.enabled == self.enabled {
                return Ok(());
            }
            let before = Route::parse(&stored.route)?;
            if before.filters()
                && (&before.types, &before.tenants) != (&self.route.types, &self.route.tenants)
            {
                tracing::warn!(
                    destination = &*self.name,
                    "its filters have changed; `counterfoil outbox replay` sends the events that the old ones left out"
                );
            }
        }
        session.put_destination(&self.name, &route, self.enabled).await
    }

    /// Gives a cursor to each of the destination's topics that has none. The caller holds the pruning lock.
    ///
    /// A topic that is added later starts at its oldest event whatever `start` says, so that none is skipped unasked.
    pub(crate) async fn start_cursors(&self, session: &mut Session, at_head: bool) -> Result<()> {
        let cursors = session.cursors(Some(&self.name)).await?;
        let have: HashSet<_> = cursors.into_iter().map(|cursor| cursor.topic).collect();
        for (topic, head) in session.heads().await?.topics {
            if have.contains(&topic) || !self.route.takes_topic(&topic) {
                continue;
            }
            let skipped =
                session.start_cursor(&self.name, &topic, if at_head { head } else { 0 }).await?;
            // What was given up while nobody took the topic stays given up.
            session.copy_parked((NOBODY, &topic), skipped.unwrap_or(0), &self.name).await?;
            let Some(skipped @ 1..) = skipped else { continue };
            // The mark gives them their retention from now, in which they can still be replayed.
            session.mark(&self.name, &topic, 0, None).await?;
            let why = if at_head {
                "`start` is \"now\""
            } else {
                "they were pruned before it took this topic"
            };
            tracing::warn!(
                destination = &*self.name,
                topic,
                "it will not get the first {skipped} events: {why}"
            );
            let details =
                serde_json::json!({ "topic": topic, "last_position": skipped, "reason": why });
            session.record_action("relay", "skip", &self.name, &details.to_string()).await?;
        }
        Ok(())
    }

    /// Lets go of what was held before `hold` was turned off.
    pub(crate) async fn release_held(&self, session: &mut Session) -> Result<()> {
        if self.route.hold {
            return Ok(());
        }
        let tallies = session.tallies(Some(&self.name)).await?;
        for tally in tallies.iter().filter(|tally| tally.state == State::Held) {
            let mut released = true;
            while released {
                session.begin().await?;
                session.lock_destination(&self.name).await?;
                let held =
                    session.parked_in((&self.name, &tally.topic), State::Held, 0, 5000).await?;
                let due =
                    held.iter().map(|row| Parking::due_now(Ticket { chain: 0, ..row.ticket }));
                session.park(&self.name, &tally.topic, &due.collect::<Vec<_>>()).await?;
                session.commit().await?;
                released = !held.is_empty();
            }
        }
        Ok(())
    }
}
