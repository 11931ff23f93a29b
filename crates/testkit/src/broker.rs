//! Throwaway NATS and Redis servers. Both are one program with one config file and one store.

use std::fs;
use std::marker::PhantomData;
use std::path::{PathBuf, absolute};

use anyhow::{Result, ensure};

use crate::{Process, Scratch, find_program, free_port};

/// A `nats-server` with JetStream on disk.
pub type Nats = Broker<NatsServer>;

/// A `redis-server` with an append-only file, so that it keeps its data when it is killed.
pub type Redis = Broker<RedisServer>;

/// What sets one kind of broker apart.
pub trait Kind {
    /// Also the name of its Debian package.
    const PROGRAM: &str;
    const ARGUMENTS: &[&str];
    const SCHEME: &str;
    const READY: &str;

    fn config(port: u16) -> String;
}

/// Marks a [`Broker`] as [`Nats`].
#[derive(Debug)]
pub enum NatsServer {}

impl Kind for NatsServer {
    const PROGRAM: &str = "nats-server";
    const ARGUMENTS: &[&str] = &["--jetstream", "--store_dir", STORE, "--config", CONFIG];
    const SCHEME: &str = "nats";
    const READY: &str = "Server is ready";

    fn config(port: u16) -> String {
        format!("listen: \"127.0.0.1:{port}\"")
    }
}

/// Marks a [`Broker`] as [`Redis`].
#[derive(Debug)]
pub enum RedisServer {}

impl Kind for RedisServer {
    const PROGRAM: &str = "redis-server";
    const ARGUMENTS: &[&str] = &[CONFIG];
    const SCHEME: &str = "redis";
    const READY: &str = "Ready to accept connections";

    fn config(port: u16) -> String {
        format!("bind 127.0.0.1\nport {port}\ndir {STORE}\nappendonly yes\nsave \"\"")
    }
}

const CONFIG: &str = "./server.conf";
const STORE: &str = "store";

/// A [`Nats`] or [`Redis`] server that keeps its port and its store across restarts.
#[derive(Debug)]
pub struct Broker<K> {
    process: Process,
    scratch: Scratch,
    port: u16,
    kind: PhantomData<K>,
}

impl<K: Kind> Broker<K> {
    /// Starts a server.
    pub async fn start() -> Result<Self> {
        Self::start_with("").await
    }

    /// Starts a server with `config` added to its config file.
    pub async fn start_with(config: &str) -> Result<Self> {
        let mut broker = Self::stopped()?;
        broker.configure(config)?;
        broker.start_again().await?;
        Ok(broker)
    }

    /// A server that has its URL, and waits for [`start_again`](Self::start_again).
    pub fn stopped() -> Result<Self> {
        let program = find_program(K::PROGRAM, K::PROGRAM)?;
        let scratch = Scratch::new()?;
        fs::create_dir(scratch.path().join(STORE))?;
        let mut command = scratch.command(absolute(program)?);
        command.args(K::ARGUMENTS);
        let process = Process::new(command)?;
        let broker = Broker { process, scratch, port: free_port()?, kind: PhantomData };
        broker.configure("")?;
        Ok(broker)
    }

    /// Sets the text that is added to the config file, from the next start on.
    pub fn configure(&self, config: &str) -> Result<()> {
        self.scratch.write(CONFIG, format!("{}\n{config}\n", K::config(self.port))).map(drop)
    }

    /// Starts a server that is not running, and waits until it is ready.
    pub async fn start_again(&mut self) -> Result<()> {
        self.process.start()?;
        self.process.wait_for_log(K::READY).await
    }

    /// Shuts the server down cleanly.
    pub async fn stop(&mut self) -> Result<()> {
        self.process.interrupt().await.map(drop)
    }

    /// Ends the server as `kill -9` does.
    pub async fn kill(&mut self) -> Result<()> {
        self.process.kill().await
    }

    /// Loses the disk of a server that is not running.
    pub fn wipe(&mut self) -> Result<()> {
        ensure!(!self.process.is_running(), "stop or kill {} before wiping it", K::PROGRAM);
        fs::remove_dir_all(self.store())?;
        Ok(fs::create_dir(self.store())?)
    }

    /// Suspends the server. Its sockets stay open.
    pub fn freeze(&self) -> Result<()> {
        self.process.freeze()
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) -> Result<()> {
        self.process.thaw()
    }

    /// The URL, without credentials.
    pub fn url(&self) -> String {
        format!("{}://127.0.0.1:{}", K::SCHEME, self.port)
    }

    /// The port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The process id, while it runs.
    pub fn id(&self) -> Option<u32> {
        self.process.id()
    }

    /// The directory that holds the server's data.
    pub fn store(&self) -> PathBuf {
        self.scratch.path().join(STORE)
    }

    /// All that the server has logged since it was last started.
    pub fn log(&self) -> String {
        self.process.log()
    }
}
