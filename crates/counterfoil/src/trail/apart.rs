//! Conflicts and bad messages hold copies of content. This keeps erased content out of them.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::erase::Selection;
use super::writer::{Entry, Writer};
use super::{CONSUMER, Erased, Trail};
use crate::store::{Session, Standing, TrailFilter};
use crate::transport::Unreadable;
use crate::{Message, Result};

const REASON: &str = "its content is erased";

/// What a message says of an event, as far as it can be made out, under the names of an event's fields.
pub(super) struct Mention(BTreeMap<String, String>);

impl Mention {
    /// Reads CloudEvents headers of any binding, and a body of one event in JSON or of several.
    fn all(headers: &[(String, String)], body: &[u8]) -> Vec<Mention> {
        let headers = headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value));
        let decoded = headers
            .clone()
            .map(|(name, value)| (name, percent_decode_str(value).decode_utf8_lossy().into()));
        // Only some bindings escape their values.
        let mut mentions = vec![
            Mention::new(decoded),
            Mention::new(headers.map(|(name, value)| (name, value.clone()))),
        ];
        // With an identity in its headers, the body is a payload, whose own `id` means something else.
        if mentions[0].identity().is_none() {
            let events = serde_json::from_slice::<Vec<BTreeMap<String, &RawValue>>>(body)
                .or_else(|_| serde_json::from_slice(body).map(|event| vec![event]));
            mentions.extend(events.into_iter().flatten().map(|fields| {
                let text = |(name, value): (String, &RawValue)| {
                    Some((name, serde_json::from_str(value.get()).ok()?))
                };
                Mention::new(fields.into_iter().filter_map(text))
            }));
        }
        mentions
    }

    fn new(fields: impl Iterator<Item = (String, String)>) -> Mention {
        let fields = fields.map(|(name, value)| {
            let bare =
                ["ce-", "ce_", "cloudevents_"].iter().find_map(|prefix| name.strip_prefix(prefix));
            let name = match bare.unwrap_or(&name) {
                "subject" => "entity",
                "correlationid" => "correlation_id",
                "time" => "occurred_at",
                other => other,
            };
            (name.to_owned(), value)
        });
        Mention(fields.collect())
    }

    pub(super) fn get(&self, field: &str) -> Option<&str> {
        self.0.get(field).map(String::as_str)
    }

    fn identity(&self) -> Option<(Option<&str>, &str)> {
        Some((self.get("source"), self.get("id")?))
    }
}

/// A hash, because a bad message's identity may not be storable.
fn tombstone((source, id): (Option<&str>, &str)) -> [u8; 32] {
    Sha256::digest([source.unwrap_or_default(), "\0", id].concat()).into()
}

/// Whether the event's content was erased anywhere in the trail, or its record matches `about_to_be`.
async fn is_erased(
    session: &mut Session,
    identity @ (source, id): (Option<&str>, &str),
    about_to_be: Option<&TrailFilter<'_>>,
) -> Result<bool> {
    let sources = session.erased_sources(id, about_to_be).await?;
    Ok(sources.iter().any(|erased| source.is_none_or(|source| source == erased))
        || !session.tombstones(&[tombstone(identity)]).await?.is_empty())
}

async fn is_any_erased(
    session: &mut Session,
    mentions: &[Mention],
    about_to_be: Option<&TrailFilter<'_>>,
) -> Result<bool> {
    let mut identities: Vec<_> = mentions.iter().filter_map(Mention::identity).collect();
    identities.dedup();
    for identity in identities {
        if is_erased(session, identity, about_to_be).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) async fn keep_conflict(
    session: &mut Session,
    message: &Message,
    fingerprint: &[u8],
) -> Result<()> {
    if is_erased(session, (Some(&message.source), &message.id), None).await? {
        return session.keep_erased_conflict(&message.source, &message.id).await;
    }
    session.keep_conflict(message, fingerprint).await
}

pub(super) async fn keep_unreadable(
    session: &mut Session,
    mut messages: Vec<Unreadable>,
) -> Result<()> {
    for message in &mut messages {
        if is_any_erased(session, &Mention::all(&message.headers, &message.body), None).await? {
            *message = blank();
        }
    }
    session.keep_unreadable(CONSUMER, &messages).await
}

fn blank() -> Unreadable {
    Unreadable { reason: REASON.into(), ..Unreadable::default() }
}

/// The indexes that those entries would get whose content was erased while they were kept apart.
pub(super) async fn buried(writer: &mut Writer, entries: &[Entry]) -> Result<Vec<u64>> {
    if entries.is_empty() || !writer.session.has_tombstones().await? {
        return Ok(Vec::new());
    }
    let identity = |Entry { message, .. }: &Entry| tombstone((Some(&message.source), &message.id));
    let identities: Vec<_> = entries.iter().map(identity).collect();
    let buried = writer.session.tombstones(&identities).await?;
    let numbered = identities.iter().zip(writer.size()..);
    let numbered = numbered.filter(|(identity, _)| buried.iter().any(|one| one == *identity));
    Ok(numbered.map(|(_, index)| index).collect())
}

/// Appends new events, and at once erases those that are buried.
pub(super) async fn append_new(writer: &mut Writer, entries: Vec<Entry>) -> Result<()> {
    let indexes = buried(writer, &entries).await?;
    writer.append(entries).await?;
    if indexes.is_empty() {
        return Ok(());
    }
    writer
        .erase(&indexes, "counterfoil", "its content was erased before it reached the trail")
        .await
}

impl Trail {
    /// Keeps the events that an input may not take, for an operator.
    pub(super) async fn keep_refused(
        &self,
        input: &str,
        events: Vec<(Message, Standing)>,
    ) -> Result<()> {
        let mut session = self.database.begin().await?;
        session.lock_trail().await?;
        let (mut kept, mut blanks) = (Vec::new(), Vec::new());
        for (message, standing) in events {
            match is_erased(&mut session, (Some(&message.source), &message.id), None).await? {
                true => blanks.push(blank()),
                false => kept.push((message, standing)),
            }
        }
        session.keep_events(CONSUMER, input, false, &kept).await?;
        session.keep_unreadable(CONSUMER, &blanks).await?;
        session.commit().await
    }

    /// Erases the conflicts and bad messages that `selection` takes, or that name an erased record.
    /// Returns how many bad messages are left that say nothing of whom they are about.
    pub(super) async fn erase_apart(
        &self,
        selection: &Selection<'_>,
        erased: &mut Erased,
    ) -> Result<u64> {
        let mut last = None;
        loop {
            let page = self.reader().await?.conflicts_after(last.as_ref()).await?;
            for row in &page {
                let mentions = Mention::all(&[], row.event.as_bytes());
                if self.takes(selection, &mentions, row.recorded_us).await? {
                    erased.conflicts += 1;
                    erased.sources.insert(row.source.clone());
                    if !erased.dry_run {
                        let mut session = self.bury(selection, &mentions, row.recorded_us).await?;
                        session.erase_conflict(row).await?;
                        session.commit().await?;
                    }
                }
            }
            last = page.into_iter().next_back();
            if last.is_none() {
                break;
            }
        }
        let (mut last, mut nameless) = (0, 0);
        loop {
            let page = self.reader().await?.bad_messages_after(CONSUMER, last).await?;
            for row in &page {
                let headers: Vec<_> =
                    serde_json::from_str(row.headers.as_deref().unwrap_or_default())
                        .unwrap_or_default();
                let fields = row.event.as_ref().map(String::as_bytes).or(row.body.as_deref());
                let mentions = Mention::all(&headers, fields.unwrap_or_default());
                if self.takes(selection, &mentions, row.received_us).await? {
                    erased.bad_messages += 1;
                    erased.sources.extend(
                        mentions
                            .iter()
                            .find_map(|mention| mention.get("source"))
                            .map(str::to_owned),
                    );
                    if !erased.dry_run {
                        let mut session = self.bury(selection, &mentions, row.received_us).await?;
                        session.erase_bad_message(CONSUMER, row.number, REASON).await?;
                        session.commit().await?;
                    }
                } else if mentions.iter().all(|mention| mention.get("type").is_none()) {
                    nameless += 1;
                }
            }
            let Some(row) = page.last() else { return Ok(nameless) };
            last = row.number;
        }
    }

    async fn takes(
        &self,
        selection: &Selection<'_>,
        mentions: &[Mention],
        kept_us: i64,
    ) -> Result<bool> {
        if selection.taken(mentions, kept_us).next().is_some() {
            return Ok(true);
        }
        is_any_erased(&mut self.reader().await?, mentions, selection.filter().as_ref()).await
    }

    /// Begins the transaction that erases a copy, and sees to it that what was asked to go is not kept again.
    async fn bury(
        &self,
        selection: &Selection<'_>,
        mentions: &[Mention],
        kept_us: i64,
    ) -> Result<Session> {
        let mut session = self.database.begin().await?;
        session.lock_trail().await?;
        if let Selection::Matching(_) = selection {
            let identities: Vec<_> =
                selection.taken(mentions, kept_us).filter_map(Mention::identity).collect();
            for identity in identities {
                session.add_tombstone(&tombstone(identity)).await?;
            }
        }
        Ok(session)
    }
}
