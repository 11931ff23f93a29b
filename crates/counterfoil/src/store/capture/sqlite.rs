//! SQLite's triggers. They name each column, and use only what SQLite 3.31 has built in.

use super::{Plan, Policy, Table, joined, member};
use crate::Result;
use crate::store::sql::{Sql, Value, quoted, sql};
use crate::store::{Dialect, Session, sqlite};

const EVENTS: [&str; 5] = ["before_insert", "insert", "before_update", "update", "delete"];

/// The JSON of `value`, or null if it is too long. SQLite's own JSON keeps only 15 digits of a real.
const SHOWN: &str = r#"CASE WHEN length(CAST(value AS BLOB)) > 65536 THEN NULL
          WHEN typeof(value) = 'blob' THEN '"\\x' || lower(hex(value)) || '"'
          WHEN typeof(value) <> 'real' THEN json_quote(value) || ''
          WHEN abs(value) = 9e999 THEN CASE WHEN value > 0 THEN '"Infinity"' ELSE '"-Infinity"' END
          WHEN CAST(printf('%!.15g', value) AS REAL) = value THEN printf('%!.15g', value)
          ELSE printf('%!.17g', value) END"#;

fn literal(value: impl Into<Value>) -> String {
    super::literal(Dialect::Sqlite, value)
}

pub(super) async fn table(session: &mut Session, name: &str) -> Result<Option<Table>> {
    let found: Option<(String, bool)> = session
        .first(sql!(
            "SELECT name, NOT wr FROM pragma_table_list
             WHERE ? COLLATE NOCASE IN (name, printf('\"%w\"', name)) AND schema = 'main' AND type = 'table'
               AND name NOT GLOB 'counterfoil_*' AND name NOT GLOB 'sqlite_*'",
            name,
        ))
        .await?;
    let Some((name, has_rowid)) = found else { return Ok(None) };
    let key = sql!("SELECT name FROM pragma_table_xinfo(?) WHERE pk > 0 ORDER BY pk", &name);
    // Only a row id can tell afterwards whether a row that matched a partial index was displaced.
    let indexed: Vec<(String, Option<String>, String)> = session
        .all(sql!(
            "SELECT i.name, c.name, c.coll FROM pragma_index_list(?) i, pragma_index_xinfo(i.name) c
             WHERE i.\"unique\" AND c.key AND (? OR NOT i.partial) ORDER BY i.name, c.seqno",
            &name,
            has_rowid,
        ))
        .await?;
    let uniques = indexed.chunk_by(|a, b| a.0 == b.0).filter_map(|index| {
        index.iter().map(|(_, name, collation)| Some((name.clone()?, collation.clone()))).collect()
    });
    Ok(Some(Table {
        columns: session.all(sql!("SELECT name, type FROM pragma_table_xinfo(?)", &name)).await?,
        key: session.column(key).await?,
        uniques: uniques.collect(),
        quoted: quoted(&name),
        name,
        has_rowid,
        ..Table::default()
    }))
}

fn trigger(plan: &Plan, event: &str) -> String {
    format!("counterfoil_{}", plan.routine(event))
}

/// The table that has a plan's triggers, and whether it has them all.
pub(super) fn triggers(plan: &Plan) -> Sql {
    sql!(
        "SELECT tbl_name, count(*) = ? FROM sqlite_master WHERE type = 'trigger' AND name IN ? GROUP BY tbl_name",
        EVENTS.len(),
        Value::list(EVENTS.map(|event| trigger(plan, event))),
    )
}

pub(super) fn remove(plan: &Plan) -> String {
    joined(EVENTS.map(|event| format!("DROP TRIGGER IF EXISTS {};\n", trigger(plan, event))), "")
        + &format!("DELETE FROM counterfoil_displaced WHERE writer GLOB '{}';\n", plan.routine("*"))
}

pub(super) fn install(plan: &Plan) -> String {
    let (table, name) = (&plan.table.quoted, literal(&plan.table.name));
    let [before_insert, insert, before_update, update, delete] =
        EVENTS.map(|event| format!("CREATE TRIGGER {}", trigger(plan, event)));
    let shape = format!("(SELECT sql FROM sqlite_master WHERE type = 'table' AND name = {name})");
    let stage = |r#type, row, body: String| {
        record(plan, r#type, &format!("{} AS entity,\n    {body} AS body", entity(plan, row)))
    };
    let all = |row| members(plan, row, plan.stored().map(|column| &*column.name), false);
    let changes = |row| members(plan, row, plan.stored().map(|column| &*column.name), true);
    let deleted = |row| body(plan, row, &all(row), "''");
    let displace = |event, others: &str| {
        format!(
            "DELETE FROM counterfoil_displaced WHERE writer = '{writer}';
  INSERT INTO counterfoil_displaced SELECT '{writer}', {}, {},
    {}
  FROM {table} AS t WHERE ({}){others};",
            if plan.table.has_rowid { "t._rowid_" } else { "NULL" },
            entity(plan, "t"),
            deleted("t"),
            collides(plan),
            writer = plan.routine(event),
        )
    };
    // An update may have changed a column that was added since, so then it is recorded in any case.
    format!(
        "{}
{before_insert} BEFORE INSERT ON {table} BEGIN
  {}
END;
{insert} AFTER INSERT ON {table} BEGIN
  {}
  {}
END;
{before_update} BEFORE UPDATE ON {table} BEGIN
  {}
END;
{update} AFTER UPDATE ON {table}
WHEN 1 IN ({})
  OR {shape} IS NOT (SELECT shape FROM counterfoil_watches WHERE name = {name}) BEGIN
  {}
  {}
END;
{delete} AFTER DELETE ON {table} BEGIN
  DELETE FROM counterfoil_displaced WHERE writer GLOB '{}' AND entity = {};
  {}
END;
INSERT OR REPLACE INTO counterfoil_watches VALUES ({name}, {}, {shape});\n",
        remove(plan),
        displace("insert", ""),
        record_displaced(plan, "insert"),
        stage("row.added", "NEW", body(plan, "NEW", "''", &all("NEW"))),
        displace("update", &format!(" AND NOT ({})", is_old_row(plan))),
        joined(plan.table.names().map(changed), ",\n           "),
        record_displaced(plan, "update"),
        stage("row.modified", "NEW", body(plan, "NEW", &changes("OLD"), &changes("NEW"))),
        plan.routine("*"),
        entity(plan, "OLD"),
        stage("row.deleted", "OLD", deleted("OLD")),
        literal(plan.json()),
    )
}

/// Stages the changes whose `entity` and `body` are selected by `source`.
fn record(plan: &Plan, r#type: &str, source: &str) -> String {
    format!(
        "INSERT INTO counterfoil_changes (type, topic, receipts, require_actor, batch, entity, body)
  SELECT '{type}', {}, {}, {},
    coalesce((SELECT batch FROM counterfoil_context ORDER BY depth DESC LIMIT 1), replace({}, '-', '')),
    {source};",
        literal(&plan.topic),
        literal(plan.receipts.as_ref()),
        i64::from(plan.require_actor),
        sqlite::expand("{uuid}"),
    )
}

/// The write went through, so the rows that it collided with were replaced.
fn record_displaced(plan: &Plan, event: &str) -> String {
    let noted = format!("FROM counterfoil_displaced WHERE writer = '{}'", plan.routine(event));
    let gone = format!(
        " AND (row = NEW._rowid_ OR NOT EXISTS (SELECT 1 FROM {} AS t WHERE t._rowid_ = counterfoil_displaced.row))",
        plan.table.quoted
    );
    let source = format!("entity, body {noted}{}", if plan.table.has_rowid { &gone } else { "" });
    format!("{}\n  DELETE {noted};", record(plan, "row.deleted", &source))
}

fn collides(plan: &Plan) -> String {
    let equal = |(name, collation): &(String, String)| {
        format!("t.{0} = NEW.{0} COLLATE {1}", quoted(name), quoted(collation))
    };
    let indexes = plan.table.uniques.iter().map(|index| joined(index.iter().map(equal), " AND "));
    let rowid = plan.table.has_rowid.then(|| "t._rowid_ = NEW._rowid_".to_owned());
    joined(rowid.into_iter().chain(indexes), " OR ")
}

fn is_old_row(plan: &Plan) -> String {
    if plan.table.has_rowid {
        return "t._rowid_ = OLD._rowid_".into();
    }
    let same = |name: &String| format!("t.{0} = OLD.{0} COLLATE BINARY", quoted(name));
    joined(plan.table.key.iter().map(same), " AND ")
}

fn changed(name: &str) -> String {
    format!(
        "(OLD.{0} IS NOT NEW.{0} COLLATE BINARY OR typeof(OLD.{0}) <> typeof(NEW.{0}))",
        quoted(name)
    )
}

fn key(plan: &Plan) -> Vec<&str> {
    let key: Vec<_> = plan.table.key.iter().map(String::as_str).collect();
    if key.is_empty() { vec!["_rowid_"] } else { key }
}

/// The plus keeps one column's affinity from converting the others in a list of values.
fn stored(plan: &Plan, row: &str, name: &str) -> String {
    let value = format!("+{row}.{}", quoted(name));
    match plan.policy(name) {
        Policy::Include => value,
        Policy::Truncate(kept) => format!(
            "CASE WHEN length({value}) > {kept} OR instr({value}, char(0)) THEN substr({value}, 1, {kept}) ELSE {value} END"
        ),
        _ => "'***'".into(),
    }
}

fn entity(plan: &Plan, row: &str) -> String {
    let key = key(plan);
    let part = |name: &&str| {
        let value = stored(plan, row, name);
        let text = format!(
            "CASE WHEN typeof({value}) = 'blob' THEN '\\x' || lower(hex(substr({value}, 1, 250)))
           ELSE coalesce(substr({value}, 1, 500), 'null') END"
        );
        match key.len() {
            1 => format!(" || '/' || {text}"),
            _ => format!(" || '/' || replace(replace({text}, '%', '%25'), '/', '%2F')"),
        }
    };
    format!("substr({}{}, 1, 500)", literal(&plan.table.name), joined(key.iter().map(part), ""))
}

fn body(plan: &Plan, row: &str, original: &str, current: &str) -> String {
    format!(
        r#"'"table":' || {} || ',"key":{{' || {}
    || '}},"original":{{' || {original} || '}},"current":{{' || {current} || '}}'"#,
        literal(serde_json::Value::from(&*plan.table.name).to_string()),
        members(plan, row, key(plan).into_iter(), false),
    )
}

/// An expression for the inside of a JSON object of these columns, or of those among them that changed.
fn members<'a>(
    plan: &Plan,
    row: &str,
    names: impl Iterator<Item = &'a str>,
    only_changed: bool,
) -> String {
    let values = names.map(|name| {
        let wanted = if only_changed { changed(name) } else { "1".into() };
        format!("({}, {}, {wanted})", literal(member(name)), stored(plan, row, name))
    });
    let values = joined(values, ",\n                  ");
    if values.is_empty() {
        return "''".into();
    }
    let share = (262_144 / plan.table.columns.len()).min(65_535);
    format!(
        r#"(
      SELECT coalesce(group_concat(name || CASE WHEN size <= CASE WHEN total > 262144 THEN {share} ELSE 65536 END THEN shown
                                           ELSE '{{"sha256":null,"length":' || bytes || '}}' END, ','), '')
      FROM (SELECT *, length(CAST(shown AS BLOB)) AS size, sum(length(CAST(shown AS BLOB))) OVER () AS total FROM (
        SELECT name, length(CAST(value AS BLOB)) AS bytes, {SHOWN} AS shown
        FROM (SELECT column1 AS name, column2 AS value FROM (
          VALUES {values}) WHERE column3))))"#
    )
}
