//! What holds for every request, whatever its route: a deadline, and errors as problem+json.

use std::time::Duration;

use axum::body::{HttpBody, to_bytes};
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode, Version};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Problem;

/// Until the answer starts. An export may take as long as it needs after that.
const DEADLINE: Duration = Duration::from_secs(60);

pub(super) async fn apply(request: Request, next: Next) -> Response {
    let version = request.version();
    let mut response = match tokio::time::timeout(DEADLINE, next.run(request)).await {
        Err(_) => Problem::unavailable(format_args!(
            "there was no result within {DEADLINE:?}; narrow a search, and look for a change in the list of actions, as it goes on"
        ))
        .into_response(),
        Ok(response) if version == Version::HTTP_10 && response.size_hint().exact().is_none() => {
            let detail = "use HTTP/1.1, also from a proxy; over HTTP/1.0 a download that is cut off looks complete";
            Problem::new(StatusCode::HTTP_VERSION_NOT_SUPPORTED, detail).into_response()
        }
        Ok(response) => as_problem(response).await,
    };
    let headers = response.headers_mut();
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// The router's and the extractors' own refusals are plain text, or empty.
async fn as_problem(response: Response) -> Response {
    let (status, media_type) = (response.status(), response.headers().get(CONTENT_TYPE));
    let is_plain =
        media_type.is_none_or(|media_type| media_type.as_bytes().starts_with(b"text/plain"));
    if status.as_u16() < 400 || !is_plain {
        return response;
    }
    let text = to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    match status {
        StatusCode::METHOD_NOT_ALLOWED => {
            Problem::new(status, "this path takes only the methods in `Allow`")
        }
        _ => Problem::new(status, String::from_utf8_lossy(&text)),
    }
    .into_response()
}
