//! A throwaway RabbitMQ node, with an Erlang port mapper of its own.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{Process, Scratch, find_program, free_port};

/// Debian's scripts on `PATH` switch to the system's node and user. These are the real ones.
const DEBIAN_BIN: &str = "/usr/lib/rabbitmq/bin";
const PACKAGE: &str = "rabbitmq-server";
/// Erlang's schedulers otherwise spin while idle, and its node listens on every interface.
const ERLANG_FLAGS: &str =
    "+S 2 +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}";

/// A RabbitMQ server that keeps its port and its data across restarts.
#[derive(Debug)]
pub struct RabbitMq {
    process: Process,
    _epmd: Process,
    node: Node,
    port: u16,
}

/// What Erlang programs need in order to find this node and no other.
#[derive(Debug)]
struct Node {
    scratch: Scratch,
    epmd_port: u16,
    distribution_port: u16,
}

impl RabbitMq {
    /// Starts a server with `config` added to its `rabbitmq.conf`.
    pub async fn start_with(config: &str) -> Result<RabbitMq> {
        let (scratch, port) = (Scratch::new()?, free_port()?);
        let node = Node { scratch, epmd_port: free_port()?, distribution_port: free_port()? };
        let config = format!("listeners.tcp.1 = 127.0.0.1:{port}\n{config}\n");
        node.scratch.write("rabbitmq.conf", config)?;
        node.scratch.write("enabled_plugins", "[].")?;
        // Left to itself, Erlang starts a port mapper as a daemon that outlives it.
        let mut epmd = Process::spawn(node.command("epmd")?)?;
        let address = ("127.0.0.1", node.epmd_port);
        epmd.wait_until_ready(async || tokio::net::TcpStream::connect(address).await.is_ok())
            .await?;
        let process = Process::new(node.command("rabbitmq-server")?)?;
        let mut server = RabbitMq { process, _epmd: epmd, node, port };
        server.start_again().await?;
        Ok(server)
    }

    /// Starts a server that is not running, and waits until it is ready.
    pub async fn start_again(&mut self) -> Result<()> {
        self.process.start()?;
        self.process.wait_for_log("Server startup complete").await
    }

    /// Shuts the server down cleanly.
    pub async fn stop(&mut self) -> Result<()> {
        self.process.terminate().await.map(drop)
    }

    /// Ends the server as `kill -9` does.
    pub async fn kill(&mut self) -> Result<()> {
        self.process.kill().await
    }

    /// Runs `rabbitmqctl` on this server.
    pub async fn control(&self, arguments: &[&str]) -> Result<()> {
        let mut command = self.node.command("rabbitmqctl")?;
        command.args(arguments);
        let mut process = Process::spawn(command)?;
        let succeeded = process.wait().await?.success();
        if succeeded { Ok(()) } else { Err(process.failure("failed")) }
    }

    /// The URL, without credentials. Clients then sign in as `guest`.
    pub fn url(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.port)
    }

    /// The port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Node {
    fn command(&self, name: &str) -> Result<Command> {
        let debian = PathBuf::from(DEBIAN_BIN).join(name);
        let program = if debian.is_file() { debian } else { find_program(name, PACKAGE)? };
        let home = self.scratch.path();
        let mut command = self.scratch.command(program);
        command
            .env("HOME", home)
            .env("ERL_FLAGS", ERLANG_FLAGS)
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", self.epmd_port.to_string())
            .env("RABBITMQ_DIST_PORT", self.distribution_port.to_string())
            .env("RABBITMQ_NODENAME", "rabbit@localhost")
            .env("RABBITMQ_LOGS", "-")
            .env("RABBITMQ_LOG_BASE", home)
            .env("RABBITMQ_MNESIA_BASE", home.join("store"))
            .env("RABBITMQ_CONFIG_FILE", home.join("rabbitmq.conf"))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", home.join("advanced.config"))
            .env("RABBITMQ_CONF_ENV_FILE", home.join("rabbitmq-env.conf"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", home.join("enabled_plugins"));
        Ok(command)
    }
}
