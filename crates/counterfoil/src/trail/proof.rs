//! Proofs that a record is in the trail, and that the trail has only grown.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::checkpoint::{lost_dash, number, tidy};
use super::tree::{self, Hash};
use super::{Checkpoint, Record, Trail, VerifierKey, damaged, leaf, nodes};
use crate::store::Session;
use crate::{Error, ErrorKind, Result};

pub(super) const INCLUSION: &str = "c2sp.org/tlog-proof@v1";
pub(super) const CONSISTENCY: &str = "old ";

/// Shows that a record is under a checkpoint. As text it is a C2SP tlog-proof.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct InclusionProof {
    /// The record's index.
    pub index: u64,
    /// The record's leaf: its identity, type and times, and of its content only the digest.
    pub leaf: Vec<u8>,
    /// The hashes that lead from the leaf to the root.
    pub hashes: Vec<[u8; 32]>,
    /// The checkpoint.
    pub checkpoint: Checkpoint,
}

/// Shows that a checkpoint's tree starts with an older one. As text it is a C2SP tlog-witness request.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct ConsistencyProof {
    /// The size of the older tree.
    pub old_size: u64,
    /// The hashes that lead to both roots.
    pub hashes: Vec<[u8; 32]>,
    /// The newer checkpoint.
    pub checkpoint: Checkpoint,
}

impl Trail {
    /// Proves that the record at `index` is under `checkpoint`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if there is no such record or the checkpoint is older, and
    /// [`ErrorKind::Damaged`] if the record is not as it was signed.
    pub async fn prove(&self, index: u64, checkpoint: &Checkpoint) -> Result<InclusionProof> {
        let mut record = [self.record(index).await?];
        attach(&mut self.database.session().await?, &mut record, checkpoint).await?;
        let [Record { event, recorded_at, digest, proof, .. }] = record;
        let leaf = leaf::bytes(&event, recorded_at, &digest);
        Ok(InclusionProof {
            index,
            leaf,
            hashes: proof.unwrap_or_default(),
            checkpoint: checkpoint.clone(),
        })
    }

    /// Proves that the trail only grew from one checkpoint to a later one.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Damaged`] if it did not.
    pub async fn prove_consistency(
        &self,
        old: &Checkpoint,
        new: &Checkpoint,
    ) -> Result<ConsistencyProof> {
        let hashes =
            nodes::consistency(&mut self.database.session().await?, old, new.head()).await?;
        Ok(ConsistencyProof { old_size: old.size(), hashes, checkpoint: new.clone() })
    }
}

/// Gives each record its proof. None is handed out that does not hold.
pub(super) async fn attach(
    session: &mut Session,
    records: &mut [Record],
    checkpoint: &Checkpoint,
) -> Result<()> {
    let size = checkpoint.size();
    if let Some(Record { index, .. }) = records.iter().find(|record| record.index >= size) {
        return Err(Error::new(
            ErrorKind::NotFound,
            format_args!(
                "record {index} is newer than the checkpoint, which covers {size} records; use a later one"
            ),
        ));
    }
    let paths: Vec<_> =
        records.iter().map(|record| tree::inclusion_path(record.index, size)).collect();
    for (record, proof) in records.iter_mut().zip(nodes::hashes(session, &paths).await?) {
        let holds = super::verify::rehash(record)
            .is_ok_and(|leaf| tree::includes(record.index, leaf, &proof, checkpoint.head()));
        if !holds {
            return Err(damaged(format_args!(
                "record {} cannot be proved: the trail is not as that checkpoint says; `counterfoil verify` tells more",
                record.index
            )));
        }
        record.proof = Some(proof);
    }
    Ok(())
}

impl InclusionProof {
    /// Checks the checkpoint's signature and the proof.
    pub fn verify(&self, keys: &[VerifierKey]) -> Result<()> {
        self.checkpoint.verify(keys).and_then(|()| self.check())
    }

    pub(super) fn check(&self) -> Result<()> {
        let leaf = tree::leaf_hash(&self.leaf);
        tree::includes(self.index, leaf, &self.hashes, self.checkpoint.head())
            .then_some(())
            .ok_or_else(|| {
                damaged(format_args!(
                    "the proof of record {} does not lead to its checkpoint",
                    self.index
                ))
            })
    }
}

impl ConsistencyProof {
    /// Checks both checkpoints' signatures and the proof.
    pub fn verify(&self, old: &Checkpoint, keys: &[VerifierKey]) -> Result<()> {
        old.verify(keys).and(self.checkpoint.verify(keys)).and_then(|()| self.check(old))
    }

    pub(super) fn check(&self, old: &Checkpoint) -> Result<()> {
        let (old_size, size) = (old.size(), self.checkpoint.size());
        (old_size == self.old_size && tree::extends(old.head(), &self.hashes, self.checkpoint.head()))
            .then_some(())
            .ok_or_else(|| damaged(format_args!("the proof does not lead from the checkpoint of {old_size} records to that of {size}")))
    }
}

fn write_rest(f: &mut fmt::Formatter<'_>, hashes: &[Hash], checkpoint: &Checkpoint) -> fmt::Result {
    hashes.iter().try_for_each(|hash| writeln!(f, "{}", tree::encode(hash)))?;
    write!(f, "\n{checkpoint}")
}

/// Reads a proof whose first lines start with `labels`, and gives what follows each label.
fn read<const N: usize>(
    text: &str,
    labels: [&str; N],
) -> Option<([String; N], Vec<Hash>, Checkpoint)> {
    let text = tidy(text);
    let (lines, checkpoint) = text.split_once("\n\n")?;
    let mut lines = lines.split('\n');
    let values = labels.iter().map(|label| Some(lines.next()?.strip_prefix(label)?.to_owned()));
    let values = values.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    Some((values, lines.map(tree::decode).collect::<Option<_>>()?, checkpoint.parse().ok()?))
}

fn malformed(text: &str) -> Error {
    Error::invalid(format_args!(
        "the proof is malformed{}; `counterfoil trail prove` prints one",
        lost_dash(text)
    ))
}

impl fmt::Display for InclusionProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{INCLUSION}\nextra {}\nindex {}",
            BASE64_STANDARD.encode(&self.leaf),
            self.index
        )?;
        write_rest(f, &self.hashes, &self.checkpoint)
    }
}

impl FromStr for InclusionProof {
    type Err = Error;

    fn from_str(text: &str) -> Result<InclusionProof> {
        let proof = read(text, [INCLUSION, "extra ", "index "]).and_then(
            |([version, leaf, index], hashes, checkpoint)| {
                let (index, leaf) = (number(&index)?, BASE64_STANDARD.decode(leaf).ok()?);
                version.is_empty().then_some(InclusionProof { index, leaf, hashes, checkpoint })
            },
        );
        proof.ok_or_else(|| malformed(text))
    }
}

impl fmt::Display for ConsistencyProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{CONSISTENCY}{}", self.old_size)?;
        write_rest(f, &self.hashes, &self.checkpoint)
    }
}

impl FromStr for ConsistencyProof {
    type Err = Error;

    fn from_str(text: &str) -> Result<ConsistencyProof> {
        let malformed = || malformed(text);
        let ([old], hashes, checkpoint) = read(text, [CONSISTENCY]).ok_or_else(malformed)?;
        Ok(ConsistencyProof { old_size: number(&old).ok_or_else(malformed)?, hashes, checkpoint })
    }
}
