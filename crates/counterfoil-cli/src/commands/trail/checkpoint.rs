//! `counterfoil trail checkpoint`.

use anyhow::{Context, Result};
use counterfoil::trail::Trail;

use crate::commands::who::By;
use crate::config::Config;
use crate::operations::signing::current;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Sign nothing, and print the latest checkpoint in the database, which may not cover the newest records
    #[arg(long, conflicts_with = "start_over")]
    stored: bool,
    /// Go on with a new key after the old one was lost, or the database lost signed records
    #[arg(long, requires = "reason")]
    start_over: bool,
    /// Why, for the record
    #[arg(long, requires = "start_over")]
    reason: Option<String>,
    #[command(flatten)]
    by: By,
}

pub(super) async fn run(args: Args, config: &Config, trail: &Trail, json: bool) -> Result<()> {
    let checkpoint = match &args.reason {
        Some(reason) => config.keeping.signer(trail).start_over(&args.by.name(), reason).await?,
        None if args.stored => {
            trail.checkpoint().await?.context("the trail has never been signed")?
        }
        None => current(config, trail, None).await?,
    };
    if json { output::json(&checkpoint) } else { output::line(checkpoint.to_string().trim_end()) }
}
