//! Proofs and keys, as JSON gives them.

use counterfoil::trail::{Checkpoint, ConsistencyProof, InclusionProof, VerifierKey};
use serde::Serialize;
use utoipa::ToSchema;

/// A proof, and the checkpoint that it leads to.
#[derive(Serialize, ToSchema)]
pub(crate) struct Proof {
    /// The record that an inclusion proof is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<u64>,
    /// The size that a consistency proof starts from.
    #[serde(skip_serializing_if = "Option::is_none")]
    old_size: Option<u64>,
    checkpoint: Checkpoint,
    /// The text that `counterfoil verify` checks.
    pub(crate) proof: String,
}

/// The keys that verify checkpoints.
#[derive(Serialize, ToSchema)]
pub(crate) struct Keys {
    /// The newest.
    key: Option<String>,
    /// All that sign, newest first.
    pub(crate) keys: Vec<String>,
}

impl From<InclusionProof> for Proof {
    fn from(proof: InclusionProof) -> Proof {
        Proof {
            proof: proof.to_string(),
            index: Some(proof.index),
            old_size: None,
            checkpoint: proof.checkpoint,
        }
    }
}

impl From<ConsistencyProof> for Proof {
    fn from(proof: ConsistencyProof) -> Proof {
        Proof {
            proof: proof.to_string(),
            index: None,
            old_size: Some(proof.old_size),
            checkpoint: proof.checkpoint,
        }
    }
}

impl Keys {
    pub(crate) fn new(keys: &[VerifierKey]) -> Keys {
        let keys: Vec<_> = keys.iter().map(ToString::to_string).collect();
        Keys { key: keys.first().cloned(), keys }
    }
}
