//! Bearer tokens, and what each may do.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sha2::{Digest, Sha256};

/// One `[[http.tokens]]`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Token {
    pub(super) name: String,
    role: Role,
    secret: SecretString,
    /// If given, the only sources that an ingest token speaks for.
    #[serde(default, deserialize_with = "crate::config::some")]
    sources: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Role {
    Operate,
    Read,
    Ingest,
}

impl Token {
    pub(super) fn check(&self, all: &[Token]) -> Result<(), &'static str> {
        let secret = self.secret.expose_secret();
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("`secret` must be printable ASCII, without spaces and not empty");
        }
        if all.iter().filter(|other| other.secret.expose_secret() == secret).count() > 1 {
            return Err("another token has the same `secret`");
        }
        if !self.sources.is_empty() && self.role != Role::Ingest {
            return Err("`sources` is only for the role \"ingest\"");
        }
        Ok(())
    }

    pub(super) fn may_confirm(&self) -> bool {
        self.role != Role::Read
    }

    pub(super) fn speaks_for(&self, source: &str) -> bool {
        self.sources.is_empty() || self.sources.iter().any(|allowed| allowed == source)
    }
}

/// The token that a request carries.
pub(super) fn of<'a>(tokens: &'a [Token], headers: &HeaderMap) -> Option<&'a Token> {
    let (scheme, secret) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    // Digests are compared, so the time that it takes tells nothing of a secret.
    let given = Sha256::digest(secret.trim());
    let token = tokens.iter().find(|token| Sha256::digest(token.secret.expose_secret()) == given);
    token.filter(|_| scheme.eq_ignore_ascii_case("bearer"))
}
