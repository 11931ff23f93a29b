//! `counterfoil inbox`.

use std::time::Duration;

use anyhow::{Result, bail};
use counterfoil::inbox::{Entry, Filter, Inbox, TRAIL};
use serde_json::json;

use super::who::Who;
use super::{PageArgs, print_page};
use crate::config::{Config, wrong};
use crate::operations::filters::MessageFilter;
use crate::output::{self, cell};
use crate::time;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    /// Only the messages of the trail's inputs, in the trail's database
    #[arg(long, global = true)]
    trail: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the messages that were not applied, oldest first
    List {
        #[command(flatten)]
        filter: MessageFilter,
        #[command(flatten)]
        page: PageArgs,
        /// Show payloads too
        #[arg(long)]
        data: bool,
    },
    /// Have failed events tried again now, with all their attempts
    Retry(Change),
    /// Give up messages, and let those behind them go on; this needs --reason
    Discard(Change),
    /// Delete a consumer's old claims; an event that old is then refused
    Prune {
        /// The consumer's name
        #[arg(required_unless_present = "trail")]
        consumer: Option<String>,
        /// How long ago their events occurred, such as 90d
        #[arg(long, value_name = "AGE", value_parser = time::duration)]
        older_than: Duration,
        #[command(flatten)]
        who: Who,
    },
}

#[derive(clap::Args)]
struct Change {
    #[command(flatten)]
    filter: MessageFilter,
    /// Every message that the command applies to, in place of numbers or a filter
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    who: Who,
}

pub(super) async fn run(Args { command, trail }: Args, config: &Config, json: bool) -> Result<()> {
    let database = match trail || config.database.is_none() {
        true => config.connect_trail().await?,
        false => config.connect_outbox().await?,
    };
    let result = operate(&Inbox::new(&database), command, trail.then(|| TRAIL.into()), json).await;
    database.close().await;
    result
}

async fn operate(inbox: &Inbox, command: Command, trail: Option<String>, json: bool) -> Result<()> {
    match command {
        Command::List { filter, page, data } => {
            let (filter, paging) = (of_consumer(filter, trail), page.paging());
            let page = match data {
                true => inbox.list_with_data(&filter, &paging).await?,
                false => inbox.list(&filter, &paging).await?,
            };
            let last = if data { "DATA" } else { "WHY" };
            let header = ["NUMBER", "CONSUMER", "ID", "TYPE", "ENTITY", "STATE", "ATTEMPTS", last];
            print_page(&page, json, |entries| {
                output::table(header, entries.iter().map(|entry| row(entry, data)))
            })
        }
        Command::Retry(args) => change(inbox, true, args, trail, json).await,
        Command::Discard(args) => change(inbox, false, args, trail, json).await,
        Command::Prune { consumer, older_than, who } => {
            let consumer = consumer.or(trail).unwrap_or_default();
            let count = inbox.prune(&consumer, older_than, who.request()).await?;
            let claims = output::count(count, "claim");
            who.report("prune", "Pruned", &claims, json!({ "count": count }), json)
        }
    }
}

fn of_consumer(filter: MessageFilter, trail: Option<String>) -> Filter {
    let filter = Filter::from(filter);
    Filter { consumer: filter.consumer.or(trail), ..filter }
}

fn row(entry: &Entry, data: bool) -> [String; 8] {
    let event = entry.event.as_ref();
    let last = match (event, &entry.raw) {
        (Some(event), _) if data => output::payload(event),
        (_, Some(raw)) => output::short(&String::from_utf8_lossy(&raw.body), 100),
        _ => output::short(&entry.why, 120),
    };
    [
        entry.number.to_string(),
        entry.consumer.clone(),
        cell(event.map(|event| &event.id)),
        cell(event.map(|event| &event.r#type)),
        cell(event.and_then(|event| event.entity.as_ref())),
        entry.state.to_string(),
        entry.attempts.to_string(),
        last,
    ]
}

async fn change(
    inbox: &Inbox,
    is_retry: bool,
    Change { filter, all, who }: Change,
    trail: Option<String>,
    json: bool,
) -> Result<()> {
    let filter = of_consumer(filter, trail.clone());
    if !all && filter == (Filter { consumer: trail, ..Filter::default() }) {
        return Err(wrong(
            "name the messages by number or by a filter such as --state, or pass --all",
        ));
    }
    let (verb, done, count) = match is_retry {
        true => ("retry", "Queued a retry of", inbox.retry(&filter, who.request()).await?),
        false => ("discard", "Discarded", inbox.discard(&filter, who.request()).await?),
    };
    if count == 0 && (!filter.numbers.is_empty() || filter.id.is_some()) {
        match inbox.list(&filter, &counterfoil::Paging::default()).await?.items.first() {
            None => bail!("nothing to {verb}: no such message is waiting"),
            Some(Entry { number, event: None, .. }) => bail!(
                "nothing to {verb}: message {number} is not an event; have it sent again as one, then discard it"
            ),
            Some(Entry { number, state, .. }) => {
                bail!("nothing to {verb}: message {number} is {state}")
            }
        }
    }
    who.report(verb, done, &output::count(count, "message"), json!({ "count": count }), json)
}
