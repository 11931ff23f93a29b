//! Examining a relay's destinations, and the trails that confirm them.

use std::time::Duration;

use futures_util::future::join_all;

use super::ledger::Ledger;
use super::sender::Sender;
use super::{Confirm, Relay};
use crate::doctor::Finding;
use crate::transport::{Question, Traffic};

/// A database that hangs must not keep the brokers from being examined.
const DATABASE_WAIT: Duration = Duration::from_secs(5);

impl Relay {
    /// Has each destination [examine](crate::transport::Destination::examine) its broker, and asks the trail
    /// of its `confirm` about no events. It sends and stores nothing, and works while the database is down.
    pub async fn examine(&self) -> Vec<Finding> {
        let all = self.destinations.values().map(|(ledger, to)| self.examine_one(ledger, &**to));
        join_all(all).await.concat()
    }

    async fn examine_one(&self, ledger: &Ledger, destination: &dyn Sender) -> Vec<Finding> {
        let (outbox, confirm) = (self.outbox(), ledger.settings.confirm.as_ref());
        let mut traffic = Traffic {
            topics: ledger.plan.route.topics.clone(),
            confirmed: confirm.is_some(),
            ..Traffic::default()
        };
        let measured =
            tokio::time::timeout(DATABASE_WAIT, outbox.measure(&ledger.plan, &mut traffic));
        let source = measured.await.ok().and_then(Result::ok);
        let asking = async { Some(ask(confirm?, source).await) };
        let (mut findings, asked) = tokio::join!(destination.examine(&traffic), asking);
        findings.extend(asked);
        findings
    }
}

async fn ask(Confirm(ask): &Confirm, source: Option<String>) -> Finding {
    let question = Question { source: source.clone().unwrap_or_default(), events: Vec::new() };
    let answer = tokio::time::timeout(DATABASE_WAIT * 2, ask(question)).await;
    let fix = "start the trail, or correct `confirm`";
    match answer {
        Ok(Ok(_)) => Finding::ok("confirm", "its trail answers"),
        // A token may be good only for the source, whose name is in the database.
        Ok(Err(error)) if source.is_none() => Finding::of_error("confirm", error, fix).softened(),
        Ok(Err(error)) => Finding::of_error("confirm", error, fix),
        Err(_) => Finding::failure("confirm", "its trail does not answer", fix),
    }
}
