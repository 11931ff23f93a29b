//! What the databases say at one scrape. Each is read by itself, so that one's outage leaves the other's figures.

use std::time::Duration;

use anyhow::Result;
use counterfoil::capture::{Capture, Watched};
use counterfoil::inbox::{self, Inbox};
use counterfoil::outbox::DestinationStatus;
use counterfoil::trail::{self, Trail};
use futures_util::future::OptionFuture;

use crate::config::{Config, Databases};
use crate::operations::{signing, status};
use crate::wiring;

/// Well within the ten seconds that Prometheus gives a scrape by default.
const DEADLINE: Duration = Duration::from_secs(5);

/// What a database that could not be read would have said is left empty.
#[derive(Default)]
pub(super) struct Reading {
    /// The config's databases, and whether each could be read.
    pub(super) databases: Vec<(&'static str, bool)>,
    pub(super) destinations: Vec<DestinationStatus>,
    pub(super) watches: Option<Vec<Watched>>,
    pub(super) consumers: Vec<inbox::Status>,
    pub(super) trail: Option<trail::Status>,
}

impl Reading {
    pub(super) async fn take(config: &Config, databases: &Databases) -> Reading {
        let outbox = databases.outbox.as_ref().map(|database| {
            in_time(async move {
                let destinations = wiring::outbox(config, database)?.status().await?.destinations;
                let watches = Some(Capture::new(database).status().await?);
                let consumers = Inbox::new(database).status().await?;
                Ok(Reading { destinations, watches, consumers, ..Reading::default() })
            })
        });
        let trail = databases.trail.as_ref().map(|database| {
            in_time(async move {
                let consumers = match databases.outbox {
                    Some(_) => Vec::new(),
                    None => Inbox::new(database).status().await?,
                };
                Ok((signing::status(config, &Trail::new(database)).await?, consumers))
            })
        });
        let (outbox, trail) = tokio::join!(OptionFuture::from(outbox), OptionFuture::from(trail));

        let mut databases = Vec::from_iter(outbox.as_ref().map(|read| ("outbox", read.is_some())));
        databases.extend(trail.as_ref().map(|read| ("trail", read.is_some())));
        let (trail, consumers) = trail.flatten().unzip();
        let mut reading = Reading { databases, trail, ..outbox.flatten().unwrap_or_default() };
        reading.consumers.extend(consumers.into_iter().flatten());
        reading
    }

    /// Whether `status` would exit with 0.
    pub(super) fn is_healthy(&self) -> bool {
        let watches = self.watches.as_deref().unwrap_or_default();
        self.databases.iter().all(|&(_, was_read)| was_read)
            && status::is_healthy(&self.destinations, watches, &self.consumers, self.trail.as_ref())
    }
}

async fn in_time<T>(read: impl Future<Output = Result<T>>) -> Option<T> {
    let read = tokio::time::timeout(DEADLINE, Box::pin(read)).await;
    let read = read.unwrap_or_else(|late| Err(late.into()));
    read.inspect_err(|error| tracing::debug!(%error, "cannot read the metrics")).ok()
}
