//! The configs in deploy/docker, against local servers.

use counterfoil_testkit::{Nats, free_port};
use serde_json::json;

use crate::support::{Site, assert_has, events, postgres};

const CONFIG: &str = include_str!("../../../../deploy/docker/counterfoil.toml");
const NATS_CONFIG: &str = include_str!("../../../../deploy/docker/nats.conf");

#[tokio::test]
async fn events_go_through_nats_to_a_signed_trail() {
    let token = "12e45ab0";
    let nats_config = format!("NATS_TOKEN: \"{token}\"\n{NATS_CONFIG}");
    let nats = Nats::start_with(&nats_config).await.unwrap();
    let site = Site::with(CONFIG)
        .env("DATABASE_URL", &postgres().await)
        .env("NATS_URL", &format!("nats://{token}@127.0.0.1:{}", nats.port()))
        .env("OPS_TOKEN", &token.repeat(6))
        .migrated()
        .await;

    site.stage(events(1..=3)).await;
    site.ok(&format!("run --until-idle --listen 127.0.0.1:{}", free_port().unwrap())).await;
    assert_has(&site.json("verify").await, json!({ "records": 3, "signed": 3 }));
    assert!(site.path("counterfoil.key").exists());
}
