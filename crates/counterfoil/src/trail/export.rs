//! Exports: records in trail order, plain or as a bundle with their proofs.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::query::WINDOW;
use super::{Checkpoint, Query, Record, Trail, proof};
use crate::{Error, ErrorKind, Result};

const PAGE: usize = 2000;
/// Each proof may read 63 leaves.
const PAGE_WITH_PROOFS: usize = 200;

/// The first line of a bundle.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Header {
    pub(super) bundle: u8,
    proves: String,
    /// Null if the bundle holds every record under the checkpoint.
    pub(super) filter: Option<serde_json::Value>,
    pub(super) checkpoint: String,
}

/// The records that matched when it began, in trail order.
///
/// Its memory is bounded, and it holds nothing open between steps.
#[derive(Debug)]
pub struct Export {
    trail: Trail,
    query: Query,
    checkpoint: Option<Checkpoint>,
    pages: VecDeque<Vec<u64>>,
    next: u64,
    end: u64,
    /// In a bundle, the records of the erasures that it has met, until it has reached them.
    erasures: BTreeSet<u64>,
}

impl Trail {
    /// Starts an export of the records that match. With no filter, it can be verified offline.
    pub async fn export(&self, query: &Query) -> Result<Export> {
        let end = self.size().await?;
        let (pages, erasures) = Default::default();
        Ok(Export {
            trail: self.clone(),
            query: query.clone(),
            checkpoint: None,
            pages,
            next: 0,
            end,
            erasures,
        })
    }

    /// Starts an export of the records under `checkpoint` that match, each with its proof.
    ///
    /// An erased record brings the record of its erasure along. A filtered bundle proves that its
    /// records are in the trail, but not that no others match.
    pub async fn bundle(&self, query: &Query, checkpoint: &Checkpoint) -> Result<Export> {
        let mut session = self.database.session().await?;
        let tree = super::nodes::head(&mut session).await?;
        super::nodes::require_prefix(&mut session, checkpoint, &tree).await?;
        drop(session);
        Ok(Export {
            checkpoint: Some(checkpoint.clone()),
            end: checkpoint.size(),
            ..self.export(query).await?
        })
    }
}

impl Export {
    /// The line of JSON that a bundle starts with, before a line for each record.
    pub fn header(&self) -> Option<String> {
        let checkpoint = self.checkpoint.as_ref()?.to_string();
        let filter = serde_json::to_value(&self.query).ok().filter(|_| !self.query.is_empty());
        let proves = match filter {
            Some(_) => {
                "inclusion, not completeness: each record here is in the trail, but others that match may be left out"
            }
            None => "that these are all the records under the checkpoint",
        };
        serde_json::to_string(&Header { bundle: 1, proves: proves.into(), filter, checkpoint }).ok()
    }

    /// The next records, or none at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Record>>> {
        let mut session = self.trail.reader().await?;
        while self.pages.is_empty() && self.next < self.end {
            let from =
                session.next_index(self.next).await?.map_or(self.end, |from| from.min(self.end));
            let to = self.end.min(from + WINDOW);
            let limit = if self.checkpoint.is_some() { PAGE_WITH_PROOFS } else { PAGE };
            self.pages = session.trail_matches(&self.query.filter(), from..to, limit).await?.into();
            self.next = to;
        }
        let page = self.pages.front().map_or(&[][..], Vec::as_slice);
        let mut records = session.records(page).await?;
        let erasures = records.iter().filter_map(|record| record.erased_by);
        let mut waiting = self.erasures.clone();
        if let Some(checkpoint) = &self.checkpoint {
            waiting.extend(erasures);
            if waiting.last() >= Some(&checkpoint.size()) {
                return Err(Error::new(
                    ErrorKind::NotFound,
                    "a record was erased after the checkpoint was signed; use a later one, which covers the erasure",
                ));
            }
            let later = waiting.split_off(&page.last().map_or(u64::MAX, |last| last + 1));
            let due: Vec<_> =
                waiting.into_iter().filter(|index| page.binary_search(index).is_err()).collect();
            records.extend(session.records(&due).await?);
            records.sort_by_key(|record| record.index);
            proof::attach(&mut session, &mut records, checkpoint).await?;
            self.erasures = later;
        } else if self.query.is_empty() {
            // An erasure made meanwhile verifies only with its record.
            self.end = erasures.fold(self.end, |end, index| end.max(index.saturating_add(1)));
        }
        Ok((self.pages.pop_front().is_some() || !records.is_empty()).then_some(records))
    }
}
