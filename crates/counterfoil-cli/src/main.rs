//! The `counterfoil` command: its arguments, its log and its exit codes.
#![cfg_attr(
    not(any(feature = "kafka", feature = "nats", feature = "redis")),
    allow(unused, reason = "without a broker to read from, the code for inputs is idle")
)]

mod commands;
mod config;
mod console;
mod http;
mod operations;
mod output;
mod time;
mod wiring;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use counterfoil::ErrorKind;
use tracing_subscriber::filter::{EnvFilter, LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;

/// Commit an event with your change, deliver it through any outage, and keep it in an audit trail.
#[derive(Parser)]
#[command(
    name = "counterfoil",
    version,
    after_help = "Exit codes: 0 fine, 1 a check failed or the work could not be done, 2 bad usage or config."
)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: commands::Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Global {
    /// The config file [default: counterfoil.toml, if there is one]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// postgres://… or sqlite://PATH [default: the config's, or $COUNTERFOIL_DATABASE, or sqlite://counterfoil.db]
    #[arg(long, global = true, value_name = "URL")]
    database: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// The form of the log on standard error [default: json with --json, else text]
    #[arg(long, global = true, value_name = "FORMAT", env = "COUNTERFOIL_LOG_FORMAT")]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

// A relay would spend a quarter of its time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    // Left alone, the allocator keeps as much again as a relay uses.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10);
    mimalloc::option_set(mimalloc::sys::mi_option_page_reclaim_on_free, 1);
    let Cli { global, command } = Cli::parse();
    start_log(global.log_format.map_or(global.json, |format| format == LogFormat::Json));
    match command.run(&global).await {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let text = output::printable(&describe(&error)).to_string();
            if global.log_format == Some(LogFormat::Json)
                && tracing::enabled!(tracing::Level::ERROR)
            {
                tracing::error!("{text}");
            } else {
                eprintln!("error: {text}");
            }
            let kind = error.downcast_ref::<counterfoil::Error>().map(counterfoil::Error::kind);
            ExitCode::from(if matches!(kind, Some(ErrorKind::Config | ErrorKind::Invalid)) {
                2
            } else {
                1
            })
        }
    }
}

/// The chain of causes, up to the library's own error, whose message already covers what is below it.
fn describe(error: &anyhow::Error) -> String {
    let last =
        error.chain().position(|cause| cause.is::<counterfoil::Error>()).unwrap_or(usize::MAX - 1);
    error.chain().take(last + 1).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn start_log(json: bool) {
    let levels = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .with_env_var("COUNTERFOIL_LOG");
    // Client libraries log credentials and payloads at their lower levels, and each failed attempt at the higher.
    let ours = filter_fn(|metadata| metadata.target().starts_with("counterfoil"));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = if json {
        lines.json().boxed()
    } else {
        lines.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    tracing_subscriber::registry().with(levels.from_env_lossy()).with(ours).with(lines).init();
}
