//! The trigger that stages each row inserted into a Debezium-style outbox table.

use sha2::{Digest, Sha256};

use super::sql::{literal, quoted, sql};
use super::{Dialect, Session, Table, if_denied};
use crate::Result;

/// Where a row goes whose `aggregatetype` cannot be a topic. Refusing it would fail the writer.
const UNROUTABLE: &str = "counterfoil.unroutable";

/// The names of the columns that the outbox router reads.
pub(crate) struct OutboxColumns {
    pub(crate) id: String,
    pub(crate) aggregatetype: String,
    pub(crate) aggregateid: String,
    pub(crate) r#type: String,
    pub(crate) payload: String,
}

fn routine(table: &Table) -> String {
    Sha256::digest(&table.quoted)[..8]
        .iter()
        .fold("adopt_".to_owned(), |name, byte| format!("{name}{byte:02x}"))
}

impl Session {
    /// The type of a column on PostgreSQL, or the one below it if that is a domain.
    async fn base_type(&mut self, table: &Table, column: &str) -> Result<String> {
        let found = self.column(sql!(
            "SELECT coalesce(nullif(typbasetype, 0), t.oid)::regtype::text
             FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = to_regclass(?) AND attname = ?",
            &table.quoted,
            column,
        ));
        Ok(found.await?.pop().unwrap_or_default())
    }

    /// The SQL that installs the trigger, in place of any earlier one.
    pub(crate) async fn adoption(
        &mut self,
        table: &Table,
        columns: &OutboxColumns,
    ) -> Result<String> {
        let OutboxColumns { id, aggregatetype, aggregateid, r#type, payload } = columns;
        let [id, topic, entity, r#type] = [id, aggregatetype, aggregateid, r#type]
            .map(|column| format!("CAST(NEW.{} AS text)", quoted(column)));
        let (value, name, routine) =
            (format!("NEW.{}", quoted(payload)), &table.quoted, routine(table));
        let r#type = format!("coalesce(nullif(trim({type}), ''), 'unknown')");
        let install = match self.dialect() {
            Dialect::Postgres => {
                let payload = match &*self.base_type(table, payload).await? {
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
                let body = literal(Dialect::Postgres, body);
                // With its owner's rights, so that the table's writers need no new grant.
                format!(
                    "CREATE FUNCTION counterfoil.{routine}() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {body};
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
        Ok(format!("{}\n{install}", self.adoption_end(table)))
    }

    /// The SQL that removes the trigger.
    pub(crate) fn adoption_end(&self, table: &Table) -> String {
        let (name, routine) = (&table.quoted, routine(table));
        match self.dialect() {
            Dialect::Postgres => {
                format!(
                    "DROP TRIGGER IF EXISTS counterfoil_adopt ON {name};\nDROP FUNCTION IF EXISTS counterfoil.{routine};"
                )
            }
            Dialect::Sqlite => format!("DROP TRIGGER IF EXISTS counterfoil_{routine};"),
        }
    }

    /// Changes a user's table, in a transaction of its own.
    pub(crate) async fn alter(&mut self, script: String) -> Result<()> {
        self.begin().await?;
        self.alter_in_transaction(script).await?;
        self.commit().await
    }

    /// The table's writers queue behind the wait for its lock, so that is kept short.
    pub(crate) async fn alter_in_transaction(&mut self, script: String) -> Result<()> {
        if self.dialect() == Dialect::Postgres {
            self.execute(sql!("SET LOCAL lock_timeout = '2s'")).await?;
        }
        let fix = "do it as the owner of the schema counterfoil, after `GRANT TRIGGER` on the table to \
                   that login. To undo or repeat an adoption, it must own the table";
        self.run::<()>(script).await.map(drop).map_err(|error| if_denied(error, fix))
    }
}
