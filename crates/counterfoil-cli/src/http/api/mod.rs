//! `/api/v1`: its routes by the role that each needs, and its OpenAPI document.

mod gate;
mod inbox;
mod ingest;
mod input;
mod outbox;
mod trail;

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json, Router};
use gate::{Gate, Need};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Access, Problem, Shared, problem};
use crate::operations::status::Status;

type Answer<T> = Result<Json<T>, Problem>;

/// The document as JSON.
#[derive(Clone)]
struct Text(Bytes);

#[derive(OpenApi)]
#[openapi(
    info(title = "Counterfoil", description = "Operate an outbox; read, prove and feed its audit trail."),
    components(schemas(problem::Written)),
    security(("token" = [])),
)]
struct Document;

pub(super) fn routes(shared: &Arc<Shared>) -> Router<Arc<Shared>> {
    let all = [
        (Need::Token, routes!(document)),
        (Need::ReadAll, routes!(status)),
        (Need::Read, routes!(outbox::list)),
        (Need::Read, routes!(outbox::show)),
        (Need::ReadAll, routes!(outbox::actions)),
        (Need::Operate, routes!(outbox::retry)),
        (Need::Operate, routes!(outbox::discard)),
        (Need::Operate, routes!(outbox::replay)),
        (Need::Operate, routes!(outbox::pause)),
        (Need::Operate, routes!(outbox::resume)),
        (Need::Operate, routes!(outbox::prune)),
        (Need::ReadAll, routes!(inbox::list_messages)),
        (Need::Operate, routes!(inbox::retry_messages)),
        (Need::Operate, routes!(inbox::discard_messages)),
        (Need::Read, routes!(trail::search)),
        (Need::Read, routes!(trail::record)),
        (Need::Read, routes!(trail::export)),
        (Need::Read, routes!(trail::checkpoint)),
        (Need::Read, routes!(trail::key)),
        (Need::Read, routes!(trail::prove)),
        (Need::Read, routes!(trail::prove_consistency)),
        (Need::ReadAll, routes!(trail::holes)),
        (Need::ReadAll, routes!(trail::conflicts)),
        (Need::Ingest, routes!(ingest::events)),
        (Need::Ingest, routes!(ingest::confirm)),
    ];
    let (gate, start) = (Gate::new(shared), OpenApiRouter::with_openapi(Document::openapi()));
    let router =
        all.into_iter().fold(start, |router, (need, route)| router.routes(gate.guard(need, route)));
    let (router, mut openapi) = router.split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    openapi.components.get_or_insert_default().add_security_scheme("token", bearer);
    router.layer(Extension(Text(serde_json::json!(openapi).to_string().into())))
}

/// This document.
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = OK, description = "OpenAPI 3.1", body = Object)))]
async fn document(Extension(Text(text)): Extension<Text>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], text)
}

/// The health of everything, as `counterfoil status --json` prints it.
#[utoipa::path(get, path = "/api/v1/status", responses((status = OK, description = "Healthy or not", body = Status)))]
async fn status(access: Access) -> Answer<Status> {
    access.status().await.map(Json)
}
