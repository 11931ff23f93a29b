//! The health of everything in a config.

use std::borrow::Borrow;

use anyhow::Result;
use counterfoil::Database;
use counterfoil::capture::{Capture, Watched};
use counterfoil::inbox::{self, Inbox};
use counterfoil::outbox::DestinationStatus;
use counterfoil::trail::{self, Trail};
use futures_util::future::OptionFuture;
use serde::Serialize;

use crate::config::{Config, Databases};
use crate::wiring;

/// The health of the destinations, the consumers, the watched tables and the trail.
#[derive(Clone, Default, Serialize, utoipa::ToSchema)]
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
    let outbox = databases.outbox.as_ref().map(|database| Box::pin(of_outbox(config, database)));
    let trail = databases.trail.as_ref().map(|database| Box::pin(of_trail(config, database)));
    let (outbox, trail) = tokio::join!(OptionFuture::from(outbox), OptionFuture::from(trail));
    Status::whole(config, outbox, trail)
}

/// The part that the outbox's database has, for [`Status::of`].
pub(crate) async fn of_outbox(config: &Config, database: &Database) -> Result<Status> {
    let outbox = wiring::outbox(config, database)?;
    let others = async {
        anyhow::Ok((Capture::new(database).status().await?, Inbox::new(database).status().await?))
    };
    // Each takes many round trips. Both finish, because a cancelled one costs its connection.
    let (outbox, others) = tokio::join!(Box::pin(outbox.status()), Box::pin(others));
    let (outbox, (watches, consumers)) = (outbox?, others?);
    Ok(Status {
        source: Some(outbox.source),
        retention_seconds: Some(outbox.retention_seconds),
        destinations: outbox.destinations,
        consumers,
        watches,
        ..Status::default()
    })
}

/// The part that the trail's database has, for [`Status::of`].
pub(crate) async fn of_trail(config: &Config, database: &Database) -> Result<Status> {
    let consumers = match config.database {
        Some(_) => Vec::new(),
        None => Inbox::new(database).status().await?,
    };
    let trail = Some(super::signing::status(config, &Trail::new(database)).await?);
    Ok(Status { consumers, trail, ..Status::default() })
}

impl Status {
    /// Joins the parts, and judges them.
    pub(crate) fn of(outbox: Option<Status>, trail: Option<Status>) -> Status {
        let (mut all, trail) = (outbox.unwrap_or_default(), trail.unwrap_or_default());
        all.consumers.extend(trail.consumers);
        all.trail = trail.trail;
        all.healthy = all.destinations.iter().all(|destination| destination.problems.is_empty())
            && all.watches.iter().all(|watched| watched.problems.is_empty())
            && all.consumers.iter().all(|consumer| consumer.problems.is_empty())
            && all.trail.iter().all(|trail| trail.problems.is_empty());
        all
    }

    /// It fails with either part, but the outage of a trail that is apart is only one more problem.
    pub(crate) fn whole<E: Borrow<anyhow::Error>>(
        config: &Config,
        outbox: Option<Result<Status, E>>,
        trail: Option<Result<Status, E>>,
    ) -> Result<Status, E> {
        let outbox = outbox.transpose()?;
        let trail = match trail.transpose() {
            Err(error) if config.is_trail_outage(error.borrow()) => {
                let mut trail = trail::Status::default();
                trail.problems.push(format!("its counts are unknown: {}", error.borrow()));
                Some(Status { trail: Some(trail), ..Status::default() })
            }
            trail => trail?,
        };
        Ok(Status::of(outbox, trail))
    }
}
