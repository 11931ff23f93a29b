//! The one transaction at a time that adds records, and extends the tree with them.

use jiff::Timestamp;
use serde::Serialize;

use super::arrivals::Arrivals;
use super::leaf::{self, SALT_BYTES};
use super::tree::{Hash, Tree};
use super::{OWN, Record, nodes, random};
use crate::store::{NodeRow, Session};
use crate::{Database, Error, ErrorKind, Event, Message, Result};

/// A message with the salt and the digest of its content.
#[derive(Clone)]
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
    pub(super) session: Session,
    tree: Tree,
    pub(super) now: Timestamp,
}

impl Writer {
    pub(super) async fn begin(database: &Database) -> Result<Writer> {
        let mut session = database.begin().await?;
        session.lock_trail().await?;
        let tree = nodes::head(&mut session).await?;
        Writer::at(session, tree).await
    }

    /// A writer that goes on from `tree`, in a session that has the lock.
    pub(super) async fn at(mut session: Session, tree: Tree) -> Result<Writer> {
        let now = Timestamp::from_microsecond(session.now_us().await?).map_err(Error::invalid)?;
        Ok(Writer { session, tree, now })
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

    /// Extends the tree in memory.
    pub(super) fn grow(&mut self, entries: Vec<Entry>) -> (Vec<Record>, Growth) {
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
pub(super) struct Growth {
    before: Tree,
    after: Tree,
    nodes: Vec<NodeRow>,
    arrivals: Arrivals,
    recorded_at: Timestamp,
}

impl Growth {
    pub(super) fn tree(&self) -> &Tree {
        &self.after
    }

    /// During a failover, two connections may lead to two servers.
    pub(super) async fn check(&self, session: &mut Session) -> Result<()> {
        if nodes::tree_of(&session.tree_head().await?).as_ref() == Some(&self.before) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Database, "the trail changed during an append"))
    }

    pub(super) async fn save(self, session: &mut Session) -> Result<()> {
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
