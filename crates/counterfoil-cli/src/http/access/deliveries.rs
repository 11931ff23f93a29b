//! The outbox and the inbox, as one caller may see and change them.

use std::time::Duration;

use axum::http::StatusCode;
use counterfoil::inbox::{self, Inbox};
use counterfoil::outbox::{Action, DestinationStatus, Entry, Filter, Outbox, Report, State};
use counterfoil::{Database, Page, Paging};

use super::{Access, Intent, Result};
use crate::http::Problem;
use crate::operations::changes::Verb;
use crate::wiring;

impl Access {
    pub(crate) async fn deliveries(
        &self,
        filter: Filter,
        paging: &Paging,
        data: bool,
    ) -> Result<Page<Entry>> {
        let filter = Filter { tenant: self.tenant(filter.tenant)?, ..filter };
        if filter.destination.is_some() {
            // A destination may be named after the tenant that it serves.
            self.reads_all()
                .map_err(|_| Problem::forbidden("a tenant's token cannot filter by destination"))?;
        }
        let (outbox, paging) = (self.outbox()?, paging.clone());
        let list = async move {
            match data {
                true => outbox.list_with_data(&filter, &paging).await,
                false => outbox.list(&filter, &paging).await,
            }
        };
        let mut page = self.read(&self.shared.turns.slow, list).await?;
        page.items.iter_mut().for_each(|entry| self.keep_to_tenant(entry));
        Ok(page)
    }

    /// The first of a destination's events in a state that parks them. Those have an index, so it waits behind no list.
    pub(crate) async fn first_parked(
        &self,
        lane: &DestinationStatus,
        state: State,
    ) -> Result<Option<Entry>> {
        self.reads_all()?;
        let (destination, topic) = (lane.name.clone(), Some(lane.topic.clone()));
        let filter = Filter { state: Some(state), destination, topic, ..Filter::default() };
        let outbox = self.outbox()?;
        let list = async move { outbox.list(&filter, &Paging { limit: 1, after: None }).await };
        Ok(self.read(&self.shared.turns.quick, list).await?.items.pop())
    }

    /// Where one event is, and why. Another tenant's event is one that does not exist.
    pub(crate) async fn event(&self, id: &str, data: bool) -> Result<Report> {
        self.reads()?;
        let (outbox, id) = (self.outbox()?, id.to_owned());
        let show = async move { outbox.show(&id, data).await };
        let mut report = match self.read(&self.shared.turns.quick, show).await {
            Ok(report) if self.sees(&report.event) => report,
            Err(problem) if problem.status != StatusCode::NOT_FOUND => return Err(problem),
            _ => {
                return Err(Problem::not_found(
                    "the outbox has no such event: it never committed here, or it has been pruned",
                ));
            }
        };
        report.deliveries.iter_mut().for_each(|entry| self.keep_to_tenant(entry));
        report.skipped.retain(|_| self.caller.tenant.is_none());
        Ok(report)
    }

    pub(crate) async fn actions(&self, paging: &Paging) -> Result<Page<Action>> {
        self.reads_all()?;
        let (outbox, paging) = (self.outbox()?, paging.clone());
        self.read(&self.shared.turns.quick, async move { outbox.actions(&paging).await }).await
    }

    /// Retries, discards or replays what matches, and returns how many. An empty filter matches everything.
    pub(crate) async fn change(&self, verb: Verb, filter: Filter, intent: Intent) -> Result<u64> {
        self.operates()?;
        let (config, database) = (self.shared.config.clone(), self.outbox_database()?.clone());
        self.change_with(intent, async move |request| {
            verb.apply(&config, &database, &filter, request).await
        })
        .await
    }

    pub(crate) async fn set_paused(
        &self,
        destination: String,
        paused: bool,
        intent: Intent,
    ) -> Result<()> {
        self.operates()?;
        let outbox = self.outbox()?;
        self.change_with(intent, async move |request| match paused {
            true => Ok(outbox.pause(&destination, request).await?),
            false => Ok(outbox.resume(&destination, request).await?),
        })
        .await
    }

    pub(crate) async fn prune(&self, older_than: Option<Duration>, intent: Intent) -> Result<u64> {
        self.operates()?;
        let (outbox, retention) = (self.outbox()?, older_than.or(self.shared.config.retention));
        self.change_with(intent, async move |request| Ok(outbox.prune(retention, request).await?))
            .await
    }

    /// What consumers have not applied. The trail's messages are those of the consumer [`inbox::TRAIL`].
    pub(crate) async fn messages(
        &self,
        filter: &inbox::Filter,
        paging: &Paging,
        data: bool,
    ) -> Result<Page<inbox::Entry>> {
        self.reads_all()?;
        let (inbox, filter, paging) = (self.inbox(filter)?, filter.clone(), paging.clone());
        let list = async move {
            match data {
                true => inbox.list_with_data(&filter, &paging).await,
                false => inbox.list(&filter, &paging).await,
            }
        };
        self.read(&self.shared.turns.slow, list).await
    }

    /// Discards the messages that match, or else retries them, and returns how many.
    pub(crate) async fn change_messages(
        &self,
        discard: bool,
        filter: inbox::Filter,
        intent: Intent,
    ) -> Result<u64> {
        self.operates()?;
        let inbox = self.inbox(&filter)?;
        self.change_with(intent, async move |request| match discard {
            true => Ok(inbox.discard(&filter, request).await?),
            false => Ok(inbox.retry(&filter, request).await?),
        })
        .await
    }

    /// An error's text, an operator's reason and the event that holds another back may be another tenant's.
    fn keep_to_tenant(&self, entry: &mut Entry) {
        if self.caller.tenant.is_none() {
            return;
        }
        let why = match entry.state {
            State::Pending => "it has not been acknowledged yet",
            State::Delivered => "the destination acknowledged it",
            State::RetryableFailure => "it failed and will be tried again",
            State::Deferred => "it is postponed",
            State::Failed => "the destination rejected it",
            State::DeadLettered => "it used up its attempts",
            State::Held => "it waits behind an earlier event of its entity",
            State::Discarded => "an operator gave it up",
        };
        (entry.why, entry.last_error) = (why.to_owned(), None);
    }

    fn outbox_database(&self) -> Result<&Database> {
        let database = self.shared.databases.outbox.as_ref();
        database
            .ok_or_else(|| Problem::not_found("this process is only a trail, and has no outbox"))
    }

    fn outbox(&self) -> Result<Outbox> {
        Ok(wiring::outbox(&self.shared.config, self.outbox_database()?)?)
    }

    fn inbox(&self, filter: &inbox::Filter) -> Result<Inbox> {
        let databases = &self.shared.databases;
        let is_trails =
            filter.consumer.as_deref() == Some(inbox::TRAIL) || databases.outbox.is_none();
        let trails = databases.trail.as_ref().filter(|_| is_trails);
        trails.map_or_else(|| self.outbox_database(), Ok).map(Inbox::new)
    }
}
