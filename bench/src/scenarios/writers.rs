//! A business update and its event in one transaction, beside a plain insert into an outbox table.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use counterfoil::Event;
use counterfoil_testkit::Scratch;
use futures_util::future::try_join_all;
use sqlx::{Connection, PgConnection};
use tokio::process::Command;

use crate::backlog::{ENTITIES, TEXTBOOK_TABLE, order};
use crate::figures::Figures;
use crate::rig::Rig;

/// Each interface, with each number of clients.
pub(crate) const CASES: [(&str, usize); 4] = [("SQL", 1), ("SQL", 16), ("Rust", 1), ("Rust", 16)];

/// Rust's connections stay open, so its rounds can be far shorter than pgbench's second.
const ROUND: Duration = Duration::from_millis(100);
const ROUNDS: u32 = 6;

pub(crate) fn ratio(interface: &str, clients: usize) -> String {
    format!("{interface} × {clients}, staging ÷ plain insert")
}

pub(super) async fn run(runs: u32) -> Result<Figures> {
    let (rig, mut figures) = (Rig::start().await?, Figures::default());
    rig.sql(&format!(
        "{TEXTBOOK_TABLE};
         CREATE TABLE orders AS SELECT n, 0 AS paid FROM generate_series(1, {ENTITIES}) n;
         ALTER TABLE orders ADD PRIMARY KEY (n)"
    ))
    .await?;
    let mut connections = try_join_all((0..16).map(|_| PgConnection::connect(&rig.url))).await?;
    for staging in [false, true] {
        through_rust(&mut connections, staging).await?;
    }
    for run in 0..runs {
        for (interface, clients) in CASES {
            let (rounds, mut rates) = (if interface == "SQL" { 1 } else { ROUNDS }, [0.0; 2]);
            for round in run..run + rounds {
                // Which of the two goes first alternates.
                for staging in [round % 2 == 0, round % 2 == 1] {
                    let rate = match interface {
                        "SQL" => through_sql(&rig, clients, staging).await?,
                        _ => through_rust(&mut connections[..clients], staging).await?,
                    };
                    rates[usize::from(staging)] += rate / f64::from(rounds);
                }
            }
            figures.add(format!("{interface} × {clients}, with staging, commits/s"), rates[1]);
            figures.add(ratio(interface, clients), rates[1] / rates[0]);
        }
    }
    let all = "SELECT (SELECT sum(paid) FROM orders)
                    = (SELECT count(*) FROM counterfoil.events) + (SELECT count(*) FROM outbox)";
    ensure!(rig.sql(all).await? == "t", "an update has no event");
    Ok(figures)
}

async fn through_sql(rig: &Rig, clients: usize, staging: bool) -> Result<f64> {
    let data = format!("'\"{:254}\"'", "");
    let event = if staging {
        format!(
            "SELECT counterfoil.stage(type => 'order.paid', entity => 'order/' || :n, data => {data})"
        )
    } else {
        format!(
            "INSERT INTO outbox (type, entity, data) VALUES ('order.paid', 'order/' || :n, {data})"
        )
    };
    let update = "UPDATE orders SET paid = paid + 1 WHERE n = :n";
    pgbench(rig, &format!("BEGIN;\n{update};\n{event};\nCOMMIT"), clients, 1).await
}

/// The commits a second of one round.
async fn through_rust(connections: &mut [PgConnection], staging: bool) -> Result<f64> {
    let (started, clients) = (Instant::now(), connections.len());
    let write = async |(client, connection): (usize, &mut PgConnection)| {
        let mut commits = 0;
        while started.elapsed() < ROUND {
            commit(connection, 1 + (commits * clients + client) % ENTITIES, staging).await?;
            commits += 1;
        }
        anyhow::Ok(commits)
    };
    let commits = try_join_all(connections.iter_mut().enumerate().map(write)).await?;
    Ok(commits.iter().sum::<usize>() as f64 / started.elapsed().as_secs_f64())
}

async fn commit(connection: &mut PgConnection, n: usize, staging: bool) -> Result<()> {
    let (mut tx, entity, data) = (connection.begin().await?, format!("order/{n}"), order(n));
    let update = sqlx::query("UPDATE orders SET paid = paid + 1 WHERE n = $1");
    update.bind(n as i32).execute(&mut *tx).await?;
    if staging {
        counterfoil::stage(&mut tx, &Event::new("order.paid").entity(entity).data(data)).await?;
    } else {
        let insert =
            sqlx::query("INSERT INTO outbox (type, entity, data) VALUES ($1, $2, $3::json)");
        insert.bind("order.paid").bind(entity).bind(data).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}

/// How often a second the clients run a transaction, in which `:n` is a random entity's number.
pub(super) async fn pgbench(
    rig: &Rig,
    transaction: &str,
    clients: usize,
    seconds: u32,
) -> Result<f64> {
    let folder = Scratch::new()?;
    let script = folder.path().join("script.sql");
    std::fs::write(&script, format!("\\set n random(1, {ENTITIES})\n{transaction};\n"))?;
    let mut pgbench = Command::new(rig.postgres.bin().join("pgbench"));
    pgbench.args([
        "--no-vacuum",
        "--protocol=prepared",
        &format!("--time={seconds}"),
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
