//! What is around every private page: who is asking, the check of their forms, and failures as pages.

use std::sync::Arc;
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::params::Params;
use super::session::{self, Session};
use super::{Console, Result, failure};
use crate::http::{Access, Problem};

pub(super) const MAX_FORM_BYTES: usize = 16 << 10;
/// Shorter than the script's own, which could only say that the server is gone.
const LIVE_DEADLINE: Duration = Duration::from_secs(7);
const TOO_LATE: &str = "there was no result within 7 s; other reads are ahead of this one, or the database is slow or silent";

#[derive(Clone)]
pub(super) struct Frame {
    pub(super) access: Access,
    pub(super) operates: bool,
    /// It is not one tenant's reader.
    pub(super) sees_all: bool,
    pub(super) has_outbox: bool,
    pub(super) has_trail: bool,
    /// Empty for a bearer token, which no browser sends by itself.
    pub(super) csrf: String,
    /// The page's path and query.
    pub(super) here: String,
    /// What the last action did.
    pub(super) done: Option<String>,
}

impl Frame {
    pub(super) fn name(&self) -> &str {
        &self.access.caller().name
    }

    pub(super) fn role(&self) -> String {
        match &self.access.caller().tenant {
            Some(tenant) => format!("reads {tenant}"),
            None if self.operates => "may operate".to_owned(),
            None => "reads only".to_owned(),
        }
    }

    /// The tab that the page is under.
    pub(super) fn is_under(&self, tab: &str) -> bool {
        tab == match self.here.split(['/', '?']).nth(1) {
            Some("") => "Overview",
            Some("trail") => "Trail",
            Some("integrity") => "Integrity",
            Some("find") => "",
            _ => "Deliveries",
        }
    }
}

/// Goes back to a page, which then tells what was done. In the address, anybody's link could put words there.
pub(super) fn done(headers: &HeaderMap, back: &str, words: &str) -> Response {
    let cookie = session::set_cookie(headers, "done", &BASE64_URL_SAFE_NO_PAD.encode(words), 30);
    (cookie, Redirect::to(back)).into_response()
}

pub(super) async fn guard(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Result {
    let (mut parts, body) = request.into_parts();
    let (headers, is_look) = (parts.headers.clone(), parts.method.is_safe());
    let here = parts.uri.path_and_query().map_or("/", |here| here.as_str()).to_owned();
    let bearer = Access::from_request_parts(&mut parts, &console.shared).await.ok();
    let session = Session::of(&console, &headers).filter(|_| bearer.is_none());
    let by_cookie = |session: &Session| Access::new(&console.shared, session.caller.clone());
    let Some(access) = bearer.or(session.as_ref().map(by_cookie)) else {
        let refusal = (!is_look).then_some("You are not logged in, so nothing was changed.");
        return session::form(if is_look { &here } else { "/" }, refusal);
    };
    if let Err(problem) = access.reads() {
        return failure::page(None, problem, false);
    }

    let is_refresh = headers.contains_key("counterfoil-refresh");
    let done = session::cookie(&headers, "done").filter(|_| is_look && !is_refresh);
    let frame = Frame {
        operates: access.operates().is_ok(),
        sees_all: access.reads_all().is_ok(),
        has_outbox: console.shared.databases.outbox.is_some(),
        has_trail: console.shared.databases.trail.is_some(),
        csrf: session.as_ref().map(Session::csrf).unwrap_or_default(),
        done: done
            .and_then(|done| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(done).ok()?).ok()),
        access,
        here,
    };
    parts.extensions.insert(frame.clone());
    let answer = async {
        let form = to_bytes(body, MAX_FORM_BYTES).await.map_err(|_| {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the form is over 16 KiB, or was cut off")
        })?;
        if let Some(session) = session.as_ref().filter(|_| !is_look) {
            let is_ours = Params::read(&form).get("csrf").is_some_and(|csrf| session.is_csrf(csrf));
            if !is_ours || session::is_from_elsewhere(&headers) {
                return Err(Problem::forbidden(
                    "the form is from another site or an earlier login, so nothing was changed; load the page again",
                ));
            }
        }
        let answer = next.run(Request::from_parts(parts, form.into()));
        failure::of(match is_refresh || frame.here == "/" {
            true => tokio::time::timeout(LIVE_DEADLINE, answer)
                .await
                .map_err(|_| Problem::new(StatusCode::GATEWAY_TIMEOUT, TOO_LATE))?,
            false => answer.await,
        })
        .await
    };
    let response = answer.await.or_else(|problem| failure::page(Some(&frame), problem, is_look))?;
    let is_told = frame.done.is_some() && !response.status().is_redirection();
    Ok((is_told.then(|| session::set_cookie(&headers, "done", "", 0)), response).into_response())
}
