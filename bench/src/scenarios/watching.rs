//! A single-row update on a watched table, beside the same table with a hand-written audit trigger.

use anyhow::{Result, ensure};

use super::writers::pgbench;
use crate::backlog::ENTITIES;
use crate::figures::Figures;
use crate::rig::Rig;

const PLAIN_TRIGGER: &str = "
    CREATE TABLE audit_log (id bigserial PRIMARY KEY, at timestamptz NOT NULL DEFAULT now(), table_name text NOT NULL,
                            operation text NOT NULL, actor text, old jsonb, new jsonb);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      INSERT INTO audit_log (table_name, operation, actor, old, new)
      VALUES (TG_TABLE_NAME, TG_OP, current_setting('app.actor', true), to_jsonb(OLD), to_jsonb(NEW));
      RETURN NULL;
    END $$;
    CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON plain FOR EACH ROW EXECUTE FUNCTION audit()";

/// A table of eight columns and about 200 bytes a row.
pub(super) fn create(table: &str, rows: usize) -> String {
    format!(
        "CREATE TABLE {table} (id bigint PRIMARY KEY, title text, state text, owner text, price numeric(12, 2),
                               quantity integer, notes text, updated_at timestamptz);
         INSERT INTO {table} SELECT n, 'Task number ' || n, 'open', 'alice', 12.5, 0, repeat(md5(n::text), 3), now()
         FROM generate_series(1, {rows}) n;"
    )
}

pub(super) async fn run(runs: u32) -> Result<Figures> {
    let (rig, mut figures) = (Rig::start().await?, Figures::default());
    rig.sql(&(create("plain", ENTITIES) + &create("watched", ENTITIES) + PLAIN_TRIGGER)).await?;
    rig.counterfoil(&["watch", "watched"]).await?;
    let update = |table| {
        format!("UPDATE {table} SET quantity = quantity + 1, updated_at = now() WHERE id = :n")
    };
    let with = |context, table| format!("BEGIN;\nSELECT {context};\n{};\nCOMMIT", update(table));
    let cases = [
        ("alone", update("plain"), update("watched")),
        (
            "with an actor",
            with("set_config('app.actor', 'alice', true)", "plain"),
            with("counterfoil.set_context(actor => 'alice')", "watched"),
        ),
    ];
    for _ in 0..runs {
        for (case, plain, watched) in &cases {
            for clients in [1, 16] {
                // In a balanced order, because the disk's speed drifts.
                let mut rates = [0.0; 2];
                for is_ours in [false, true, true, false] {
                    let update = if is_ours { watched } else { plain };
                    rates[usize::from(is_ours)] += pgbench(&rig, update, clients, 3).await? / 2.0;
                }
                let [plain, ours] = rates;
                figures.add(format!("{clients} clients, {case}, watched, commits/s"), ours);
                figures.add(
                    format!("{clients} clients, {case}, watched / plain trigger"),
                    ours / plain,
                );
            }
        }
    }
    let all =
        "SELECT (SELECT sum(quantity) FROM watched) = (SELECT count(*) FROM counterfoil.events)";
    ensure!(rig.sql(all).await?.trim() == "t", "an update has no event");
    Ok(figures)
}
