//! What the databases say at one scrape. One's outage leaves the other's figures.

use std::time::Duration;

use crate::http::readings::{Reader, Readings};
use crate::operations::status::Status;

/// Well within the ten seconds that Prometheus gives a scrape by default.
const DEADLINE: Duration = Duration::from_secs(5);

pub(super) struct Reading {
    /// The config's databases, and whether each could be read.
    pub(super) databases: Vec<(&'static str, bool)>,
    /// What a database that could not be read would have said is left empty.
    pub(super) status: Status,
}

impl Reading {
    pub(super) async fn take(Readings { outbox, trail, .. }: &Readings) -> Reading {
        let (of_outbox, of_trail) = tokio::join!(in_time(outbox.as_ref()), in_time(trail.as_ref()));
        let databases = [
            outbox.is_some().then_some(("outbox", of_outbox.is_some())),
            trail.is_some().then_some(("trail", of_trail.is_some())),
        ];
        let databases: Vec<_> = databases.into_iter().flatten().collect();
        let mut status = Status::of(of_outbox, of_trail);
        status.healthy &= databases.iter().all(|&(_, was_read)| was_read);
        Reading { databases, status }
    }
}

async fn in_time(reader: Option<&Reader<Status>>) -> Option<Status> {
    let read = tokio::time::timeout(DEADLINE, reader?.soonest()).await;
    let read = read.unwrap_or_else(|late| Err(anyhow::Error::from(late).into()));
    read.inspect_err(|error| tracing::debug!(%error, "cannot read the metrics")).ok()
}
