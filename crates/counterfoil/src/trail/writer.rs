//! The one transaction at a time that adds records, and extends the tree with them.

use std::pin::pin;

use jiff::Timestamp;
use serde::Serialize;

use super::arrivals::Arrivals;
use super::leaf::{self, SALT_BYTES};
use super::tree::{Hash, Tree};
use super::{OWN, Record, nodes, random};
use crate::store::{NodeRow, Session};
use crate::{Database, Error, ErrorKind, Event, Message, Result};

/// Fewer records than this are not worth a second connection.
const FEW_RECORDS: usize = 400;

/// A message with the salt and the digest of its content.
pub(super) struct Entry {
    pub(super) message: Message,
    salt: Vec<u8>,
    digest: Hash,
}

impl Entry {
    pub(super) fn salt_all(messages: Vec<Message>) -> Result<Vec<Entry>> {
        let salts = random(SALT_BYTES * messages.len())?;
        let entries = messages.into_iter().zip(salts.chunks(SALT_BYTES)).map(|(message, salt)| {
            Entry { digest: leaf::digest(salt, &message), salt: salt.to_vec(), message }
        });
        Ok(entries.collect())
    }
}

/// Holds the trail's lock, which gives indexes without gaps, until its session commits.
pub(super) struct Writer {
    database: Database,
    pub(super) session: Session,
    tree: Tree,
    pub(super) now: Timestamp,
}

impl Writer {
    pub(super) async fn begin(database: &Database) -> Result<Writer> {
        let mut session = database.begin().await?;
        session.lock_trail().await?;
        let tree = nodes::head(&mut session).await?;
        let now = Timestamp::from_microsecond(session.now_us().await?).map_err(Error::invalid)?;
        Ok(Writer { database: database.clone(), session, tree, now })
    }

    /// The index of the next record.
    pub(super) fn size(&self) -> u64 {
        self.tree.size()
    }

    pub(super) async fn append(&mut self, entries: Vec<Entry>) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let (records, growth) = self.grow(entries);
        self.session.append(records).await?;
        growth.save(&mut self.session).await
    }

    /// Appends on two connections at once, because filling the indexes takes most of the time.
    ///
    /// The first half commits by itself, under this writer's lock. Each half is a whole extension of
    /// the tree that it finds, so even the loss of the lock leaves neither a gap nor a fork.
    pub(super) async fn append_in_halves(&mut self, mut entries: Vec<Entry>) -> Result<()> {
        if entries.len() < FEW_RECORDS || self.database.has_one_writer() {
            return self.append(entries).await;
        }
        let later = entries.split_off(entries.len() / 2);
        let ((early, first), (late, second)) = (self.grow(entries), self.grow(later));
        let left_over = {
            let mut appending = pin!(self.session.append(late));
            tokio::select! {
                biased;
                Ok(mut other) = self.database.begin() => {
                    let first_half = async {
                        first.check(&mut other).await?;
                        other.append(early).await?;
                        first.save(&mut other).await?;
                        other.commit().await
                    };
                    tokio::try_join!(first_half, appending).map(|_| None)?
                }
                // A pool may have no second connection to give.
                appended = &mut appending => appended.map(|()| Some((early, first)))?,
            }
        };
        match left_over {
            Some((early, first)) => {
                self.session.append(early).await?;
                first.save(&mut self.session).await?;
            }
            None => second.check(&mut self.session).await?,
        }
        second.save(&mut self.session).await
    }

    /// Extends the tree in memory.
    fn grow(&mut self, entries: Vec<Entry>) -> (Vec<Record>, Growth) {
        let (before, recorded_at, mut nodes) = (self.tree.clone(), self.now, Vec::new());
        let arrivals = Arrivals::of(&entries);
        let records = entries.into_iter().map(|Entry { message: mut event, salt, digest }| {
            event.occurred_at.get_or_insert(recorded_at);
            let (index, leaf) = (self.tree.size(), leaf::hash(&event, recorded_at, &digest));
            nodes::push(&mut self.tree, leaf, &mut nodes);
            let (salt, digest, leaf) = (Some(salt), digest.to_vec(), leaf.to_vec());
            Record { index, recorded_at, event, erased_by: None, salt, digest, leaf, proof: None }
        });
        (
            records.collect(),
            Growth { before, after: self.tree.clone(), nodes, arrivals, recorded_at },
        )
    }

    /// Appends a record of what `operator` did to the trail itself.
    pub(super) async fn note(
        &mut self,
        r#type: &str,
        operator: &str,
        data: &impl Serialize,
    ) -> Result<()> {
        let message = Message::new(OWN, Event::new(r#type).topic(OWN).actor(operator).json(data)?);
        message.check_storable().map_err(|reason| {
            Error::invalid(format_args!("the operator's name cannot be recorded: {reason}"))
        })?;
        self.append(Entry::salt_all(vec![message])?).await
    }
}

/// What must commit together with some new records.
struct Growth {
    before: Tree,
    after: Tree,
    nodes: Vec<NodeRow>,
    arrivals: Arrivals,
    recorded_at: Timestamp,
}

impl Growth {
    /// During a failover, two connections may lead to two servers.
    async fn check(&self, session: &mut Session) -> Result<()> {
        if nodes::tree_of(&session.tree_head().await?).as_ref() == Some(&self.before) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Database, "the trail changed during an append"))
    }

    async fn save(self, session: &mut Session) -> Result<()> {
        let (from, to) = (self.before.size(), self.after.size());
        self.arrivals.note(session, self.recorded_at).await?;
        session.set_nodes(from..to, self.nodes).await?;
        session.set_tree_head(from, to, self.after.peaks()).await
    }
}

/// What is done to the trail is recorded with its reason, which can never be erased.
pub(super) fn check_reason(reason: &str) -> Result<()> {
    if reason.trim().is_empty() || reason.len() > 2000 {
        return Err(Error::invalid(
            "give a reason of up to 2,000 bytes; it is kept in the trail for ever",
        ));
    }
    Ok(())
}
