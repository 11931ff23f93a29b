//! `/metrics`. Anyone may ask, so all who do share one reading of the databases.

mod families;
mod reading;
mod sheet;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};
use prometheus_client::encoding::prometheus_text;
use reading::Reading;
use tokio::sync::Mutex;

use super::Shared;

/// A page is served for four times as long as it took to make, within these bounds.
const FRESH_AT_LEAST: Duration = Duration::from_secs(1);
const FRESH_AT_MOST: Duration = Duration::from_secs(5);

/// The last page, and until when it is served.
type Kept = Arc<Mutex<(Bytes, Instant)>>;

pub(super) fn route() -> MethodRouter<Arc<Shared>> {
    let kept = Arc::new(Mutex::new((Bytes::new(), Instant::now())));
    get(move |State(shared)| scrape(shared, kept.clone()))
}

async fn scrape(shared: Arc<Shared>, kept: Kept) -> Result<impl IntoResponse, StatusCode> {
    let mut kept = kept.lock_owned().await;
    // In a task of its own, or each client that hangs up would cost a reading.
    let page = tokio::spawn(async move {
        let (page, fresh_until) = &mut *kept;
        let started = Instant::now();
        if started >= *fresh_until {
            let reading = Reading::take(&shared.readings).await;
            *page = families::sheet(&shared.config, &shared.meter, &reading).into_text().into();
            *fresh_until =
                Instant::now() + (started.elapsed() * 4).clamp(FRESH_AT_LEAST, FRESH_AT_MOST);
        }
        page.clone()
    });
    let page = page.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page))
}
