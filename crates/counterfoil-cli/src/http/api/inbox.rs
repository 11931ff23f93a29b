//! `/api/v1/inbox`.

use axum::Json;
use counterfoil::Page;
use counterfoil::inbox::Entry;

use super::Answer;
use super::input::{Input, PageParams, Params, WithData};
use super::outbox::{Done, Order};
use crate::http::Access;
use crate::operations::filters::MessageFilter;

/// List the messages that consumers have not applied, oldest first.
///
/// Those of the trail's inputs belong to the consumer `counterfoil.trail`.
#[utoipa::path(
    get, path = "/api/v1/inbox/list", params(MessageFilter, PageParams, WithData),
    responses((status = OK, description = "A page of them", body = Page<Entry>)),
)]
pub(super) async fn list_messages(
    access: Access,
    Params(filter): Params<MessageFilter>,
    Params(page): Params<PageParams>,
    Params(WithData { data }): Params<WithData>,
) -> Answer<Page<Entry>> {
    access.messages(&filter.into(), &page.into(), data).await.map(Json)
}

/// Have failed events tried again now, with all their attempts.
#[utoipa::path(
    post, path = "/api/v1/inbox/retry", request_body = Order<MessageFilter>,
    responses((status = OK, description = "They are queued", body = Done)),
)]
pub(super) async fn retry_messages(
    access: Access,
    Input(order): Input<Order<MessageFilter>>,
) -> Answer<Done> {
    change(access, false, order).await
}

/// Give up messages, and let those behind them go on. It needs a reason.
#[utoipa::path(
    post, path = "/api/v1/inbox/discard", request_body = Order<MessageFilter>,
    responses((status = OK, description = "They are given up", body = Done)),
)]
pub(super) async fn discard_messages(
    access: Access,
    Input(order): Input<Order<MessageFilter>>,
) -> Answer<Done> {
    change(access, true, order).await
}

async fn change(access: Access, discard: bool, order: Order<MessageFilter>) -> Answer<Done> {
    let (filter, intent) = order.read()?;
    let (action, dry_run) = (if discard { "discard" } else { "retry" }, intent.dry_run);
    Ok(Json(Done {
        action,
        count: access.change_messages(discard, filter, intent).await?,
        dry_run,
    }))
}
