//! The HTTP API, as its clients meet it.

mod console;
mod ingest;
mod limits;
mod operating;
mod reading;
mod roles;
mod sizes;
mod tenants;

use counterfoil_testkit::{Process, free_port};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;

use crate::support::*;

/// A running process that has a token of each kind. Each secret is its token's name and `-secret`.
struct Api {
    site: Site,
    process: Process,
    port: u16,
    client: Client,
}

#[derive(Debug)]
struct Reply {
    status: u16,
    media_type: String,
    text: String,
}

const TOKENS: [(&str, &str); 5] = [
    ("ops", "role = 'operate'"),
    ("auditor", "role = 'read'"),
    ("acme", "role = 'read'\ntenant = 'acme'"),
    ("any", "role = 'ingest'"),
    ("tasks", "role = 'ingest'\nsources = ['tasks']"),
];

fn client() -> Client {
    #[allow(deprecated, reason = "no test here uses TLS, but the client wants a provider")]
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.install_default();
    Client::builder().no_proxy().pool_max_idle_per_host(0).tls_certs_only([]).build().unwrap()
}

impl Api {
    async fn start(config: &str) -> Api {
        let port = free_port().unwrap();
        let tokens = TOKENS.map(|(name, role)| {
            format!("[[http.tokens]]\nname = '{name}'\nsecret = '{name}-secret'\n{role}\n")
        });
        let config = format!("{config}\n[http]\nlisten = '127.0.0.1:{port}'\n{}", tokens.concat());
        let site = Site::with(&config).env("COUNTERFOIL_LOG", "trace");
        Api { process: site.start().await, site, port, client: client() }
    }

    /// With a trail that its own outbox feeds.
    async fn whole(database: &str) -> Api {
        Api::start(&format!("source = 'tasks'\n{}", relay_config(database, "trail:"))).await
    }

    /// Stages events, and waits until the trail has `size` records.
    async fn fill(&self, events: impl IntoIterator<Item = Value>, size: u64) {
        self.site.stage(events).await;
        self.until("/trail/size", size).await;
    }

    /// Waits until the status has `value` at a JSON pointer.
    async fn until(&self, pointer: &str, value: u64) {
        let is_so =
            async || self.get("ops", "status").await.json().pointer(pointer) == Some(&value.into());
        counterfoil_testkit::eventually(&format!("{pointer} to be {value}"), is_so).await;
    }

    /// A `path` that starts with no slash is below `/api/v1`. An empty `token` is none.
    fn request(&self, method: Method, token: &str, path: &str) -> RequestBuilder {
        let base = if path.starts_with('/') { "" } else { "/api/v1/" };
        let request =
            self.client.request(method, format!("http://127.0.0.1:{}{base}{path}", self.port));
        if token.is_empty() { request } else { request.bearer_auth(format!("{token}-secret")) }
    }

    async fn get(&self, token: &str, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, token, path)).await
    }

    async fn post(&self, token: &str, path: &str, body: impl ToString) -> Reply {
        Reply::to(self.request(Method::POST, token, path).body(body.to_string())).await
    }
}

impl Reply {
    async fn to(request: RequestBuilder) -> Reply {
        let response = request.send().await.unwrap();
        let media_type =
            response.headers().get("content-type").map(|value| value.to_str().unwrap());
        let (status, media_type) =
            (response.status().as_u16(), media_type.unwrap_or_default().to_owned());
        Reply { status, media_type, text: response.text().await.unwrap() }
    }

    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.status, 200, "{self:?}");
        self.text
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// One field of each item in a list.
    #[track_caller]
    fn column(self, field: &str) -> Value {
        column(self.json()["items"].as_array().unwrap(), field)
    }

    /// It must be a problem whose detail has all of `words`.
    #[track_caller]
    fn refused(&self, status: u16, words: &[&str]) {
        assert_eq!(
            (self.status, &*self.media_type),
            (status, "application/problem+json"),
            "{self:?}"
        );
        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert_eq!(problem["status"], status);
        assert_mentions(problem["detail"].as_str().unwrap(), words);
    }
}
