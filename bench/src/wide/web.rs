//! The HTTP API and the console, served by the process that relays.

use std::time::Duration;

use anyhow::{Result, ensure};
use counterfoil_testkit::{Process, free_port};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder};
use serde_json::json;

use super::shape::Shape;
use super::site::Site;
use super::staging::{self, TYPES};
use super::stopwatch::Stopwatch;

const BATCH: usize = 100;
const SENDERS: usize = 16;

struct Server {
    process: Process,
    client: Client,
    address: String,
    token: String,
}

pub(super) async fn operate(
    site: &Site,
    watch: &mut Stopwatch,
    id: &str,
    entity: &str,
) -> Result<()> {
    let (server, events) = (Server::start(site).await?, site.events);
    // Each has the name of the row, and what follows it in the request.
    let api = [
        ("/metrics", String::new()),
        ("/api/v1/status", String::new()),
        ("/api/v1/outbox/list", String::new()),
        ("/api/v1/outbox/events/", id.into()),
        ("/api/v1/trail/search", format!("?entity={entity}&limit=1")),
        ("/api/v1/trail/prove", format!("?id={id}")),
        ("/api/v1/trail/holes", String::new()),
    ];
    for (path, rest) in api {
        watch.look(&format!("HTTP: {path}"), || server.get(path, &rest)).await?;
    }
    let export = server.get("/api/v1/trail/export", "?format=jsonl");
    ensure!(watch.bulk("HTTP: trail export", events, export).await?.lines().count() == events);
    ingest(site, &server, watch).await?;

    let console = [
        ("/", String::new()),
        ("/deliveries", String::new()),
        ("/event", format!("?id={id}")),
        ("/trail", String::new()),
        ("/trail/entity", format!("?entity={entity}")),
        ("/trail/records/", (events / 2).to_string()),
        ("/integrity", String::new()),
    ];
    for (path, rest) in console {
        watch.look(&format!("console: {path}"), || server.get(path, &rest)).await?;
    }
    server.stop().await?;

    // The console has begun to verify the trail, so this needs a server of its own.
    let server = Server::start(site).await?;
    let order = json!({ "filter": { "type": "order.2" } }).to_string();
    let replay = server.post("/api/v1/outbox/replay", "application/json", order);
    watch
        .bulk("HTTP: outbox replay", events / TYPES * site.case.shape.destinations(), replay)
        .await?;
    server.stop().await
}

async fn ingest(site: &Site, server: &Server, watch: &mut Stopwatch) -> Result<()> {
    let (shape, data) = (site.case.shape, staging::data(site.case.shape));
    let event = |kind: &str, n: usize| {
        let entity = n % shape.entities();
        format!(
            r#"{{"specversion":"1.0","id":"{kind}-{n}","source":"remote","type":"order.sent","subject":"order/{entity}","data":{data}}}"#
        )
    };
    let singles = site.events.div_ceil(if shape == Shape::FarDatabase { 100 } else { 20 });
    let singles: Vec<_> = (0..singles).map(|n| event("single", n)).collect();
    let batched: Vec<_> = (0..site.events / 3).map(|n| event("batched", n)).collect();
    let batches = batched.chunks(BATCH).map(|batch| format!("[{}]", batch.join(","))).collect();
    for (operation, events, media_type, bodies, senders) in [
        (
            "HTTP: ingest, one by one",
            singles.len(),
            "application/cloudevents+json",
            singles,
            SENDERS,
        ),
        (
            "HTTP: ingest, in batches",
            batched.len(),
            "application/cloudevents-batch+json",
            batches,
            2,
        ),
    ] {
        let post = |body| server.post("/api/v1/trail/events", media_type, body);
        let posts = stream::iter(bodies).map(post).buffer_unordered(senders);
        watch.bulk(operation, events, posts.try_collect::<Vec<_>>()).await?;
    }
    Ok(())
}

impl Server {
    async fn start(site: &Site) -> Result<Server> {
        let (address, token) =
            (format!("127.0.0.1:{}", free_port()?), uuid::Uuid::now_v7().to_string());
        let http = format!(
            "[http]\nlisten = '{address}'\n[[http.tokens]]\nname = 'bench'\nrole = 'operate'\nsecret = '{token}'\n"
        );
        let config =
            site.folder.write("serving.toml", std::fs::read_to_string(&site.config)? + &http)?;
        let mut process = Process::spawn(crate::rig::command(&config, &["run"])?.into_std())?;
        process.wait_for_log("running").await?;
        // The client wants a provider even for plain HTTP. Only the first call installs it.
        #[allow(deprecated, reason = "it encrypts nothing")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none());
        let client = client.timeout(Duration::from_secs(120)).build()?;
        Ok(Server { process, client, address, token })
    }

    async fn get(&self, path: &str, rest: &str) -> Result<String> {
        self.send(self.client.get(format!("http://{}{path}{rest}", self.address))).await
    }

    async fn post(&self, path: &str, media_type: &str, body: String) -> Result<String> {
        let request = self.client.post(format!("http://{}{path}", self.address));
        self.send(request.header(CONTENT_TYPE, media_type).body(body)).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<String> {
        let response = request.bearer_auth(&self.token).send().await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "{status}: {text:.300}");
        Ok(text)
    }

    async fn stop(mut self) -> Result<()> {
        drop(self.client);
        self.process.terminate().await.map(drop)
    }
}
