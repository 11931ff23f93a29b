//! `counterfoil trail erase`.

use std::time::Duration;

use anyhow::Result;
use counterfoil::trail::{Erased, Query, Trail};
use indicatif::ProgressBar;
use jiff::Timestamp;

use crate::commands::who::By;
use crate::config::Config;
use crate::operations::filters::RecordFilter;
use crate::operations::records;
use crate::output::{self, count, printable};
use crate::{time, wiring};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The id of the event to erase
    #[arg(value_name = "ID", conflicts_with = "id")]
    event: Option<String>,
    #[command(flatten)]
    query: RecordFilter,
    /// What occurred longer ago than this, such as 365d
    #[arg(long, value_name = "AGE", value_parser = time::duration, conflicts_with = "until")]
    older_than: Option<Duration>,
    /// Why. It is recorded for ever, so leave personal data out
    #[arg(long, required_unless_present = "dry_run")]
    reason: Option<String>,
    #[command(flatten)]
    by: By,
    /// Only tell what would be erased
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(args: Args, config: &Config, trail: &Trail, json: bool) -> Result<()> {
    let mut query = Query::from(args.query);
    let born =
        args.older_than.map(|age| Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN));
    (query.id, query.until) = (args.event.or(query.id), born.or(query.until));
    if query.id.is_some() {
        // A typo must not pass for an erasure, nor one id take another source's event with it.
        let apart = trail.erase_dry_run(&query).await?;
        if apart.records > 0 || apart.conflicts + apart.bad_messages == 0 {
            records::find(
                trail,
                Query { id: query.id.clone(), source: query.source.clone(), ..Query::default() },
            )
            .await?;
        }
    }
    let spinner = ProgressBar::new_spinner().with_message("Erasing");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let erased = match args.reason.filter(|_| !args.dry_run) {
        Some(reason) => trail.erase(&query, &args.by.name(), &reason).await,
        None => trail.erase_dry_run(&query).await,
    };
    spinner.finish_and_clear();
    let mut erased = erased?;
    let destinations = config.destinations.iter().filter(|(_, destination)| {
        !wiring::is_trail(&destination.url)
            && destination.topics != [counterfoil::trail::CHECKPOINT_TOPIC]
    });
    let destinations =
        destinations.map(|(name, _)| format!("the destination {name}, and whoever reads from it"));
    let inputs = config
        .inputs
        .keys()
        .map(|name| format!("the broker of the input {name}, for as long as it keeps messages"));
    erased.copies.splice(0..0, destinations.chain(inputs));
    if json { output::json(&erased) } else { print(&erased) }
}

fn print(Erased { dry_run, records, conflicts, bad_messages, copies, .. }: &Erased) -> Result<()> {
    let apart = [(*conflicts, "conflict"), (*bad_messages, "bad message")];
    let apart = apart
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, noun)| format!(", {}", count(*number, noun)));
    output::line(format_args!(
        "{} the content of {}{}.\nSource, id, topic, position, type and times stay.\n\nCopies that this cannot reach:",
        if *dry_run { "Would erase" } else { "Erased" },
        count(*records, "record"),
        String::from_iter(apart),
    ))?;
    copies.iter().try_for_each(|copy| output::line(format_args!("  {}", printable(copy))))
}
