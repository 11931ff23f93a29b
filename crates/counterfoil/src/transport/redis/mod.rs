//! Redis Streams: one entry for each event or pack, read through a consumer group.

mod destination;
mod examine;
mod input;
mod server;

pub use destination::RedisDestination;
pub use input::RedisInput;

use super::Binding;

/// The field that holds the payload.
const DATA: &str = "data";

const FIELDS: Binding =
    Binding { prefix: "", content_type: "datacontenttype", escapes: false, reserved: &[DATA] };
