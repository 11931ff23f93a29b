//! A business update and its event in one transaction, through pgbench's prepared statements.

use anyhow::{Context, Result, ensure};
use counterfoil_testkit::Scratch;
use tokio::process::Command;

use crate::figures::Figures;
use crate::rig::{ENTITIES, Rig};
use crate::textbook;

pub(super) async fn run(runs: u32) -> Result<Figures> {
    let (rig, mut figures) = (Rig::start().await?, Figures::default());
    rig.sql(textbook::CREATE).await?;
    rig.sql(&format!("CREATE TABLE orders AS SELECT n, 0 AS paid FROM generate_series(1, {ENTITIES}) n; ALTER TABLE orders ADD PRIMARY KEY (n)")).await?;
    let data = format!("'\"{:254}\"'", "");
    let insert = format!(
        "INSERT INTO outbox (type, entity, data) VALUES ('order.paid', 'order/' || :n, {data})"
    );
    let stage = format!(
        "SELECT counterfoil.stage(type => 'order.paid', entity => 'order/' || :n, data => {data})"
    );
    for _ in 0..runs {
        for clients in [1, 16] {
            let (plain, ours) =
                (commits(&rig, &insert, clients).await?, commits(&rig, &stage, clients).await?);
            figures.add(format!("{clients} clients, with staging, commits/s"), ours);
            figures.add(format!("{clients} clients, staging / plain insert"), ours / plain);
        }
    }
    Ok(figures)
}

async fn commits(rig: &Rig, statement: &str, clients: usize) -> Result<f64> {
    let update = "UPDATE orders SET paid = paid + 1 WHERE n = :n";
    pgbench(rig, &format!("BEGIN;\n{update};\n{statement};\nCOMMIT"), clients).await
}

/// How often a second the clients run a transaction, in which `:n` is a random entity's number.
pub(super) async fn pgbench(rig: &Rig, transaction: &str, clients: usize) -> Result<f64> {
    let folder = Scratch::new()?;
    let script = folder.path().join("script.sql");
    std::fs::write(&script, format!("\\set n random(1, {ENTITIES})\n{transaction};\n"))?;
    let mut pgbench = Command::new(rig.postgres.bin().join("pgbench"));
    pgbench.args([
        "--no-vacuum",
        "--protocol=prepared",
        "--time=3",
        &format!("--client={clients}"),
        "--file",
    ]);
    let output = pgbench.arg(script).arg(&rig.url).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report = String::from_utf8(output.stdout)?;
    Ok(report
        .lines()
        .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next())
        .context("no tps")?
        .parse()?)
}
