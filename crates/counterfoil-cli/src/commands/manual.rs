//! `counterfoil completions` and `counterfoil man`: the commands' help, for shells and for `man`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::Cli;

#[derive(clap::Args)]
pub(crate) struct CompletionsArgs {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub(crate) struct ManArgs {
    /// Write a page for each command into this folder, such as /usr/local/share/man/man1
    folder: Option<PathBuf>,
}

pub(super) fn completions(args: CompletionsArgs) -> Result<()> {
    // The generator panics if a write fails, as it does when the reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "counterfoil", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub(super) fn man(args: ManArgs) -> Result<()> {
    let command = Cli::command().disable_help_subcommand(true);
    let Some(folder) = args.folder else {
        return Ok(clap_mangen::Man::new(command).render(&mut io::stdout())?);
    };
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(command, &folder))
        .with_context(|| format!("cannot write the pages into {}", folder.display()))
}
