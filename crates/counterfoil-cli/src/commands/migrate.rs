//! `counterfoil migrate`.

use anyhow::Result;
use serde_json::json;

use crate::config::Config;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write the SQL for your own migration tool, without connecting
    #[arg(long)]
    print: bool,
}

pub(super) async fn run(args: Args, config: &Config, json: bool) -> Result<()> {
    if args.print {
        let url = config.database.as_ref().or(config.trail_database.as_ref());
        let sql = config.setup.sql(url.map_or("", |url| url.trim()))?;
        return if json { output::json(&json!({ "sql": sql })) } else { output::line(sql) };
    }
    let databases = config.connect().await?;
    let migrated = config.migrate(&databases).await?;
    databases.close().await;
    if json {
        return output::json(&json!({ "migrated": migrated }));
    }
    output::line(if migrated { "Migrated." } else { "The schema is up to date." })
}
