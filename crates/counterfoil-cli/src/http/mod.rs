//! The HTTP server, through which a relay elsewhere asks this trail what it lacks.

mod tokens;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use counterfoil::ErrorKind;
use counterfoil::trail::Trail;
use counterfoil::transport::{Confirmation, Question};
use serde::Deserialize;
use tokens::Token;
use tokio::net::TcpListener;

use crate::config::wrong;

const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

/// The config's `[http]`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    listen: Option<String>,
    #[serde(default)]
    tokens: Vec<Token>,
}

pub(crate) struct Server {
    listener: TcpListener,
    routes: Router,
}

struct Shared {
    tokens: Vec<Token>,
    trail: Option<Trail>,
}

/// An error as RFC 9457 has it.
struct Problem(StatusCode, String);

impl Server {
    /// Checks the settings and takes the port, so that neither can fail later.
    pub(crate) async fn bind(
        Settings { listen, tokens }: Settings,
        trail: Option<Trail>,
    ) -> Result<Server> {
        for token in &tokens {
            token
                .check(&tokens)
                .map_err(|problem| wrong(format_args!("the token {:?}: {problem}", token.name)))?;
        }
        let listen = listen
            .as_deref()
            .unwrap_or("127.0.0.1:7171")
            .trim()
            .replace("localhost:", "127.0.0.1:");
        let address: SocketAddr = listen.parse().map_err(|_| {
            wrong("`http.listen` must be an address and a port, such as \"127.0.0.1:7171\"")
        })?;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!(address = %listener.local_addr()?, "serving HTTP");
        let routes = Router::new()
            .route(Question::PATH, post(confirm))
            .fallback(async || {
                Problem(StatusCode::NOT_FOUND, "there is nothing at this path".into())
            })
            .with_state(Arc::new(Shared { tokens, trail }));
        Ok(Server { listener, routes })
    }

    /// Serves until it is dropped. A relay asks again whatever that cuts off.
    pub(crate) async fn serve(self) {
        let _ = axum::serve(self.listener, self.routes).await;
    }
}

async fn confirm(State(shared): State<Arc<Shared>>, request: Request) -> Result<Response, Problem> {
    let problem = |status, detail: &str| Problem(status, detail.to_owned());
    // A stranger's body is never read.
    let token = tokens::of(&shared.tokens, request.headers());
    let token = token.ok_or_else(|| {
        problem(StatusCode::UNAUTHORIZED, "send a token as `Authorization: Bearer …`")
    })?;
    if !token.may_confirm() {
        return Err(problem(StatusCode::FORBIDDEN, "this needs a token with the role \"ingest\""));
    }
    let trail = shared
        .trail
        .as_ref()
        .ok_or_else(|| problem(StatusCode::NOT_FOUND, "this process has no trail"))?;
    let body =
        tokio::time::timeout(BODY_DEADLINE, to_bytes(request.into_body(), MAX_BODY_BYTES)).await;
    let body = body
        .map_err(|_| problem(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 30 s"))?;
    let body = body.map_err(|_| {
        problem(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 8 MiB, or was cut off")
    })?;
    let question: Question = serde_json::from_slice(&body).map_err(|_| {
        problem(
            StatusCode::BAD_REQUEST,
            r#"expected {"source": "…", "events": [["id", "digest"], …]}"#,
        )
    })?;
    if !token.speaks_for(&question.source) {
        return Err(problem(StatusCode::FORBIDDEN, "this token does not speak for that source"));
    }
    match trail.confirm(&question).await {
        Ok(answer) => {
            Ok(([(CONTENT_TYPE, "application/json")], serde_json::json!(answer).to_string())
                .into_response())
        }
        Err(error) if error.kind() == ErrorKind::Invalid => {
            Err(Problem(StatusCode::BAD_REQUEST, error.to_string()))
        }
        Err(error) => {
            tracing::debug!(%error, "cannot answer a relay");
            Err(problem(StatusCode::SERVICE_UNAVAILABLE, "the trail's database is unavailable"))
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Problem(status, detail) = self;
        let body = serde_json::json!({ "status": status.as_u16(), "title": status.canonical_reason(), "detail": detail });
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, [(CONTENT_TYPE, "application/problem+json")], body.to_string())
            .into_response()
    }
}
