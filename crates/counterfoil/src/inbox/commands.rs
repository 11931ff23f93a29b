//! An operator's changes: retry, discard and prune.

use std::time::Duration;

use serde_json::json;

use super::list::OPEN;
use super::{Filter, Inbox, Request, State};
use crate::store::InboxFilter;
use crate::{Error, ErrorKind, Result};

const RETRYABLE: [State; 3] = [State::RetryableFailure, State::Failed, State::DeadLettered];

#[derive(Clone, Copy, Eq, PartialEq)]
enum Change {
    Retry,
    Discard,
}

impl Inbox {
    /// Gives the failed events that match all their attempts again, and returns how many.
    /// Their consumer picks them up when it runs. A message that is not an event is left as it is.
    pub async fn retry(&self, filter: &Filter, request: Request<'_>) -> Result<u64> {
        self.change(Change::Retry, filter, request).await
    }

    /// Gives up the messages that match, and returns how many. What was held behind them goes on,
    /// and a copy that comes later is not applied. The request must have a reason.
    pub async fn discard(&self, filter: &Filter, request: Request<'_>) -> Result<u64> {
        if request.reason.is_none() {
            return Err(Error::invalid("a discard needs a reason, which goes on record"));
        }
        self.change(Change::Discard, filter, request).await
    }

    async fn change(&self, change: Change, filter: &Filter, request: Request<'_>) -> Result<u64> {
        let (action, states) = match change {
            Change::Retry => ("retry", &RETRYABLE[..]),
            Change::Discard => ("discard", &OPEN[..]),
        };
        let mut states = states.to_vec();
        states.retain(|&state| filter.state.is_none_or(|wanted| wanted == state));
        let mut consumers = self.database.session().await?.consumers().await?;
        consumers.retain(|row| filter.consumer.as_ref().is_none_or(|name| *name == row.name));
        if let (Some(name), []) = (&filter.consumer, &consumers[..]) {
            return Err(unknown(name));
        }

        let mut count = 0;
        for (done, consumer) in consumers.iter().enumerate().filter(|_| !states.is_empty()) {
            let rows = InboxFilter {
                consumer: Some(&consumer.name),
                only_events: change == Change::Retry,
                ..filter.rows(&states)
            };
            // Newest first, so that a discard does not free an event that it has yet to reach.
            let mut before = None;
            loop {
                let mut session = self.database.begin().await?;
                session.lock_inbox(&consumer.name).await?;
                let found = session.inbox_newest(rows, before).await?;
                let (numbers, chains): (Vec<_>, _) = found.into_iter().unzip();
                if !numbers.is_empty() && !request.dry_run {
                    match change {
                        Change::Retry => session.retry_in_inbox(&numbers).await?,
                        Change::Discard => {
                            session.discard_in_inbox(&consumer.name, &numbers, chains).await?
                        }
                    }
                    let details = json!({ "count": numbers.len(), "numbers": numbers });
                    request
                        .record_for_inbox(
                            &self.database,
                            &mut session,
                            action,
                            &consumer.name,
                            details,
                        )
                        .await?;
                }
                session.commit().await?;
                let Some(&oldest) = numbers.last() else { break };
                (before, count) = (Some(oldest), count + numbers.len() as u64);
                (request.progress)(count, done as f64 / consumers.len() as f64);
            }
        }
        Ok(count)
    }

    /// Deletes a consumer's claims of events that occurred more than `age` ago, and returns how many.
    ///
    /// From then on, claiming such an event is an error, because nobody can tell whether it is new.
    /// Claims that were made without a time stay, and pruning stops short of any event that waits in the inbox.
    pub async fn prune(&self, consumer: &str, age: Duration, request: Request<'_>) -> Result<u64> {
        let mut session = self.database.session().await?.within(Duration::from_secs(120));
        session.begin().await?;
        session.lock_inbox(consumer).await?;
        if !session.knows_consumer(consumer).await? {
            session.commit().await?;
            return Err(unknown(consumer));
        }
        let horizon = session.next_horizon(consumer, age).await?;
        if request.dry_run {
            session.commit().await?;
            return session.count_claims(consumer, horizon).await;
        }
        session.set_horizon(consumer, horizon).await?;
        let details = json!({ "before": jiff::Timestamp::from_microsecond(horizon).ok() });
        request.record_for_inbox(&self.database, &mut session, "prune", consumer, details).await?;
        session.commit().await?;

        let mut count = 0;
        while let deleted @ 1.. = session.prune_claims(consumer, horizon).await? {
            count += deleted;
        }
        Ok(count)
    }
}

fn unknown(consumer: &str) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format_args!("there is no consumer {consumer:?} in this database; check the name"),
    )
}
