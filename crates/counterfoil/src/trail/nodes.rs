//! The tree in the database: its head, and the cache of hashes that proofs are made from.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::query::WINDOW;
use super::tree::{self, Hash, Tree};
use super::{Checkpoint, Trail, damaged};
use crate::store::{HeadRow, NodeRow, Session};
use crate::{Error, Result};

/// Subtrees from this height up are cached: a row for every 32 records, and at most 63 leaves to read below one.
pub(super) const CACHED_HEIGHT: u32 = 6;

/// Adds a leaf, and the subtrees that it completes and that are cached to `nodes`.
pub(super) fn push(tree: &mut Tree, leaf: Hash, nodes: &mut Vec<NodeRow>) {
    let upto = tree.size().cast_signed() + 1;
    tree.push(leaf, |height, hash| {
        if height >= CACHED_HEIGHT {
            nodes.push(NodeRow { upto, height: height.into(), hash: hash.to_vec() });
        }
    });
}

/// The tree that a head describes, if it is well formed. No head is the empty tree.
pub(super) fn tree_of(head: &HeadRow) -> Option<Tree> {
    let size = head.size.unwrap_or(0).try_into().ok()?;
    Tree::from_peaks(size, head.peaks.as_deref().unwrap_or_default())
}

/// The tree as the last append left it.
pub(super) async fn head(session: &mut Session) -> Result<Tree> {
    let head = session.tree_head().await?;
    tree_of(&head).filter(|_| head.last < Some(head.size.unwrap_or(0))).ok_or_else(unfit)
}

pub(super) fn unfit() -> Error {
    damaged(
        "the trail's records and its stored hashes do not fit together; `counterfoil verify` tells where, \
         and `counterfoil trail rebuild` makes the hashes again",
    )
}

/// The hashes of the subtrees in each path.
pub(super) async fn hashes(
    session: &mut Session,
    paths: &[Vec<Range<u64>>],
) -> Result<Vec<Vec<Hash>>> {
    let (mut uptos, mut indexes) = (BTreeSet::new(), BTreeSet::new());
    let mut wanted: Vec<_> = paths.iter().flatten().cloned().collect();
    while let Some(node) = wanted.pop() {
        let size = node.end - node.start;
        if size < 1 << CACHED_HEIGHT {
            indexes.extend(node);
        } else if size.is_power_of_two() {
            uptos.insert(node.end);
        } else {
            wanted.extend([node.start..tree::middle(&node), tree::middle(&node)..node.end]);
        }
    }
    let mut known = HashMap::new();
    for (index, leaf) in session.leaves_at(&Vec::from_iter(indexes)).await? {
        known.extend(leaf.try_into().ok().map(|leaf| ((index + 1, 0), leaf)));
    }
    for NodeRow { upto, height, hash } in session.nodes_at(&Vec::from_iter(uptos)).await? {
        known.extend(hash.try_into().ok().map(|hash| ((upto, height), hash)));
    }
    let hashes = paths.iter().map(|path| path.iter().map(|node| hash(node, &mut known)).collect());
    hashes.collect::<Option<_>>().ok_or_else(unfit)
}

/// `known` holds complete subtrees, by their end and their height.
fn hash(node: &Range<u64>, known: &mut HashMap<(i64, i64), Hash>) -> Option<Hash> {
    let size = node.end - node.start;
    let key = size.is_power_of_two().then(|| (node.end.cast_signed(), size.ilog2().into()));
    let found = key.and_then(|key| known.get(&key)).copied();
    if found.is_some() || size == 1 {
        return found;
    }
    let middle = tree::middle(node);
    let parent =
        tree::parent(&hash(&(node.start..middle), known)?, &hash(&(middle..node.end), known)?);
    known.extend(key.map(|key| (key, parent)));
    Some(parent)
}

/// The proof that the tree with this size and root starts with the checkpoint's. It is checked, so the cache is not trusted.
pub(super) async fn consistency(
    session: &mut Session,
    old: &Checkpoint,
    new: (u64, Hash),
) -> Result<Vec<Hash>> {
    let (signed, size) = (old.size(), new.0);
    if signed > size {
        return Err(damaged(format_args!(
            "{signed} records were signed, but the trail has only {size}: records were removed, or the database lost commits"
        )));
    }
    let proof = hashes(session, &[tree::consistency_path(signed, size)]).await?.concat();
    if !tree::extends(old.head(), &proof, new) {
        return Err(damaged(format_args!(
            "the trail's first {signed} records are not the ones that were signed; `counterfoil verify` tells more"
        )));
    }
    Ok(proof)
}

pub(super) async fn require_prefix(
    session: &mut Session,
    checkpoint: &Checkpoint,
    tree: &Tree,
) -> Result<()> {
    consistency(session, checkpoint, (tree.size(), tree.root())).await.map(drop)
}

impl Trail {
    /// Makes the tree's stored hashes again from the records' leaves, and returns the size of the trail.
    ///
    /// Appends go on meanwhile. It changes no record, so it cannot hide a change from a checkpoint.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Damaged`](crate::ErrorKind::Damaged) if a record is missing.
    pub async fn rebuild(&self) -> Result<u64> {
        let mut tree = Tree::default();
        loop {
            let mut session = self.database.begin().await?;
            session.lock_trail().await?;
            let (head, from, mut nodes) = (session.tree_head().await?, tree.size(), Vec::new());
            for (index, leaf) in session.leaves_in(from..from + WINDOW / 16).await? {
                match leaf.try_into() {
                    Ok(leaf) if index.cast_unsigned() == tree.size() => {
                        push(&mut tree, leaf, &mut nodes)
                    }
                    _ => break,
                }
            }
            let size = tree.size();
            let signed = super::checkpoint::latest(&mut session)
                .await
                .ok()
                .flatten()
                .map_or(0, |signed| signed.size());
            let is_short = head.last >= Some(size.cast_signed())
                || tree_of(&head).is_some_and(|head| head.size() > size)
                || signed > size;
            if is_short && size == from {
                return Err(damaged(format_args!(
                    "record {size} is missing or malformed, so the tree cannot be rebuilt; put it back from a backup"
                )));
            }
            session.set_nodes(from..size, nodes).await?;
            if !is_short {
                session.set_tree_head(0, size, tree.peaks()).await?;
                return session.commit().await.map(|()| size);
            }
            session.commit().await?;
        }
    }
}
