//! The official CloudEvents SDK for Python reads our webhooks. Run by scripts/all/cloudevents.sh.

use std::process::Command;

use counterfoil::transport::{Delivery, Destination, Endpoint, Outcome, WebhookDestination};
use counterfoil::{Event, Message};
use counterfoil_testkit::{Process, free_port};
use serde_json::{Value, json};

#[tokio::test]
async fn the_official_sdk_reads_every_field() {
    let port = free_port().unwrap();
    let mut python = Command::new("python3");
    python.args(["tests/cloudevents/receiver.py", &port.to_string()]);
    let mut receiver = Process::spawn(python).unwrap();
    receiver.wait_for_log("listening").await.unwrap();

    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let event = Event::new("task.approved")
        .id("evt 1")
        .entity("task/\"42\"\r\n")
        .actor("Zoë 100%")
        .tenant("a+b")
        .correlation_id("req-7")
        .traceparent(traceparent)
        .occurred_at("2026-10-01T09:30:00.123456Z".parse().unwrap())
        .header("ce-id", "not the id")
        .data(r#"{"level": 2}"#);
    let mut message = Message::new("tasks", event);
    message.position = Some(1 << 60);
    let endpoint = Endpoint::new(format!("http://127.0.0.1:{port}"));
    let destination = WebhookDestination::new(&endpoint).unwrap();
    let outcomes = destination.send(&[Delivery::new("hook", message)]).await;
    let log = receiver.log();
    assert_eq!(outcomes, [Outcome::Delivered], "{log}");

    let printed = log.lines().find(|line| line.starts_with('{')).unwrap();
    let expected = json!({
        "specversion": "1.0",
        "id": "evt 1",
        "source": "tasks",
        "type": "task.approved",
        "subject": "task/\"42\"\r\n",
        "time": "2026-10-01T09:30:00.123456+00:00",
        "topic": "audit",
        "position": "1152921504606846976",
        "actor": "Zoë 100%",
        "tenant": "a+b",
        "correlationid": "req-7",
        "traceparent": traceparent,
        "datacontenttype": "application/json",
        "data": { "level": 2 },
    });
    assert_eq!(serde_json::from_str::<Value>(printed).unwrap(), expected);
}
