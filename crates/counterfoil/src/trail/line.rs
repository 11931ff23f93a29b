//! Lets the large appends of one process overlap, each on a connection of its own.
//!
//! Most of an append's time goes to the indexes, and for those it needs only its records' places. So
//! the parts in a line share the trail's lock, each extends the tree that the one ahead will leave,
//! and they commit in order. A part that is out of the ordinary in any way is left to a lone writer.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};

use tokio::sync::{Mutex, watch};

use super::tree::Tree;
use super::writer::{Entry, Growth, Writer};
use super::{Record, apart, nodes};
use crate::store::{Session, in_time};
use crate::{Database, Result};

/// Fewer records than this are not worth a second connection.
const FEW_RECORDS: usize = 400;
/// With more parts at once, they would mostly wait for each other's index pages.
const MAX_PARTS: usize = 3;

#[derive(Default)]
pub(super) struct Line {
    places: Mutex<VecDeque<Place>>,
    hasher: RandomState,
}

/// What those behind a part know of it.
struct Place {
    /// Hashes of its identities, which the database does not show before it commits.
    identities: HashSet<u64>,
    /// The tree that it will leave.
    tree: Tree,
    stage: watch::Receiver<Stage>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It holds the lock.
    Open,
    /// It may have let go of the lock.
    Committing,
    Committed,
}

/// Half of a batch, in its transaction. Dropping it fails those behind it.
struct Part {
    session: Session,
    records: Vec<Record>,
    growth: Growth,
    ahead: Vec<watch::Receiver<Stage>>,
    stage: watch::Sender<Stage>,
}

impl Line {
    /// Stores none, half or all of the entries, and tells how many from the start.
    pub(super) async fn append(&self, database: &Database, entries: &[Entry]) -> Result<usize> {
        if entries.len() < FEW_RECORDS || database.has_one_writer() {
            return Ok(0);
        }
        let (early, late) = entries.split_at(entries.len() / 2);
        let Some(first) = self.enter(database, early).await? else { return Ok(0) };
        let first_stage = first.stage.subscribe();
        let second = async {
            let Some(mut second) = self.enter(database, late).await? else { return Ok(false) };
            second.ahead.push(first_stage);
            second.store().await
        };
        // A failure may be another's fault. If it is not, the lone writer will report it.
        Ok(match tokio::join!(first.store(), second) {
            (Ok(true), Ok(true)) => entries.len(),
            (Ok(true), _) => early.len(),
            _ => 0,
        })
    }

    /// Gives the entries their places, if every one of them is new.
    async fn enter(&self, database: &Database, entries: &[Entry]) -> Result<Option<Part>> {
        let identity = |source: &str, id: &str| self.hasher.hash_one((source, id));
        let messages = entries.iter().map(|entry| &entry.message);
        let identities: HashSet<_> = messages.clone().map(|m| identity(&m.source, &m.id)).collect();

        let mut places = in_time(self.places.lock()).await?;
        shorten(&mut places, MAX_PARTS - 1).await;
        let is_clear = |place: &Place| place.identities.is_disjoint(&identities);
        let follower = match places.back() {
            Some(last) if places.iter().all(is_clear) => follow(database, last).await?,
            _ => None,
        };
        let mut writer = match follower {
            Some(writer) => writer,
            None => {
                shorten(&mut places, 0).await;
                lead(database).await?
            }
        };

        let known = writer.session.known(messages.map(|message| &*message.id).collect()).await?;
        if identities.len() < entries.len()
            || known.iter().any(|known| identities.contains(&identity(&known.source, &known.id)))
            || !apart::buried(&mut writer, entries).await?.is_empty()
        {
            return writer.session.commit().await.map(|()| None);
        }
        let (records, growth) = writer.grow(entries.to_vec());
        let ahead = Vec::from_iter(places.back().map(|last| last.stage.clone()));
        let (stage, seen) = watch::channel(Stage::Open);
        places.push_back(Place { identities, tree: growth.tree().clone(), stage: seen });
        Ok(Some(Part { session: writer.session, records, growth, ahead, stage }))
    }
}

/// Starts a line, once nobody else writes.
async fn lead(database: &Database) -> Result<Writer> {
    let mut session = database.begin().await?;
    session.lock_trail_to_share().await?;
    let tree = nodes::head(&mut session).await?;
    Writer::at(session, tree).await
}

/// Gets behind the last part, if the lock passes from it without a moment for another writer.
async fn follow(database: &Database, last: &Place) -> Result<Option<Writer>> {
    let is_open = || last.stage.has_changed().is_ok() && *last.stage.borrow() == Stage::Open;
    if !is_open() {
        return Ok(None);
    }
    let mut session = database.begin().await?;
    if session.share_trail_lock().await? && is_open() {
        return Writer::at(session, last.tree.clone()).await.map(Some);
    }
    session.commit().await.map(|()| None)
}

/// Waits until at most so many parts are left.
async fn shorten(places: &mut VecDeque<Place>, most: usize) {
    while places.len() > most {
        commits(places[0].stage.clone()).await;
        places.pop_front();
    }
}

/// Waits for the end of a part, whose every step has a deadline.
async fn commits(mut stage: watch::Receiver<Stage>) -> bool {
    stage.wait_for(|&stage| stage == Stage::Committed).await.is_ok()
}

impl Part {
    /// Tells whether it is stored. It is not if one ahead of it is not.
    async fn store(self) -> Result<bool> {
        let Part { mut session, records, growth, ahead, stage } = self;
        session.append(records).await?;
        for ahead in ahead {
            if !commits(ahead).await {
                return Ok(false);
            }
        }
        growth.check(&mut session).await?;
        growth.save(&mut session).await?;
        stage.send_replace(Stage::Committing);
        session.commit().await?;
        stage.send_replace(Stage::Committed);
        Ok(true)
    }
}

impl std::fmt::Debug for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Line").finish_non_exhaustive()
    }
}
