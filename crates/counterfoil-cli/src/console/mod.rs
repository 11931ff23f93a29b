//! The web console: pages that the server draws from what an [`Access`](crate::http::Access) gives it.

mod actions;
mod chart;
mod deliveries;
mod event;
mod failure;
mod frame;
mod history;
mod integrity;
mod overview;
mod params;
mod session;
mod trail;
mod trouble;
mod verifier;
mod words;

use std::sync::{Arc, LazyLock};

use askama::Template;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::HeaderValue;
use axum::http::header::{self, CACHE_CONTROL, CONTENT_TYPE};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
pub(crate) use failure::not_found;
use sha2::{Digest, Sha256};
pub(crate) use words::Visible;

use crate::http::{Problem, Shared};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("/assets/console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("/assets/favicon.svg", "image/svg+xml", include_str!("assets/favicon.svg")),
];

type Result<T = Response> = std::result::Result<T, Problem>;

/// What the pages share. All but `shared` is this process's own, and gone when it ends.
struct Console {
    shared: Arc<Shared>,
    history: history::History,
    verifier: verifier::Verifier,
    ended: session::Ended,
}

/// The console's routes. For as long as they are served, it samples the status for its charts.
pub(crate) fn routes<S>(shared: &Arc<Shared>) -> Router<S> {
    let (history, verifier, ended) = Default::default();
    let console = Arc::new(Console { shared: shared.clone(), history, verifier, ended });
    tokio::spawn(history::sample(Arc::downgrade(&console)));

    let private = Router::new()
        .route("/", get(overview::page))
        .route("/deliveries", get(deliveries::page))
        .route("/deliveries/{verb}", get(actions::ask).post(actions::act))
        .route("/destinations/{verb}", get(actions::ask).post(actions::act))
        .route("/inbox", get(deliveries::inbox))
        .route("/inbox/{verb}", get(actions::ask).post(actions::act))
        .route("/actions", get(deliveries::actions))
        .route("/event", get(event::page))
        .route("/find", get(event::find))
        .route("/trail", get(trail::search))
        .route("/trail/entity", get(trail::entity))
        .route("/trail/csv", get(trail::csv))
        .route("/trail/checkpoint", get(trail::checkpoint))
        .route("/trail/records/{index}", get(trail::record))
        .route("/trail/records/{index}/json", get(trail::json))
        .route("/trail/records/{index}/proof", get(trail::proof))
        .route("/integrity", get(integrity::page))
        .route("/integrity/verify", post(integrity::verify))
        .route("/logout", post(session::log_out))
        .layer(from_fn_with_state(console.clone(), frame::guard));
    let login = get(session::link).post(session::log_in);
    let mut open =
        Router::new().route("/login", login).layer(DefaultBodyLimit::max(frame::MAX_FORM_BYTES));
    for (path, media_type, text) in ASSETS {
        let headers = [(CONTENT_TYPE, media_type), (CACHE_CONTROL, "public, max-age=86400")];
        open = open.route(path, get((headers, text)));
    }
    private.merge(open).layer(map_response(async |page| protect(page))).with_state(console)
}

fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// It goes in the assets' addresses, so that a browser's copy does not outlive an upgrade.
fn assets_version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        let hash = Sha256::digest(ASSETS.map(|(_, _, text)| text).concat());
        hash[..6].iter().map(|byte| format!("{byte:02x}")).collect()
    });
    &VERSION
}

fn render(page: &impl Template) -> Result {
    Ok(Html(page.render().map_err(anyhow::Error::from)?).into_response())
}

/// What these locks guard is whole between any two statements.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
