//! The most that JetStream takes: Counterfoil's headers straight to a socket, with no database and no client library.

use std::io::Write;

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::publisher::{Outgoing, SUBJECT, is_stored};
use crate::backlog::{ENTITIES, order};

const CHUNK: usize = 500;
const IN_FLIGHT: usize = 4000;

/// Publishes events whose ids count up from 0.
pub(super) async fn run(url: &str, events: usize) -> Result<()> {
    let socket = TcpStream::connect(url.trim_start_matches("nats://")).await?;
    socket.set_nodelay(true)?;
    let mut socket = BufReader::with_capacity(1 << 16, socket);
    socket.write_all(b"CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB acks 1\r\n").await?;
    let (mut chunk, mut line, mut stored) = (Vec::new(), Vec::new(), 0);
    for first in (0..events).step_by(CHUNK) {
        let sent = events.min(first + CHUNK);
        chunk.clear();
        (first..sent).try_for_each(|n| encode(n, &mut chunk))?;
        socket.write_all(&chunk).await?;
        while sent - stored > if sent == events { 0 } else { IN_FLIGHT } {
            line.clear();
            let read = socket.read_until(b'\n', &mut line).await?;
            ensure!(read > 0 && !line.starts_with(b"{\"error"), "JetStream refused a message");
            stored += usize::from(is_stored(&line));
        }
    }
    // Like a relay, it stays until it is killed.
    std::future::pending().await
}

fn encode(n: usize, into: &mut Vec<u8>) -> Result<()> {
    let data = order(n);
    let event = Outgoing {
        id: &uuid::Uuid::from_u128(n as u128).to_string(),
        r#type: "order.paid",
        entity: &format!("order/{}", n % ENTITIES),
        time: "2026-10-01T09:30:00.123456Z",
        position: &n.to_string(),
        data: data.as_bytes(),
    };
    let mut head = String::with_capacity(400) + "NATS/1.0\r\n";
    for (name, value) in event.headers().into_iter().chain([("Nats-Msg-Id", event.key())]) {
        head.extend([name, ": ", value, "\r\n"]);
    }
    head += "\r\n";
    let whole = head.len() + event.data.len();
    Ok(write!(into, "HPUB {SUBJECT} acks {} {whole}\r\n{head}{data}\r\n", head.len())?)
}
