//! `counterfoil watch` and `counterfoil unwatch`.

use anyhow::Result;
use counterfoil::capture::{Capture, Policy, Watch, Watched};
use serde_json::json;

use crate::config::Config;
use crate::output::{self, printable};

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The table: tasks, sales.orders or "Order Lines"
    table: String,
    /// Write the SQL for your own migration tool, and change nothing
    #[arg(long)]
    print: bool,
}

#[derive(clap::Args)]
#[command(
    after_help = "Watching a table again keeps what it does not change, and renews its triggers."
)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// Store these columns' values, although they are named like secrets
    #[arg(long, value_name = "COLUMN", value_parser = columns)]
    include: Vec<Columns>,
    /// Store only that these columns changed
    #[arg(long, value_name = "COLUMN", value_parser = columns)]
    mask: Vec<Columns>,
    /// Store a keyed hash of these columns' values (PostgreSQL)
    #[arg(long, value_name = "COLUMN", value_parser = columns)]
    hash: Vec<Columns>,
    /// Store nothing of these columns
    #[arg(long, value_name = "COLUMN", value_parser = columns)]
    omit: Vec<Columns>,
    /// Store the first N characters of these columns' values, or the first 64
    #[arg(long, value_name = "COLUMN[=N]", value_parser = truncations)]
    truncate: Vec<Truncations>,
    /// The topic of the change events [default: the database's default topic]
    #[arg(long)]
    topic: Option<String>,
    /// Have the relay stage a receipt in this topic for each transaction
    #[arg(long, value_name = "TOPIC")]
    receipts: Option<String>,
    /// Undo --receipts
    #[arg(long, conflicts_with = "receipts")]
    no_receipts: bool,
    /// Refuse writes whose context has no actor
    #[arg(long)]
    require_actor: bool,
    /// Undo --require-actor
    #[arg(long, conflicts_with = "require_actor")]
    no_require_actor: bool,
}

// Clap would take a plain `Vec` inside a `Vec` for a group of values.
type Columns = Box<[String]>;
type Truncations = Box<[(String, Policy)]>;

/// Names between commas. Double quotes keep a comma in a name.
fn columns(text: &str) -> Result<Columns, &'static str> {
    let mut quoted = false;
    let names = text.split(|c| {
        quoted ^= c == '"';
        c == ',' && !quoted
    });
    let unquote =
        |name: &str| if name.contains(',') { name.replace('"', "") } else { name.to_owned() };
    Ok(names.map(unquote).collect())
}

fn truncations(text: &str) -> Result<Truncations, &'static str> {
    let truncation = |text: &String| {
        let (column, length) = text.rsplit_once('=').unwrap_or((text, "64"));
        let length = length.parse().map_err(|_| "the length must be a number from 0 to 65535")?;
        Ok((column.to_owned(), Policy::Truncate(length)))
    };
    columns(text)?.iter().map(truncation).collect()
}

impl From<Args> for Watch {
    fn from(args: Args) -> Watch {
        let lists = [
            (args.include, Policy::Include),
            (args.mask, Policy::Mask),
            (args.hash, Policy::Hash),
            (args.omit, Policy::Omit),
        ];
        let mut watch = (lists.into_iter())
            .flat_map(|(names, policy)| names.into_iter().flatten().map(move |name| (name, policy)))
            .chain(args.truncate.into_iter().flatten())
            .fold(Watch::new(args.target.table), |watch, (name, policy)| {
                watch.column(name, policy)
            });
        if args.receipts.is_some() || args.no_receipts {
            watch = watch.receipts(args.receipts.as_deref());
        }
        if args.require_actor || args.no_require_actor {
            watch = watch.require_actor(args.require_actor);
        }
        args.topic.into_iter().fold(watch, Watch::topic)
    }
}

pub(super) async fn watch(args: Args, config: &Config, json: bool) -> Result<()> {
    let database = config.connect_outbox().await?;
    let (capture, print) = (Capture::new(&database), args.target.print);
    if print {
        return output::sql(&capture.watch_sql(&args.into()).await?, json);
    }
    let watched = capture.watch(&args.into()).await?;
    database.close().await;
    if json { output::json(&watched) } else { describe(&watched) }
}

pub(super) async fn unwatch(target: Target, config: &Config, json: bool) -> Result<()> {
    let database = config.connect_outbox().await?;
    let capture = Capture::new(&database);
    if target.print {
        return output::sql(&capture.unwatch_sql(&target.table).await?, json);
    }
    capture.unwatch(&target.table).await?;
    database.close().await;
    if json {
        return output::json(&json!({ "unwatched": target.table }));
    }
    output::line(format_args!("No longer watching {}.", printable(&target.table)))
}

fn describe(watched: &Watched) -> Result<()> {
    let (table, topic) = (printable(&watched.table), &watched.topic);
    output::line(format_args!("Watching {table}; its changes go to the topic {topic}."))?;
    if let Some(topic) = &watched.receipts {
        output::line(format_args!("Each transaction's receipt goes to the topic {topic}."))?;
    }
    if watched.require_actor {
        output::line("Writes without an actor are refused.")?;
    }
    output::line("")?;
    let rows = watched.columns.iter().map(|(name, policy)| {
        let key = if watched.key.contains(name) { "yes" } else { "" };
        [name.clone(), policy.to_string(), key.to_owned()]
    });
    output::table(["COLUMN", "POLICY", "KEY"], rows)
}
