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
    let mut status = Status {
        healthy: true,
        source: None,
        retention_seconds: None,
        destinations: Vec::new(),
        consumers: Vec::new(),
        watches: Vec::new(),
        trail: None,
    };
    if let Some(database) = &databases.outbox {
        let outbox = wiring::outbox(config, database)?.status().await?;
        (status.healthy, status.destinations) = (outbox.healthy, outbox.destinations);
        (status.source, status.retention_seconds) =
            (Some(outbox.source), Some(outbox.retention_seconds));
        status.watches = Capture::new(database).status().await?;
        status.healthy &= status.watches.iter().all(|watched| watched.problems.is_empty());
    }
    if let Some(database) = databases.outbox.as_ref().or(databases.trail.as_ref()) {
        status.consumers = Inbox::new(database).status().await?;
        status.healthy &= status.consumers.iter().all(|consumer| consumer.problems.is_empty());
    }
    if let Some(database) = &databases.trail {
        let trail = match super::signing::status(config, &Trail::new(database)).await {
            Err(error) if config.is_trail_outage(&error) => {
                let mut trail = trail::Status::default();
                trail.problems.push(format!("its counts are unknown: {error}"));
                trail
            }
            trail => trail?,
        };
        status.healthy &= status.trail.insert(trail).problems.is_empty();
    }
    Ok(status)
}
