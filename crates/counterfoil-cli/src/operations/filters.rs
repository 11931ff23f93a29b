//! Filters as people give them: on the command line, in a query string, or as JSON.

use counterfoil::inbox;
use counterfoil::outbox::{Filter, State};
use counterfoil::trail::Query;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use utoipa::{IntoParams, ToSchema};

use crate::time;

#[derive(clap::Args, Default, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct RecordFilter {
    /// What it happened to, such as task/42
    #[arg(long)]
    entity: Option<String>,
    /// Who did it
    #[arg(long)]
    actor: Option<String>,
    /// What happened, such as task.approved
    #[arg(long)]
    r#type: Option<String>,
    /// For whom it was done
    #[arg(long)]
    tenant: Option<String>,
    /// The outbox that it came from
    #[arg(long)]
    source: Option<String>,
    /// The request that it belongs to
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// The event's id
    #[arg(long)]
    id: Option<String>,
    /// At or after: 2026-10-01 (UTC), 2026-10-01T09:30+02:00, or 7d for seven days ago
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    #[serde(default, deserialize_with = "moment")]
    #[param(value_type = Option<String>, example = "2020-10-01")]
    #[schema(value_type = Option<String>, example = "2020-10-01")]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    #[serde(default, deserialize_with = "moment")]
    #[param(value_type = Option<String>, example = "2020-10-01")]
    #[schema(value_type = Option<String>, example = "2020-10-01")]
    until: Option<Timestamp>,
}

impl From<RecordFilter> for Query {
    fn from(
        RecordFilter { entity, actor, r#type, tenant, source, correlation_id, id, since, until }: RecordFilter,
    ) -> Query {
        Query {
            id,
            source,
            r#type,
            entity,
            actor,
            tenant,
            correlation_id,
            since,
            until,
            newest_first: false,
        }
    }
}

#[derive(clap::Args, Default, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeliveryFilter {
    /// Only the events with these ids
    #[arg(value_name = "ID")]
    #[serde(default, deserialize_with = "crate::config::some")]
    #[param(ignore)]
    #[schema(min_items = 1)]
    ids: Vec<String>,
    /// pending, delivered, retryable_failure, deferred, failed, dead_lettered, held or discarded
    #[arg(long)]
    state: Option<State>,
    /// The destination's name
    #[arg(long, value_name = "NAME")]
    destination: Option<String>,
    /// The events' topic
    #[arg(long)]
    topic: Option<String>,
    /// The position in the topic
    #[arg(long, requires = "topic")]
    position: Option<u64>,
    /// What they happened to, such as task/42
    #[arg(long)]
    entity: Option<String>,
    /// What happened, such as task.approved
    #[arg(long)]
    r#type: Option<String>,
    /// For whom it was done
    #[arg(long)]
    tenant: Option<String>,
    /// Only the receipts of this mutation batch
    #[arg(long, value_name = "ID")]
    batch: Option<String>,
    /// Occurred at or after: 2026-10-01 (UTC), 2026-10-01T09:30+02:00, or 7d for seven days ago
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    #[serde(default, deserialize_with = "moment")]
    #[param(value_type = Option<String>, example = "2020-10-01")]
    #[schema(value_type = Option<String>, example = "2020-10-01")]
    since: Option<Timestamp>,
    /// Occurred before this time
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    #[serde(default, deserialize_with = "moment")]
    #[param(value_type = Option<String>, example = "2020-10-01")]
    #[schema(value_type = Option<String>, example = "2020-10-01")]
    until: Option<Timestamp>,
}

impl From<DeliveryFilter> for Filter {
    fn from(
        DeliveryFilter {
            ids,
            state,
            destination,
            topic,
            position,
            entity,
            r#type,
            tenant,
            batch,
            since,
            until,
        }: DeliveryFilter,
    ) -> Filter {
        Filter {
            ids,
            state,
            destination,
            topic,
            position,
            entity,
            r#type,
            tenant,
            batch,
            since,
            until,
        }
    }
}

#[derive(clap::Args, Default, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct MessageFilter {
    /// Only the messages with these numbers
    #[arg(value_name = "NUMBER")]
    #[serde(default, deserialize_with = "crate::config::some")]
    #[param(ignore)]
    #[schema(min_items = 1)]
    numbers: Vec<i64>,
    /// The consumer's name
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// pending, retryable_failure, held, failed, dead_lettered or discarded
    #[arg(long)]
    state: Option<State>,
    /// The event's id
    #[arg(long)]
    id: Option<String>,
    /// What the events happened to, such as task/42
    #[arg(long)]
    entity: Option<String>,
}

impl From<MessageFilter> for inbox::Filter {
    fn from(
        MessageFilter { numbers, consumer, state, id, entity }: MessageFilter,
    ) -> inbox::Filter {
        inbox::Filter { numbers, consumer, state, id, entity }
    }
}

fn moment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.as_deref().map(time::moment).transpose().map_err(serde::de::Error::custom)
}
