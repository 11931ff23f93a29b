//! `counterfoil trail key`.

use std::path::PathBuf;

use anyhow::Result;
use counterfoil::trail::{SigningKey, Trail, VerifierKey};
use secrecy::ExposeSecret;
use serde_json::json;

use crate::config::{Config, wrong};
use crate::operations::proofs::Keys;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Make a pair. The signing key goes to FILE, or else is printed before the verifier key
    #[arg(long, value_name = "FILE", group = "change")]
    generate: Option<Option<PathBuf>>,
    /// The trail's name in its checkpoints, such as example.com/audit [default: a random one]
    #[arg(long, requires = "generate")]
    name: Option<String>,
    /// Add a new key to the key file; both sign until --retire
    #[arg(long, group = "change")]
    rotate: bool,
    /// Remove all but the newest key from the key file
    #[arg(long, group = "change")]
    retire: bool,
}

impl Args {
    pub(super) fn generates(&self) -> bool {
        self.generate.is_some()
    }
}

pub(super) async fn generate(args: &Args, json: bool) -> Result<()> {
    let key = SigningKey::generate(args.name.as_deref())?;
    if let Some(Some(file)) = &args.generate {
        key.save(file).await?;
        return print(&key.verifier_keys(), json);
    }
    let (text, verifier) = (key.to_text(), key.verifier_keys()[0].to_string());
    let private = text.expose_secret().trim_end();
    if json {
        return output::json(&json!({ "signing_key": private, "key": verifier }));
    }
    output::line(format_args!("{private}\n{verifier}"))
}

pub(super) async fn run(args: Args, config: &Config, trail: &Trail, json: bool) -> Result<()> {
    let signer = config.keeping.signer(trail);
    let before = signer.verifier_keys().await?;
    if args.rotate {
        signer.rotate().await?;
        eprintln!(
            "Both keys sign now. Give the first to your verifiers and the file to every replica, then run this with --retire."
        );
    } else if args.retire {
        signer.retire().await?;
        for retired in before.iter().skip(1) {
            eprintln!("Retired {retired}. Keep it, to verify the checkpoints that only it signed.");
        }
    } else if before.is_empty() {
        // Most likely an auditor, who must not be told to start the signing over.
        if !config.keeping.names_key && trail.checkpoint().await?.is_some() {
            return Err(wrong(
                "the signing key is not here; run this with the signer's config, or ask its operator \
                 for the verifier key. A key from the database would prove nothing about the database",
            ));
        }
        signer.sign().await?;
    }
    print(&signer.verifier_keys().await?, json)
}

/// Newest first.
fn print(keys: &[VerifierKey], json: bool) -> Result<()> {
    let keys = Keys::new(keys);
    if json { output::json(&keys) } else { output::line(keys.keys.join("\n")) }
}
