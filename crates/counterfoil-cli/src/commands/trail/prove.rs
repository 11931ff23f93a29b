//! `counterfoil trail prove`.

use std::path::PathBuf;

use anyhow::Result;
use counterfoil::trail::{Query, Trail};

use crate::commands::verify::read_checkpoint;
use crate::config::{Config, wrong};
use crate::operations::proofs::Proof;
use crate::operations::records::find;
use crate::operations::signing;
use crate::output;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub(crate) struct Args {
    /// The id of the event to prove
    #[arg(group = "subject")]
    id: Option<String>,
    /// Its source, if several have that id
    #[arg(long, requires = "id")]
    source: Option<String>,
    /// Prove the record at this index
    #[arg(long, group = "subject")]
    index: Option<u64>,
    /// Prove that the trail has only grown since this checkpoint
    #[arg(long, value_name = "FILE", group = "subject")]
    from: Option<PathBuf>,
    /// The checkpoint that the proof leads to [default: one of the whole trail]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

pub(super) async fn run(args: Args, config: &Config, trail: &Trail, json: bool) -> Result<()> {
    let checkpoint = async |index| match &args.checkpoint {
        Some(file) => read_checkpoint(file),
        None => signing::current(config, trail, index).await,
    };
    let proof: Proof = if let Some(file) = &args.from {
        let old = read_checkpoint(file)?;
        let new = checkpoint(None).await?;
        if args.checkpoint.is_some() && new.size() < old.size() {
            return Err(wrong("--from must be the older of the two checkpoints"));
        }
        trail.prove_consistency(&old, &new).await?.into()
    } else {
        let index = match args.index {
            Some(index) => trail.record(index).await?.index,
            None => {
                find(
                    trail,
                    Query { id: args.id.clone(), source: args.source.clone(), ..Query::default() },
                )
                .await?
            }
        };
        trail.prove(index, &checkpoint(Some(index)).await?).await?.into()
    };
    if json { output::json(&proof) } else { output::line(proof.proof.trim_end()) }
}
