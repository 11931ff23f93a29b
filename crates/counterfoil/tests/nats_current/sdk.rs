//! The CloudEvents SDK for Go reads what the destination sends.

use std::process::Command;

use counterfoil::transport::{Endpoint, NatsDestination};
use counterfoil_testkit::Nats;
use serde_json::{Value, json};

use crate::suite::{awkward_events, deliver};

#[tokio::test]
async fn the_go_sdk_parses_every_event() {
    let nats = Nats::start().await.unwrap();
    let events = awkward_events();
    deliver(&NatsDestination::new(&Endpoint::new(nats.url())).unwrap(), &events).await;
    let arguments = [nats.url(), "counterfoil.audit".into(), events.len().to_string()];
    let output = Command::new("cloudevents-reader").args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let parsed = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let parsed: Vec<_> = parsed.map(Result::unwrap).collect();
    assert_eq!(parsed.len(), events.len());
    for (parsed, event) in parsed.iter().zip(&events) {
        // This SDK leaves the binding's percent-encoding to its caller.
        let id = percent_encoding::percent_decode_str(parsed["attributes"]["id"].as_str().unwrap());
        assert_eq!(id.decode_utf8().unwrap(), event.message.id);
        let data = event.message.data.as_deref().unwrap_or_default();
        assert_eq!(
            parsed["hex"],
            data.iter().map(|byte| format!("{byte:02x}")).collect::<String>()
        );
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
