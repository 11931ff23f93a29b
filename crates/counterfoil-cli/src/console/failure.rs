//! Errors as pages.

use askama::Template;
use axum::body::to_bytes;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};

use super::frame::Frame;
use super::words::Text;
use super::{Result, protect, render};
use crate::http::Problem;

struct Failure {
    title: &'static str,
    tone: &'static str,
    sign: &'static str,
    detail: String,
    /// The script loads the page again once it can be had.
    will_pass: bool,
    is_outage: bool,
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Framed<'a> {
    frame: &'a Frame,
    failure: Failure,
}

#[derive(Template)]
#[template(path = "failure_bare.html")]
struct Bare {
    failure: Failure,
}

/// The problem in an answer, unless that is fine or a page already. An extractor tells its own in plain text.
pub(super) async fn of(response: Response) -> Result {
    let (status, media_type) = (response.status(), response.headers().get(CONTENT_TYPE));
    if status.as_u16() < 400 || media_type.is_some_and(|is| is.as_bytes().starts_with(b"text/html"))
    {
        return Ok(response);
    }
    let body = to_bytes(response.into_body(), 1 << 20).await.unwrap_or_default();
    let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let detail =
        json["detail"].as_str().or(str::from_utf8(&body).ok()).filter(|text| !text.is_empty());
    Err(Problem::new(status, detail.or(status.canonical_reason()).unwrap_or_default()))
}

/// `is_look` says that the request only reads, and so can be made again.
pub(super) fn page(
    frame: Option<&Frame>,
    Problem { status, detail }: Problem,
    is_look: bool,
) -> Result {
    let (title, tone, sign) = match status {
        StatusCode::NOT_FOUND => ("Not found", "idle", "find"),
        StatusCode::FORBIDDEN => ("Not allowed", "warn", "warn"),
        StatusCode::CONFLICT => ("This needs an operator first", "bad", "bad"),
        StatusCode::SERVICE_UNAVAILABLE => ("The database is unavailable", "bad", "source"),
        StatusCode::TOO_MANY_REQUESTS => ("The server is busy", "warn", "warn"),
        StatusCode::GATEWAY_TIMEOUT => ("This is taking too long", "warn", "warn"),
        _ if status.is_client_error() => ("That cannot be done", "warn", "warn"),
        _ => ("Something went wrong", "bad", "bad"),
    };
    let is_outage = is_look && status == StatusCode::SERVICE_UNAVAILABLE;
    let is_late = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::GATEWAY_TIMEOUT);
    let will_pass = is_outage || is_look && is_late;
    let failure = Failure { title, tone, sign, detail: detail.short(1000), will_pass, is_outage };
    let page = match frame {
        Some(frame) => render(&Framed { frame, failure }),
        None => render(&Bare { failure }),
    };
    Ok((status, page?).into_response())
}

/// The answer for a path that no route has: a page for a browser, and problem+json for others.
pub(crate) async fn not_found(uri: Uri, headers: HeaderMap) -> Result {
    let problem = Problem::not_found("there is nothing at this path");
    let is_browser =
        headers.get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/html"));
    match is_browser && !uri.path().starts_with("/api/") {
        true => page(None, problem, true).map(protect),
        false => Err(problem),
    }
}
