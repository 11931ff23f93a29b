//! `/api/v1/trail`: reading and proving.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use counterfoil::trail::{Arrivals, Checkpoint, Conflict, Query};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Answer;
use super::input::{Input, PageParams, Params};
use crate::http::{Access, Format, Problem};
use crate::operations::filters::RecordFilter;
use crate::operations::proofs::{Keys, Proof};
use crate::operations::records::{Found, Item};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Direction {
    /// Start with what happened last.
    #[serde(default)]
    newest_first: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Form {
    /// The default is `jsonl`.
    #[serde(default)]
    #[param(inline)]
    format: Format,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Subject {
    /// The id of the event to prove.
    id: Option<String>,
    /// Its source, if several have that id.
    source: Option<String>,
    /// In place of `id`, the index of the record.
    index: Option<u64>,
}

/// Where a consistency proof starts.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Earlier {
    /// The `note` of an earlier checkpoint.
    from: String,
}

/// A list that has no pages.
#[derive(Serialize, ToSchema)]
pub(super) struct List<T> {
    items: Vec<T>,
}

/// List records in the order in which things happened.
#[utoipa::path(
    get, path = "/api/v1/trail/search", params(RecordFilter, Direction, PageParams),
    responses((status = OK, description = "A page of them", body = Found)),
)]
pub(super) async fn search(
    access: Access,
    Params(filter): Params<RecordFilter>,
    Params(Direction { newest_first }): Params<Direction>,
    Params(page): Params<PageParams>,
) -> Answer<Found> {
    let page = access.search(Query { newest_first, ..filter.into() }, &page.into()).await?;
    Ok(Json(page.into()))
}

/// Get the record at an index.
#[utoipa::path(
    get, path = "/api/v1/trail/records/{index}", params(("index" = u64, Path, description = "Its place in the trail, from 0")),
    responses((status = OK, description = "The record", body = Item)),
)]
pub(super) async fn record(access: Access, Path(index): Path<u64>) -> Answer<Item> {
    Ok(Json(access.record(index).await?.into()))
}

/// Download every record that matches, in trail order.
///
/// If it fails halfway, the chunked body is left unfinished, which HTTP clients report as an error.
#[utoipa::path(
    get, path = "/api/v1/trail/export", params(RecordFilter, Form),
    responses((status = OK, description = "A line or a row for each record", content(("application/jsonl"), ("text/csv")))),
)]
pub(super) async fn export(
    access: Access,
    Params(filter): Params<RecordFilter>,
    Params(Form { format }): Params<Form>,
) -> Result<Response, Problem> {
    access.export(filter.into(), format).await
}

/// Get a signed checkpoint of the whole trail, to keep outside the database.
#[utoipa::path(
    get, path = "/api/v1/trail/checkpoint",
    responses((status = OK, description = "It covers every record so far", body = Checkpoint)),
)]
pub(super) async fn checkpoint(access: Access) -> Answer<Checkpoint> {
    access.checkpoint().await.map(Json)
}

/// Get the key that verifies checkpoints.
#[utoipa::path(
    get, path = "/api/v1/trail/key",
    responses((status = OK, description = "There are two during a rotation", body = Keys)),
)]
pub(super) async fn key(access: Access) -> Answer<Keys> {
    Ok(Json(Keys::new(&access.keys().await?)))
}

/// Prove that an event is in the trail.
#[utoipa::path(
    get, path = "/api/v1/trail/prove", params(Subject),
    responses((status = OK, description = "An inclusion proof under a current checkpoint", body = Proof)),
)]
pub(super) async fn prove(access: Access, Params(subject): Params<Subject>) -> Answer<Proof> {
    let index = match subject {
        Subject { id: Some(id), source, index: None } => access.find(id, source).await?,
        Subject { id: None, source: None, index: Some(index) } => index,
        _ => {
            return Err(Problem::bad_request(
                "give `id`, with `source` if need be, or else `index`",
            ));
        }
    };
    Ok(Json(access.prove(index).await?.into()))
}

/// Prove that the trail has only grown since a checkpoint.
#[utoipa::path(
    post, path = "/api/v1/trail/consistency", request_body = Earlier,
    responses((status = OK, description = "A consistency proof up to a current checkpoint", body = Proof)),
)]
pub(super) async fn prove_consistency(
    access: Access,
    Input(Earlier { from }): Input<Earlier>,
) -> Answer<Proof> {
    Ok(Json(access.prove_consistency(&from.parse()?).await?.into()))
}

/// List the positions that have not arrived, by source and topic.
#[utoipa::path(
    get, path = "/api/v1/trail/holes",
    responses((status = OK, description = "An item for each source and topic", body = List<Arrivals>)),
)]
pub(super) async fn holes(access: Access) -> Answer<List<Arrivals>> {
    Ok(Json(List { items: access.holes().await? }))
}

/// List the identities under which more than one event has come.
#[utoipa::path(
    get, path = "/api/v1/trail/conflicts",
    responses((status = OK, description = "The first 1,000 that no operator has accepted", body = List<Conflict>)),
)]
pub(super) async fn conflicts(access: Access) -> Answer<List<Conflict>> {
    Ok(Json(List { items: access.conflicts().await? }))
}
