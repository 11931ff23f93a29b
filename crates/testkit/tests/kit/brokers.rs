use std::time::Duration;

use anyhow::Result;
use counterfoil_testkit::{Nats, Redis};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

async fn ask(port: u16, request: &str) -> Result<String> {
    let mut stream = BufReader::new(TcpStream::connect(("127.0.0.1", port)).await?);
    stream.write_all(format!("{request}\r\n").as_bytes()).await?;
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    Ok(line.trim().to_owned())
}

#[tokio::test]
async fn redis_keeps_its_data_until_it_is_wiped() -> Result<()> {
    let mut redis = Redis::start().await?;
    assert_eq!(ask(redis.port(), "INCR n").await?, ":1");
    redis.kill().await?;
    redis.start_again().await?;
    assert_eq!(ask(redis.port(), "INCR n").await?, ":2");
    redis.stop().await?;
    redis.wipe()?;
    redis.start_again().await?;
    assert_eq!(ask(redis.port(), "INCR n").await?, ":1");
    Ok(())
}

#[tokio::test]
async fn nats_starts_late_freezes_and_goes_on_drop() -> Result<()> {
    let mut nats = Nats::stopped()?;
    let (port, store) = (nats.port(), nats.store());
    assert!(ask(port, "PING").await.is_err());
    nats.configure("max_payload: 4321\njetstream { max_file_store: 1GB }")?;
    nats.start_again().await?;
    assert!(store.join("jetstream").is_dir());
    nats.freeze()?;
    while timeout(Duration::from_millis(200), ask(port, "PING")).await.is_ok() {}
    nats.thaw()?;
    assert!(ask(port, "PING").await?.contains("\"max_payload\":4321"));
    drop(nats);
    assert!(ask(port, "PING").await.is_err() && !store.exists());
    Ok(())
}

#[tokio::test]
async fn a_server_that_cannot_start_shows_its_log() {
    let error = Redis::start_with("no-such-setting 1").await.unwrap_err().to_string();
    assert!(error.contains("ended before it was ready") && error.contains("no-such-setting"));
}
