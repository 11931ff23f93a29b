//! What is stored of the trail's tree: its head, the cached nodes, and bookmarks such as the latest checkpoint.

use std::ops::Range;

use super::Session;
use super::sql::{Value, sql};
use super::trail_reads::between;
use crate::Result;

/// The tree's head, and the rows that the trail has at the same moment.
#[derive(Default, sqlx::FromRow)]
pub(crate) struct HeadRow {
    pub(crate) size: Option<i64>,
    pub(crate) peaks: Option<Vec<u8>>,
    pub(crate) first: Option<i64>,
    pub(crate) last: Option<i64>,
}

#[derive(sqlx::FromRow)]
pub(crate) struct NodeRow {
    pub(crate) upto: i64,
    pub(crate) height: i64,
    pub(crate) hash: Vec<u8>,
}

impl Session {
    pub(crate) async fn tree_head(&mut self) -> Result<HeadRow> {
        let head = self.first(sql!(
            "SELECT head.size, head.peaks,
                    (SELECT min(\"index\") FROM counterfoil.trail) AS first,
                    (SELECT max(\"index\") FROM counterfoil.trail) AS last
             FROM (SELECT 1) AS one
             LEFT JOIN (SELECT * FROM counterfoil.tree_head ORDER BY size DESC LIMIT 1) AS head ON true"
        ));
        Ok(head.await?.unwrap_or_default())
    }

    /// Replaces the head of size `old`, or any head that is larger.
    pub(crate) async fn set_tree_head(&mut self, old: u64, size: u64, peaks: &[u8]) -> Result<()> {
        self.execute(sql!(
            "DELETE FROM counterfoil.tree_head WHERE size >= ?; INSERT INTO counterfoil.tree_head VALUES (?, ?)",
            old.cast_signed(),
            size.cast_signed(),
            peaks,
        ))
        .await
    }

    /// Makes these the only nodes that the records in `within` complete.
    pub(crate) async fn set_nodes(
        &mut self,
        within: Range<u64>,
        nodes: Vec<NodeRow>,
    ) -> Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        let rows = nodes
            .into_iter()
            .map(|node| [node.upto.into(), node.height.into(), Value::Bytes(node.hash)]);
        self.execute(sql!(
            "DELETE FROM counterfoil.tree_nodes WHERE upto > ? AND upto <= ?; INSERT INTO counterfoil.tree_nodes VALUES ?",
            within.start.cast_signed(),
            within.end.cast_signed(),
            Value::rows(rows),
        ))
        .await
    }

    /// The nodes that the records in `within` complete.
    pub(crate) async fn nodes_in(&mut self, within: Range<u64>) -> Result<Vec<NodeRow>> {
        self.all(sql!(
            "SELECT * FROM counterfoil.tree_nodes WHERE upto > ? AND upto <= ?",
            within.start.cast_signed(),
            within.end.cast_signed(),
        ))
        .await
    }

    pub(crate) async fn nodes_at(&mut self, uptos: &[u64]) -> Result<Vec<NodeRow>> {
        self.all(sql!(
            "SELECT * FROM counterfoil.tree_nodes WHERE upto IN ?",
            Value::numbers(uptos)
        ))
        .await
    }

    pub(crate) async fn leaves_in(&mut self, within: Range<u64>) -> Result<Vec<(i64, Vec<u8>)>> {
        let select = sql!("SELECT \"index\", leaf FROM counterfoil.trail WHERE true");
        self.all(select.then(between(&within))).await
    }

    pub(crate) async fn leaves_at(&mut self, indexes: &[u64]) -> Result<Vec<(i64, Vec<u8>)>> {
        let select = "SELECT \"index\", leaf FROM counterfoil.trail WHERE \"index\" IN ?";
        self.all(sql!(select, Value::numbers(indexes))).await
    }

    /// A bookmark's number and note.
    pub(crate) async fn bookmark(&mut self, name: &str) -> Result<Option<(i64, String)>> {
        self.first(sql!("SELECT number, note FROM counterfoil.bookmarks WHERE name = ?", name))
            .await
    }

    /// Sets a bookmark if it is absent or still has the note `old`, and tells whether it did.
    pub(crate) async fn swap_bookmark(
        &mut self,
        name: &str,
        old: &str,
        number: i64,
        note: &str,
    ) -> Result<bool> {
        let swap = sql!(
            "INSERT INTO counterfoil.bookmarks AS m VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE
             SET number = excluded.number, note = excluded.note WHERE m.note = ? RETURNING number",
            name,
            number,
            note,
            old,
        );
        Ok(self.number(swap).await?.is_some())
    }

    /// A bookmark that is only an index: 0 until it is set.
    pub(crate) async fn reached(&mut self, name: &str) -> Result<u64> {
        Ok(self.bookmark(name).await?.map_or(0, |(number, _)| number.max(0).cast_unsigned()))
    }

    pub(crate) async fn set_reached(&mut self, name: &str, index: u64) -> Result<()> {
        self.swap_bookmark(name, "", index.cast_signed(), "").await.map(drop)
    }

    /// Whether a record in `within` has another type than this.
    pub(crate) async fn has_other_than(
        &mut self,
        r#type: &str,
        within: Range<u64>,
    ) -> Result<bool> {
        let select = sql!("SELECT \"index\" FROM counterfoil.trail WHERE type <> ?", r#type);
        Ok(self.number(select.then(between(&within)).then(sql!(" LIMIT 1"))).await?.is_some())
    }
}
