//! Bearer tokens, and who is behind each.

use std::sync::Mutex;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::config::wrong;

/// One `[[http.tokens]]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Token {
    pub(super) name: String,
    role: Role,
    pub(super) secret: SecretString,
    tenant: Option<String>,
    #[serde(default, deserialize_with = "crate::config::some")]
    sources: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Operate,
    Read,
    Ingest,
}

/// Who is asking: a token without its secret.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    /// It goes on record with whatever the caller changes.
    pub(crate) name: String,
    pub(crate) role: Role,
    /// The only tenant that a reader sees.
    pub(crate) tenant: Option<String>,
    /// If not empty, the only sources that an ingest token speaks for.
    pub(crate) sources: Vec<String>,
}

/// Digests are compared, so the time that it takes tells nothing of a secret.
pub(super) type Fingerprint = [u8; 32];

pub(super) struct Tokens {
    pub(super) callers: Vec<(Fingerprint, Caller)>,
    /// The code in the login link, until it is used. It stands for the first token.
    code: Mutex<Option<Fingerprint>>,
}

/// The secrets of the operator's token that is made when the config has none.
pub(super) struct Made {
    pub(super) secret: SecretString,
    /// It signs in to the console once, so the browser's history holds nothing of use.
    pub(super) code: SecretString,
}

impl Token {
    fn check(&self, all: &[Token]) -> Result<(), &'static str> {
        let secret = self.secret.expose_secret();
        if self.name.trim().is_empty()
            || self.name.len() > 200
            || self.name.contains(char::is_control)
        {
            return Err("`name` goes on record, and must be one line of 1 to 200 bytes");
        }
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("`secret` must be printable ASCII, without spaces and not empty");
        }
        if all.iter().filter(|other| other.secret.expose_secret() == secret).count() > 1 {
            return Err("another token has the same `secret`");
        }
        if !self.sources.is_empty() && self.role != Role::Ingest {
            return Err("`sources` is only for the role \"ingest\"");
        }
        match self.tenant.as_deref() {
            Some(_) if self.role != Role::Read => Err("`tenant` is only for the role \"read\""),
            Some("") => Err("`tenant` is empty; leave the key out to read every tenant"),
            _ => Ok(()),
        }
    }
}

impl Tokens {
    pub(super) fn new(tokens: &[Token]) -> Result<(Tokens, Option<Made>)> {
        let mut callers = Vec::new();
        for token @ Token { name, role, secret, tenant, sources } in tokens {
            token
                .check(tokens)
                .map_err(|problem| wrong(format_args!("the token {name:?}: {problem}")))?;
            let (name, tenant, sources) = (name.clone(), tenant.clone(), sources.clone());
            callers.push((
                fingerprint(secret.expose_secret()),
                Caller { name, role: *role, tenant, sources },
            ));
        }
        let mut made = None;
        if tokens.is_empty() {
            let made = made.insert(Made { secret: random()?, code: random()? });
            let operator = Caller {
                name: "operator".into(),
                role: Role::Operate,
                tenant: None,
                sources: Vec::new(),
            };
            callers.push((fingerprint(made.secret.expose_secret()), operator));
        }
        let code = made.as_ref().map(|made| fingerprint(made.code.expose_secret()));
        Ok((Tokens { callers, code: code.into() }, made))
    }

    pub(super) fn caller(&self, secret: &str) -> Option<Caller> {
        self.find(secret).map(|(_, caller)| caller.clone())
    }

    pub(super) fn find(&self, secret: &str) -> Option<&(Fingerprint, Caller)> {
        let given = fingerprint(secret);
        self.callers.iter().find(|(known, _)| *known == given)
    }

    pub(super) fn redeem(&self, code: &str) -> Option<&(Fingerprint, Caller)> {
        self.code.lock().ok()?.take_if(|known| *known == fingerprint(code))?;
        self.callers.first()
    }
}

fn fingerprint(secret: &str) -> Fingerprint {
    Sha256::digest(secret.trim()).into()
}

/// 256 bits that are safe in a URL and in a cookie.
pub(crate) fn random() -> Result<SecretString> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes).into())
}
