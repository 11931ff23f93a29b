//! Who asks for a change, and the record that it leaves.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::Outbox;
use super::overview::{NOBODY, Overview};
use crate::error::{MAX_TEXT_BYTES, clean};
use crate::store::Session;
use crate::{Database, Event, Page, Paging, Result};

/// Who asks for a change, and why.
pub struct Request<'a> {
    pub(super) operator: String,
    pub(crate) reason: Option<String>,
    /// It is refused, so that no part of it is lost.
    is_reason_too_long: bool,
    pub(crate) dry_run: bool,
    pub(crate) progress: Box<dyn Fn(u64, f64) + Send + Sync + 'a>,
}

impl<'a> Request<'a> {
    /// A request in the name of `operator`.
    pub fn by(operator: &str) -> Request<'a> {
        Request {
            operator: clean(operator),
            reason: None,
            is_reason_too_long: false,
            dry_run: false,
            progress: Box::new(|_, _| ()),
        }
    }

    /// Gives the reason, which a discard must have. It takes up to 500 bytes.
    pub fn reason(self, reason: &str) -> Request<'a> {
        Request {
            reason: Some(clean(reason)).filter(|reason| !reason.is_empty()),
            is_reason_too_long: reason.trim().len() > MAX_TEXT_BYTES,
            ..self
        }
    }

    /// Only counts what would change.
    pub fn dry_run(self, dry_run: bool) -> Request<'a> {
        Request { dry_run, ..self }
    }

    /// Calls `progress` after each step, with the count so far and the share of the work that is done.
    pub fn on_progress(self, progress: impl Fn(u64, f64) + Send + Sync + 'a) -> Request<'a> {
        Request { progress: Box::new(progress), ..self }
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("operator", &self.operator)
            .field("dry_run", &self.dry_run)
            .finish_non_exhaustive()
    }
}

/// Something that an operator did.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Action {
    /// When.
    pub at: Option<Timestamp>,
    /// Who.
    pub operator: String,
    /// `retry`, `discard`, `replay`, `pause`, `resume`, `forget`, `prune`, or a relay's `skip` of a topic's first events;
    /// and the inbox's `inbox.retry`, `inbox.discard` and `inbox.prune`.
    pub action: String,
    /// To which destination or consumer.
    pub destination: Option<String>,
    /// The reason, and the topic, count and positions of the events.
    pub details: Value,
}

impl Outbox {
    /// The record of what operators have done, newest first.
    pub async fn actions(&self, paging: &Paging) -> Result<Page<Action>> {
        let (limit, after) = paging.read()?;
        let rows = self
            .database
            .session()
            .await?
            .actions(after.map(|(number, _)| number), limit + 1)
            .await?;
        let next = (rows.len() > limit).then(|| rows[limit - 1].number.to_string());
        let items = rows.into_iter().take(limit).map(|row| Action {
            at: Timestamp::from_microsecond(row.at_us).ok(),
            operator: row.operator,
            action: row.action,
            destination: Some(row.destination).filter(|name| name != NOBODY),
            details: serde_json::from_str(&row.details).unwrap_or_default(),
        });
        Ok(Page { items: items.collect(), next })
    }

    /// Begins a change: takes the locks of these destinations, and looks at the outbox under them.
    /// A dry run only looks.
    pub(super) async fn lock(
        &self,
        session: &mut Session,
        names: &BTreeSet<&str>,
        request: &Request<'_>,
    ) -> Result<Overview> {
        if request.dry_run {
            return self.overview(session).await;
        }
        // What stood in for a relay that has not run yet must now be real.
        if session.destinations(None).await?.is_empty() {
            for plan in &self.planned {
                plan.register(session).await?;
            }
        }
        session.begin().await?;
        session.lock_pruning().await?;
        for name in names {
            session.lock_destination(name).await?;
        }
        self.overview(session).await
    }
}

impl Request<'_> {
    /// Records a change to a consumer's messages or claims.
    pub(crate) async fn record_for_inbox(
        &self,
        database: &Database,
        session: &mut Session,
        action: &str,
        consumer: &str,
        details: Value,
    ) -> Result<()> {
        let overview = Outbox::new(database).overview(session).await?;
        self.record(session, &overview, &format!("inbox.{action}"), consumer, details).await
    }

    /// Records a change, and stages it as an audit event if a destination would deliver that.
    pub(super) async fn record(
        &self,
        session: &mut Session,
        overview: &Overview,
        action: &str,
        destination: &str,
        mut details: Value,
    ) -> Result<()> {
        if self.is_reason_too_long {
            return Err(crate::Error::invalid(format_args!(
                "give a reason of up to {MAX_TEXT_BYTES} bytes; nothing was changed"
            )));
        }
        details["reason"] = self.reason.clone().into();
        session.record_action(&self.operator, action, destination, &details.to_string()).await?;
        if overview.destinations.iter().any(|(_, route)| route.takes_topic(&overview.default_topic))
        {
            let (part, action) = action.split_once('.').unwrap_or(("outbox", action));
            let whom = if part == "inbox" { "consumer" } else { "destination" };
            details[whom] = (destination != NOBODY).then_some(destination).into();
            let event = Event::new(format!("counterfoil.{part}.{action}"))
                .actor(&self.operator)
                .json(&details)?;
            session.stage(&[event]).await?;
        }
        Ok(())
    }
}
