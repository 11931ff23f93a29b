//! The events that the transports' tests send.

use counterfoil::transport::Delivery;
use counterfoil::{Event, Message};

pub(crate) fn delivery(event: Event) -> Delivery {
    Delivery::new("out", Message::new("tasks", event.occurred_at(jiff::Timestamp::UNIX_EPOCH)))
}

/// Events whose ids are these numbers. They share an entity, so that a partitioned broker
/// keeps them together.
pub(crate) fn numbered(numbers: impl IntoIterator<Item = usize>) -> Vec<Delivery> {
    let event = |number: usize| Event::new("counted").id(number.to_string()).entity("counter");
    numbers.into_iter().map(event).map(delivery).collect()
}

pub(crate) fn number(message: &Message) -> usize {
    message.id.parse().unwrap()
}

/// Every field, every kind of payload, and text that means something to some protocol.
pub(crate) fn awkward_events() -> Vec<Delivery> {
    let full = Event::new("task.approved")
        .entity("task/42")
        .actor("alice")
        .tenant("acme")
        .correlation_id("req-7")
        .traceparent("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
        .header("region", "eu")
        .data("{\"b\": 1.50,\n \"a\": [1e400, \"\\u0000\"]} ");
    let mut full = delivery(full);
    full.message.position = Some(i64::MAX.unsigned_abs());
    full.message.occurred_at = Some("2026-10-01T09:30:00.123456Z".parse().unwrap());
    let payloads = [
        Event::new("no.data"),
        Event::new("null.data").data("null"),
        Event::new("empty.data").bytes("text/plain; charset=utf-8", ""),
        Event::new("binary").bytes("application/octet-stream", Vec::from_iter(0..=255)),
        Event::new("protocol").bytes("text/plain", "\r\nPING\r\n*1\r\n0\r\n\r\n"),
        Event::new("large").bytes("text/plain", "x".repeat(100_000)),
    ];
    let texts = [
        " padded ",
        "a\r\nb: c\td",
        "100% %41 \"q\" \\",
        "naïve 日本語 🧾\u{a0}",
        "*.>.{type}",
        "\u{1}\u{7f}",
    ];
    let hostile = texts.map(|text| {
        let event = Event::new(text).id(text).entity(text).actor(text).tenant(text);
        event.correlation_id(text).header(text, text).header("empty", "").data("1")
    });
    let names = [
        "Nats-Msg-Id",
        "Nats-Expected-Stream",
        "ce-id",
        "ce_id",
        "cloudEvents_id",
        "id",
        "data",
        "Content-Type",
        "content-length",
        "host",
        "webhook-id",
        "Mixed-Case",
    ];
    let posing = names.map(|name| Event::new("posing").header(name, "7").data("{}"));
    let events = payloads.into_iter().chain(hostile).chain(posing);
    events.map(delivery).chain([full]).collect()
}
