//! Errors as RFC 9457 has them.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use counterfoil::{Error, ErrorKind};
use serde::Serialize;
use utoipa::ToSchema;

pub(super) const PROBLEM_JSON: &str = "application/problem+json";

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) status: StatusCode,
    /// The cause and the fix, in words.
    pub(crate) detail: String,
}

/// What went wrong.
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub(super) struct Written {
    /// The HTTP status.
    status: u16,
    /// The name of that status.
    title: &'static str,
    /// The cause and the fix, in words.
    detail: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl Display) -> Problem {
        Problem { status, detail: detail.to_string() }
    }

    pub(crate) fn bad_request(detail: impl Display) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn forbidden(detail: impl Display) -> Problem {
        Problem::new(StatusCode::FORBIDDEN, detail)
    }

    pub(crate) fn unavailable(detail: impl Display) -> Problem {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub(crate) fn not_found(detail: impl Display) -> Problem {
        Problem::new(StatusCode::NOT_FOUND, detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        anyhow::Error::from(error).into()
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Problem {
        (&error).into()
    }
}

impl From<&anyhow::Error> for Problem {
    fn from(error: &anyhow::Error) -> Problem {
        let status = match error.downcast_ref::<Error>().map(Error::kind) {
            Some(ErrorKind::Invalid) => StatusCode::BAD_REQUEST,
            Some(ErrorKind::NotFound) => StatusCode::NOT_FOUND,
            // The request is sound, and asking again will not help until an operator has acted.
            Some(ErrorKind::Conflict | ErrorKind::Config | ErrorKind::Damaged) => {
                StatusCode::CONFLICT
            }
            Some(ErrorKind::Database | ErrorKind::Schema | ErrorKind::Transport) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Problem::new(status, crate::describe(error))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Problem { status, detail } = self;
        let body = Written {
            status: status.as_u16(),
            title: status.canonical_reason().unwrap_or_default(),
            detail,
        };
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, [(CONTENT_TYPE, PROBLEM_JSON)], Json(body)).into_response()
    }
}
