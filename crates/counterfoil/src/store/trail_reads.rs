//! Reading the trail's rows: pages for a search, and runs for an export or a check.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use jiff::Timestamp;
use sqlx::FromRow;

use super::blob::Blob;
use super::rows::row_in_order;
use super::sql::{Sql, Value, sql};
use super::{Budget, Dialect, Session, damaged, events};
use crate::event::{Query, Record, YEAR_ONE};
use crate::{Message, Result};

/// A read stops after this many bytes, whatever its limit.
const PAGE_BYTES: i64 = 8 << 20;
const RUN_ROWS: i64 = 2048;
/// A run of rows up to this size fits a page.
const SMALL_ROW: i64 = PAGE_BYTES / RUN_ROWS;

const FROM: &str = " FROM counterfoil.trail WHERE true";
/// Reading the rows of a value that more than this many have gains nothing from an index.
const COMMON: usize = 20_000;

/// Which rows to read.
pub(crate) struct TrailFilter<'a> {
    pub(crate) query: &'a Query,
    /// Only rows that have content and are not from this source.
    pub(crate) erasable_but_for: Option<&'a str>,
}

/// A row that Counterfoil cannot have written.
pub(crate) struct Flaw {
    pub(crate) index: u64,
    pub(crate) what: &'static str,
}

row_in_order! {
    struct Stored {
        index: i64,
        occurred_at: String,
        recorded_at: String,
        position: Option<i64>,
        size: i64,
        erased_by: Option<i64>,
        source: String,
        id: String,
        topic: String,
        r#type: String,
        entity: Option<String>,
        actor: Option<String>,
        tenant: Option<String>,
        correlation_id: Option<String>,
        traceparent: Option<String>,
        headers: Option<String>,
        content_type: Option<String>,
        data: Option<String>,
        bytes: Option<Blob>,
        salt: Option<Blob>,
        digest: Blob,
        leaf: Blob,
    }
}

/// A row, or the index of one with a value of the wrong type, so that it can be named.
struct Decoded(Result<Stored, i64>);

impl<'r, R: sqlx::Row> FromRow<'r, R> for Decoded
where
    Stored: FromRow<'r, R>,
    (i64,): FromRow<'r, R>,
{
    fn from_row(row: &'r R) -> sqlx::Result<Decoded> {
        match Stored::from_row(row) {
            Ok(stored) => Ok(Decoded(Ok(stored))),
            Err(_) => <(i64,)>::from_row(row).map(|(index,)| Decoded(Err(index))),
        }
    }
}

impl TrailFilter<'_> {
    pub(super) fn conditions(&self, dialect: Dialect) -> Sql {
        self.conditions_after(sql!(FROM), dialect)
    }

    /// Each field, the most selective last, with the key that it is indexed under on PostgreSQL.
    fn fields(&self) -> [(&Option<String>, &'static str, &'static str); 6] {
        let Query { source, r#type, tenant, actor, entity, correlation_id, .. } = self.query;
        [
            (source, "source = ?", "hashtextextended(source, 0) = hashtextextended(?, 0)"),
            (r#type, "type = ?", "hashtextextended(type, 0) = hashtextextended(?, 0)"),
            (tenant, "tenant = ?", "hashtextextended(tenant, 0) = hashtextextended(?, 0)"),
            (actor, "actor = ?", "hashtextextended(actor, 0) = hashtextextended(?, 0)"),
            (entity, "entity = ?", "entity::varchar(200) = ?::varchar(200)"),
            (
                correlation_id,
                "correlation_id = ?",
                "correlation_id::varchar(200) = ?::varchar(200)",
            ),
        ]
    }

    fn conditions_after(&self, start: Sql, dialect: Dialect) -> Sql {
        let Query { id, since, until, .. } = self.query;
        let mut select = start.and("id = ?", id.as_ref());
        for (text, equals, key_equals) in self.fields() {
            let keyed = text.as_ref().filter(|_| dialect == Dialect::Postgres);
            select = select.and(equals, text.as_ref()).and(key_equals, keyed);
        }
        select
            .and("occurred_at >= ?", since.map(|time| time.max(YEAR_ONE)))
            .and("occurred_at < ?", until.map(|time| time.max(YEAR_ONE)))
            .and("erased_by IS NULL AND source <> ?", self.erasable_but_for)
    }
}

impl Session {
    /// A page in the order in which things happened, past the time and index in `after`, and whether there is more.
    pub(crate) async fn trail_by_time(
        &mut self,
        filter: &TrailFilter<'_>,
        after: Option<(Timestamp, i64)>,
        limit: usize,
    ) -> Result<(Vec<Record>, bool)> {
        let (past, order) = if filter.query.newest_first {
            ("(occurred_at, \"index\") < ?", " ORDER BY occurred_at DESC, \"index\" DESC LIMIT ?")
        } else {
            ("(occurred_at, \"index\") > ?", " ORDER BY occurred_at, \"index\" LIMIT ?")
        };
        let by_time_index = filter.query.texts().iter().all(|(_, text)| text.is_none());
        let select = sql!("SELECT \"index\", size")
            .then(filter.conditions(self.dialect()))
            .then(sql!(if by_time_index { " AND size >= 0" } else { "" }))
            .and(past, after.map(|(time, index)| Value::List(vec![time.into(), index.into()])));
        let found: Vec<(i64, i64)> = self.all(select.then(sql!(order, limit + 1))).await?;
        let page = pages(&found, limit).into_iter().next().unwrap_or_default();
        Ok((self.records(&page).await?, found.len() > page.len()))
    }

    /// The indexes that match in `within`, in order, as pages of at most `limit`.
    pub(crate) async fn trail_matches(
        &mut self,
        filter: &TrailFilter<'_>,
        within: Range<u64>,
        limit: usize,
    ) -> Result<Vec<Vec<u64>>> {
        let (dialect, mut from) = (self.dialect(), FROM);
        // SQLite would walk all of a common value's index entries again for each stretch of the trail.
        if dialect == Dialect::Sqlite
            && filter.query.id.is_none()
            && let Some((text, equals, _)) = filter.fields().into_iter().rfind(|it| it.0.is_some())
        {
            let many = sql!("SELECT 1").then(sql!(FROM)).and(equals, text.as_ref());
            if self.number(many.then(sql!(" LIMIT 1 OFFSET ?", COMMON))).await?.is_some() {
                from = " FROM counterfoil.trail NOT INDEXED WHERE true";
            }
        }
        let select = sql!("SELECT \"index\", size").then(sql!(from));
        let select = filter.conditions_after(select, dialect).then(between(&within));
        Ok(pages(&self.all(select).await?, limit))
    }

    /// The records with these indexes, in the same order.
    pub(crate) async fn records(&mut self, indexes: &[u64]) -> Result<Vec<Record>> {
        let rows = self.rows(sql!(" AND \"index\" IN ?", Value::numbers(indexes))).await?;
        let mut by_index = BTreeMap::new();
        for row in rows {
            let record = read(row, None).map_err(|Flaw { index, what }| {
                damaged(format_args!("record {index} of the trail {what}"))
            })?;
            by_index.insert(record.index, record);
        }
        Ok(indexes.iter().filter_map(|index| by_index.remove(index)).collect())
    }

    /// The lowest index from `from` on.
    pub(crate) async fn next_index(&mut self, from: u64) -> Result<Option<u64>> {
        let select = "SELECT min(\"index\") FROM counterfoil.trail WHERE \"index\" >= ?";
        Ok(self.number(sql!(select, from.cast_signed())).await?.map(i64::cast_unsigned))
    }

    /// The lowest index in `within` of a record that was stored at `time` or later.
    pub(crate) async fn first_stored_since(
        &mut self,
        time: Timestamp,
        within: Range<u64>,
    ) -> Result<Option<u64>> {
        let select = sql!("SELECT \"index\" FROM counterfoil.trail WHERE recorded_at >= ?", time);
        let select = select.then(between(&within)).then(sql!(" LIMIT 1"));
        Ok(self.number(select).await?.map(i64::cast_unsigned))
    }

    /// Splits `within` into runs that each take bounded memory.
    pub(crate) async fn runs(&mut self, within: Range<u64>) -> Result<Vec<Range<u64>>> {
        // The addition keeps the planner from the index by time, whose condition this would imply.
        let select = sql!(
            "SELECT \"index\", CAST(size AS bigint) FROM counterfoil.trail WHERE size + 0 > ?",
            SMALL_ROW
        );
        let large = pages(&self.all(select.then(between(&within))).await?, usize::MAX);
        let mut starts: Vec<_> = within.clone().step_by(RUN_ROWS as usize).collect();
        starts.extend(large.iter().map(|page| page[0]).chain([within.end]));
        starts.sort_unstable();
        starts.dedup();
        Ok(starts.windows(2).map(|pair| pair[0]..pair[1]).collect())
    }

    /// The rows of a run, each only if every column is just as an append or an erasure writes it.
    pub(crate) async fn exact_records(
        &mut self,
        run: Range<u64>,
    ) -> Result<Vec<Result<Record, Flaw>>> {
        let (rows, dialect) = (self.rows(between(&run)).await?, self.dialect());
        Ok(rows.into_iter().map(|row| read(row, Some(dialect))).collect())
    }

    async fn rows(&mut self, conditions: Sql) -> Result<Vec<Decoded>> {
        // On SQLite a cast would hide a value of the wrong type, which searches do not find.
        let select = match self.dialect() {
            Dialect::Postgres => sql!(
                "SELECT \"index\", occurred_at::text, recorded_at::text, position, size, erased_by, source, id,
                        topic, type, entity, actor, tenant, correlation_id, traceparent, headers::text,
                        content_type, data::text, bytes, salt, digest, leaf"
            ),
            Dialect::Sqlite => sql!("SELECT *"),
        };
        self.all(select.then(sql!(FROM)).then(conditions)).await
    }
}

pub(super) fn between(within: &Range<u64>) -> Sql {
    let [from, to] = [within.start, within.end].map(|index| index.min(i64::MAX as u64) as i64);
    sql!(" AND \"index\" >= ? AND \"index\" < ? ORDER BY \"index\"", from, to)
}

/// Groups keys, given with their sizes, into pages that are bounded in rows and in bytes.
pub(super) fn pages(found: &[(i64, i64)], limit: usize) -> Vec<Vec<u64>> {
    let (mut pages, mut rest) = (Vec::new(), found);
    while !rest.is_empty() {
        let mut budget = Budget::new(PAGE_BYTES);
        let fits = |(_, size): &&(i64, i64)| budget.admits((*size).clamp(0, PAGE_BYTES));
        let (page, after) = rest.split_at(rest.iter().take(limit).take_while(fits).count());
        pages.push(page.iter().map(|(key, _)| key.cast_unsigned()).collect());
        rest = after;
    }
    pages
}

/// With `exact_for`, it also checks what no hash covers but a search or a reader of the table relies on.
fn read(Decoded(row): Decoded, exact_for: Option<Dialect>) -> Result<Record, Flaw> {
    let row = row.map_err(|index| Flaw {
        index: index.cast_unsigned(),
        what: "has a value of the wrong type",
    })?;
    let index = row.index.cast_unsigned();
    let flaw = |what| Flaw { index, what };
    let time = |text: &str| {
        let is_exact =
            |time: &Timestamp| exact_for != Some(Dialect::Sqlite) || format!("{time:.6}") == text;
        text.parse().ok().filter(is_exact).ok_or(flaw("has a malformed time"))
    };
    let headers = row.headers.as_deref().map(serde_json::from_str).transpose();
    let (has_data, has_bytes) = (row.data.is_some(), row.bytes.is_some());
    let event = Message {
        via: None,
        source: row.source,
        id: row.id,
        topic: row.topic,
        position: row.position.map(i64::cast_unsigned),
        r#type: row.r#type,
        entity: row.entity,
        actor: row.actor,
        tenant: row.tenant,
        correlation_id: row.correlation_id,
        traceparent: row.traceparent,
        occurred_at: Some(time(&row.occurred_at)?),
        headers: headers.map_err(|_| flaw("has malformed headers"))?.unwrap_or_default(),
        content_type: row.content_type,
        data: row.data.map(String::into_bytes).or(row.bytes.map(|blob| blob.0)).map(Bytes::from),
    };
    if exact_for.is_some() {
        let size = if row.salt.is_some() { event.size() as i64 } else { 0 };
        if row.size != size
            || events::headers_text(&event.headers) != row.headers
            || has_data && has_bytes
            || has_data != event.json_text().is_some()
        {
            return Err(flaw("was altered: it is not as it was written"));
        }
    }
    Ok(Record {
        index,
        recorded_at: time(&row.recorded_at)?,
        event,
        erased_by: row.erased_by.map(i64::cast_unsigned),
        salt: row.salt.map(|blob| blob.0),
        digest: row.digest.0,
        leaf: row.leaf.0,
        proof: None,
    })
}
