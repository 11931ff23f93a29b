//! PostgreSQL's triggers. PL/pgSQL prepares each expression anew in every transaction, so
//! a trigger's cost is the size of the expressions that it reaches: each event gets its own
//! function, which reaches only the columns that changed.

use super::plan::Column;
use super::{Plan, Policy, Table, joined, member};
use crate::Result;
use crate::store::sql::{Sql, Value, quoted, sql};
use crate::store::{Dialect, Session};

const EVENTS: [&str; 4] = ["insert", "update", "delete", "truncate"];

/// `parse_ident` fails on anything else.
const SQL_NAME: &str =
    r#"^("([^"]|"")+"|[[:alpha:]_][\w$]*)(\.("([^"]|"")+"|[[:alpha:]_][\w$]*))?$"#;

fn literal(value: impl Into<Value>) -> String {
    super::literal(Dialect::Postgres, value)
}

/// It looks up no name as a statement would, because that needs a right on the table's schema.
pub(super) async fn table(session: &mut Session, name: &str) -> Result<Option<Table>> {
    let found: Option<(i64, String, String, bool)> = session
        .first(sql!(
            "SELECT CAST(c.oid AS bigint),
                    concat(CASE WHEN nspname <> 'public' THEN nspname || '.' END,
                           CASE WHEN strpos(relname, '.') > 0 THEN quote_ident(relname) ELSE relname END),
                    format('%I.%I', nspname, relname), relkind = 'p'
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, CAST(? AS text) AS wanted,
               LATERAL (VALUES (ARRAY[wanted], 1), (string_to_array(wanted, '.'), 2),
                               (CASE WHEN wanted ~ ? THEN parse_ident(wanted) END, 3)) reading (parts, rank)
             WHERE (parts = CAST(ARRAY[nspname, relname] AS text[])
                    OR parts = CAST(ARRAY[relname] AS text[]) AND pg_table_is_visible(c.oid))
               AND relkind IN ('r', 'p') AND relpersistence <> 't' AND nspname NOT IN ('counterfoil', 'pg_catalog')
             ORDER BY rank LIMIT 1",
            name,
            SQL_NAME,
        ))
        .await?;
    let Some((oid, name, quoted, partitioned)) = found else { return Ok(None) };
    let columns = sql!(
        "SELECT CAST(attname AS text) AS name, format_type(atttypid, atttypmod) AS type FROM pg_attribute
         WHERE attrelid = CAST(? AS oid) AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v' ORDER BY attnum",
        oid,
    );
    let key = sql!(
        "SELECT CAST(attname AS text) FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
         WHERE conrelid = CAST(? AS oid) AND contype = 'p' ORDER BY array_position(conkey, attnum)",
        oid,
    );
    let relatives = sql!(
        "SELECT format('%s.%I', CAST(relnamespace AS regnamespace), relname) FROM pg_class, CAST(? AS oid) AS own
         WHERE oid <> own AND oid IN (SELECT relid FROM pg_partition_tree(own) UNION SELECT pg_partition_ancestors(own))",
        oid,
    );
    Ok(Some(Table {
        columns: session.all(columns).await?,
        key: session.column(key).await?,
        relatives: session.column(relatives).await?,
        name,
        quoted,
        partitioned,
        ..Table::default()
    }))
}

/// The table that has a plan's triggers, and whether it and each partition have them all in force.
pub(super) fn triggers(plan: &Plan) -> Sql {
    let names = Value::list(EVENTS.map(|event| format!("counterfoil_{}", plan.routine(event))));
    sql!(
        "SELECT format('%s.%I', CAST(relnamespace AS regnamespace), relname), NOT EXISTS (
           SELECT FROM pg_class part
           WHERE part.oid IN (SELECT relid FROM pg_partition_tree(c.oid) UNION SELECT c.oid) AND part.relkind <> 'f'
             AND (SELECT count(*) FROM pg_trigger WHERE tgrelid = part.oid AND tgname IN ? AND tgenabled IN ('O', 'A')) < 4)
         FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
         WHERE tgname IN ? AND tgparentid = 0 AND tgnargs = 0 LIMIT 1",
        names.clone(),
        names,
    )
}

pub(super) fn remove(plan: &Plan) -> String {
    format!("DROP FUNCTION IF EXISTS {} CASCADE;\n", functions(plan))
}

fn functions(plan: &Plan) -> String {
    joined(EVENTS.map(|event| format!("counterfoil.{}", plan.routine(event))), ", ")
}

pub(super) fn install(plan: &Plan) -> String {
    let (table, json) = (&plan.table.quoted, literal(plan.json()));
    let relation = literal(table);
    let mut script = String::new();
    for event in EVENTS {
        let routine = plan.routine(event);
        let (body, moment, each) = match event {
            "truncate" => (on_truncate(&json), "BEFORE", "STATEMENT"),
            _ => (on_row(plan, event, &json), "AFTER", "ROW"),
        };
        // With its owner's rights, so that the table's writers need no grant.
        script += &format!(
            "CREATE OR REPLACE FUNCTION counterfoil.{routine}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS {};
CREATE OR REPLACE TRIGGER counterfoil_{routine} {moment} {} ON {table}
FOR EACH {each} EXECUTE FUNCTION counterfoil.{routine}();\n\n",
            dollar_quoted(&body),
            event.to_uppercase(),
        );
    }
    script += &format!("REVOKE ALL ON FUNCTION {} FROM PUBLIC;\n", functions(plan));
    if plan.table.partitioned {
        script += &on_partitions(plan);
    }
    script
        + &format!(
            "INSERT INTO counterfoil.watches VALUES ({}, {json}, {relation}::regclass, counterfoil.slots({relation}))
ON CONFLICT (name) DO UPDATE SET plan = excluded.plan, relation = excluded.relation, slots = excluded.slots;\n",
            literal(&plan.table.name),
        )
}

fn dollar_quoted(body: &str) -> String {
    let mut tag = String::from("$body");
    while body.contains(&tag) {
        tag.push('_');
    }
    format!("{tag}$\n{body}\n{tag}$")
}

fn on_truncate(json: &str) -> String {
    format!(
        "BEGIN
  PERFORM counterfoil.capture_truncate({json}, TG_RELID, TG_NARGS OPERATOR(pg_catalog.>) 0);
  RETURN NULL;
END"
    )
}

/// Partitions inherit only the row triggers, and only from someone who may run their functions.
fn on_partitions(plan: &Plan) -> String {
    let (table, routine) = (&plan.table.quoted, plan.routine("truncate"));
    let (relation, functions) = (literal(table), functions(plan));
    let body = format!(
        "DECLARE
  part regclass;
BEGIN
  EXECUTE format('GRANT EXECUTE ON FUNCTION {functions} TO %s',
                 (SELECT relowner::regrole FROM pg_class WHERE oid = {relation}::regclass));
  FOR part IN SELECT relid FROM pg_partition_tree({relation}) JOIN pg_class c ON c.oid = relid
              WHERE level > 0 AND relkind <> 'f' LOOP
    EXECUTE format('CREATE OR REPLACE TRIGGER counterfoil_{routine} BEFORE TRUNCATE ON %s
                    EXECUTE FUNCTION counterfoil.{routine}(partition)', part);
  END LOOP;
END"
    );
    format!("DO {};\n", dollar_quoted(&body))
}

/// The function for one of insert, update and delete. It leaves `body` null, and the row to
/// `capture_row`, if the table is no longer as the plan has it.
fn on_row(plan: &Plan, event: &str, json: &str) -> String {
    let (r#type, row) = match event {
        "insert" => ("row.added", "NEW"),
        "update" => ("row.modified", "NEW"),
        _ => ("row.deleted", "OLD"),
    };
    let instants = plan.table.columns.iter().filter(|column| Kind::of(column) == Kind::Instant);
    let fits = format!(
        "counterfoil.has_columns({}, ARRAY[{}]::pg_catalog.text[], ARRAY[{}]::pg_catalog.text[])",
        literal(&plan.table.quoted),
        joined(plan.table.names().map(literal), ", "),
        joined(instants.map(|column| literal(&column.name)), ", "),
    );
    let body = |original: Vec<String>, current: Vec<String>| {
        let start = format!("\"table\":{},\"key\":{{", serde_json::Value::from(&*plan.table.name));
        let parts = [
            vec![literal(&start)],
            members(plan, row, key_columns(plan)),
            vec![literal("},\"original\":{")],
            original,
            vec![literal("},\"current\":{")],
            current,
            vec![literal("}")],
        ];
        format!("body := CASE WHEN {fits} THEN {} END;", concat(parts.concat()))
    };
    let all = |row| members(plan, row, plan.stored());
    let describe = match event {
        "insert" => body(vec![], all("NEW")),
        "delete" => body(all("OLD"), vec![]),
        // Without a key, only the whole row tells which it was.
        _ if plan.table.key.is_empty() => format!(
            "IF pg_catalog.record_image_eq(OLD, NEW) THEN RETURN NULL; END IF;\n    {}",
            body(all("OLD"), all("NEW"))
        ),
        _ => format!(
            "{}
    IF is_now IS NOT NULL THEN
      {}
    ELSIF {fits} THEN
      RETURN NULL;
    END IF;",
            joined(plan.table.columns.iter().map(|column| compare(plan, column)), "\n    "),
            body(
                vec!["pg_catalog.substr(was, 2)".into()],
                vec!["pg_catalog.substr(is_now, 2)".into()]
            ),
        ),
    };
    let (entity, topic) = (entity(plan, row), literal(&plan.topic));
    let small = "pg_catalog.octet_length(body) OPERATOR(pg_catalog.<) 65536";
    let has_actor =
        if plan.require_actor { r" AND actor OPERATOR(pg_catalog.~) E'\\S'" } else { "" };
    // What `record_change` would do for the usual change, without its cost.
    let insert = |context: &str, context_bytes: &str| {
        format!(
            "batch := counterfoil.batch('');
    seq := pg_catalog.nextval('counterfoil.event_seq');
    at_us := counterfoil.clock();
    IF seq OPERATOR(pg_catalog.<=) 1000000 THEN seq := counterfoil.restart_seq(); END IF;
    INSERT INTO counterfoil.events (seq, staged_us, occurred_us, size, topic, id, type, entity, data{context})
    VALUES (seq, at_us, at_us, pg_catalog.octet_length(body) OPERATOR(pg_catalog.+) 200{context_bytes}, {topic},
            pg_catalog.concat(batch, ':', seq), '{type}', {entity},
            pg_catalog.concat('{{\"batch\":\"', batch, '\",', body, '}}'){context});
    RETURN NULL;"
        )
    };
    let mut usual = String::new();
    if plan.receipts.is_none() && !plan.require_actor {
        usual += &format!(
            "IF counterfoil.context('context') IS NULL AND {small} THEN\n    {}\n  END IF;\n  ",
            insert("", "")
        );
    }
    if plan.receipts.is_none() {
        usual += &format!(
            "actor := counterfoil.context('actor');
  tenant := counterfoil.context('tenant');
  correlation_id := counterfoil.context('correlation_id');
  traceparent := counterfoil.context('traceparent');
  context_bytes := pg_catalog.octet_length(pg_catalog.concat(actor, tenant, correlation_id, traceparent));
  IF {small} AND context_bytes OPERATOR(pg_catalog.<=) 4096{has_actor}
     AND counterfoil.context('more_context') IS NULL THEN
    {}
  END IF;
  ",
            insert(
                ", actor, tenant, correlation_id, traceparent",
                " OPERATOR(pg_catalog.+) context_bytes"
            ),
        );
    }
    format!(
        "DECLARE
  was pg_catalog.text; is_now pg_catalog.text; body pg_catalog.text; batch pg_catalog.text; seq bigint; at_us bigint;
  actor pg_catalog.text; tenant pg_catalog.text; correlation_id pg_catalog.text; traceparent pg_catalog.text;
  context_bytes integer;
BEGIN
  BEGIN
    {describe}
  EXCEPTION WHEN OTHERS THEN
    -- An ALTER TABLE has broken a statement, or a value is too large for JSON.
  END;
  {usual}IF {small} THEN
    body := counterfoil.record_change('{type}', {entity}, body, {topic}, {}, {});
  ELSE
    PERFORM counterfoil.capture_row({json}, '{type}', TG_RELID, OLD, NEW);
  END IF;
  RETURN NULL;
END",
        literal(plan.receipts.as_ref()),
        plan.require_actor,
    )
}

#[derive(PartialEq)]
enum Kind {
    /// Its text is its JSON.
    Integer,
    /// Its text is what `counterfoil.entity` would make of it.
    Text,
    /// Its JSON depends on the session's time zone.
    Instant,
    /// Like those above: equal values look the same, whatever the session's settings.
    Plain,
    /// Its JSON is the same in every session, but it needs a comparison of its bytes.
    Json,
    Other,
}

impl Kind {
    fn of(column: &Column) -> Kind {
        let name = column.r#type.as_str();
        match name.split(['(', ' ']).next().unwrap_or_default() {
            _ if name.ends_with("[]") => Kind::Other,
            "smallint" | "integer" | "bigint" => Kind::Integer,
            "text" | "uuid" => Kind::Text,
            "character" if name.starts_with("character varying") => Kind::Text,
            "timestamp" if name.ends_with("with time zone") => Kind::Instant,
            "boolean" | "date" | "timestamp" => Kind::Plain,
            "numeric" if name != "numeric" => Kind::Plain,
            "numeric" | "json" | "jsonb" => Kind::Json,
            _ => Kind::Other,
        }
    }
}

fn field(row: &str, column: &Column) -> String {
    format!("{row}.{}", quoted(&column.name))
}

fn key_columns(plan: &Plan) -> impl Iterator<Item = &Column> {
    plan.table.key.iter().filter_map(|name| plan.stored().find(|column| column.name == *name))
}

/// An expression for the JSON of a column's value.
fn stored(plan: &Plan, row: &str, column: &Column) -> String {
    let value = field(row, column);
    match (plan.policy(&column.name), Kind::of(column)) {
        (Policy::Mask, _) => "'\"***\"'".into(),
        (Policy::Include, Kind::Instant) => format!("counterfoil.instant({value})"),
        (Policy::Include, kind) if kind != Kind::Other => as_json(&value),
        (policy, _) => format!("counterfoil.stored({value}, '{policy}')"),
    }
}

fn as_json(value: &str) -> String {
    format!("coalesce(pg_catalog.to_json({value}), 'null')")
}

fn compare(plan: &Plan, column: &Column) -> String {
    let (old, new) = (field("OLD", column), field("NEW", column));
    let changed = match Kind::of(column) {
        Kind::Json | Kind::Other => format!("pg_catalog.record_image_ne(ROW({old}), ROW({new}))"),
        _ => format!("counterfoil.differ({old}, {new})"),
    };
    let name = literal(format!(",{}", member(&column.name)));
    let add = |old: String, new: String| {
        format!(
            "was := pg_catalog.concat(was, {name}, {old});
      is_now := pg_catalog.concat(is_now, {name}, {new});"
        )
    };
    let usual = add(stored(plan, "OLD", column), stored(plan, "NEW", column));
    let record = match (plan.policy(&column.name), Kind::of(column)) {
        (Policy::Omit, _) => "is_now := coalesce(is_now, '');".into(),
        // Nearly every update sets a time, and most sessions need no conversion of it.
        (Policy::Include, Kind::Instant) => format!(
            "IF counterfoil.in_utc() THEN\n      {}\n      ELSE\n      {usual}\n      END IF;",
            add(as_json(&old), as_json(&new)),
        ),
        _ => usual,
    };
    format!("IF {changed} THEN\n      {record}\n    END IF;")
}

fn members<'a>(plan: &Plan, row: &str, columns: impl Iterator<Item = &'a Column>) -> Vec<String> {
    let member = |(index, column): (usize, &Column)| {
        let comma = if index == 0 { "" } else { "," };
        [literal(format!("{comma}{}", member(&column.name))), stored(plan, row, column)]
    };
    columns.enumerate().flat_map(member).collect()
}

fn entity(plan: &Plan, row: &str) -> String {
    let (name, key) = (&plan.table.name, key_columns(plan).collect::<Vec<_>>());
    if let [column] = key[..]
        && plan.policy(&column.name) == Policy::Include
    {
        let whole = concat(vec![literal(format!("{name}/")), field(row, column)]);
        match Kind::of(column) {
            Kind::Integer => return whole,
            Kind::Text => return format!("pg_catalog.left({whole}, 500)"),
            _ => {}
        }
    }
    let values =
        joined(key.iter().map(|column| stored(plan, row, column) + "::pg_catalog.json"), ", ");
    format!("counterfoil.entity({}, ARRAY[{values}]::pg_catalog.json[])", literal(name))
}

/// Joins neighbouring literals, and nests the calls, because a function takes at most 100 arguments.
fn concat(parts: Vec<String>) -> String {
    let is_literal = |part: &str| part.starts_with("E'");
    let mut merged: Vec<String> = Vec::new();
    for part in parts {
        match merged.last_mut() {
            Some(last) if is_literal(last) && is_literal(&part) => {
                last.pop();
                last.push_str(&part[2..]);
            }
            _ => merged.push(part),
        }
    }
    if merged.len() > 100 {
        merged = merged.chunks(100).map(|chunk| concat(chunk.to_vec())).collect();
    }
    format!("pg_catalog.concat({})", merged.join(", "))
}
