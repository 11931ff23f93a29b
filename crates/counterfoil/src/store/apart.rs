//! What the trail keeps apart, conflicts and bad messages, and how their content is erased.

use super::sql::{Sql, Value, sql};
use super::trail_reads::pages;
use super::{Session, TrailFilter};
use crate::{Error, Message, Result};

/// The most conflicts or bad messages in one read.
const PAGE_ROWS: usize = 200;
/// The fingerprint of a conflict whose content is erased.
const ERASED: &[u8] = b"";

#[derive(sqlx::FromRow)]
pub(crate) struct ConflictRow {
    pub(crate) source: String,
    pub(crate) id: String,
    pub(crate) fingerprint: Vec<u8>,
    pub(crate) recorded_us: i64,
    pub(crate) event: String,
    accepted: bool,
}

#[derive(sqlx::FromRow)]
pub(crate) struct BadRow {
    pub(crate) number: i64,
    pub(crate) received_us: i64,
    /// The fields of an event that was refused, as JSON.
    pub(crate) event: Option<String>,
    pub(crate) headers: Option<String>,
    pub(crate) body: Option<Vec<u8>>,
}

impl Session {
    pub(crate) async fn keep_conflict(
        &mut self,
        message: &Message,
        fingerprint: &[u8],
    ) -> Result<()> {
        let event = serde_json::to_string(message).map_err(Error::invalid)?;
        self.insert_conflict(&message.source, &message.id, fingerprint, event).await
    }

    /// Keeps only the fact that there was a conflict.
    pub(crate) async fn keep_erased_conflict(&mut self, source: &str, id: &str) -> Result<()> {
        self.insert_conflict(source, id, ERASED, "null".into()).await
    }

    async fn insert_conflict(
        &mut self,
        source: &str,
        id: &str,
        fingerprint: &[u8],
        event: String,
    ) -> Result<()> {
        let kept = sql!("SELECT count(*)").then(conflict("=", source, id, fingerprint));
        if self.number(kept).await? != Some(0) {
            return Ok(());
        }
        let columns = [
            ("source", "text"),
            ("id", "text"),
            ("fingerprint", "bytea"),
            ("recorded_us", "bigint"),
            ("event", "text"),
        ];
        let now = self.now_us().await?;
        let row = vec![source.into(), id.into(), fingerprint.into(), now.into(), event.into()];
        self.insert("counterfoil.conflicts", &columns, vec![row]).await
    }

    /// Those that no operator has accepted.
    pub(crate) async fn count_conflicts(&mut self) -> Result<i64> {
        Ok(self
            .number(sql!("SELECT count(*) FROM counterfoil.conflicts WHERE NOT accepted"))
            .await?
            .unwrap_or(0))
    }

    pub(crate) async fn open_conflicts(
        &mut self,
        limit: usize,
    ) -> Result<Vec<(String, String, i64)>> {
        self.all(sql!("SELECT source, id, recorded_us FROM counterfoil.conflicts WHERE NOT accepted ORDER BY source, id LIMIT ?", limit)).await
    }

    pub(crate) async fn accept_conflicts(&mut self, source: &str, id: Option<&str>) -> Result<i64> {
        let open = self.count_conflicts().await?;
        let accept = sql!(
            "UPDATE counterfoil.conflicts SET accepted = true WHERE NOT accepted AND source = ?",
            source
        );
        self.execute(accept.and("id = ?", id)).await?;
        Ok(open - self.count_conflicts().await?)
    }

    /// The next page of the conflicts that still have content.
    pub(crate) async fn conflicts_after(
        &mut self,
        last: Option<&ConflictRow>,
    ) -> Result<Vec<ConflictRow>> {
        let page = |select: &'static str, limit: usize| {
            let after = last.map_or_else(
                || conflict(">", "", "", ERASED),
                |last| conflict(">", &last.source, &last.id, &last.fingerprint),
            );
            let rest = " AND fingerprint <> ? ORDER BY source, id, fingerprint LIMIT ?";
            sql!(select).then(after).then(sql!(rest, ERASED, limit))
        };
        let sizes =
            self.all(page("SELECT recorded_us, CAST(length(event) AS bigint)", PAGE_ROWS)).await?;
        self.all(page("SELECT *", pages(&sizes, PAGE_ROWS).first().map_or(0, Vec::len))).await
    }

    pub(crate) async fn erase_conflict(&mut self, row: &ConflictRow) -> Result<()> {
        self.execute(sql!("DELETE").then(conflict("=", &row.source, &row.id, &row.fingerprint)))
            .await?;
        // An identity's erased conflicts share one row, which is open if any of them was.
        let open = sql!("SELECT count(*)").then(conflict("=", &row.source, &row.id, ERASED));
        let none_open = self.number(open.then(sql!(" AND NOT accepted"))).await? == Some(0);
        self.keep_erased_conflict(&row.source, &row.id).await?;
        let keep_word = sql!(
            "UPDATE counterfoil.conflicts SET accepted = ? WHERE source = ? AND id = ? AND fingerprint = ?",
            row.accepted && none_open,
            &row.source,
            &row.id,
            ERASED
        );
        self.execute(keep_word).await
    }

    /// The next page of a consumer's bad messages that still have content.
    pub(crate) async fn bad_messages_after(
        &mut self,
        consumer: &str,
        last: i64,
    ) -> Result<Vec<BadRow>> {
        let sizes = sql!(
            "SELECT number, size FROM counterfoil.inbox
             WHERE number > ? AND consumer = ? AND (event IS NOT NULL OR size > length('[]')) ORDER BY number LIMIT ?",
            last,
            consumer,
            PAGE_ROWS,
        );
        let page = pages(&self.all(sizes).await?, PAGE_ROWS).into_iter().next().unwrap_or_default();
        self.all(sql!(
            "SELECT number, received_us, event, headers, body FROM counterfoil.inbox WHERE number IN ? ORDER BY number",
            Value::numbers(&page),
        ))
        .await
    }

    /// The row stays as a discarded one, so that the same message is not kept again.
    pub(crate) async fn erase_bad_message(
        &mut self,
        consumer: &str,
        number: i64,
        reason: &str,
    ) -> Result<()> {
        self.lock_inbox(consumer).await?;
        self.execute(sql!(
            "UPDATE counterfoil.inbox SET state = 'discarded', due_us = NULL, reason = ?, size = 0,
                                          entity = NULL, event = NULL, headers = '[]', body = ?
             WHERE number = ?",
            reason,
            ERASED,
            number,
        ))
        .await
    }

    /// The sources of the records with this id that are erased, or that match `filter`.
    pub(crate) async fn erased_sources(
        &mut self,
        id: &str,
        filter: Option<&TrailFilter<'_>>,
    ) -> Result<Vec<String>> {
        let mut select =
            sql!("SELECT source FROM counterfoil.trail WHERE id = ? AND erased_by IS NOT NULL", id);
        if let Some(filter) = filter {
            select =
                select.then(sql!(" UNION SELECT source")).then(filter.conditions(self.dialect()));
            select = select.and("id = ?", Some(id));
        }
        self.column(select).await
    }

    pub(crate) async fn has_tombstones(&mut self) -> Result<bool> {
        Ok(!self.all::<()>(sql!("SELECT 1 FROM counterfoil.tombstones LIMIT 1")).await?.is_empty())
    }

    /// Those of these identities that have one.
    pub(crate) async fn tombstones(&mut self, identities: &[[u8; 32]]) -> Result<Vec<Vec<u8>>> {
        let identities = Value::list(identities.iter().map(|identity| &identity[..]));
        self.column(sql!(
            "SELECT identity FROM counterfoil.tombstones WHERE identity IN ?",
            identities
        ))
        .await
    }

    pub(crate) async fn add_tombstone(&mut self, identity: &[u8]) -> Result<()> {
        self.execute(sql!(
            "INSERT INTO counterfoil.tombstones VALUES (?) ON CONFLICT DO NOTHING",
            identity
        ))
        .await
    }
}

fn conflict(comparison: &'static str, source: &str, id: &str, fingerprint: &[u8]) -> Sql {
    sql!(" FROM counterfoil.conflicts WHERE (source, id, fingerprint) ")
        .then(sql!(comparison))
        .then(sql!(" (?, ?, ?)", source, id, fingerprint))
}
