//! Checking the trail in its database.

use std::collections::HashMap;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Checker, Trust, Verification};
use crate::Result;
use crate::store::{Flaw, NodeRow};
use crate::trail::query::WINDOW;
use crate::trail::tree::Tree;
use crate::trail::{Checkpoint, Trail, checkpoint, nodes};
use crate::trouble::joined;

/// The database reads the next runs while this one is hashed.
const RUNS_IN_FLIGHT: usize = 4;

impl Trail {
    /// Hashes every record again, and compares the result with the stored tree and with checkpoints.
    ///
    /// Its memory is bounded, it holds no transaction open, and it writes nothing. `progress` hears how
    /// many records are done, and how many there are. What is wrong with the trail is in the result, not an error.
    pub async fn verify(
        &self,
        trust: &Trust,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Verification> {
        let mut checker = Checker::default();
        let stored = self.database.session().await?.bookmark(checkpoint::BOOKMARK).await?;
        let stored = stored.and_then(|(_, note)| checker.stored(&note, trust));
        if trust.checkpoints.is_empty() {
            checker.unchecked(
                "whether the newest records were cut off, or the whole trail rewritten or put back to an older copy, \
                 because no checkpoint from outside the database was given",
            );
        }
        checker.expect(trust, stored);

        let mut stale = None;
        let head = loop {
            let head = self.database.session().await?.tree_head().await?;
            let tree = nodes::tree_of(&head);
            let end =
                head.last.and_then(|last| u64::try_from(last).ok()).map_or(0, |last| last + 1);
            let is_first_pass = checker.next == 0;
            if is_first_pass {
                checker.settled = end;
                if let Some(index @ ..0) = head.first {
                    checker.problem(
                        None,
                        format_args!("a row with the index {index} was put into the trail"),
                    );
                }
            }
            let has_grown = checker.next < end;
            self.scan(checker.next..end, &mut checker, &mut stale, &mut progress).await?;
            // An erasure made meanwhile has its record beyond the end.
            if !has_grown || checker.erased.range(end..).next().is_none() {
                break tree;
            }
        };
        checker.compare_stored(head, stale);
        Ok(checker.finish_whole())
    }

    /// Feeds the checker, and puts the first subtree whose cached hash differs in `stale`.
    async fn scan(
        &self,
        Range { start: mut from, end }: Range<u64>,
        checker: &mut Checker,
        stale: &mut Option<Range<u64>>,
        progress: &mut impl FnMut(u64, u64),
    ) -> Result<()> {
        while from < end {
            let mut session = self.reader().await?;
            let Some(first) = session.next_index(from).await?.filter(|first| *first < end) else {
                break;
            };
            let window = first..end.min(first + WINDOW);
            let runs = session.runs(window.clone()).await?;
            let cached = session.nodes_in(window.clone()).await?;
            drop(session);

            // Each in a task, because decoding a row costs more than hashing it.
            let read = |run| {
                let trail = self.clone();
                let task =
                    tokio::spawn(async move { trail.reader().await?.exact_records(run).await });
                async { joined(task.await)? }
            };
            let mut runs = stream::iter(runs).map(read).buffered(RUNS_IN_FLIGHT);
            while let Some(rows) = runs.try_next().await? {
                for row in rows {
                    match row {
                        Ok(record) => drop(checker.record(&record)),
                        Err(Flaw { index, what }) => checker.flaw(index, what),
                    }
                }
                progress(checker.next, end);
            }
            let cached: HashMap<_, _> =
                cached.into_iter().map(|node| ((node.upto, node.height), node.hash)).collect();
            let differs =
                |node: &NodeRow| cached.get(&(node.upto, node.height)) != Some(&node.hash);
            let first_stale = checker.nodes.drain(..).find(differs);
            *stale = stale.take().or(first_stale.map(|node| {
                let upto = node.upto.cast_unsigned();
                upto - (1 << node.height)..upto
            }));
            from = window.end;
        }
        Ok(())
    }
}

impl Checker {
    /// The database's own checkpoint, and whether its signature is checked.
    fn stored(&mut self, note: &str, trust: &Trust) -> Option<(Checkpoint, bool)> {
        let stored = checkpoint::stored(note).map_err(|error| self.problem(None, error)).ok()?;
        // An auditor may hold a checkpoint and a key from before a rotation.
        if !trust.keys.is_empty()
            && !trust.checkpoints.is_empty()
            && stored.signed_by(&trust.keys).is_none()
        {
            self.unchecked(
                "who signed the database's latest checkpoint, because it is not the given key",
            );
            return Some((stored, false));
        }
        let is_signed = self.is_signed(&stored, &trust.keys);
        Some((stored, is_signed))
    }

    /// Compares the records' tree with the head that the last append stored, and accounts for a stale node.
    fn compare_stored(&mut self, head: Option<Tree>, stale: Option<Range<u64>>) {
        const REBUILD: &str = "`counterfoil trail rebuild` makes the stored hashes again";
        let Some(head) = head.filter(|head| head.size() > 0 || self.next == 0) else {
            return self.problem(
                None,
                format_args!("the head of the tree is missing or malformed; {REBUILD}"),
            );
        };
        let (size, end) = (head.size(), self.next);
        if size < end {
            return self.problem(
                Some(size),
                format_args!(
                    "the records from {size} on are not in the tree: no append wrote them"
                ),
            );
        }
        self.reach(size);
        if self.tree.size() < size {
            return;
        }
        match stale {
            None if self.tree == head => {}
            Some(_) if self.tree == head => self.problem(
                None,
                format_args!("the records fit the tree, but a cached hash is wrong; {REBUILD}"),
            ),
            None if self.matched == size => self.problem(
                None,
                format_args!(
                    "the records fit the checkpoint, but the head of the tree is wrong; {REBUILD}"
                ),
            ),
            stale => {
                let Range { start, end } =
                    stale.unwrap_or(size >> nodes::CACHED_HEIGHT << nodes::CACHED_HEIGHT..size);
                let start = start.min(end - 1);
                self.problem(Some(start), format_args!(
                    "one of the records {start} to {} was rewritten together with its leaf hash", end - 1
                ));
            }
        }
    }
}
