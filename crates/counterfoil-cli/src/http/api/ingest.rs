//! `/api/v1/trail`: taking CloudEvents in, and telling a relay which have arrived.

use axum::Json;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use counterfoil::transport::{self, Question, Received};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Answer, input};
use crate::http::problem::Written;
use crate::http::{Access, Problem};

/// What the trail took.
#[derive(Serialize, ToSchema)]
pub(super) struct Accepted {
    /// The events in the request. Each is committed now, or was before, or is kept as a conflict.
    accepted: usize,
}

/// A CloudEvent in its JSON format. The extensions are those of binary mode, without `ce-`.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what the library decodes")]
struct CloudEvent {
    #[schema(pattern = r"^1\.0$")]
    specversion: String,
    id: String,
    source: String,
    r#type: String,
    subject: Option<String>,
    time: Option<jiff::Timestamp>,
    datacontenttype: Option<String>,
    data: Option<serde_json::Value>,
}

/// Append CloudEvents to the trail.
///
/// It takes one in binary or structured mode, or a batch, and stores none if it refuses one. The
/// answer comes after the commit, and sending an event again changes nothing.
#[utoipa::path(
    post, path = "/api/v1/trail/events",
    params(
        ("ce-specversion" = Option<String>, Header, nullable = false, description = "In binary mode: `1.0`", example = "1.0"),
        ("ce-id" = Option<String>, Header, nullable = false, description = "Binary mode needs it", example = "evt-1"),
        ("ce-source" = Option<String>, Header, nullable = false, description = "Binary mode needs it", example = "tasks"),
        ("ce-type" = Option<String>, Header, nullable = false, description = "Binary mode needs it", example = "task.approved"),
        ("ce-subject" = Option<String>, Header, nullable = false, description = "The entity"),
        ("ce-time" = Option<String>, Header, nullable = false, format = DateTime, description = "When it occurred"),
        ("ce-actor" = Option<String>, Header, nullable = false, description = "Who did it"),
        ("ce-tenant" = Option<String>, Header, nullable = false, description = "For whom it was done"),
        ("ce-topic" = Option<String>, Header, nullable = false, description = "The default is `audit`"),
        ("ce-position" = Option<u64>, Header, nullable = false, minimum = 1, description = "Its number in the topic"),
        ("ce-correlationid" = Option<String>, Header, nullable = false, description = "The request that it belongs to"),
        ("ce-traceparent" = Option<String>, Header, nullable = false, description = "The W3C trace context"),
    ),
    request_body(
        description = "In binary mode, the event's data, of any media type",
        content(
            (serde_json::Value = "application/json"),
            (CloudEvent = "application/cloudevents+json"),
            (Vec<CloudEvent> = "application/cloudevents-batch+json"),
        ),
    ),
    responses(
        (status = OK, description = "They are committed", body = Accepted),
        (status = UNPROCESSABLE_ENTITY, description = "One is not a CloudEvent, or poses as the trail's own record", body = Written, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn events(access: Access, headers: HeaderMap, body: Bytes) -> Answer<Accepted> {
    let texts = headers.iter().map(|(name, value)| match str::from_utf8(value.as_bytes()) {
        Ok(value) => Ok((name.as_str(), value)),
        Err(_) => Err(Problem::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            format_args!("the header {name} is not UTF-8"),
        )),
    });
    let received = decode(&texts.collect::<Result<Vec<_>, _>>()?, body)?;
    Ok(Json(Accepted { accepted: access.ingest(received).await? }))
}

#[cfg(feature = "webhook")]
fn decode(headers: &[(&str, &str)], body: Bytes) -> Result<Vec<Received>, Problem> {
    Ok(transport::WebhookDestination::decode(headers, body))
}

#[cfg(not(feature = "webhook"))]
fn decode(_: &[(&str, &str)], _: Bytes) -> Result<Vec<Received>, Problem> {
    Err(Problem::not_found(
        "this build takes no events over HTTP; install with `--features webhook`",
    ))
}

/// Tell which of a source's events the trail has.
#[utoipa::path(
    post, path = "/api/v1/trail/confirm", request_body = Question,
    responses((status = OK, description = "A verdict for each event, in the same order", body = transport::Answer)),
)]
pub(super) async fn confirm(access: Access, body: Bytes) -> Answer<transport::Answer> {
    // An id that no trail can store is missing, and must not stop the answers about the others.
    let question: Question = input::json(&body).map_err(|Problem { detail, .. }| {
        Problem::bad_request(format_args!(
            r#"{detail}; expected {{"source": "…", "events": [["id", "digest"], …]}}"#
        ))
    })?;
    access.confirm(question).await.map(Json)
}
