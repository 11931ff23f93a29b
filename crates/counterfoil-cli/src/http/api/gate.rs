//! What a request passes before its handler: the token's role, the names of its parameters, and its body's limits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use futures_util::stream::Fuse;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::Semaphore;
use utoipa::openapi::path::{Operation, ParameterIn};
use utoipa::openapi::{Content, Ref, RefOr, ResponseBuilder};
use utoipa_axum::router::UtoipaMethodRouter;

use super::input;
use crate::http::problem::PROBLEM_JSON;
use crate::http::turns::Turn;
use crate::http::{Access, Problem, Shared};

/// An event's 8 MiB of data fit as base64 too.
const MAX_BODY_BYTES: usize = 16 << 20;
/// All that a reader may send. So small a body takes no room, and so never waits for large ones.
const SMALL_BODY_BYTES: usize = 64 << 10;
/// Of all the larger bodies under way together.
const MAX_HELD_BYTES: usize = 256 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

const ERRORS: [(&str, &str); 8] = [
    ("400", "A parameter or the body is unknown or malformed"),
    ("401", "There is no token, or it is unknown"),
    ("403", "The token's role, tenant or sources do not allow it"),
    ("404", "There is no such thing, or this process has no outbox or no trail"),
    ("409", "The trail, its key or a checkpoint is not as it should be; an operator must look"),
    ("429", "Other reads kept this one waiting for too long"),
    ("503", "The database is unavailable, or too slow"),
    ("default", "Another error, such as a body that is too large or too slow"),
];

/// What a route asks of a token.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Token,
    Read,
    /// It cannot be kept to one tenant.
    ReadAll,
    Operate,
    Ingest,
}

type Route = UtoipaMethodRouter<Arc<Shared>>;

pub(super) struct Gate {
    shared: Arc<Shared>,
    room: Arc<Semaphore>,
}

impl Gate {
    pub(super) fn new(shared: &Arc<Shared>) -> Gate {
        Gate { shared: shared.clone(), room: Semaphore::new(MAX_HELD_BYTES).into() }
    }

    /// Puts the checks before a route, and says so in its part of the document.
    pub(super) fn guard(&self, need: Need, (schemas, mut paths, handler): Route) -> Route {
        let mut names = Vec::new();
        for (path, item) in &mut paths.paths {
            for operation in item.get.iter_mut().chain(&mut item.post) {
                // The part after `/api/v1/`.
                operation.tags = path.split('/').nth(3).map(|part| vec![part.to_owned()]);
                names.extend(need.document(operation));
            }
        }
        let names: Arc<[String]> = names.into();
        let room = self.room.clone();
        let check = move |access: Access, request: Request, next: Next| {
            let (names, room) = (names.clone(), room.clone());
            async move {
                // A stranger's body is never read.
                need.check(&access)?;
                input::check_target(request.uri(), &names)?;
                with_body(room, need.most_bytes(), request, next).await
            }
        };
        let handler = handler.route_layer(from_fn_with_state(self.shared.clone(), check));
        (schemas, paths, handler.layer(DefaultBodyLimit::disable()))
    }
}

impl Need {
    fn check(self, access: &Access) -> Result<(), Problem> {
        match self {
            Need::Token => Ok(()),
            Need::Read => access.reads(),
            Need::ReadAll => access.reads_all().map(drop),
            Need::Operate => access.operates(),
            Need::Ingest => access.ingests(),
        }
    }

    /// The limit on a body, and the same in words.
    fn most_bytes(self) -> (usize, &'static str) {
        match self {
            Need::Token | Need::Read | Need::ReadAll => (SMALL_BODY_BYTES, "64 KiB"),
            Need::Operate | Need::Ingest => (MAX_BODY_BYTES, "16 MiB"),
        }
    }

    /// Adds the roles and the errors, and returns the names of the query's parameters.
    fn document(self, operation: &mut Operation) -> Vec<String> {
        let roles = match self {
            Need::Token => "Any role may ask.",
            Need::Read => {
                "It needs the role `read` or `operate`. A tenant's reader gets only that tenant's events."
            }
            Need::ReadAll => "It needs the role `read` without a tenant, or `operate`.",
            Need::Operate => "It needs the role `operate`.",
            Need::Ingest => "It needs the role `ingest` for the source, or `operate`.",
        };
        let said = operation.description.take().map(|said| said + "\n\n");
        operation.description = Some(said.unwrap_or_default() + roles);
        for (status, meaning) in ERRORS {
            let problem = Content::new(Some(Ref::from_schema_name("Problem")));
            let response =
                ResponseBuilder::new().description(meaning).content(PROBLEM_JSON, problem);
            operation.responses.responses.insert(status.into(), response.into());
        }
        let names = operation.parameters.iter().flatten().filter_map(|parameter| match parameter {
            RefOr::T(parameter) if parameter.parameter_in == ParameterIn::Query => {
                Some(parameter.name.clone())
            }
            _ => None,
        });
        names.collect()
    }
}

/// Runs the handler once the whole body is here.
async fn with_body(
    room: Arc<Semaphore>,
    (most, in_words): (usize, &'static str),
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let too_large =
        || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {in_words}"));
    let announced = body.size_hint().exact();
    if announced > Some(most as u64) {
        return Err(too_large());
    }
    let (mut chunks, mut left) = (body.into_data_stream().fuse(), BODY_DEADLINE);
    let mut whole = Vec::new();
    // Only a chunked body's start tells whether it is small.
    if announced.is_none() {
        read_past(SMALL_BODY_BYTES, &mut chunks, &mut whole, &mut left).await?;
    }
    let unannounced = if whole.len() > SMALL_BODY_BYTES { most } else { whole.len() };
    let size = announced.map_or(unannounced, |size| size as usize);
    let held = match size > SMALL_BODY_BYTES {
        true => room.acquire_many_owned(size as u32).await.ok().map(Turn::of),
        false => None,
    };
    whole.reserve_exact(size.saturating_sub(whole.len()));
    read_past(most, &mut chunks, &mut whole, &mut left).await?;
    if whole.len() > most {
        return Err(too_large());
    }
    let answer = next.run(Request::from_parts(parts, Body::from(whole)));
    match held {
        // Its events stay in memory until their commit, even if the client hangs up.
        Some(held) => Ok(held.run(answer).await?),
        None => Ok(answer.await),
    }
}

/// Reads until the body ends or `whole` is over `size`, and takes the time from what is `left`.
async fn read_past(
    size: usize,
    chunks: &mut Fuse<BodyDataStream>,
    whole: &mut Vec<u8>,
    left: &mut Duration,
) -> Result<(), Problem> {
    let started = Instant::now();
    let read = async {
        while whole.len() <= size
            && let Some(chunk) = chunks.try_next().await?
        {
            whole.extend_from_slice(&chunk);
        }
        Ok::<_, axum::Error>(())
    };
    let read = tokio::time::timeout(*left, read).await.map_err(|_| {
        let detail = format!("the body did not arrive within {BODY_DEADLINE:?}");
        Problem::new(StatusCode::REQUEST_TIMEOUT, detail)
    })?;
    *left = left.saturating_sub(started.elapsed());
    read.map_err(|_| Problem::bad_request("the body was cut off"))
}
