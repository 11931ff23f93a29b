//! The HTTP server: its settings, what its handlers share, and where their routes meet.

mod access;
mod api;
mod connections;
mod examine;
mod health;
mod intake;
mod metrics;
mod problem;
mod readings;
mod rules;
mod tokens;
mod turns;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

pub(crate) use access::{Access, Format, Intent, Standing};
use anyhow::{Context, Result};
use axum::{Router, middleware};
use counterfoil::relay::Meter;
use counterfoil::trail::Trail;
use intake::Intake;
pub(crate) use problem::Problem;
use readings::Readings;
use secrecy::ExposeSecret;
use serde::Deserialize;
pub(crate) use tokens::{Caller, Role, random};
use tokens::{Fingerprint, Made, Token, Tokens};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use turns::Turns;

use crate::config::{Config, Databases, wrong};
use crate::{console, output};

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7171";

/// The config's `[http]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    listen: Option<String>,
    #[serde(default)]
    tokens: Vec<Token>,
}

/// The state of every route. What is shown to a caller comes through an [`Access`], never from here.
pub(crate) struct Shared {
    pub(crate) config: Arc<Config>,
    pub(crate) databases: Databases,
    pub(crate) readings: Readings,
    meter: Meter,
    tokens: Tokens,
    intake: Option<Intake>,
    turns: Turns,
    verifying: Mutex<()>,
}

pub(crate) struct Server {
    listener: TcpListener,
    shared: Arc<Shared>,
    made: Option<Made>,
}

fn routes(shared: &Arc<Shared>) -> Router {
    Router::new()
        .route("/metrics", metrics::route())
        .merge(api::routes(shared))
        .merge(health::routes())
        .merge(console::routes(shared))
        .fallback(console::not_found)
        .layer(middleware::from_fn(rules::apply))
        .with_state(shared.clone())
}

impl Shared {
    /// Who signs in with a token's secret.
    pub(crate) fn sign_in(&self, secret: &str) -> Option<(Fingerprint, Caller)> {
        self.tokens.find(secret).cloned()
    }

    /// Who signs in with the code in the login link, which works once.
    pub(crate) fn redeem(&self, code: &str) -> Option<(Fingerprint, Caller)> {
        self.tokens.redeem(code).cloned()
    }

    /// A key for each token, the same on every replica. A session that it signs ends with the token.
    pub(crate) fn session_keys(&self) -> &[(Fingerprint, Caller)] {
        &self.tokens.callers
    }
}

fn address(listen: Option<&str>) -> Result<SocketAddr> {
    let listen = listen.unwrap_or(DEFAULT_ADDRESS).trim().replace("localhost:", "127.0.0.1:");
    listen.parse().map_err(|_| {
        wrong(format_args!(
            "`http.listen` must be an address and a port, such as {DEFAULT_ADDRESS:?}"
        ))
    })
}

impl Server {
    /// Checks the settings and takes the port, so that neither can fail later. `listen` goes before the config's.
    pub(crate) async fn bind(
        config: &Arc<Config>,
        databases: &Databases,
        meter: Meter,
        listen: Option<&str>,
    ) -> Result<Server> {
        let settings = config.http.as_ref();
        let (tokens, made) = Tokens::new(settings.map_or(&[], |settings| &settings.tokens))?;
        let listen = listen.or(settings.and_then(|settings| settings.listen.as_deref()));
        let address = address(listen)?;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!(address = %listener.local_addr()?, "serving HTTP");
        let shared = Shared {
            config: config.clone(),
            databases: databases.clone(),
            readings: Readings::start(config, databases),
            meter,
            tokens,
            intake: databases.trail.as_ref().map(|database| Intake::start(Trail::new(database))),
            turns: Turns::new(),
            verifying: Mutex::default(),
        };
        Ok(Server { listener, shared: shared.into(), made })
    }

    /// Prints the login link and the token, if one was made. They never go through the log.
    pub(crate) fn welcome(&self, json: bool) -> Result<()> {
        let Some(Made { secret, code }) = &self.made else { return Ok(()) };
        let mut address = self.listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let login = format!("http://{address}/login?token={}", code.expose_secret());
        let token = secret.expose_secret();
        if json {
            return output::json(&serde_json::json!({ "login": login, "token": token }));
        }
        output::line(format_args!(
            "Open the console (this link works once): {login}\nAn operator's token, until this process ends: {token}"
        ))
    }

    /// Serves until `stop`, and then lets the requests under way end.
    pub(crate) async fn serve(self, stop: CancellationToken) {
        connections::serve(self.listener, routes(&self.shared), stop).await;
    }
}
