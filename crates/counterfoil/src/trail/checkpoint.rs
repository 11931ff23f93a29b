//! Checkpoints: the size and the root of the tree, as a C2SP signed note.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::tree::{self, Hash, Tree};
use super::{SigningKey, Trail, VerifierKey, damaged};
use crate::store::Session;
use crate::{Error, Result};

/// The bookmark that holds the latest checkpoint, with the time of its signing.
pub(super) const BOOKMARK: &str = "checkpoint";
const SIGNATURE: &str = "\u{2014} ";
const MAX_SIGNATURES: usize = 100;

/// A signed statement of what the trail's first records are. Keep a copy outside the database.
///
/// It parses from its note and displays as it. Parsing checks no signature: see [`Checkpoint::verify`].
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Checkpoint {
    origin: String,
    size: u64,
    #[serde(serialize_with = "crate::event::as_base64")]
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    root: Hash,
    note: String,
    /// The part of the note that is signed.
    #[serde(skip)]
    text: String,
    /// Each with the name of its key, and the key's id at its start.
    #[serde(skip)]
    signatures: Vec<(String, Vec<u8>)>,
}

impl Checkpoint {
    pub(super) fn sign(key: &SigningKey, tree: &Tree) -> Checkpoint {
        let (origin, size, root) = (key.name().to_owned(), tree.size(), tree.root());
        let text = format!("{origin}\n{size}\n{}\n", tree::encode(&root));
        let signatures: Vec<_> = key.sign(&text).map(|bytes| (origin.clone(), bytes)).collect();
        let lines = signatures
            .iter()
            .map(|(name, bytes)| format!("{SIGNATURE}{name} {}\n", BASE64_STANDARD.encode(bytes)));
        let note = format!("{text}\n{}", String::from_iter(lines));
        Checkpoint { origin, size, root, note, text, signatures }
    }

    /// The name of the trail.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// How many records it covers.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The hash of the tree of those records.
    pub fn root(&self) -> [u8; 32] {
        self.root
    }

    /// Checks that one of `keys` signed it. Other keys' signatures are passed over.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Damaged`](crate::ErrorKind::Damaged) if none did, or a signature in the name of one is false.
    pub fn verify(&self, keys: &[VerifierKey]) -> Result<()> {
        let fault = match self.signed_by(keys) {
            Some(true) => return Ok(()),
            Some(false) => "has a false signature: it was altered",
            None => "is not signed by the given key",
        };
        Err(damaged(format_args!(
            "the checkpoint of {} records of {} {fault}",
            self.size, self.origin
        )))
    }

    /// Whether the signatures of these keys are true, if there are any.
    pub(super) fn signed_by(&self, keys: &[VerifierKey]) -> Option<bool> {
        let verdicts = keys.iter().flat_map(|key| {
            let named = self.signatures.iter().filter(move |(name, _)| name == key.name());
            let signatures = named.filter_map(move |(_, bytes)| bytes.strip_prefix(&key.id()));
            signatures
                .map(move |bytes| self.origin == key.name() && key.verifies(&self.text, bytes))
        });
        verdicts.reduce(|all, one| all && one)
    }

    pub(super) fn head(&self) -> (u64, Hash) {
        (self.size, self.root)
    }

    fn parse(note: String) -> Option<Checkpoint> {
        let (text, signatures) = note.rsplit_once("\n\n")?;
        let mut lines = text.split('\n');
        let (origin, size, root) =
            (lines.next()?, number(lines.next()?)?, tree::decode(lines.next()?)?);
        let signatures = signatures.lines().map(|line| {
            let (name, bytes) = line.strip_prefix(SIGNATURE)?.split_once(' ')?;
            Some((name.to_owned(), BASE64_STANDARD.decode(bytes).ok()?))
        });
        let signatures: Vec<_> = signatures.collect::<Option<_>>()?;
        let is_plain =
            !note.contains(|c: char| c < ' ' && c != '\n') && !text.split('\n').any(str::is_empty);
        let (origin, text) = (origin.to_owned(), format!("{text}\n"));
        (is_plain && (1..=MAX_SIGNATURES).contains(&signatures.len())).then_some(Checkpoint {
            origin,
            size,
            root,
            note,
            text,
            signatures,
        })
    }
}

/// A size or an index: decimal, with no sign and no leading zero.
pub(super) fn number(text: &str) -> Option<u64> {
    text.parse::<i64>().ok()?.try_into().ok().filter(|number: &u64| number.to_string() == text)
}

/// Undoes what a shell or an editor does to a text on its way.
pub(super) fn tidy(text: &str) -> String {
    let lines = text.trim_start_matches(crate::text::BYTE_ORDER_MARK).trim().lines();
    lines.flat_map(|line| [line.trim_end_matches([' ', '\t', '\r']), "\n"]).collect()
}

/// A cause for an error, if a note lacks its one character that is not ASCII.
pub(super) fn lost_dash(text: &str) -> &'static str {
    if tidy(text).contains("=\n\n") && !text.contains(SIGNATURE) {
        ": no signature starts with an em dash, as happens when a shell or an editor changes the encoding"
    } else {
        ""
    }
}

impl FromStr for Checkpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Checkpoint> {
        Checkpoint::parse(tidy(text)).ok_or_else(|| {
            Error::invalid(format_args!(
                "that is not a checkpoint{}; `counterfoil trail checkpoint` prints one",
                lost_dash(text)
            ))
        })
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.note)
    }
}

pub(super) fn stored(note: &str) -> Result<Checkpoint> {
    Checkpoint::parse(note.to_owned())
        .ok_or_else(|| damaged("the checkpoint in the database is malformed: it was altered"))
}

pub(super) async fn latest(session: &mut Session) -> Result<Option<Checkpoint>> {
    session.bookmark(BOOKMARK).await?.map(|(_, note)| stored(&note)).transpose()
}

impl Trail {
    /// The latest checkpoint in the database, if the trail was ever signed. [`Signer::sign`](super::Signer::sign) makes one.
    pub async fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        latest(&mut self.database.session().await?).await
    }
}
