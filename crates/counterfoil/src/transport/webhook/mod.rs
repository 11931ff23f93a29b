//! Webhooks: one signed HTTP POST for each event or pack.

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
use reqwest::{Client, Response, StatusCode};
use tokio::sync::Semaphore;
use url::Url;

pub use self::remote_trail::RemoteTrail;
use self::signature::Signer;
use super::pack::{Packer, Parcel};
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
    packer: Packer,
    requests: Semaphore,
}

impl WebhookDestination {
    /// Checks the settings and reads the certificates. It does not connect.
    pub fn new(endpoint: &Endpoint) -> Result<WebhookDestination> {
        endpoint.allow_only(
            "a webhook",
            &["secret", "pack", "tls", "options.token", "options.proxy"],
        )?;
        let (client, url) = client::of(endpoint)?;
        Ok(WebhookDestination {
            client,
            url,
            signer: Signer::new(&endpoint.secrets)?,
            probe: examine::Probe::new(endpoint),
            packer: Packer::new(endpoint)?,
            requests: Semaphore::new(MAX_REQUESTS),
        })
    }

    /// Reads the events in a request, for a receiver: one in binary or structured mode, any
    /// number in a batch. It does not check the signature.
    pub fn decode(headers: &[(&str, &str)], body: Bytes) -> Vec<Received> {
        headers::decode(headers, body)
    }

    async fn carry(&self, parcels: Vec<Parcel<'_>>) -> Vec<Outcome> {
        join_all(parcels.into_iter().map(|parcel| self.post(parcel))).await
    }

    async fn post(&self, parcel: Parcel<'_>) -> Outcome {
        // A configured `batch_size` must not multiply the connections.
        let _turn = self.requests.acquire().await;
        let body = parcel.body().cloned().unwrap_or_default();
        let Some(headers) = self.headers(&parcel, &body) else {
            return Outcome::reject(
                "HTTP cannot carry one of its headers, such as one with no name",
            );
        };
        match self.client.post(self.url.clone()).headers(headers).body(body).send().await {
            Ok(response) => {
                if response.status() == StatusCode::PAYLOAD_TOO_LARGE {
                    self.packer.too_large(&parcel);
                }
                let outcome = outcome::of_answer(response.status(), response.headers());
                let _ = tokio::time::timeout(MAX_DRAIN_TIME, drain(response)).await;
                outcome
            }
            Err(error) => outcome::of_failure(error),
        }
    }

    fn headers(&self, parcel: &Parcel<'_>, body: &[u8]) -> Option<HeaderMap> {
        let mut headers = HeaderMap::new();
        let mut add = |name: &str, value: &str| {
            headers.try_append(HeaderName::try_from(name).ok()?, value.try_into().ok()?).ok()
        };
        for (name, value) in headers::encode(parcel) {
            add(&name, &value)?;
        }
        // Some servers refuse a POST without a length, even when it has no body.
        add(CONTENT_LENGTH.as_str(), &body.len().to_string())?;
        let (id, timestamp) = (parcel.key(), Timestamp::now().as_second().to_string());
        add("webhook-id", &id)?;
        add("webhook-timestamp", &timestamp)?;
        if let Some(signature) = self.signer.sign(&id, &timestamp, body) {
            add("webhook-signature", &signature)?;
        }
        Some(headers)
    }
}

impl Destination for WebhookDestination {
    /// A trail answers only after its commit, so an event that it lacks later is lost, not late.
    /// No URL tells whether it leads straight to one, and a resend that was not needed is absorbed.
    fn buffers(&self) -> bool {
        false
    }

    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        self.packer.send(batch, usize::MAX, |_| (), |parcels| self.carry(parcels)).await
    }

    /// Batches of one request, so that a slow request delays no other.
    fn capacity(&self) -> Capacity {
        self.packer.capacity(Capacity { batch_size: 1, batches: MAX_REQUESTS, atomic: false })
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
