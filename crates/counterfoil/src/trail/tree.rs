//! The Merkle tree of RFC 9162, as plain arithmetic: no storage and no signatures.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

pub(super) type Hash = [u8; 32];

pub(super) fn leaf_hash(leaf: &[u8]) -> Hash {
    Sha256::new().chain_update([0]).chain_update(leaf).finalize().into()
}

pub(super) fn parent(left: &Hash, right: &Hash) -> Hash {
    Sha256::new().chain_update([1]).chain_update(left).chain_update(right).finalize().into()
}

pub(super) fn encode(hash: &Hash) -> String {
    BASE64_STANDARD.encode(hash)
}

pub(super) fn decode(text: &str) -> Option<Hash> {
    BASE64_STANDARD.decode(text).ok()?.try_into().ok()
}

/// As much of a tree as it takes to extend it: the hashes of its complete subtrees, largest first.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub(super) struct Tree {
    size: u64,
    peaks: Vec<Hash>,
}

impl Tree {
    pub(super) fn from_peaks(size: u64, bytes: &[u8]) -> Option<Tree> {
        let (peaks, rest) = bytes.as_chunks();
        (rest.is_empty() && peaks.len() == size.count_ones() as usize)
            .then(|| Tree { size, peaks: peaks.to_vec() })
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn peaks(&self) -> &[u8] {
        self.peaks.as_flattened()
    }

    pub(super) fn root(&self) -> Hash {
        let peaks = self.peaks.iter().rev().copied();
        peaks
            .reduce(|right, left| parent(&left, &right))
            .unwrap_or_else(|| Sha256::digest([]).into())
    }

    /// Adds a leaf, and tells `completed` the height and the hash of each subtree that ends with it.
    pub(super) fn push(&mut self, mut hash: Hash, mut completed: impl FnMut(u32, &Hash)) {
        for height in 1..=self.size.trailing_ones() {
            hash = parent(&self.peaks.pop().expect("each one in the size has its peak"), &hash);
            completed(height, &hash);
        }
        self.peaks.push(hash);
        self.size += 1;
    }
}

/// Where a subtree of at least two leaves divides: after the largest power of two below its size.
pub(super) fn middle(node: &Range<u64>) -> u64 {
    node.start + (1 << (node.end - node.start - 1).ilog2())
}

/// Goes down from the root towards the leaf at `index` until it has `arrived`.
/// Returns where it stopped, and the subtrees that it passed by, lowest first.
fn descend(
    index: u64,
    size: u64,
    arrived: impl Fn(&Range<u64>) -> bool,
) -> (Range<u64>, Vec<Range<u64>>) {
    let (mut node, mut siblings) = (0..size, Vec::new());
    while !arrived(&node) {
        let (left, right) = (node.start..middle(&node), middle(&node)..node.end);
        let (towards, sibling) = if left.contains(&index) { (left, right) } else { (right, left) };
        siblings.push(sibling);
        node = towards;
    }
    siblings.reverse();
    (node, siblings)
}

/// The subtrees whose hashes prove the leaf at `index`, which is below `size`.
pub(super) fn inclusion_path(index: u64, size: u64) -> Vec<Range<u64>> {
    descend(index, size, |node| node.end - node.start == 1).1
}

/// The subtrees whose hashes prove that a tree of `size` leaves extends one of `old`, which is no larger.
pub(super) fn consistency_path(old: u64, size: u64) -> Vec<Range<u64>> {
    if old == 0 {
        return Vec::new();
    }
    let (last, siblings) = descend(old - 1, size, |node| node.end == old);
    // If that subtree is the whole old tree, the verifier has its hash.
    Some(last).filter(|last| last.start > 0).into_iter().chain(siblings).collect()
}

/// Whether `proof` leads from a leaf to the root of a tree of that size.
pub(super) fn includes(index: u64, leaf: Hash, proof: &[Hash], (size, root): (u64, Hash)) -> bool {
    if index >= size {
        return false;
    }
    let path = inclusion_path(index, size);
    let climb = |hash, (sibling, other): (&Range<u64>, &Hash)| {
        if sibling.start < index { parent(other, &hash) } else { parent(&hash, other) }
    };
    path.len() == proof.len() && path.iter().zip(proof).fold(leaf, climb) == root
}

/// Whether `proof` shows that the second tree starts with the first.
pub(super) fn extends(
    (old, old_root): (u64, Hash),
    proof: &[Hash],
    (size, root): (u64, Hash),
) -> bool {
    if old == 0 || old > size {
        return old == 0 && proof.is_empty() && old_root == Tree::default().root();
    }
    let path = consistency_path(old, size);
    let (mut before, mut after) = (old_root, old_root);
    for (node, hash) in path.iter().zip(proof) {
        match node.end.cmp(&old) {
            std::cmp::Ordering::Equal => (before, after) = (*hash, *hash),
            std::cmp::Ordering::Less => {
                (before, after) = (parent(hash, &before), parent(hash, &after))
            }
            std::cmp::Ordering::Greater => after = parent(&after, hash),
        }
    }
    path.len() == proof.len() && before == old_root && after == root
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaf(index: u64) -> Hash {
        leaf_hash(&index.to_be_bytes())
    }

    fn hash_of(node: Range<u64>) -> Hash {
        match node.end - node.start {
            0 => Sha256::digest([]).into(),
            1 => leaf(node.start),
            _ => parent(&hash_of(node.start..middle(&node)), &hash_of(middle(&node)..node.end)),
        }
    }

    /// The proof holds, and with any hash changed, dropped or added it does not.
    fn only_this_holds(path: Vec<Range<u64>>, holds: impl Fn(&[Hash]) -> bool) {
        let proof: Vec<_> = path.into_iter().map(hash_of).collect();
        assert!(holds(&proof) && !holds(&[&proof[..], &[leaf(0)]].concat()));
        for place in 0..proof.len() {
            let mut changed = proof.clone();
            changed[place][0] ^= 1;
            assert!(!holds(&changed) && !holds(&proof[..place]));
        }
    }

    #[test]
    fn every_proof_in_a_small_tree_holds_and_no_other() {
        let mut tree = Tree::default();
        for size in 1..=19 {
            tree.push(leaf(size - 1), |height, hash| {
                assert_eq!(*hash, hash_of(size - (1 << height)..size));
            });
            let head = (size, hash_of(0..size));
            assert_eq!(tree.root(), head.1);
            for index in 0..size {
                only_this_holds(inclusion_path(index, size), |proof| {
                    includes(index, leaf(index), proof, head)
                });
            }
            for old in 0..=size {
                let root = hash_of(0..old);
                only_this_holds(consistency_path(old, size), |proof| {
                    assert!(!extends((old, leaf(99)), proof, head));
                    extends((old, root), proof, head)
                });
            }
            assert!(
                !includes(size, leaf(size), &[], head) && !extends((size + 1, head.1), &[], head)
            );
        }
    }
}
