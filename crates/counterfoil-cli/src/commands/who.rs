//! The options that say who makes a change and why, and the words for what was done.

use anyhow::Result;
use counterfoil::outbox::Request;

use crate::output;

#[derive(clap::Args)]
pub(crate) struct By {
    /// Who does this, for the record [default: your login name]
    #[arg(long, value_name = "NAME", env = "COUNTERFOIL_OPERATOR")]
    by: Option<String>,
}

impl By {
    /// The name that was given, or else the login name.
    pub(super) fn name(&self) -> String {
        let login = || std::env::var("SUDO_USER").ok().or_else(|| whoami::username().ok());
        self.by.clone().or_else(login).unwrap_or_else(|| "unknown".to_owned())
    }
}

#[derive(clap::Args)]
pub(crate) struct Who {
    /// Why, for the record
    #[arg(long)]
    pub(super) reason: Option<String>,
    #[command(flatten)]
    by: By,
    /// Only tell what would change
    #[arg(long)]
    dry_run: bool,
}

impl Who {
    pub(super) fn request<'a>(&self) -> Request<'a> {
        let request = Request::by(&self.by.name());
        request.reason(self.reason.as_deref().unwrap_or_default()).dry_run(self.dry_run)
    }

    /// Says what was done: `verb` is the command, and `done` its past tense.
    pub(super) fn report(
        &self,
        verb: &str,
        done: &str,
        what: &str,
        mut fields: serde_json::Value,
        json: bool,
    ) -> Result<()> {
        (fields["action"], fields["dry_run"]) = (verb.into(), self.dry_run.into());
        match (json, self.dry_run) {
            (true, _) => output::json(&fields),
            (false, true) => output::line(format_args!("Would {verb} {what}.")),
            (false, false) => output::line(format_args!("{done} {what}.")),
        }
    }
}
