//! Erasure and retention: content goes, the record and every proof stay.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::apart::Mention;
use super::query::WINDOW;
use super::writer::{Writer, check_reason};
use super::{OWN, Query, Trail};
use crate::store::TrailFilter;
use crate::trouble::Trouble;
use crate::{Error, Result};

/// The type of the record of an erasure.
pub(super) const TYPE: &str = "counterfoil.erased";
/// The most records in one transaction, for which appends wait.
const BATCH: usize = 500;
/// SQLite's guard reads the whole record of an erasure for each row.
const SQLITE_BATCH: usize = 100;
/// The bookmark below which the retention has erased everything.
const EXPIRED: &str = "expired";

/// The data of the record of an erasure. It leaves out the filter, which would name the person.
#[derive(Deserialize, Serialize)]
pub(super) struct Erasure {
    reason: String,
    pub(super) records: Runs,
}

/// Indexes in rising order, as the first and the last of each run.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(super) struct Runs(pub(super) Vec<[u64; 2]>);

impl Runs {
    pub(super) fn push(&mut self, index: u64) {
        match self.0.last_mut() {
            Some([_, last]) if *last + 1 == index => *last = index,
            _ => self.0.push([index, index]),
        }
    }

    /// The lowest index here that `other` lacks.
    pub(super) fn first_not_in(&self, other: &Runs) -> Option<u64> {
        self.0.iter().find_map(|&[first, last]| {
            match other.0[..other.0.partition_point(|[start, _]| *start <= first)].last() {
                Some(&[_, end]) if end >= last => None,
                Some(&[_, end]) if end >= first => Some(end + 1),
                _ => Some(first),
            }
        })
    }
}

/// What an erasure removed, or would remove.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// Nothing was changed.
    pub dry_run: bool,
    /// The records that lost their content.
    pub records: u64,
    /// The conflicts that lost theirs.
    pub conflicts: u64,
    /// The bad messages that lost theirs.
    pub bad_messages: u64,
    /// The sources of all those.
    pub sources: BTreeSet<String>,
    /// Where copies may remain that the trail cannot reach, in words.
    pub copies: Vec<String>,
}

pub(super) enum Selection<'a> {
    Matching(&'a Query),
    StoredBefore(Timestamp),
}

impl Selection<'_> {
    pub(super) fn filter(&self) -> Option<TrailFilter<'_>> {
        match self {
            Selection::Matching(query) => Some(erasable(query)),
            Selection::StoredBefore(_) => None,
        }
    }

    /// What it takes of a message that was kept apart at `kept_us`.
    pub(super) fn taken<'m>(
        &self,
        mentions: &'m [Mention],
        kept_us: i64,
    ) -> impl Iterator<Item = &'m Mention> {
        let kept_at = Timestamp::from_microsecond(kept_us).unwrap_or_default();
        let time_of = |mention: &Mention| mention.get("occurred_at")?.parse().ok();
        let usual_time = mentions.iter().find_map(time_of).unwrap_or(kept_at);
        mentions.iter().filter(move |mention| match self {
            Selection::StoredBefore(time) => kept_at < *time,
            Selection::Matching(query) => {
                let time = time_of(mention).unwrap_or(usual_time);
                query
                    .texts()
                    .iter()
                    .all(|(field, text)| text.is_none() || mention.get(field) == text.as_deref())
                    && query.since.is_none_or(|since| since <= time)
                    && query.until.is_none_or(|until| time < until)
            }
        })
    }
}

impl Writer {
    /// Appends the record of an erasure, and removes the content of the records at `indexes`.
    pub(super) async fn erase(
        &mut self,
        indexes: &[u64],
        operator: &str,
        reason: &str,
    ) -> Result<()> {
        if indexes.is_empty() {
            return Ok(());
        }
        let mut erasure = Erasure { reason: reason.into(), records: Runs::default() };
        indexes.iter().for_each(|&index| erasure.records.push(index));
        let erased_by = self.size();
        self.note(TYPE, operator, &erasure).await?;
        self.session.erase(indexes, erased_by).await
    }
}

fn erasable(query: &Query) -> TrailFilter<'_> {
    TrailFilter { query, erasable_but_for: Some(OWN) }
}

impl Trail {
    /// Erases the content of the records that match: all but source, id, topic, position, type and times.
    ///
    /// Records of the erasure are appended with `operator` and `reason`, and those are never erased.
    /// It commits in steps: if it is cut short, call it again.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) for a query with no filter, or an empty reason.
    pub async fn erase(&self, query: &Query, operator: &str, reason: &str) -> Result<Erased> {
        check_reason(reason)?;
        self.erase_matching(query, Some((operator, reason))).await
    }

    /// Tells what [`erase`](Trail::erase) would remove, and changes nothing.
    pub async fn erase_dry_run(&self, query: &Query) -> Result<Erased> {
        self.erase_matching(query, None).await
    }

    /// Erases the content of all that the trail stored longer ago than `retention`.
    pub async fn expire(&self, retention: Duration) -> Result<Erased> {
        let mut session = self.reader().await?;
        let now = Timestamp::from_microsecond(session.now_us().await?).map_err(Error::invalid)?;
        let before = now.checked_sub(retention).unwrap_or_default().max(Timestamp::UNIX_EPOCH);
        let (mut from, size) =
            (session.reached(EXPIRED).await?, session.trail_size().await?.cast_unsigned());
        drop(session);
        let reason = format!("its retention has ended: it was stored before {before:.0}");
        let mut erased = Erased::default();
        while from < size {
            let window = from..size.min(from + WINDOW);
            let to = self
                .reader()
                .await?
                .first_stored_since(before, window.clone())
                .await?
                .unwrap_or(window.end);
            if to == from {
                break;
            }
            self.erase_within(
                &Query::default(),
                from..to,
                Some(("retention", &reason)),
                &mut erased,
            )
            .await?;
            let mut session = self.database.begin().await?;
            session.set_reached(EXPIRED, to).await?;
            session.commit().await?;
            from = to;
        }
        self.finish(&Selection::StoredBefore(before), erased).await
    }

    /// Calls [`expire`](Trail::expire) until `stop` completes: ten times in each `retention`, and at least every hour.
    /// It waits out any failure of the database.
    pub async fn run_retention(
        &self,
        retention: Duration,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut trouble = Trouble::new(&self.database, "apply the trail's retention");
        let expiring = async {
            loop {
                if let Some(Erased { records, .. }) =
                    trouble.absorb(self.expire(retention).await).await?
                {
                    if records > 0 {
                        tracing::info!(records, "erased records whose retention has ended");
                    }
                    let pause =
                        (retention / 10).clamp(Duration::from_secs(1), Duration::from_secs(3600));
                    tokio::time::sleep(pause).await;
                }
            }
        };
        tokio::select! {
            () = stop => Ok(()),
            failed = expiring => failed,
        }
    }

    /// With nobody to do it, it is a dry run.
    async fn erase_matching(&self, query: &Query, by: Option<(&str, &str)>) -> Result<Erased> {
        if query.is_empty() {
            return Err(Error::invalid("say what to erase: an id, an actor, an entity or an age"));
        }
        let mut erased = Erased { dry_run: by.is_none(), ..Erased::default() };
        let size = self.size().await?;
        for from in (0..size).step_by(WINDOW as usize) {
            self.erase_within(query, from..size.min(from + WINDOW), by, &mut erased).await?;
        }
        self.finish(&Selection::Matching(query), erased).await
    }

    async fn erase_within(
        &self,
        query: &Query,
        within: Range<u64>,
        by: Option<(&str, &str)>,
        erased: &mut Erased,
    ) -> Result<()> {
        let batch = if self.database.has_one_writer() { SQLITE_BATCH } else { BATCH };
        let pages = self.reader().await?.trail_matches(&erasable(query), within, batch).await?;
        for page in pages {
            let Some((operator, reason)) = by else {
                let found = self.reader().await?.unerased(&page).await?;
                erased.count(found);
                continue;
            };
            // Another erasure may have come first, and the record must name just what this one removes.
            let mut writer = Writer::begin(&self.database).await?;
            let indexes = erased.count(writer.session.unerased(&page).await?);
            writer.erase(&indexes, operator, reason).await?;
            writer.session.commit().await?;
        }
        Ok(())
    }

    async fn finish(&self, selection: &Selection<'_>, mut erased: Erased) -> Result<Erased> {
        let nameless = self.erase_apart(selection, &mut erased).await?;
        let outboxes = erased.sources.iter().map(|source| {
            format!("the outbox of {source}, until its events are pruned, and every destination that it delivered to")
        });
        let nameless = (nameless > 0).then(|| {
            format!("{nameless} bad messages that do not say whom they are about; see `counterfoil inbox list --trail`")
        });
        let always = [
            "exports and search results made earlier",
            "the database's backups and write-ahead log, and free space in its files until a vacuum",
        ];
        erased.copies = outboxes.chain(nameless).chain(always.map(String::from)).collect();
        Ok(erased)
    }
}

impl Erased {
    /// Counts records, given with their sources, and returns their indexes.
    fn count(&mut self, records: Vec<(i64, String)>) -> Vec<u64> {
        self.records += records.len() as u64;
        let indexes = records.iter().map(|(index, _)| index.cast_unsigned()).collect();
        self.sources.extend(records.into_iter().map(|(_, source)| source));
        indexes
    }
}
