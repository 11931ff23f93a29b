//! Whether one record is as it was stored. It signs nothing, and waits for no signer.

use counterfoil::trail::{Checkpoint, Record};
use counterfoil::{Error, ErrorKind};

use super::{Access, Result};

pub(crate) enum Standing {
    /// It does not fit its own hashes, and how.
    Altered(&'static str),
    /// It fits them, but the latest checkpoint does not hold for it, and why.
    Unproved(String),
    /// It fits them, and no checkpoint covers it yet.
    Unsigned,
    /// Without the key, whoever can write to the database could have made the checkpoint.
    Proved { is_key_known: bool },
}

impl Access {
    /// The latest checkpoint in the database.
    pub(crate) async fn stored_checkpoint(&self) -> Result<Option<Checkpoint>> {
        self.reads()?;
        let trail = self.trail()?;
        self.read(&self.shared.turns.quick, async move { trail.checkpoint().await }).await
    }

    /// Of a record that this caller was given.
    pub(crate) async fn standing(&self, record: &Record) -> Result<Standing> {
        if let Some(flaw) = record.flaw() {
            return Ok(Standing::Altered(flaw));
        }
        let (trail, keys) = (self.trail()?, self.keys().await.unwrap_or_default());
        let index = record.index;
        let proving = async move {
            let checkpoint = trail.checkpoint().await?;
            let Some(checkpoint) = checkpoint.filter(|checkpoint| index < checkpoint.size()) else {
                return Ok(Standing::Unsigned);
            };
            let proof = trail.prove(index, &checkpoint).await?;
            if !keys.is_empty() {
                proof.verify(&keys)?;
            }
            Ok(Standing::Proved { is_key_known: !keys.is_empty() })
        };
        self.shared.turns.quick.run(Box::pin(proving)).await?.or_else(|error: Error| {
            match error.kind() {
                ErrorKind::Damaged => Ok(Standing::Unproved(self.told(error).detail)),
                _ => Err(self.told(error)),
            }
        })
    }
}
