//! What `doctor` finds out about a server and its streams.

use counterfoil::transport::{Input, NatsDestination};
use counterfoil_testkit::Nats;
use serde_json::{Value, json};

use super::fixture::{add_stream, api, destination, input, signed_in};
use crate::findings::{assert_found, examine};
use crate::suite::SECRET;

#[tokio::test]
async fn each_risky_setting_of_a_stream_is_named_and_nothing_is_made() {
    let nats = Nats::start().await.unwrap();
    let (to, mut from) =
        (destination(&nats, "risky.{topic}.{type}"), input(&nats, "risky.>", "reader"));
    assert_found(&examine(&to, 1 << 20).await, &[], &[]);
    assert_found(&examine(&to, (1 << 20) + 1).await, &["max_payload allows 1048576"], &[]);
    assert_found(&from.examine().await, &[], &[]);
    assert_eq!(api(&nats, "INFO", Value::Null).await["streams"], 0);

    let risky = json!({
        "name": "RISKY", "subjects": ["risky.>"], "storage": "memory", "retention": "interest", "max_msgs": 10,
        "max_msgs_per_subject": 5, "max_age": 60_000_000_000_u64, "duplicate_window": 1_000_000_000, "max_msg_size": 100,
    });
    add_stream(&nats, risky).await;
    let risks = [
        "in memory",
        "has none",
        "one replica",
        "at its limits",
        "a subject's",
        "after 60 s",
        "duplicate window",
    ];
    assert_found(&examine(&to, 101).await, &["max_msg_size"], &risks);
    assert_found(&from.examine().await, &[], &risks);
    assert_eq!(api(&nats, "INFO", Value::Null).await["consumers"], 0);
}

#[tokio::test]
async fn a_wrong_password_fails_and_a_user_who_may_only_publish_does_not() {
    let users = format!(
        "authorization {{ users: [{{ user: app, password: {SECRET:?}, permissions: {{ publish: \"counterfoil.>\" }} }}] }}"
    );
    let nats = Nats::start_with(&users).await.unwrap();
    let to = |password: &str| {
        NatsDestination::new(&signed_in(&nats.url(), &format!("app:{password}"))).unwrap()
    };
    assert_found(&examine(&to(&format!("{SECRET}x")), 0).await, &["cannot connect"], &[]);
    assert_found(&examine(&to(SECRET), 0).await, &[], &["cannot be read"]);
}
