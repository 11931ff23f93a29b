//! Reading query strings and JSON bodies strictly: what is not understood is refused, never passed over.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::Uri;
use axum::http::request::Parts;
use counterfoil::Paging;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use crate::http::Problem;

const NUL: &str = "text cannot hold a NUL character";

/// The part of a query string that `T` names. A handler may take several.
pub(super) struct Params<T>(pub(super) T);

/// A JSON body.
pub(super) struct Input<T>(pub(super) T);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct PageParams {
    /// The most to list. The default is 100.
    #[param(minimum = 1, maximum = 10000)]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct WithData {
    /// Give payloads too.
    #[serde(default)]
    pub(super) data: bool,
}

impl From<PageParams> for Paging {
    fn from(PageParams { limit, after }: PageParams) -> Paging {
        Paging { limit: limit.unwrap_or(Paging::default().limit), after }
    }
}

/// A mistyped filter must not widen what a request is about.
pub(super) fn check_target(uri: &Uri, known: &[String]) -> Result<(), Problem> {
    if uri.path_and_query().is_some_and(|target| target.as_str().contains("%00")) {
        return Err(Problem::bad_request(NUL));
    }
    match pairs(uri)?.into_iter().find(|(name, _)| !known.contains(name)) {
        None => Ok(()),
        Some((name, _)) => {
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            Err(Problem::bad_request(format_args!(
                "there is no parameter {name:?}; this route takes {known}"
            )))
        }
    }
}

fn pairs(uri: &Uri) -> Result<Vec<(String, String)>, Problem> {
    serde_urlencoded::from_str(uri.query().unwrap_or_default()).map_err(Problem::bad_request)
}

impl<T: DeserializeOwned + IntoParams, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let (own, mut pairs) = (T::into_params(|| None), pairs(&parts.uri)?);
        pairs.retain(|(name, _)| own.iter().any(|parameter| parameter.name == *name));
        let query = serde_urlencoded::to_string(pairs).map_err(Problem::bad_request)?;
        let uri: Uri = format!("/?{query}").parse().map_err(Problem::bad_request)?;
        // Its errors name the parameter.
        let query = axum::extract::Query::try_from_uri(&uri);
        query
            .map(|query| Params(query.0))
            .map_err(|refusal| Problem::bad_request(refusal.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Input<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let body = Bytes::from_request(request, state).await.map_err(Problem::bad_request)?;
        // Without its escaped backslashes, each that is left starts an escape.
        if String::from_utf8_lossy(&body).replace(r"\\", " ").contains(r"\u0000") {
            return Err(Problem::bad_request(NUL));
        }
        check_filter(&body)?;
        json(if body.is_empty() { b"{}" } else { &body }).map(Input)
    }
}

/// A null would read as no filter, so a value that a script lacks would widen a change.
fn check_filter(body: &[u8]) -> Result<(), Problem> {
    let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    match body["filter"].as_object().into_iter().flatten().find(|(_, value)| value.is_null()) {
        None => Ok(()),
        Some((name, _)) => Err(Problem::bad_request(format_args!(
            "the filter {name:?} is null; give it a value, or leave it out to match any"
        ))),
    }
}

pub(super) fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let read = axum::Json::from_bytes(body);
    read.map(|json| json.0).map_err(|refusal| Problem::bad_request(refusal.body_text()))
}
