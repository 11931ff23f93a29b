//! A trail in another process, asked over HTTP.

use std::time::Duration;

use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use url::Url;

use super::{client, outcome};
use crate::transport::{Answer, Confirmation, Endpoint, Question};
use crate::{Error, ErrorKind, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Confirms against the trail of a `counterfoil run` that serves HTTP.
///
/// ```
/// use counterfoil::transport::{Endpoint, RemoteTrail};
///
/// let trail = RemoteTrail::new(&Endpoint::new("http://localhost:7171").option("token", "an ingest token"))?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
pub struct RemoteTrail {
    client: Client,
    url: Url,
}

impl RemoteTrail {
    /// Checks the settings and reads the certificates. It does not connect.
    pub fn new(endpoint: &Endpoint) -> Result<RemoteTrail> {
        endpoint.allow_only("a remote trail", &["tls", "options.token", "options.proxy"])?;
        let (client, mut url) = client::of(endpoint)?;
        url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), Question::PATH));
        Ok(RemoteTrail { client, url })
    }
}

impl Confirmation for RemoteTrail {
    async fn confirm(&self, question: &Question) -> Result<Answer> {
        let failed = |problem: &dyn std::fmt::Display| Error::new(ErrorKind::Transport, problem);
        let no_answer = |error| failed(&outcome::describe(error));
        let request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .timeout(TIMEOUT);
        let mut response = request
            .body(serde_json::json!(question).to_string())
            .send()
            .await
            .map_err(no_answer)?;
        match response.status() {
            status if status.is_success() => {}
            status if matches!(status.as_u16(), 401 | 403) => {
                return Err(failed(&format_args!(
                    "the trail answered {status}; check that `token` is an ingest token for this source"
                )));
            }
            status => return Err(failed(&format_args!("the trail answered {status}"))),
        }
        let mut body = Vec::new();
        while body.len() <= MAX_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(no_answer)?
        {
            body.extend(chunk);
        }
        serde_json::from_slice(&body)
            .map_err(|_| failed(&"the answer is not a trail's; check the URL of `confirm`"))
    }
}

impl std::fmt::Debug for RemoteTrail {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RemoteTrail").field(&self.url.origin().ascii_serialization()).finish()
    }
}
