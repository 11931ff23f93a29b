//! Webhooks: one signed HTTP POST for each event.

mod client;
mod examine;
mod headers;
mod outcome;
mod remote_trail;
mod signature;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use jiff::Timestamp;
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName};
use reqwest::{Client, Response};
use tokio::sync::Semaphore;
use url::Url;

pub use self::remote_trail::RemoteTrail;
use self::signature::Signer;
use super::{Capacity, Delivery, Destination, Endpoint, Outcome, Received, Traffic};
use crate::Result;
use crate::doctor::Finding;

const MAX_REQUESTS: usize = 32;
const MAX_DRAIN_BYTES: usize = 64 * 1024;
const MAX_DRAIN_TIME: Duration = Duration::from_millis(100);

/// Posts each event to an `http://` or `https://` URL, as a CloudEvent in binary mode.
///
/// It signs as Standard Webhooks with each of the endpoint's `secrets`, and signs
/// in with the URL's user and password or with `options.token`. Only a 2xx answer
/// is a delivery.
///
/// ```
/// use counterfoil::transport::{Endpoint, WebhookDestination};
///
/// let mut endpoint = Endpoint::new("http://localhost:8080/events");
/// endpoint.secrets.push("whsec_c2hhcmVkIHdpdGggdGhlIHJlY2VpdmVy".into());
/// let destination = WebhookDestination::new(&endpoint)?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
pub struct WebhookDestination {
    client: Client,
    url: Url,
    signer: Signer,
    probe: examine::Probe,
    requests: Semaphore,
}

impl WebhookDestination {
    /// Checks the settings and reads the certificates. It does not connect.
    pub fn new(endpoint: &Endpoint) -> Result<WebhookDestination> {
        endpoint.allow_only("a webhook", &["secret", "tls", "options.token", "options.proxy"])?;
        let (client, url) = client::of(endpoint)?;
        Ok(WebhookDestination {
            client,
            url,
            signer: Signer::new(&endpoint.secrets)?,
            probe: examine::Probe::new(endpoint),
            requests: Semaphore::new(MAX_REQUESTS),
        })
    }

    /// Reads the event in a request, for a receiver. It does not check the signature.
    pub fn decode(headers: &[(&str, &str)], body: Bytes) -> Received {
        headers::decode(headers, body)
    }

    async fn post(&self, delivery: &Delivery) -> Outcome {
        // A configured `batch_size` must not multiply the connections.
        let _turn = self.requests.acquire().await;
        let body = delivery.message.data.clone().unwrap_or_default();
        let Some(headers) = self.headers(delivery, &body) else {
            return Outcome::reject(
                "HTTP cannot carry one of its headers, such as one with no name",
            );
        };
        match self.client.post(self.url.clone()).headers(headers).body(body).send().await {
            Ok(response) => {
                let outcome = outcome::of_answer(response.status(), response.headers());
                let _ = tokio::time::timeout(MAX_DRAIN_TIME, drain(response)).await;
                outcome
            }
            Err(error) => outcome::of_failure(error),
        }
    }

    fn headers(&self, delivery: &Delivery, body: &[u8]) -> Option<HeaderMap> {
        let mut headers = HeaderMap::new();
        let mut add = |name: &str, value: &str| {
            headers.try_append(HeaderName::try_from(name).ok()?, value.try_into().ok()?).ok()
        };
        for (name, value) in headers::encode(&delivery.message) {
            add(&name, &value)?;
        }
        // Some servers refuse a POST without a length, even when it has no body.
        add(CONTENT_LENGTH.as_str(), &body.len().to_string())?;
        let (id, timestamp) = (delivery.key(), Timestamp::now().as_second().to_string());
        add("webhook-id", &id)?;
        add("webhook-timestamp", &timestamp)?;
        if let Some(signature) = self.signer.sign(&id, &timestamp, body) {
            add("webhook-signature", &signature)?;
        }
        Some(headers)
    }
}

impl Destination for WebhookDestination {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        join_all(batch.iter().map(|delivery| self.post(delivery))).await
    }

    /// Batches of one, so that a slow request delays no other.
    fn capacity(&self) -> Capacity {
        Capacity { batch_size: 1, batches: MAX_REQUESTS, atomic: false }
    }

    async fn examine(&self, _traffic: &Traffic) -> Vec<Finding> {
        self.probe.examine(&self.url).await
    }
}

/// Shows only the origin: a webhook's path is often its secret.
impl fmt::Debug for WebhookDestination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WebhookDestination").field(&self.url.origin().ascii_serialization()).finish()
    }
}

/// Reads a short body to its end, only so that the connection can be used again.
async fn drain(mut response: Response) {
    let mut read_bytes = 0;
    while read_bytes <= MAX_DRAIN_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        read_bytes += chunk.len();
    }
}
