//! Checking that records are unaltered. What is common to a database and a file is here.

mod file;
mod live;

use std::collections::BTreeMap;

pub use file::verify_file;
use serde::Serialize;

use super::erase::{self, Erasure, Runs};
use super::tree::{self, Hash, Tree};
use super::{Checkpoint, OWN, Query, Record, VerifierKey, leaf, nodes};
use crate::store::NodeRow;

const MAX_PROBLEMS: usize = 100;

/// What the verifier brings from outside the database.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// The keys that sign the trail. A checkpoint needs the signature of one.
    pub keys: Vec<VerifierKey>,
    /// Checkpoints that were kept elsewhere. The trail must start with each.
    pub checkpoints: Vec<Checkpoint>,
}

/// What a check found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// It found no problem. Read `unchecked` too.
    pub intact: bool,
    /// The records that were hashed again.
    pub records: u64,
    /// Those among them whose content is erased.
    pub erased: u64,
    /// Those among them that a checkpoint with a checked signature vouches for.
    pub signed: u64,
    /// The root of the records' tree in base64, if all were there.
    pub root: Option<String>,
    /// The index of the first record that is altered or missing, if it can be told.
    pub first_bad: Option<u64>,
    /// The first hundred problems, in trail order.
    pub problems: Vec<Problem>,
    /// How many problems there are in all.
    pub problem_count: u64,
    /// What a proof shows, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proved: Option<String>,
    /// What a filtered bundle says that it was made with. Its records must match, but nobody has signed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<Query>,
    /// What could not be checked, in words.
    pub unchecked: Vec<String>,
}

/// Something that is wrong with a trail.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The record that it is about, or the first of several.
    pub index: Option<u64>,
    /// What is wrong.
    pub message: String,
}

/// A record's leaf hash, if its fields give the digest and the leaf that it carries.
pub(super) fn rehash(record: &Record) -> Result<Hash, &'static str> {
    match (&record.salt, record.erased_by) {
        (Some(salt), None) if leaf::digest(salt, &record.event)[..] == record.digest => {}
        (Some(_), None) => return Err("was altered: its content does not match its digest"),
        (None, None) => return Err("lost its salt with no record of an erasure"),
        (None, Some(_))
            if record.event.source != OWN
                && record.event.content().all(|field| field.is_none()) => {}
        (_, Some(_)) => {
            return Err("was altered: it is marked as erased, but is not as an erasure leaves it");
        }
    }
    Some(leaf::hash(&record.event, record.recorded_at, &record.digest))
        .filter(|leaf| leaf[..] == record.leaf)
        .ok_or("was altered: its fields do not match its leaf hash")
}

/// Takes records in trail order. Beside the tree's peaks it holds only the runs of erased records whose erasure is still to come.
#[derive(Default)]
struct Checker {
    report: Verification,
    /// The index that is due.
    next: u64,
    /// The tree so far. It stops growing at the first record that is missing or altered.
    tree: Tree,
    /// The cached subtrees that it has completed, for the caller to take.
    nodes: Vec<NodeRow>,
    /// The checkpoints that it has not reached, largest first, each with whether its signature is checked.
    ahead: Vec<(Checkpoint, bool)>,
    /// The most records that a checkpoint matched, and the most that one with a checked signature did.
    matched: u64,
    /// A checkpoint of no records matches too.
    has_matched: bool,
    signed: u64,
    /// The erased records, by the index of their erasure's record.
    erased: BTreeMap<u64, Runs>,
    /// Erasures before this index were complete before any record was read.
    settled: u64,
    /// The index of the latest erasure.
    last_erasure: Option<u64>,
}

impl Checker {
    fn problem(&mut self, index: Option<u64>, message: impl std::fmt::Display) {
        let problems = &mut self.report.problems;
        let order = |index: Option<u64>| index.unwrap_or(u64::MAX);
        let place = problems.partition_point(|problem| order(problem.index) <= order(index));
        problems
            .insert(place, Problem { index, message: crate::error::clean(&message.to_string()) });
        problems.truncate(MAX_PROBLEMS);
        self.report.problem_count += 1;
    }

    fn unchecked(&mut self, what: impl Into<String>) {
        self.report.unchecked.push(what.into());
    }

    /// Whether the checkpoint's signature is checked and true. With keys, anything else is a problem.
    fn is_signed(&mut self, checkpoint: &Checkpoint, keys: &[VerifierKey]) -> bool {
        !keys.is_empty()
            && checkpoint.verify(keys).map_err(|error| self.problem(None, error)).is_ok()
    }

    /// Takes the checkpoints that the records must match. Call it before the first record.
    fn expect(&mut self, trust: &Trust, others: impl IntoIterator<Item = (Checkpoint, bool)>) {
        for checkpoint in &trust.checkpoints {
            let is_signed = self.is_signed(checkpoint, &trust.keys);
            self.ahead.push((checkpoint.clone(), is_signed));
        }
        self.ahead.extend(others);
        self.ahead.sort_by_key(|(checkpoint, _)| std::cmp::Reverse(checkpoint.head()));
        self.ahead.dedup_by(|a, b| (a.0.head(), a.1) == (b.0.head(), b.1));
        if trust.keys.is_empty() && !self.ahead.is_empty() {
            self.unchecked("who signed the checkpoints, because no verifier key was given");
        }
        self.compare();
    }

    /// Notes that the records up to `index` should have come.
    fn reach(&mut self, index: u64) {
        let next = self.next;
        match index.saturating_sub(next) {
            0 => return,
            1 => self.problem(Some(next), format_args!("record {next} is missing")),
            _ => self
                .problem(Some(next), format_args!("records {next} to {} are missing", index - 1)),
        }
        // If the record of an erasure is missing or bad, the records that it erased are not to blame.
        self.erased.extract_if(next..index, |_, _| true).for_each(drop);
        self.next = index;
    }

    /// Takes a record that cannot be read.
    fn flaw(&mut self, index: u64, what: impl std::fmt::Display) {
        self.reach(index);
        self.problem(Some(index), format_args!("record {index} {what}"));
        self.erased.remove(&index);
        self.next = self.next.max(index.saturating_add(1));
    }

    /// Takes the next record, and returns its leaf hash if it is sound in itself.
    fn record(&mut self, record: &Record) -> Option<Hash> {
        let index = record.index;
        if index < self.next {
            self.flaw(index, "comes twice, or out of order");
            return None;
        }
        self.report.records += 1;
        let leaf = rehash(record).map_err(|what| self.flaw(index, what)).ok()?;
        self.reach(index);
        self.next = index.saturating_add(1);
        if let Some(erased_by) = record.erased_by {
            self.report.erased += 1;
            self.erased.entry(erased_by).or_default().push(index);
        }
        if record.event.source == OWN && record.event.r#type == erase::TYPE {
            self.erasure(record);
        }
        if self.tree.size() == index {
            nodes::push(&mut self.tree, leaf, &mut self.nodes);
            self.compare();
        }
        Some(leaf)
    }

    fn erasure(&mut self, record: &Record) {
        let named =
            record.event.json::<Erasure>().map(|erasure| erasure.records).unwrap_or_default();
        let met = self.erased.remove(&record.index).unwrap_or_default();
        if let Some(index) = met.first_not_in(&named) {
            self.unrecorded(index);
        } else if let Some(index) = named.first_not_in(&met)
            && record.index < self.settled
            && self.report.problem_count == 0
        {
            self.problem(
                Some(index),
                format_args!(
                    "record {index} has content again after record {} erased it",
                    record.index
                ),
            );
        }
        if !met.0.is_empty() {
            self.last_erasure = Some(record.index);
        }
    }

    fn unrecorded(&mut self, index: u64) {
        self.problem(
            Some(index),
            format_args!("record {index} lost its content with no record of an erasure"),
        );
    }

    /// Compares the tree with the checkpoints of its size.
    fn compare(&mut self) {
        let size = self.tree.size();
        while let Some((checkpoint, is_signed)) =
            self.ahead.pop_if(|(checkpoint, _)| checkpoint.size() == size)
        {
            if checkpoint.root() == self.tree.root() {
                (self.matched, self.has_matched) = (size, true);
                self.signed = if is_signed { size } else { self.signed };
            } else {
                let from = if self.matched < size { self.matched } else { 0 };
                self.problem(None, format_args!(
                    "the first {size} records are not those of the checkpoint of {}: one from {from} on was rewritten \
                     together with its hashes, or the checkpoint is of another trail",
                    checkpoint.origin()
                ));
            }
        }
    }

    /// Ends a check of all records from the first on.
    fn finish_whole(mut self) -> Verification {
        if let Some((checkpoint, _)) = self.ahead.first() {
            self.reach(checkpoint.size());
        }
        let (size, matched) = (self.next, self.matched);
        if self.tree.size() == size {
            self.report.root = Some(tree::encode(&self.tree.root()));
            if self.has_matched && matched < size {
                self.unchecked(format!(
                    "whether the records from {matched} on were rewritten or cut short, because no checkpoint covers them"
                ));
                if self.last_erasure >= Some(matched) {
                    self.unchecked("whether the latest erasures are genuine, because no checkpoint covers their records");
                }
            }
        }
        self.report.signed = self.signed;
        self.finish()
    }

    fn finish(mut self) -> Verification {
        for runs in std::mem::take(&mut self.erased).into_values() {
            self.unrecorded(runs.0[0][0]);
        }
        let first_bad = self.report.problems.first().and_then(|problem| problem.index);
        Verification { intact: self.report.problem_count == 0, first_bad, ..self.report }
    }
}
