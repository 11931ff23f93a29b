//! Retrying, discarding and replaying deliveries.

use anyhow::{Context, Result};
use counterfoil::outbox::{Filter, Request};
use counterfoil::{Database, Paging};

use super::holes::explain_discards;
use crate::config::Config;
use crate::wiring;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    Retry,
    Discard,
    Replay,
}

impl Verb {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Verb::Retry => "retry",
            Verb::Discard => "discard",
            Verb::Replay => "replay",
        }
    }

    /// What to say before the count of events.
    pub(crate) fn done(self) -> &'static str {
        match self {
            Verb::Retry => "Queued a retry of",
            Verb::Discard => "Discarded",
            Verb::Replay => "Queued a replay of",
        }
    }

    /// Returns how many deliveries it changed. The config's trail is told of a discard.
    pub(crate) async fn apply(
        self,
        config: &Config,
        database: &Database,
        filter: &Filter,
        request: Request<'_>,
    ) -> Result<u64> {
        let outbox = wiring::outbox(config, database)?;
        match self {
            Verb::Retry => Ok(outbox.retry(filter, request).await?),
            Verb::Replay => Ok(outbox.replay(filter, request).await?),
            Verb::Discard => {
                let last = outbox.actions(&Paging { limit: 1, after: None }).await?.items.pop();
                let count = outbox.discard(filter, request).await?;
                let told =
                    explain_discards(config, database, last.and_then(|action| action.at)).await;
                told.map(|()| count).context("they are discarded, but the trail was not told; use `counterfoil trail explain`")
            }
        }
    }
}
