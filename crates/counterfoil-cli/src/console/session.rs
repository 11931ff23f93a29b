//! Logging in and out. A session is a signed cookie, so every replica that has its token accepts it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::http::header::{HOST, ORIGIN, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use axum::response::{IntoResponse, Redirect};
use axum_extra::extract::CookieJar;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sha2::Sha256;

use super::params::Params;
use super::{Console, Result, lock, render};
use crate::http::{Access, Caller, random};

const SESSION_SECONDS: i64 = 12 * 3600;
const MAX_ENDED: usize = 10_000;

/// The sessions that were logged out here. A copy of such a cookie is worth nothing.
#[derive(Default)]
pub(super) struct Ended(Mutex<VecDeque<String>>);

/// A cookie that holds.
pub(super) struct Session {
    pub(super) caller: Caller,
    /// When it expires, and a random part.
    id: String,
    key: [u8; 32],
}

#[derive(Deserialize)]
pub(super) struct Login {
    token: SecretString,
}

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    back: &'a str,
    refusal: Option<&'a str>,
}

impl Session {
    pub(super) fn of(console: &Console, headers: &HeaderMap) -> Option<Session> {
        let cookie = cookie(headers, "session")?;
        let (id, signature) = cookie.rsplit_once('.')?;
        let expires: i64 = id.split_once('.')?.0.parse().ok()?;
        if expires < Timestamp::now().as_second()
            || lock(&console.ended.0).iter().any(|ended| ended == id)
        {
            return None;
        }
        let mut sessions = (console.shared.session_keys().iter()).map(|(key, caller)| Session {
            caller: caller.clone(),
            id: id.to_owned(),
            key: *key,
        });
        sessions.find(|session| session.has_signed("session", signature))
    }

    /// What this session's forms carry. Another site can make a browser send the cookie, but cannot read this.
    pub(super) fn csrf(&self) -> String {
        self.sign("form")
    }

    pub(super) fn is_csrf(&self, given: &str) -> bool {
        self.has_signed("form", given)
    }

    fn sign(&self, purpose: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.mac(purpose).finalize().into_bytes())
    }

    fn has_signed(&self, purpose: &str, signature: &str) -> bool {
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature);
        signature.is_ok_and(|signature| self.mac(purpose).verify_slice(&signature).is_ok())
    }

    fn mac(&self, purpose: &str) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.key).expect("HMAC takes a key of any length");
        mac.chain_update(format!("counterfoil console {purpose} {}", self.id))
    }
}

/// The form, as the answer to whoever is not logged in. It leads on to `back`.
pub(super) fn form(back: &str, refusal: Option<&str>) -> Result {
    let page = render(&LoginPage { back, refusal })?;
    Ok((StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], page).into_response())
}

/// The link that `run` prints, or without its code the form.
///
/// A token's secret is no code: addresses are kept in logs, and any site can send a browser to one.
pub(super) async fn link(
    State(console): State<Arc<Console>>,
    (method, headers): (Method, HeaderMap),
    mut params: Params,
) -> Result {
    let back = params.take_back();
    // Whatever only checks the link must not use it up.
    let code = params.get("token").filter(|_| method == Method::GET);
    let started = code.map(|code| start(&console, &headers, console.shared.redeem(code), &back));
    match started.transpose()? {
        Some(Ok(response)) => Ok(response),
        _ if Session::of(&console, &headers).is_some() => Ok(Redirect::to(&back).into_response()),
        Some(Err(refusal)) => form(&back, Some(refusal)),
        None => render(&LoginPage { back: &back, refusal: None }),
    }
}

pub(super) async fn log_in(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    mut params: Params,
    Form(Login { token }): Form<Login>,
) -> Result {
    let back = params.take_back();
    if is_from_elsewhere(&headers) {
        return form(&back, Some("That form was on another site. Log in here."));
    }
    start(&console, &headers, console.shared.sign_in(token.expose_secret()), &back)?
        .or_else(|refusal| form(&back, Some(refusal)))
}

pub(super) async fn log_out(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
) -> impl IntoResponse {
    if let Some(session) = Session::of(&console, &headers) {
        let mut ended = lock(&console.ended.0);
        ended.push_front(session.id);
        ended.truncate(MAX_ENDED);
    }
    (set_cookie(&headers, "session", "", 0), Redirect::to("/login"))
}

/// Starts a session, or says why not.
fn start(
    console: &Console,
    headers: &HeaderMap,
    signer: Option<([u8; 32], Caller)>,
    back: &str,
) -> Result<std::result::Result<axum::response::Response, &'static str>> {
    let Some((key, caller)) = signer else {
        return Ok(Err("That is not one of this server's tokens. A login link works only once."));
    };
    if Access::new(&console.shared, caller.clone()).reads().is_err() {
        return Ok(Err("That token only sends events in. Use one whose role is read or operate."));
    }
    let expires = Timestamp::now().as_second() + SESSION_SECONDS;
    let session = Session { caller, id: format!("{expires}.{}", random()?.expose_secret()), key };
    let value = format!("{}.{}", session.id, session.sign("session"));
    let cookie = set_cookie(headers, "session", &value, SESSION_SECONDS);
    Ok(Ok((cookie, Redirect::to(back)).into_response()))
}

/// The browser says that another origin's page sent the request.
pub(super) fn is_from_elsewhere(headers: &HeaderMap) -> bool {
    !matches!(text(headers, "sec-fetch-site"), "" | "same-origin" | "none")
}

pub(super) fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(CookieJar::from_headers(headers).get(&full_name(headers, name))?.value().to_owned())
}

/// `headers` are the request's, and `value` is safe in a cookie.
pub(super) fn set_cookie(
    headers: &HeaderMap,
    name: &str,
    value: &str,
    seconds: i64,
) -> [(HeaderName, String); 1] {
    let is_https = text(headers, "x-forwarded-proto").starts_with("https")
        || text(headers, "forwarded").replace('"', "").contains("proto=https")
        || text(headers, ORIGIN.as_str()).starts_with("https:");
    let (name, secure) = (full_name(headers, name), if is_https { "; Secure" } else { "" });
    // Lax, so that the link in an alert opens its page.
    [(
        SET_COOKIE,
        format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"),
    )]
}

/// A host's ports share their cookies, and two consoles on one would log each other's users out.
fn full_name(headers: &HeaderMap, name: &str) -> String {
    let port = text(headers, HOST.as_str()).rsplit(':').next().and_then(|port| port.parse().ok());
    port.map_or_else(
        || format!("counterfoil_{name}"),
        |port: u16| format!("counterfoil_{name}_{port}"),
    )
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
