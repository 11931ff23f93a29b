//! Ed25519 keys for C2SP signed notes, in the text forms that Go's `sumdb/note` reads.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use sha2::{Digest, Sha256};

use super::random;
use crate::{Error, Result};

/// The signature type that a key's bytes start with.
const ALGORITHM: u8 = 1;

/// The public half of a key: `NAME+ID+BASE64`. Its name is the origin of the checkpoints that it signs.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct VerifierKey {
    name: String,
    public: Vec<u8>,
}

/// What signs a trail's checkpoints: one private key, or during a rotation several, newest first.
///
/// As text it has a line `PRIVATE+KEY+NAME+ID+BASE64` for each.
#[derive(Clone, Debug)]
pub struct SigningKey(Vec<(VerifierKey, SecretSlice<u8>)>);

impl VerifierKey {
    /// The name of the trail that it signs.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn id(&self) -> [u8; 4] {
        let hash = Sha256::new().chain_update(&self.name).chain_update([b'\n', ALGORITHM]);
        let hash = hash.chain_update(&self.public).finalize();
        [hash[0], hash[1], hash[2], hash[3]]
    }

    pub(super) fn verifies(&self, text: &str, signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.public).verify(text.as_bytes(), signature).is_ok()
    }

    /// Both halves of a key are spelled alike, each with its own `bytes`.
    fn spell(&self, bytes: &[u8]) -> String {
        let bytes = BASE64_STANDARD.encode([&[ALGORITHM], bytes].concat());
        format!("{}+{:08x}+{bytes}", self.name, u32::from_be_bytes(self.id()))
    }
}

/// The name and the bytes. The caller checks the rest by spelling the key again.
fn split(text: &str) -> Option<(&str, Vec<u8>)> {
    let (name, rest) = text.split_once('+')?;
    let bytes = BASE64_STANDARD.decode(rest.split_once('+')?.1).ok()?;
    (is_name(name) && bytes.len() == 33).then(|| (name, bytes[1..].to_vec()))
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control())
}

impl FromStr for VerifierKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<VerifierKey> {
        let text = text.trim();
        let key = split(text).map(|(name, public)| VerifierKey { name: name.into(), public });
        // The text is not repeated, because it may be a private key.
        key.filter(|key| key.to_string() == text).ok_or_else(|| {
            Error::invalid(
                "that is not a verifier key; `counterfoil trail key` prints one, as NAME+ID+BASE64",
            )
        })
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spell(&self.public))
    }
}

impl SigningKey {
    /// What each private key starts with.
    pub const PREFIX: &str = "PRIVATE+KEY+";

    /// A new key. `name`, such as `example.com/audit`, names the trail in its checkpoints; the default is random.
    pub fn generate(name: Option<&str>) -> Result<SigningKey> {
        let unique = format!("counterfoil/{:012x}", fastrand::u64(..1 << 48));
        let name = name.unwrap_or(&unique);
        let key = from_seed(name, random(32)?).filter(|_| is_name(name)).ok_or_else(|| {
            Error::invalid("a key's name must have no space and no plus, such as example.com/audit")
        })?;
        Ok(SigningKey(vec![key]))
    }

    /// These keys, and before them a new one of the same name.
    pub(super) fn rotated(&self) -> Result<SigningKey> {
        Ok(SigningKey([SigningKey::generate(Some(self.name()))?.0, self.0.clone()].concat()))
    }

    /// Only the newest key.
    pub(super) fn newest(&self) -> SigningKey {
        SigningKey(self.0[..1].to_vec())
    }

    /// The public halves, newest first.
    pub fn verifier_keys(&self) -> Vec<VerifierKey> {
        self.0.iter().map(|(key, _)| key.clone()).collect()
    }

    /// The text of a key file.
    pub fn to_text(&self) -> SecretString {
        let line = |(key, seed): &(VerifierKey, SecretSlice<u8>)| {
            format!("{}{}\n", SigningKey::PREFIX, key.spell(seed.expose_secret()))
        };
        self.0.iter().map(line).collect::<String>().into()
    }

    pub(super) fn name(&self) -> &str {
        self.0[0].0.name()
    }

    /// Each key's id, followed by its signature.
    pub(super) fn sign(&self, text: &str) -> impl Iterator<Item = Vec<u8>> {
        self.0.iter().map(move |(key, seed)| {
            let pair = Ed25519KeyPair::from_seed_unchecked(seed.expose_secret());
            let pair = pair.expect("the public half was made from this seed");
            [&key.id(), pair.sign(text.as_bytes()).as_ref()].concat()
        })
    }
}

fn from_seed(name: &str, seed: Vec<u8>) -> Option<(VerifierKey, SecretSlice<u8>)> {
    let public = Ed25519KeyPair::from_seed_unchecked(&seed).ok()?.public_key().as_ref().to_vec();
    Some((VerifierKey { name: name.into(), public }, seed.into()))
}

impl FromStr for SigningKey {
    type Err = Error;

    /// Verifier keys among the private ones are passed over.
    fn from_str(text: &str) -> Result<SigningKey> {
        let words = text.split_whitespace().filter(|word| word.parse::<VerifierKey>().is_err());
        let keys = words.map(|word| {
            let word = word.strip_prefix(SigningKey::PREFIX)?;
            let (name, seed) = split(word)?;
            from_seed(name, seed).filter(|(key, seed)| key.spell(seed.expose_secret()) == word)
        });
        let keys: Vec<_> = keys.collect::<Option<_>>().unwrap_or_default();
        match keys.first() {
            None => Err(Error::config(
                "that is not a signing key; `counterfoil trail key --generate` makes one",
            )),
            Some((first, _)) if keys.iter().any(|(key, _)| key.name != first.name) => {
                Err(Error::config(
                    "the keys of one trail must have one name; give it to `counterfoil trail key --generate` with --name",
                ))
            }
            Some(_) => Ok(SigningKey(keys)),
        }
    }
}
