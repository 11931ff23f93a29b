//! `counterfoil outbox`: its arguments, and the commands that change something.

mod adopt;
mod look;

use std::time::Duration;

use anyhow::{Result, bail};
use counterfoil::Database;
use counterfoil::outbox::Filter;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::who::Who;
use super::{PageArgs, print_page};
use crate::config::{Config, wrong};
use crate::operations::changes::Verb;
use crate::operations::filters::DeliveryFilter;
use crate::{output, time, wiring};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List deliveries, in the order of staging
    List {
        #[command(flatten)]
        filter: DeliveryFilter,
        #[command(flatten)]
        page: PageArgs,
        /// Show payloads too
        #[arg(long)]
        data: bool,
    },
    /// Tell where events are, and why
    Show {
        #[command(flatten)]
        filter: DeliveryFilter,
        /// Show payloads too
        #[arg(long)]
        data: bool,
    },
    /// Try failed, dead-lettered or postponed events again now, with all their attempts
    Retry(Change),
    /// Give up undelivered events; this needs --reason
    Discard(Change),
    /// Send delivered events again, under the same ids
    Replay(Change),
    /// Stop sending to a destination; its events wait
    Pause(Control),
    /// End a pause
    Resume(Control),
    /// Stop keeping events for a destination that is gone
    Forget {
        #[command(flatten)]
        control: Control,
        /// Only for this topic, which it no longer takes
        #[arg(long)]
        topic: Option<String>,
    },
    /// Delete delivered events whose retention has ended; `run` does this by itself
    Prune {
        /// In place of the retention, such as 1d or 0s
        #[arg(long, value_name = "AGE", value_parser = time::duration)]
        older_than: Option<Duration>,
        #[command(flatten)]
        who: Who,
    },
    /// List what operators have done, newest first
    Actions(PageArgs),
    /// Stage whatever is inserted into an existing Debezium-style outbox table
    Adopt(adopt::Args),
}

#[derive(clap::Args)]
pub(crate) struct Change {
    #[command(flatten)]
    filter: DeliveryFilter,
    /// Every event that the command applies to, in place of ids or a filter
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    who: Who,
}

#[derive(clap::Args)]
pub(crate) struct Control {
    /// The destination's name
    destination: String,
    #[command(flatten)]
    who: Who,
}

pub(super) async fn run(command: Command, config: &Config, json: bool) -> Result<()> {
    let database = config.connect_outbox().await?;
    let outbox = &wiring::outbox(config, &database)?;
    let result = match command {
        Command::List { filter, page, data } => {
            look::list(outbox, &filter.into(), &page.paging(), data, json).await
        }
        Command::Show { filter, data } => look::show(outbox, &filter.into(), data, json).await,
        Command::Actions(page) => {
            print_page(&outbox.actions(&page.paging()).await?, json, look::actions)
        }
        Command::Adopt(args) => adopt::run(outbox, args, json).await,
        Command::Retry(args) => change(config, &database, Verb::Retry, args, json).await,
        Command::Discard(args) => change(config, &database, Verb::Discard, args, json).await,
        Command::Replay(args) => change(config, &database, Verb::Replay, args, json).await,
        Command::Pause(Control { destination, who }) => {
            outbox.pause(&destination, who.request()).await?;
            who.report("pause", "Paused", &destination, json!({ "destination": destination }), json)
        }
        Command::Resume(Control { destination, who }) => {
            outbox.resume(&destination, who.request()).await?;
            who.report(
                "resume",
                "Resumed",
                &destination,
                json!({ "destination": destination }),
                json,
            )
        }
        Command::Forget { control: Control { destination, who }, topic } => {
            let count = outbox.forget(&destination, topic.as_deref(), who.request()).await?;
            let what =
                format!("{destination} and its {}", output::count(count, "undelivered event"));
            who.report(
                "forget",
                "Forgot",
                &what,
                json!({ "destination": destination, "count": count }),
                json,
            )
        }
        Command::Prune { older_than, who } => {
            let count = outbox.prune(older_than.or(config.retention), who.request()).await?;
            who.report(
                "prune",
                "Pruned",
                &output::count(count, "event"),
                json!({ "count": count }),
                json,
            )
        }
    };
    database.close().await;
    result
}

async fn change(
    config: &Config,
    database: &Database,
    verb: Verb,
    Change { filter, all, who }: Change,
    json: bool,
) -> Result<()> {
    let filter = Filter::from(filter);
    if !all && filter == Filter::default() {
        return Err(wrong(
            "name the events by their ids or a filter such as --state, or pass --all",
        ));
    }
    if matches!(verb, Verb::Discard)
        && who.reason.as_ref().is_none_or(|reason| reason.trim().is_empty())
    {
        return Err(wrong("a discard needs --reason, which goes on record"));
    }
    let bar = ProgressBar::new(1000)
        .with_style(ProgressStyle::with_template("{bar:40} {percent}% {msg}")?);
    let request = who.request().on_progress(|count, share| {
        bar.set_position((share * 1000.0) as u64);
        bar.set_message(output::count(count, "event"));
    });
    let count = verb.apply(config, database, &filter, request).await;
    bar.finish_and_clear();
    let (name, done, count) = (verb.name(), verb.done(), count?);
    if let (0, Some(id)) = (count, filter.ids.first()) {
        let states: Vec<_> = wiring::outbox(config, database)?
            .show(id, false)
            .await?
            .deliveries
            .iter()
            .map(|entry| entry.state.as_str())
            .collect();
        let states = if states.is_empty() { "left out".to_owned() } else { states.join(" and ") };
        bail!("nothing to {name}: {id} is {states}; `counterfoil outbox show` tells more");
    }
    who.report(name, done, &output::count(count, "event"), json!({ "count": count }), json)
}
