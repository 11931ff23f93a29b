//! Standard Webhooks signatures.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;

use crate::{Error, Result};

/// The least that the standard allows.
const MIN_KEY_BYTES: usize = 24;

/// Signs with every secret, so that a receiver may know any one of them.
pub(super) struct Signer(Vec<Hmac<Sha256>>);

impl Signer {
    pub(super) fn new(secrets: &[SecretString]) -> Result<Signer> {
        let keys = secrets.iter().map(|secret| {
            let key = secret.expose_secret().trim().strip_prefix("whsec_")?;
            let key = BASE64_STANDARD.decode(key).ok().filter(|key| key.len() >= MIN_KEY_BYTES)?;
            Hmac::new_from_slice(&key).ok()
        });
        keys.collect::<Option<_>>().map(Signer).ok_or_else(|| {
            Error::config(
                "`secret` must be whsec_ followed by at least 24 bytes in base64; \
                 make one with: echo whsec_$(openssl rand -base64 32)",
            )
        })
    }

    /// The value of `webhook-signature`, or nothing if there is no secret.
    pub(super) fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> Option<String> {
        let signatures = self.0.iter().cloned().map(|mut mac| {
            for part in [id.as_bytes(), b".", timestamp.as_bytes(), b".", body] {
                mac.update(part);
            }
            format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
        });
        signatures.reduce(|all, next| format!("{all} {next}"))
    }
}
