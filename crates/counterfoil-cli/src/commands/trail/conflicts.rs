//! `counterfoil trail conflicts` and `trail accept`.

use anyhow::{Result, ensure};
use counterfoil::trail::Trail;
use serde_json::json;

use crate::commands::who::By;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Accept {
    /// Only the conflicts of this id [default: all of the source's]
    id: Option<String>,
    /// The source that the events claim
    #[arg(long)]
    source: String,
    /// What was found; it is kept in the trail
    #[arg(long)]
    reason: String,
    #[command(flatten)]
    by: By,
}

pub(super) async fn list(trail: &Trail, json: bool) -> Result<()> {
    let conflicts = trail.conflicts().await?;
    if json {
        return output::json(&json!({ "items": conflicts }));
    }
    if conflicts.is_empty() {
        return output::line("There are no open conflicts.");
    }
    let rows = conflicts
        .into_iter()
        .map(|conflict| [conflict.source, conflict.id, output::time(conflict.recorded_at)]);
    output::table(["SOURCE", "ID", "CAME"], rows)
}

pub(super) async fn accept(
    Accept { id, source, reason, by }: Accept,
    trail: &Trail,
    json: bool,
) -> Result<()> {
    let count = trail.accept_conflicts(&source, id.as_deref(), &by.name(), &reason).await?;
    ensure!(count > 0, "no open conflict matches; see `counterfoil trail conflicts`");
    if json {
        return output::json(&json!({ "action": "accept", "count": count }));
    }
    output::line(format_args!("Accepted {}.", output::count(count, "conflict")))
}
