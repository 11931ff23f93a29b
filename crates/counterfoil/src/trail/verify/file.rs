//! Checking a file offline: an export, a bundle or a proof.

use std::io::BufRead;

use jiff::SignedDuration;

use super::{Checker, MAX_PROBLEMS, Trust, Verification};
use crate::trail::export::Header;
use crate::trail::{
    Checkpoint, ConsistencyProof, InclusionProof, Query, Record, leaf, proof, tree,
};
use crate::{Error, Result, text};

/// Well above a record with the largest payload that a broker carries.
const MAX_LINE_BYTES: usize = 256 << 20;

/// Checks an export, a bundle, or a proof of inclusion or consistency. It needs no database.
///
/// It reads a line at a time, and blocks. What is wrong with the file's content is in the result.
///
/// # Errors
///
/// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if it cannot be read, is none of these, or
/// holds no record although nothing else is wrong with it.
pub fn verify_file(file: impl BufRead, trust: &Trust) -> Result<Verification> {
    let mut lines = Lines { file, line: Vec::new(), number: 0 };
    let mut has_line = lines.advance()?;
    let mut checker = Checker::default();
    let is_inclusion = lines.line.starts_with(proof::INCLUSION.as_bytes());
    if is_inclusion || lines.line.starts_with(proof::CONSISTENCY.as_bytes()) {
        lines.line.extend(text::read_bytes(lines.file).map_err(unreadable)?);
        let text = text::decode(&lines.line).map_err(unreadable)?;
        let proved = if is_inclusion {
            checker.inclusion(text, trust)
        } else {
            checker.consistency(text, trust)
        };
        let proved = proved.map_err(|error| checker.problem(None, error)).ok();
        checker.report.proved = proved.filter(|_| checker.report.problem_count == 0);
        return Ok(checker.finish());
    }

    let header =
        serde_json::from_slice::<Header>(&lines.line).ok().filter(|header| header.bundle == 1);
    let bundled = header.as_ref().and_then(|header| {
        header.checkpoint.parse::<Checkpoint>().map_err(|error| checker.problem(None, error)).ok()
    });
    let filter = header.as_ref().and_then(|header| header.filter.clone());
    let is_filtered = bundled.is_some() && filter.is_some();
    if let Some(filter) = filter.filter(|_| is_filtered) {
        checker.filter(filter);
    }
    let mut is_signed = false;
    match &bundled {
        Some(bundled) if is_filtered => is_signed = checker.only_checkpoint(bundled, trust),
        Some(bundled) => {
            let is_signed = checker.is_signed(bundled, &trust.keys);
            checker.expect(trust, [(bundled.clone(), is_signed)]);
        }
        None => checker.expect(trust, []),
    }
    if header.is_some() {
        has_line = lines.advance()?;
    }
    // Why it may be another kind of file, until a line shows that it is not.
    let (mut is_export, mut doubt) = (header.is_some(), None);
    while has_line && (is_export || checker.next < MAX_PROBLEMS as u64) {
        let Lines { line, number, .. } = &lines;
        match Record::from_line(line) {
            Ok(record) => {
                is_export = true;
                checker.line(&record, bundled.as_ref(), is_filtered);
            }
            Err(why) => {
                let why = text::decode(line).map_or_else(|error| error.to_string(), |_| why);
                doubt.get_or_insert_with(|| format!("line {number}: {why}"));
                if is_filtered {
                    checker.problem(None, format_args!("line {number} is malformed: {why}"));
                } else {
                    let next = checker.next;
                    checker.flaw(next, format_args!("is malformed, on line {number}: {why}"));
                }
            }
        }
        has_line = lines.advance()?;
    }
    if let Some(doubt) = doubt.filter(|_| !is_export) {
        return Err(Error::invalid(format_args!(
            "the file is not what `counterfoil trail export` or, without --json, `trail prove` prints; {doubt}"
        )));
    }

    if is_filtered {
        checker.unchecked("whether other records match the filter: a filtered bundle proves inclusion, not completeness");
        checker.report.signed =
            if is_signed && checker.report.problem_count == 0 { checker.report.records } else { 0 };
        return unless_empty(checker.finish());
    }
    if trust.checkpoints.is_empty() {
        checker.unchecked(match bundled {
            Some(_) => "whether the trail has newer records than the bundle's own checkpoint, because no other was given",
            None => "whether records were cut from the end, or rewritten together with their hashes, because no checkpoint was given",
        });
    }
    if bundled.is_none() && checker.next > checker.report.records && checker.report.records > 0 {
        checker.unchecked("whether the gaps come from a filter; a filtered export can be verified only if it is made with --proofs");
    }
    unless_empty(checker.finish_whole())
}

/// Anyone can take every record out of a filtered bundle, and every trail starts with an empty one.
fn unless_empty(report: Verification) -> Result<Verification> {
    if report.records > 0 || !report.intact {
        return Ok(report);
    }
    Err(Error::invalid(match &report.filter {
        Some(filter) => format!(
            "the bundle is empty, so there is nothing to verify; that does not show that no record matches its filter: {filter}"
        ),
        None => "the file is empty of records, so there is nothing to verify".to_owned(),
    }))
}

/// Whether a search could have found the record. An erased one may have had any content.
fn matches(query: &Query, Record { event, erased_by, .. }: &Record) -> bool {
    let is = |wanted: &Option<String>, text| wanted.is_none() || wanted.as_ref() == text;
    let content = [
        (&query.entity, &event.entity),
        (&query.actor, &event.actor),
        (&query.tenant, &event.tenant),
        (&query.correlation_id, &event.correlation_id),
    ];
    // The database cuts a bound to microseconds.
    let is_in_time = |time| {
        query.since.is_none_or(|since| since.duration_since(time) < SignedDuration::from_micros(1))
            && query.until.is_none_or(|until| time < until)
    };
    is(&query.id, Some(&event.id))
        && is(&query.source, Some(&event.source))
        && is(&query.r#type, Some(&event.r#type))
        && event.occurred_at.is_some_and(is_in_time)
        && (erased_by.is_some() || content.iter().all(|(wanted, text)| is(wanted, text.as_ref())))
}

/// The lines of a file that are not blank.
struct Lines<R> {
    file: R,
    line: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    /// Moves to the next one, and tells whether there is one.
    fn advance(&mut self) -> Result<bool> {
        let mark = text::BYTE_ORDER_MARK.as_bytes();
        while text::read_line(&mut self.file, &mut self.line, MAX_LINE_BYTES).map_err(unreadable)? {
            self.number += 1;
            if self.line.starts_with(mark) {
                self.line.drain(..mark.len());
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn unreadable(error: std::io::Error) -> Error {
    Error::invalid(format_args!("cannot read the file: {error}"))
}

impl Checker {
    fn filter(&mut self, filter: serde_json::Value) {
        self.report.filter =
            serde_json::from_value(filter).ok().filter(|query: &Query| !query.is_empty());
        if self.report.filter.is_none() {
            self.problem(None, "the bundle's filter is malformed");
        }
    }

    fn line(&mut self, record: &Record, bundled: Option<&Checkpoint>, may_skip: bool) {
        let index = record.index;
        if may_skip {
            self.next = self.next.max(index);
        }
        let is_needed_erasure = self.erased.contains_key(&index);
        let leaf = self.record(record);
        self.nodes.clear();
        let is_stray = |filter| leaf.is_some() && !is_needed_erasure && !matches(filter, record);
        if self.report.filter.as_ref().is_some_and(is_stray) {
            self.problem(
                Some(index),
                format_args!("record {index} does not match the bundle's filter"),
            );
        }
        if let (Some(leaf), Some(bundled)) = (leaf, bundled)
            && !record
                .proof
                .as_ref()
                .is_some_and(|proof| tree::includes(index, leaf, proof, bundled.head()))
        {
            self.problem(
                Some(index),
                format_args!("record {index} has no proof that leads to the bundle's checkpoint"),
            );
        }
    }

    /// For a file that holds too little of the tree to compare it with any checkpoint but its own.
    fn only_checkpoint(&mut self, own: &Checkpoint, trust: &Trust) -> bool {
        for given in trust.checkpoints.iter().filter(|given| given.size() == own.size()) {
            if given.root() != own.root() {
                self.problem(None, format_args!("the file's checkpoint and the given one differ, though both cover {} records", own.size()));
            }
        }
        if !trust.checkpoints.is_empty()
            && trust.checkpoints.iter().all(|given| given.size() != own.size())
        {
            let what = format!(
                "whether the file's checkpoint of {} records agrees with the given one; `counterfoil trail prove --from` shows that",
                own.size()
            );
            // With no key either, nothing that the verifier brought would have been used.
            match trust.keys.is_empty() {
                true => self.problem(
                    None,
                    format_args!("give a verifier key, because nothing tells {what}"),
                ),
                false => self.unchecked(what),
            }
        }
        self.signature(own, trust)
    }

    fn signature(&mut self, checkpoint: &Checkpoint, trust: &Trust) -> bool {
        if trust.keys.is_empty() {
            self.unchecked("who signed the file's checkpoint, because no verifier key was given; anyone can make such a file");
        }
        self.is_signed(checkpoint, &trust.keys)
    }

    fn inclusion(&mut self, text: &str, trust: &Trust) -> Result<String> {
        let proof: InclusionProof = text.parse()?;
        self.only_checkpoint(&proof.checkpoint, trust);
        proof.check()?;
        self.unchecked("the event's content, of which a proof holds only the digest; a bundle holds the content");
        let (source, id) = leaf::identity(&proof.leaf)
            .ok_or_else(|| Error::invalid("the proof is not of a record of a trail"))?;
        let InclusionProof { index, checkpoint, .. } = &proof;
        Ok(format!(
            "event {id} from {source} is record {index} of the {} in {}",
            checkpoint.size(),
            checkpoint.origin()
        ))
    }

    fn consistency(&mut self, text: &str, trust: &Trust) -> Result<String> {
        let proof: ConsistencyProof = text.parse()?;
        let old =
            trust.checkpoints.iter().find(|old| old.size() == proof.old_size).ok_or_else(|| {
                Error::invalid(format_args!(
                    "the proof starts from a checkpoint of {} records, which was not given",
                    proof.old_size
                ))
            })?;
        self.is_signed(old, &trust.keys);
        self.signature(&proof.checkpoint, trust);
        proof.check(old)?;
        Ok(format!(
            "{} grew from {} to {} records, and none of the earlier ones changed",
            old.origin(),
            old.size(),
            proof.checkpoint.size()
        ))
    }
}
