//! The one transaction at a time that adds records, and extends the tree with them.

use jiff::Timestamp;
use serde::Serialize;

use super::leaf::{self, SALT_BYTES};
use super::tree::{Hash, Tree};
use super::{OWN, Record, nodes, random};
use crate::store::Session;
use crate::{Database, Error, Event, Message, Result};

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
        let (from, recorded_at, mut nodes) = (self.tree.size(), self.now, Vec::new());
        let records = entries.into_iter().map(|Entry { message: mut event, salt, digest }| {
            event.occurred_at.get_or_insert(recorded_at);
            let (index, leaf) = (self.tree.size(), leaf::hash(&event, recorded_at, &digest));
            nodes::push(&mut self.tree, leaf, &mut nodes);
            let (salt, digest, leaf) = (Some(salt), digest.to_vec(), leaf.to_vec());
            Record { index, recorded_at, event, erased_by: None, salt, digest, leaf, proof: None }
        });
        self.session.append(records.collect()).await?;
        self.session.set_nodes(from..self.tree.size(), nodes).await?;
        self.session.set_tree_head(from, self.tree.size(), self.tree.peaks()).await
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

/// What is done to the trail is recorded with its reason, which can never be erased.
pub(super) fn check_reason(reason: &str) -> Result<()> {
    if reason.trim().is_empty() || reason.len() > 2000 {
        return Err(Error::invalid(
            "give a reason of up to 2,000 bytes; it is kept in the trail for ever",
        ));
    }
    Ok(())
}
