//! The CloudEvents SDK for Go reads what the destination sends, and we read what it writes.

use std::process::Command;

use counterfoil::Event;
use counterfoil::transport::{Delivery, Endpoint, NatsDestination, WebhookDestination};
use counterfoil_testkit::Nats;
use serde_json::{Value, json};

use crate::suite::{awkward_events, deliver, delivery};

/// What the SDK makes of the events, which go in this many messages.
async fn parse(events: &[Delivery], messages: usize) -> Vec<Value> {
    let nats = Nats::start().await.unwrap();
    let endpoint = Endpoint::new(nats.url()).pack(events.len() / messages);
    deliver(&NatsDestination::new(&endpoint).unwrap(), events).await;
    let arguments = [nats.url(), "counterfoil.audit".into(), messages.to_string()];
    let output = Command::new("cloudevents-reader").args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let parsed = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let parsed: Vec<_> = parsed.map(Result::unwrap).collect();
    assert_eq!(parsed.len(), events.len());
    for (parsed, event) in parsed.iter().zip(events) {
        let data = event.message.data.as_deref().unwrap_or_default();
        assert_eq!(
            parsed["hex"],
            data.iter().map(|byte| format!("{byte:02x}")).collect::<String>()
        );
    }
    parsed
}

#[tokio::test]
async fn the_go_sdk_parses_a_pack_and_we_read_its_batches_and_structured_messages() {
    let plain = Event::new("plain").header("region", "eu").data(r#"{"level":2}"#);
    let mut events = awkward_events();
    // The SDK trims attributes.
    events.retain(|event| event.message.id.trim() == event.message.id);
    events.push(delivery(plain));
    for (parsed, event) in parse(&events, 1).await.iter().zip(&events) {
        assert_eq!(parsed["attributes"]["id"], event.message.id);
        for (mode, copies) in [("structured", 1), ("batch", 2)] {
            let [content_type, body] = [0, 1].map(|part| parsed[mode][part].as_str().unwrap());
            let read = WebhookDestination::decode(
                &[("content-type", content_type)],
                body.to_owned().into(),
            );
            assert_eq!(read, vec![Ok(event.message.clone()); copies], "{body}");
        }
    }
}

#[tokio::test]
async fn the_go_sdk_parses_every_event() {
    let events = awkward_events();
    let parsed = parse(&events, events.len()).await;
    for (parsed, event) in parsed.iter().zip(&events) {
        // This SDK leaves the binding's percent-encoding to its caller.
        let id = percent_encoding::percent_decode_str(parsed["attributes"]["id"].as_str().unwrap());
        assert_eq!(id.decode_utf8().unwrap(), event.message.id);
    }
    let full = json!({
        "specversion": "1.0",
        "id": events.last().unwrap().message.id,
        "source": "tasks",
        "type": "task.approved",
        "subject": "task/42",
        "time": "2026-10-01T09:30:00.123456Z",
        "datacontenttype": "application/json",
        "topic": "audit",
        "position": i64::MAX.to_string(),
        "actor": "alice",
        "tenant": "acme",
        "correlationid": "req-7",
        "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
    });
    assert_eq!(parsed.last().unwrap()["attributes"], full);
}
