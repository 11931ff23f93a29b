//! `/healthz` and `/readyz`. They are open to all, so they tell no more than yes or no.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;

use super::{Problem, Shared};

const DEADLINE: Duration = Duration::from_secs(5);

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready))
}

/// Brokers do not count: a restart does not help with their outage, and the console is needed most then.
async fn ready(State(shared): State<Arc<Shared>>) -> Result<&'static str, Problem> {
    match tokio::time::timeout(DEADLINE, shared.readings.readiness.soonest()).await {
        Ok(Ok(())) => Ok("ready\n"),
        _ => Err(Problem::unavailable(
            "a database is unreachable or not migrated; `counterfoil status` tells more",
        )),
    }
}
