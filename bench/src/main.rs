//! The benchmarks. Each starts its own servers, drives the built `counterfoil`
//! binary or the library as a user would, and checks that every event arrived.

mod arena;
mod backlog;
mod broker;
mod contender;
mod figures;
mod peers;
mod report;
mod results;
mod rig;
mod scenarios;
mod session;
mod turn;
mod usage;
mod wide;

use std::path::PathBuf;

use clap::Parser;
use results::Results;

/// As in the binary, so that neither the peers nor the embedded library are at a disadvantage.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs Counterfoil's benchmarks. `scripts/bench` builds what it needs first.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: session::Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Time every feature, store and transport at two sizes, and flag what grows faster than its work
    Wide(wide::Options),
    /// Print the latest results of each scenario as Markdown
    Report {
        /// The file that the runs appended to
        #[arg(long, default_value = session::RESULTS)]
        results: PathBuf,
        /// Also write a chart to this SVG file
        #[arg(long)]
        chart: Option<PathBuf>,
    },
    #[command(subcommand, hide = true)]
    Peer(peers::Peer),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    match args.command {
        None => session::run(args.options).await,
        Some(Command::Wide(options)) => wide::run(options).await,
        Some(Command::Peer(peer)) => peer.run().await,
        Some(Command::Report { results, chart }) => {
            let results = Results::read(&results)?;
            print!("{}", report::markdown(&results));
            Ok(chart.map_or(Ok(()), |path| std::fs::write(path, report::chart::svg(&results)))?)
        }
    }
}

/// A value as the command line names it.
fn name(value: &impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
