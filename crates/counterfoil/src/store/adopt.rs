//! The trigger that stages each row inserted into a Debezium-style outbox table.

use sha2::{Digest, Sha256};

use super::sql::{Value, sql};
use super::{Dialect, Session};
use crate::Result;

/// Where a row goes whose `aggregatetype` cannot be a topic. Refusing it would fail the writer.
const UNROUTABLE: &str = "counterfoil.unroutable";

/// A user's table.
pub(crate) struct OutboxTable {
    /// Quoted, ready for a statement.
    name: String,
    pub(crate) columns: Vec<OutboxColumn>,
}

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct OutboxColumn {
    pub(crate) name: String,
    r#type: String,
}

/// The columns that the outbox router reads.
pub(crate) struct OutboxColumns {
    pub(crate) id: OutboxColumn,
    pub(crate) aggregatetype: OutboxColumn,
    pub(crate) aggregateid: OutboxColumn,
    pub(crate) r#type: OutboxColumn,
    pub(crate) payload: OutboxColumn,
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl OutboxTable {
    fn routine(&self) -> String {
        Sha256::digest(&self.name)[..8]
            .iter()
            .fold("adopt_".to_owned(), |name, byte| format!("{name}{byte:02x}"))
    }
}

impl Session {
    pub(crate) async fn outbox_table(&mut self, name: &str) -> Result<Option<OutboxTable>> {
        let (table, columns) = match self.dialect() {
            Dialect::Postgres => (
                sql!(
                    "SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class
                     WHERE oid = to_regclass(?) AND relkind IN ('r', 'p') AND relnamespace <> 'counterfoil'::regnamespace",
                    name,
                ),
                sql!(
                    "SELECT attname::text AS name, coalesce(nullif(typbasetype, 0), t.oid)::regtype::text AS type
                     FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = to_regclass(?) AND attnum > 0",
                    name,
                ),
            ),
            Dialect::Sqlite => (
                sql!(
                    "SELECT printf('\"%w\"', name) FROM sqlite_master
                     WHERE type = 'table' AND name = ? COLLATE NOCASE AND name NOT GLOB 'counterfoil_*'",
                    name,
                ),
                sql!("SELECT name, type FROM pragma_table_xinfo(?)", name),
            ),
        };
        let Some(name) = self.column(table).await?.pop() else { return Ok(None) };
        Ok(Some(OutboxTable { name, columns: self.all(columns).await? }))
    }

    /// The SQL that installs the trigger, in place of any earlier one.
    pub(crate) fn adoption(&self, table: &OutboxTable, columns: &OutboxColumns) -> String {
        let OutboxColumns { id, aggregatetype, aggregateid, r#type, payload } = columns;
        let [id, topic, entity, r#type] = [id, aggregatetype, aggregateid, r#type]
            .map(|column| format!("CAST(NEW.{} AS text)", quoted(&column.name)));
        let (value, name, routine) =
            (format!("NEW.{}", quoted(&payload.name)), &table.name, table.routine());
        let r#type = format!("coalesce(nullif(trim({type}), ''), 'unknown')");
        let install = match self.dialect() {
            Dialect::Postgres => {
                let payload = match &*payload.r#type {
                    "json" | "jsonb" => format!("data => CAST({value} AS json)"),
                    "bytea" => format!("bytes => {value}"),
                    _ => format!(
                        "bytes => convert_to(CAST({value} AS text), 'UTF8'),
    content_type => CASE WHEN {value} IS NOT NULL THEN 'text/plain; charset=utf-8' END"
                    ),
                };
                let body = format!(
                    "
DECLARE
  routable boolean := {topic} COLLATE \"C\" ~ '^[A-Za-z0-9_.-]+$' AND octet_length({topic}) <= 128;
BEGIN
  PERFORM counterfoil.stage(
    id => nullif({id}, ''), type => {type}, entity => {entity},
    topic => CASE WHEN routable THEN {topic} ELSE '{UNROUTABLE}' END,
    headers => CASE WHEN NOT routable THEN jsonb_build_object('aggregatetype', {topic}) END,
    {payload});
  RETURN NULL;
END"
                );
                let mut literal = String::new();
                Value::from(body).render(Dialect::Postgres, &mut literal);
                // With its owner's rights, so that the table's writers need no new grant.
                format!(
                    "CREATE FUNCTION counterfoil.{routine}() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS{literal};
REVOKE ALL ON FUNCTION counterfoil.{routine} FROM PUBLIC;
CREATE TRIGGER counterfoil_adopt AFTER INSERT ON {name} FOR EACH ROW EXECUTE FUNCTION counterfoil.{routine}();"
                )
            }
            Dialect::Sqlite => format!(
                "CREATE TRIGGER counterfoil_{routine} AFTER INSERT ON {name} BEGIN
  INSERT INTO counterfoil_events (id, type, entity, topic, headers, data, bytes, content_type)
  SELECT nullif({id}, ''), {type}, {entity},
    CASE WHEN routable THEN {topic} ELSE '{UNROUTABLE}' END,
    CASE WHEN NOT routable THEN json_object('aggregatetype', {topic}) END,
    CASE WHEN kind = 'json' THEN {value} END, CASE WHEN kind <> 'json' THEN CAST({value} AS BLOB) END,
    CASE WHEN kind NOT IN ('json', 'blob', 'null') THEN 'text/plain; charset=utf-8' END
  FROM (SELECT {topic} NOT GLOB '*[^A-Za-z0-9_.-]*' AND length({topic}) BETWEEN 1 AND 128 AS routable,
          CASE WHEN typeof({value}) = 'text' AND json_valid({value}) THEN 'json' ELSE typeof({value}) END AS kind);
END;"
            ),
        };
        format!("{}\n{install}", self.adoption_end(table))
    }

    /// The SQL that removes the trigger.
    pub(crate) fn adoption_end(&self, table: &OutboxTable) -> String {
        let (name, routine) = (&table.name, table.routine());
        match self.dialect() {
            Dialect::Postgres => {
                format!(
                    "DROP TRIGGER IF EXISTS counterfoil_adopt ON {name};\nDROP FUNCTION IF EXISTS counterfoil.{routine};"
                )
            }
            Dialect::Sqlite => format!("DROP TRIGGER IF EXISTS counterfoil_{routine};"),
        }
    }

    /// Changes a user's table. Its writers queue behind the wait for its lock, so that is kept short.
    pub(crate) async fn alter(&mut self, script: String) -> Result<()> {
        self.begin().await?;
        if self.dialect() == Dialect::Postgres {
            self.execute(sql!("SET LOCAL lock_timeout = '2s'")).await?;
        }
        self.run::<()>(script).await?;
        self.commit().await
    }
}
