//! Triggers that have fallen behind their table: renewing them, and recording what they could not see.

use serde_json::json;

use super::{Capture, Watch};
use crate::store::{Plan, Session, WatchRow};
use crate::{ErrorKind, Event, Result};

const GAP: &str = "counterfoil.capture.gap";

impl Capture {
    /// The event that says what the `old` triggers may have missed, if they may have.
    pub(super) fn gap(&self, old: &WatchRow, new: &Plan) -> Option<Event> {
        let table = &new.table.name;
        // SQLite puts a new column last. PostgreSQL's triggers see it by themselves.
        let added: Vec<_> = new.table.names().skip(old.plan.table.columns.len()).collect();
        let data = if !old.whole {
            json!({ "table": table, "missed": "changes" })
        } else if self.database.has_one_writer() && !added.is_empty() {
            json!({ "table": table, "missed": "columns", "columns": added })
        } else {
            return None;
        };
        Some(Event::new(GAP).topic(&new.topic).entity(table).data(data.to_string()))
    }

    /// Watches again each table that was altered or rebuilt. It writes nothing if there is none.
    pub(crate) async fn renew(&self) -> Result<()> {
        let watches = self.database.session().await?.watches().await?;
        for row in watches.iter().filter(|row| is_behind(row)) {
            let (name, mut session) = (&row.plan.table.name, self.database.begin().await?);
            // Under the lock, so that an `unwatch` is never undone.
            if !is_due(&mut session, name).await? {
                session.commit().await?;
                continue;
            }
            match self.install(session, &Watch::new(name)).await {
                Ok(_) => tracing::info!(table = name, "renewed the triggers of an altered table"),
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    tracing::warn!(table = name, %error, "cannot renew the triggers of an altered table");
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// A renamed table is left alone: it may be the old half of a rebuild, and about to be dropped.
fn is_behind(row: &WatchRow) -> bool {
    let is_renamed = row.table.as_ref().is_some_and(|table| table.name != row.plan.table.name);
    !(is_renamed || row.whole && row.fits())
}

async fn is_due(session: &mut Session, name: &str) -> Result<bool> {
    let watches = session.watches().await?;
    Ok(watches.iter().any(|row| row.plan.table.name == name && is_behind(row))
        && session.table(name).await?.is_some_and(|table| table.name == name))
}
