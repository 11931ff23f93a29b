//! Three servers, of which the leader dies while events flow.

use counterfoil::transport::{Endpoint, Input, NatsDestination, NatsInput};
use counterfoil_testkit::{Nats, eventually, free_port};
use serde_json::Value;
use tokio::sync::Notify;

use crate::suite::{deliver, drained, next, number, numbered, outage, read};

/// The servers are named by their index.
async fn cluster() -> (Vec<Nats>, Endpoint) {
    let ports = [(); 3].map(|()| free_port().unwrap());
    let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
    let mut servers = Vec::new();
    for (index, port) in ports.iter().enumerate() {
        let config = format!(
            "server_name: \"{index}\"\ncluster {{ name: c, listen: \"127.0.0.1:{port}\", routes: {routes:?} }}"
        );
        servers.push(Nats::start_with(&config).await.unwrap());
    }
    let endpoint = Endpoint::new(servers.iter().map(Nats::url).collect::<Vec<_>>().join(","));
    // A stream that is made before all three have met could have only two replicas.
    let probe = r#"{"name":"PROBE","num_replicas":3}"#;
    eventually("the cluster forms", async || ask(&servers[0], "STREAM.CREATE.PROBE", probe).await)
        .await;
    (servers, endpoint)
}

pub(crate) async fn ask(nats: &Nats, operation: &str, body: &'static str) -> Option<Value> {
    let options =
        async_nats::ConnectOptions::new().request_timeout(Some(std::time::Duration::from_secs(2)));
    let client = options.connect(nats.url()).await.ok()?;
    let answer = client.request(format!("$JS.API.{operation}"), body.into()).await.ok()?;
    serde_json::from_slice(&answer.payload).ok().filter(|answer: &Value| answer["error"].is_null())
}

async fn leader(nats: &Nats, info: &str) -> usize {
    eventually("a leader", async || {
        ask(nats, info, "").await?["cluster"]["leader"].as_str()?.parse().ok()
    })
    .await
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_with_the_leader() {
    const EVENTS: usize = 5000;
    let (mut servers, endpoint) = cluster().await;
    let destination = NatsDestination::new(&endpoint).unwrap();
    let mut input = NatsInput::new(&endpoint, "live").unwrap();
    drained(&mut input).await;
    let info = ask(&servers[0], "STREAM.INFO.COUNTERFOIL", "").await.unwrap();
    assert_eq!(info["config"]["num_replicas"], 3);

    let (events, flowing) = (numbered(0..EVENTS), Notify::new());
    let send = async {
        for (index, batch) in events.chunks(100).enumerate() {
            if index == 10 {
                flowing.notify_one();
            }
            deliver(&destination, batch).await;
        }
    };
    let receive = async {
        let mut seen = std::collections::BTreeSet::new();
        while seen.len() < EVENTS {
            seen.extend(next(&mut input).await.iter().flatten().map(number));
            // What a failed acknowledgement leaves behind comes again.
            let _ = input.acknowledge().await;
        }
    };
    let leader = leader(&servers[0], "STREAM.INFO.COUNTERFOIL").await;
    let kill = async {
        flowing.notified().await;
        servers[leader].kill().await.unwrap();
        servers[leader].wipe().unwrap();
    };
    tokio::join!(send, receive, kill);
    let mut fresh = NatsInput::new(&endpoint, "afterwards").unwrap();
    assert_eq!(read(&mut fresh, EVENTS).await.len(), EVENTS);

    // One server of three is no majority, and must acknowledge nothing.
    servers[(leader + 1) % 3].kill().await.unwrap();
    let last = numbered([EVENTS]);
    outage(&destination, &last).await;
    servers[(leader + 1) % 3].start_again().await.unwrap();
    deliver(&destination, &last).await;
}
