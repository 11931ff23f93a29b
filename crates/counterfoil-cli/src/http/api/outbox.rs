//! `/api/v1/outbox`.

use axum::Json;
use axum::extract::Path;
use counterfoil::Page;
use counterfoil::outbox::{Action, Entry, Filter, Report};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Answer;
use super::input::{Input, PageParams, Params, WithData};
use crate::http::{Access, Intent, Problem};
use crate::operations::changes::Verb;
use crate::operations::filters::DeliveryFilter;
use crate::time;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct OfEvent {
    /// Only the event with this id.
    id: Option<String>,
}

/// What to change, and why.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Order<F> {
    /// All that is set must match.
    filter: Option<F>,
    /// Everything that the change applies to, in place of a filter.
    #[serde(default)]
    all: bool,
    /// Why, for the record. A discard needs one.
    reason: Option<String>,
    /// Only count what would change.
    #[serde(default)]
    dry_run: bool,
}

/// Which destination to pause or resume, and why.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Control {
    /// The destination's name.
    #[schema(example = "audit")]
    destination: String,
    /// Why, for the record.
    reason: Option<String>,
    /// Only check that it could be done.
    #[serde(default)]
    dry_run: bool,
}

/// What to prune.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pruning {
    /// In place of the retention.
    #[schema(example = "1d")]
    older_than: Option<String>,
    /// Why, for the record.
    reason: Option<String>,
    /// Only count what would be deleted.
    #[serde(default)]
    dry_run: bool,
}

/// What was done.
#[derive(Serialize, ToSchema)]
pub(super) struct Done {
    /// The last part of the path.
    pub(super) action: &'static str,
    /// How many deliveries, events, messages or destinations it applied to.
    pub(super) count: u64,
    /// Nothing was changed.
    pub(super) dry_run: bool,
}

impl<F: Default> Order<F> {
    /// Everything is changed only if that is asked for by name.
    pub(super) fn read<T: From<F> + Default + PartialEq>(self) -> Result<(T, Intent), Problem> {
        let filter = T::from(self.filter.unwrap_or_default());
        if !self.all && filter == T::default() {
            return Err(Problem::bad_request(
                r#"give a filter, such as {"filter": {"state": "failed"}}, or {"all": true}"#,
            ));
        }
        Ok((filter, Intent { reason: self.reason, dry_run: self.dry_run }))
    }
}

/// List deliveries, in the order of staging.
#[utoipa::path(
    get, path = "/api/v1/outbox/list", params(OfEvent, DeliveryFilter, PageParams, WithData),
    responses((status = OK, description = "A page of them", body = Page<Entry>)),
)]
pub(super) async fn list(
    access: Access,
    Params(OfEvent { id }): Params<OfEvent>,
    Params(filter): Params<DeliveryFilter>,
    Params(page): Params<PageParams>,
    Params(WithData { data }): Params<WithData>,
) -> Answer<Page<Entry>> {
    let filter = Filter { ids: id.into_iter().collect(), ..filter.into() };
    access.deliveries(filter, &page.into(), data).await.map(Json)
}

/// Tell where an event is, and why.
#[utoipa::path(
    get, path = "/api/v1/outbox/events/{id}", params(("id" = String, Path, description = "The event's id"), WithData),
    responses((status = OK, description = "The event and its deliveries", body = Report)),
)]
pub(super) async fn show(
    access: Access,
    Path(id): Path<String>,
    Params(WithData { data }): Params<WithData>,
) -> Answer<Report> {
    access.event(&id, data).await.map(Json)
}

/// List what operators have done, newest first.
#[utoipa::path(
    get, path = "/api/v1/outbox/actions", params(PageParams),
    responses((status = OK, description = "A page of actions", body = Page<Action>)),
)]
pub(super) async fn actions(
    access: Access,
    Params(page): Params<PageParams>,
) -> Answer<Page<Action>> {
    access.actions(&page.into()).await.map(Json)
}

/// Try failed, dead-lettered or postponed events again now, with all their attempts.
#[utoipa::path(
    post, path = "/api/v1/outbox/retry", request_body = Order<DeliveryFilter>,
    responses((status = OK, description = "They are queued", body = Done)),
)]
pub(super) async fn retry(
    access: Access,
    Input(order): Input<Order<DeliveryFilter>>,
) -> Answer<Done> {
    change(access, Verb::Retry, order).await
}

/// Give up undelivered events. It needs a reason.
#[utoipa::path(
    post, path = "/api/v1/outbox/discard", request_body = Order<DeliveryFilter>,
    responses((status = OK, description = "They are given up", body = Done)),
)]
pub(super) async fn discard(
    access: Access,
    Input(order): Input<Order<DeliveryFilter>>,
) -> Answer<Done> {
    change(access, Verb::Discard, order).await
}

/// Send delivered events again, under the same ids.
#[utoipa::path(
    post, path = "/api/v1/outbox/replay", request_body = Order<DeliveryFilter>,
    responses((status = OK, description = "They are queued", body = Done)),
)]
pub(super) async fn replay(
    access: Access,
    Input(order): Input<Order<DeliveryFilter>>,
) -> Answer<Done> {
    change(access, Verb::Replay, order).await
}

async fn change(access: Access, verb: Verb, order: Order<DeliveryFilter>) -> Answer<Done> {
    let (filter, intent) = order.read()?;
    let dry_run = intent.dry_run;
    Ok(Json(Done {
        action: verb.name(),
        count: access.change(verb, filter, intent).await?,
        dry_run,
    }))
}

/// Stop sending to a destination. Its events wait.
#[utoipa::path(
    post, path = "/api/v1/outbox/pause", request_body = Control,
    responses((status = OK, description = "It is paused", body = Done)),
)]
pub(super) async fn pause(access: Access, Input(control): Input<Control>) -> Answer<Done> {
    set_paused(access, control, true).await
}

/// End a pause.
#[utoipa::path(
    post, path = "/api/v1/outbox/resume", request_body = Control,
    responses((status = OK, description = "It is no longer paused", body = Done)),
)]
pub(super) async fn resume(access: Access, Input(control): Input<Control>) -> Answer<Done> {
    set_paused(access, control, false).await
}

async fn set_paused(access: Access, control: Control, paused: bool) -> Answer<Done> {
    let Control { destination, reason, dry_run } = control;
    access.set_paused(destination, paused, Intent { reason, dry_run }).await?;
    Ok(Json(Done { action: if paused { "pause" } else { "resume" }, count: 1, dry_run }))
}

/// Delete delivered events whose retention has ended. A relay does this by itself.
#[utoipa::path(
    post, path = "/api/v1/outbox/prune", request_body = Pruning,
    responses((status = OK, description = "They are deleted", body = Done)),
)]
pub(super) async fn prune(
    access: Access,
    Input(Pruning { older_than, reason, dry_run }): Input<Pruning>,
) -> Answer<Done> {
    let age = older_than.as_deref().map(time::duration).transpose();
    let age =
        age.map_err(|problem| Problem::bad_request(format_args!("`older_than`: {problem}")))?;
    Ok(Json(Done {
        action: "prune",
        count: access.prune(age, Intent { reason, dry_run }).await?,
        dry_run,
    }))
}
