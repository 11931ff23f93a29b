//! The health of everything in a config.

use anyhow::Result;
use counterfoil::capture::{Capture, Watched};
use counterfoil::inbox::{self, Inbox};
use counterfoil::outbox::DestinationStatus;
use counterfoil::trail::{self, Trail};
use serde::Serialize;

use crate::config::{Config, Databases};
use crate::wiring;

/// The health of the destinations, the consumers, the watched tables and the trail.
#[derive(Serialize, utoipa::ToSchema)]
pub(crate) struct Status {
    pub(crate) healthy: bool,
    pub(crate) source: Option<String>,
    pub(crate) retention_seconds: Option<f64>,
    pub(crate) destinations: Vec<DestinationStatus>,
    pub(crate) consumers: Vec<inbox::Status>,
    pub(crate) watches: Vec<Watched>,
    pub(crate) trail: Option<trail::Status>,
}

pub(crate) async fn read(config: &Config, databases: &Databases) -> Result<Status> {
    let outbox = async {
        let Some(database) = &databases.outbox else { return Ok(None) };
        anyhow::Ok(Some(wiring::outbox(config, database)?.status().await?))
    };
    let watches_and_consumers = async {
        let (mut watches, mut consumers) = (Vec::new(), Vec::new());
        if let Some(database) = &databases.outbox {
            watches = Capture::new(database).status().await?;
        }
        if let Some(database) = databases.outbox.as_ref().or(databases.trail.as_ref()) {
            consumers = Inbox::new(database).status().await?;
        }
        anyhow::Ok((watches, consumers))
    };
    let trail = async {
        let Some(database) = &databases.trail else { return Ok(None) };
        match super::signing::status(config, &Trail::new(database)).await {
            Err(error) if config.is_trail_outage(&error) => {
                let mut trail = trail::Status::default();
                trail.problems.push(format!("its counts are unknown: {error}"));
                Ok(Some(trail))
            }
            trail => trail.map(Some),
        }
    };
    // Each takes many round trips. All three finish, because a cancelled one costs its connection.
    let parts = tokio::join!(Box::pin(outbox), Box::pin(watches_and_consumers), Box::pin(trail));
    let (outbox, (watches, consumers), trail) = (parts.0?, parts.1?, parts.2?);
    let (source, retention_seconds, destinations) = match outbox {
        Some(outbox) => (Some(outbox.source), Some(outbox.retention_seconds), outbox.destinations),
        None => Default::default(),
    };
    Ok(Status {
        healthy: is_healthy(&destinations, &watches, &consumers, trail.as_ref()),
        source,
        retention_seconds,
        destinations,
        consumers,
        watches,
        trail,
    })
}

/// Whether no part has a problem.
pub(crate) fn is_healthy(
    destinations: &[DestinationStatus],
    watches: &[Watched],
    consumers: &[inbox::Status],
    trail: Option<&trail::Status>,
) -> bool {
    destinations.iter().all(|destination| destination.problems.is_empty())
        && watches.iter().all(|watched| watched.problems.is_empty())
        && consumers.iter().all(|consumer| consumer.problems.is_empty())
        && trail.is_none_or(|trail| trail.problems.is_empty())
}
