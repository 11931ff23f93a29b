//! `counterfoil trail`: its subcommands.

mod checkpoint;
mod conflicts;
mod erase;
mod export;
mod holes;
mod key;
mod prove;
mod search;

use anyhow::Result;
use counterfoil::trail::Trail;
pub(super) use search::table;

use crate::config::Config;
use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List records in the order in which things happened
    Search(search::Args),
    /// Write records as JSON Lines, in trail order
    Export(export::Args),
    /// Print a signed checkpoint of the whole trail, to keep outside the database
    Checkpoint(checkpoint::Args),
    /// Prove that an event is in the trail, or that the trail has only grown
    Prove(prove::Args),
    /// Remove the content of records; they stay in the trail, and every proof still holds
    Erase(erase::Args),
    /// Print the key that verifies checkpoints, or make or rotate a signing key
    Key(key::Args),
    /// List the positions that have not arrived, by source and topic
    Holes,
    /// Put on record that missing positions will never arrive, and why
    Explain(holes::Explain),
    /// List the identities under which more than one event has come
    Conflicts,
    /// Put on record that conflicts have been looked into
    Accept(conflicts::Accept),
    /// Make the tree's stored hashes again from the records
    Rebuild,
}

pub(super) async fn run(command: Command, config: &Config, json: bool) -> Result<()> {
    if let Command::Key(args) = &command
        && args.generates()
    {
        return key::generate(args, json).await;
    }
    let database = config.connect_trail().await?;
    let trail = &Trail::new(&database);
    let result = match command {
        Command::Search(args) => search::run(args, config, trail, json).await,
        Command::Export(args) => export::run(args, config, trail).await,
        Command::Checkpoint(args) => checkpoint::run(args, config, trail, json).await,
        Command::Prove(args) => prove::run(args, config, trail, json).await,
        Command::Erase(args) => erase::run(args, config, trail, json).await,
        Command::Key(args) => key::run(args, config, trail, json).await,
        Command::Holes => holes::list(config, trail, json).await,
        Command::Explain(args) => holes::explain(args, config, trail, json).await,
        Command::Conflicts => conflicts::list(trail, json).await,
        Command::Accept(args) => conflicts::accept(args, trail, json).await,
        Command::Rebuild => match trail.rebuild().await? {
            size if json => output::json(&serde_json::json!({ "size": size })),
            size => {
                output::line(format_args!("Rebuilt the tree of {}.", output::count(size, "record")))
            }
        },
    };
    database.close().await;
    result
}
