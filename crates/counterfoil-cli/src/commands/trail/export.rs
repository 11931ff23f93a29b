//! `counterfoil trail export`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use counterfoil::trail::{Query, Trail};

use crate::commands::verify::read_checkpoint;
use crate::config::Config;
use crate::operations::filters::RecordFilter;
use crate::operations::{records, signing};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    query: RecordFilter,
    /// Make a bundle: a checkpoint on the first line, and a proof with each record
    #[arg(long)]
    proofs: bool,
    /// Bundle only the records under this checkpoint, with proofs that lead to it
    #[arg(long, value_name = "FILE", requires = "proofs")]
    checkpoint: Option<PathBuf>,
}

pub(super) async fn run(args: Args, config: &Config, trail: &Trail) -> Result<()> {
    let query = Query::from(args.query);
    let mut export = match &args.checkpoint {
        Some(file) => trail.bundle(&query, &read_checkpoint(file)?).await?,
        None if args.proofs => {
            trail.bundle(&query, &signing::current(config, trail, None).await?).await?
        }
        None => trail.export(&query).await?,
    };
    let mut out = std::io::stdout();
    export.header().iter().try_for_each(|header| writeln!(out, "{header}"))?;
    let mut is_empty = true;
    while let Some(page) = export.next().await? {
        is_empty &= page.is_empty();
        out.write_all(&records::json_lines(&page)?)?;
    }
    out.flush()?;
    if is_empty && !query.is_empty() {
        eprintln!("No record matches.");
    } else if args.proofs && !query.is_empty() {
        eprintln!("This bundle is filtered, so it proves inclusion, not completeness.");
    }
    Ok(())
}
