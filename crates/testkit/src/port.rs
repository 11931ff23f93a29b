//! Loopback ports that no other test and no outgoing connection will take.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// Below the ports that Linux, macOS and Windows give to outgoing connections.
const PORTS: Range<u16> = 12_000..32_000;
const BLOCK: u16 = 50;

/// A process owns a block of ports by listening on its first one. Unlike a lock
/// file, that works across users and leaves nothing behind.
struct Blocks {
    owned: Vec<TcpListener>,
    unused: Range<u16>,
}

static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks { owned: Vec::new(), unused: 0..0 });

/// A free loopback port. It stays reserved until this process ends, so a server
/// can stop and come back on it.
pub fn free_port() -> Result<u16> {
    let mut blocks = BLOCKS.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        if let Some(port) = blocks.unused.find(|&port| bind(port).is_ok()) {
            return Ok(port);
        }
        // Processes begin at different blocks, so that a port is not soon used again.
        let firsts = PORTS.step_by(BLOCK.into());
        let (count, skip) = (firsts.len(), std::process::id() as usize % firsts.len());
        let (first, listener) = (firsts.cycle().skip(skip).take(count))
            .find_map(|port| Some((port, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?)))
            .with_context(|| format!("no loopback port in {PORTS:?} is free"))?;
        blocks.owned.push(listener);
        blocks.unused = first + 1..first + BLOCK;
    }
}

/// Binds without listening, so a copy that a forking thread holds for a moment blocks no server.
pub(crate) fn bind(port: u16) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    Ok(socket)
}
