//! `counterfoil outbox adopt`.

use anyhow::Result;
use counterfoil::outbox::{Adoption, Outbox};
use serde_json::json;

use crate::output::{self, printable};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A table with the columns id, aggregatetype, aggregateid, payload and, if it likes, type
    table: String,
    /// A column that has another name, such as aggregateid=order_key
    #[arg(long, value_name = "ROLE=NAME", value_parser = role_and_name)]
    column: Vec<(String, String)>,
    /// Write the SQL for your own migration tool, and change nothing
    #[arg(long)]
    print: bool,
    /// Stop staging the table's rows
    #[arg(long, conflicts_with_all = ["print", "column"])]
    undo: bool,
}

fn role_and_name(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(role, name)| (role.into(), name.into()))
        .ok_or("write it as in aggregateid=order_key")
}

pub(super) async fn run(outbox: &Outbox, args: Args, json: bool) -> Result<()> {
    let adoption = args
        .column
        .into_iter()
        .fold(Adoption::new(&args.table), |adoption, (role, name)| adoption.column(role, name));
    if args.print {
        let sql = outbox.adopt_sql(&adoption).await?;
        return output::sql(&sql, json);
    }
    if args.undo {
        outbox.end_adoption(&adoption).await?
    } else {
        outbox.adopt(&adoption).await?
    }
    if json {
        return output::json(&json!({ "table": args.table, "adopted": !args.undo }));
    }
    output::line(format_args!(
        "New rows of {} are {} staged.",
        printable(&args.table),
        if args.undo { "no longer" } else { "now" }
    ))
}
