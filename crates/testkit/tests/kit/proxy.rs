use std::time::{Duration, Instant};

use anyhow::Result;
use counterfoil_testkit::{Proxy, Redis, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Counts on a Redis server, so each reply tells how many requests have arrived there.
struct Counter(TcpStream);

impl Counter {
    async fn connect(port: u16) -> Result<Counter> {
        Ok(Counter(TcpStream::connect(("127.0.0.1", port)).await?))
    }

    async fn reply(&mut self) -> Result<u8> {
        let mut reply = [0; 4];
        self.0.read_exact(&mut reply).await?;
        Ok(reply[1] - b'0')
    }

    async fn add(&mut self, amount: u8) -> Result<u8> {
        self.0.write_all(format!("INCRBY n {amount}\r\n").as_bytes()).await?;
        self.reply().await
    }

    async fn is_silent(&mut self) -> bool {
        timeout(Duration::from_millis(200), self.add(1)).await.is_err()
    }
}

async fn start() -> Result<(Redis, Proxy, Counter)> {
    let redis = Redis::start().await?;
    let proxy = Proxy::start(redis.port()).await?;
    let mut counter = Counter::connect(proxy.port()).await?;
    assert_eq!(counter.add(1).await?, 1);
    Ok((redis, proxy, counter))
}

#[tokio::test]
async fn a_cut_closes_and_refuses() -> Result<()> {
    let (_redis, proxy, mut old) = start().await?;
    proxy.cut();
    assert!(old.add(1).await.is_err());
    eventually("it refuses", async || Counter::connect(proxy.port()).await.is_err()).await;
    proxy.heal().await?;
    assert_eq!(Counter::connect(proxy.port()).await?.add(1).await?, 2);
    Ok(())
}

#[tokio::test]
async fn silence_holds_bytes_until_healed_or_for_ever() -> Result<()> {
    let (_redis, proxy, mut old) = start().await?;
    proxy.silence();
    assert!(old.is_silent().await);
    proxy.heal().await?;
    assert_eq!(old.reply().await?, 2);

    proxy.silence_existing();
    proxy.heal().await?;
    assert!(old.is_silent().await);
    assert_eq!(Counter::connect(proxy.port()).await?.add(1).await?, 3);
    Ok(())
}

#[tokio::test]
async fn a_request_arrives_though_its_reply_is_dropped() -> Result<()> {
    let (redis, proxy, mut counter) = start().await?;
    proxy.drop_replies();
    assert!(counter.is_silent().await);
    let mut direct = Counter::connect(redis.port()).await?;
    eventually("the request arrives", async || direct.add(0).await.unwrap() == 2).await;
    assert!(counter.is_silent().await);
    proxy.heal().await?;
    assert!(counter.reply().await.is_err());
    Ok(())
}

#[tokio::test]
async fn old_connections_stay_with_the_old_target() -> Result<()> {
    let (_redis, proxy, mut old) = start().await?;
    let other = Redis::start().await?;
    proxy.retarget(other.port());
    assert_eq!(proxy.url(&other.url()), format!("redis://127.0.0.1:{}", proxy.port()));
    assert_eq!(Counter::connect(proxy.port()).await?.add(1).await?, 1);
    proxy.delay(Duration::from_millis(50));
    let started = Instant::now();
    assert_eq!(old.add(1).await?, 2);
    assert!(started.elapsed() >= Duration::from_millis(100));
    Ok(())
}
