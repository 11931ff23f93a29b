//! The commands, one file each.

mod demo;
mod doctor;
mod drill;
mod inbox;
mod manual;
mod migrate;
mod outbox;
mod run;
mod stage;
mod status;
mod trail;
mod verify;
mod watch;
mod who;

use std::process::ExitCode;

use anyhow::Result;
use counterfoil::{Page, Paging};

use crate::config::Config;
use crate::{Global, output};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Migrate if needed, then deliver events and feed the trail
    Run(run::Args),
    /// Run a sample workflow on SQLite, show its audit trail, and serve the console
    Demo(demo::Args),
    /// Create or upgrade Counterfoil's tables
    Migrate(migrate::Args),
    /// Stage events from JSON Lines, all or nothing
    Stage(stage::Args),
    /// Show the health of each destination and of the trail; exit with 1 if something needs attention
    Status,
    /// Look into deliveries and operate them
    #[command(subcommand)]
    Outbox(outbox::Command),
    /// Look into the messages that consumers could not apply, and operate them
    Inbox(inbox::Args),
    /// Turn each change of a table into an event
    Watch(watch::Args),
    /// Stop capturing a table's changes
    Unwatch(watch::Target),
    /// Read the audit trail, prove what is in it, and erase content
    #[command(subcommand)]
    Trail(trail::Command),
    /// Check that the trail, an export or a proof is unaltered; exit with 1 if it is not
    Verify(verify::Args),
    /// Check the set-up, without changing it, and say how to fix it; exit with 1 if a check fails
    Doctor(doctor::Args),
    /// Cause real failures on throwaway servers and print the evidence; exit with 1 on any loss
    Drill(drill::Args),
    /// Print the script that completes these commands in a shell
    Completions(manual::CompletionsArgs),
    /// Print the man page, or write one for each command into a folder
    Man(manual::ManArgs),
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> Result<ExitCode> {
        let (config, json) = (|| Config::load(global), global.json);
        match self {
            Command::Run(args) => run::run(args, &config()?.into(), json).await?,
            Command::Demo(args) => demo::run(args, json).await?,
            Command::Doctor(args) => return doctor::run(args, &config()?, json).await,
            Command::Drill(args) => return drill::run(args, json).await,
            Command::Migrate(args) => migrate::run(args, &config()?, json).await?,
            Command::Stage(args) => stage::run(args, &config()?, json).await?,
            Command::Status => return status::run(&config()?, json).await,
            Command::Outbox(command) => outbox::run(command, &config()?, json).await?,
            Command::Inbox(args) => inbox::run(args, &config()?, json).await?,
            Command::Watch(args) => watch::watch(args, &config()?, json).await?,
            Command::Unwatch(target) => watch::unwatch(target, &config()?, json).await?,
            Command::Trail(command) => trail::run(command, &config()?, json).await?,
            Command::Verify(args) => return verify::run(args, global).await,
            Command::Completions(args) => manual::completions(args)?,
            Command::Man(args) => manual::man(args)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub(crate) struct PageArgs {
    /// The most to list, up to 10000
    #[arg(long, default_value_t = 100)]
    limit: usize,
    /// Go on from where the last page ended
    #[arg(long, value_name = "NEXT")]
    after: Option<String>,
}

impl PageArgs {
    fn paging(self) -> Paging {
        Paging { limit: self.limit, after: self.after }
    }
}

fn print_page<T: serde::Serialize>(
    page: &Page<T>,
    json: bool,
    table: impl FnOnce(&[T]) -> Result<()>,
) -> Result<()> {
    if json {
        return output::json(page);
    }
    if page.items.is_empty() {
        return output::line("Nothing matches.");
    }
    table(&page.items)?;
    page.next
        .iter()
        .try_for_each(|next| output::line(format_args!("\nThere is more: add --after {next}")))
}
