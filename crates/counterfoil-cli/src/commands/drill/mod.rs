//! `counterfoil drill`: real failures on throwaway servers, and the evidence that nothing was lost.

mod evidence;
mod rig;
mod scenarios;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::ValueEnum;
use counterfoil_testkit::{Nats, Postgres};
use evidence::Evidence;
use rig::Rig;
use scenarios::Scenario;

use crate::output::{self, cell};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
}

pub(super) async fn run(args: Args, json: bool) -> Result<ExitCode> {
    let scenarios =
        if args.scenarios.is_empty() { Scenario::value_variants() } else { &args.scenarios };
    // Cancelling drops the servers and processes, which ends them and removes their files.
    let stop = super::run::stop_on_signal()?;
    let results =
        stop.run_until_cancelled(play(scenarios)).await.context("the drill was interrupted")??;
    let passed = results.iter().all(|evidence| evidence.passed);
    let printed = if json {
        output::json(&serde_json::json!({ "passed": passed, "scenarios": results }))
    } else {
        print(&results, passed)
    };
    output::verdict(printed, passed)
}

async fn play(scenarios: &[Scenario]) -> Result<Vec<Evidence>> {
    // A missing NATS server is told before the wait for PostgreSQL.
    Nats::stopped()?;
    let postgres = Postgres::start().await?;
    let mut results = Vec::new();
    for &scenario in scenarios {
        tracing::info!("{scenario}: {}", scenario.about());
        let played = async {
            let mut rig = Rig::start(&postgres, scenario).await?;
            let pending_seen = scenario.play(&mut rig).await?;
            Evidence::gather(scenario, pending_seen, &rig).await
        };
        results.push(played.await.with_context(|| format!("{scenario} could not be run"))?);
    }
    Ok(results)
}

fn print(results: &[Evidence], passed: bool) -> Result<()> {
    let header = [
        "SCENARIO",
        "COMMITTED",
        "PENDING SEEN",
        "RECOVERY",
        "STORED",
        "COMPLETE",
        "DUPLICATE",
        "PENDING",
        "RESULT",
    ];
    let percent = |rate: f64| format!("{:.2}%", rate * 100.0);
    let rows = results.iter().map(|evidence| {
        [
            evidence.name.clone(),
            evidence.committed.to_string(),
            evidence.pending_seen.to_string(),
            cell(evidence.recovery_seconds.map(|seconds| format!("{seconds:.3} s"))),
            evidence.stored.to_string(),
            percent(evidence.completeness_rate),
            percent(evidence.duplicate_rate),
            percent(evidence.pending_rate),
            if evidence.passed { "passed" } else { "FAILED" }.to_owned(),
        ]
    });
    output::table(header, rows)?;
    output::line(if passed {
        "\nEvery committed event is in the trail, once."
    } else {
        "\nThe trail does not match what was committed, or a recovery did not end."
    })
}
