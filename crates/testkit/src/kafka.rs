//! A throwaway Apache Kafka broker, which is its own KRaft controller.

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::java::java;
use crate::{Process, Scratch, free_port};

const CONFIG: &str = "server.properties";

/// A broker with a plain listener, three partitions to a new topic, and no automatic topics.
#[derive(Debug)]
pub struct Kafka {
    process: Process,
    scratch: Scratch,
    port: u16,
}

/// A port on which a broker takes clients.
#[derive(Clone, Debug)]
pub struct KafkaListener {
    /// Its name in the broker's settings.
    pub name: String,
    /// `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.
    pub protocol: &'static str,
    /// Where it listens.
    pub port: u16,
    /// The port that clients are told to use, which may be a proxy's.
    pub public_port: u16,
}

impl Kafka {
    /// Starts a broker.
    pub async fn start() -> Result<Kafka> {
        Kafka::start_with(&[], &[], &[]).await
    }

    /// Starts a broker with more `listeners`, extra `settings`, and SCRAM `users` with their passwords.
    pub async fn start_with(
        listeners: &[KafkaListener],
        settings: &[(&str, &str)],
        users: &[(&str, &str)],
    ) -> Result<Kafka> {
        let (scratch, port) = (Scratch::new()?, free_port()?);
        let name = "PLAINTEXT".to_owned();
        let plain = KafkaListener { name, protocol: "PLAINTEXT", port, public_port: port };
        let mut config = config(&[&[plain], listeners].concat())?;
        for (name, value) in settings {
            writeln!(config, "{name}={value}")?;
        }
        scratch.write(CONFIG, config)?;

        let mut format = java(&scratch, "kafka", "kafka.tools.StorageTool")?;
        format.args(["format", "--cluster-id", "Y291bnRlcmZvaWwtdGVzdA", "--config", CONFIG]);
        for (user, password) in users {
            for bits in [256, 512] {
                format
                    .arg(format!("--add-scram=SCRAM-SHA-{bits}=[name={user},password={password}]"));
            }
        }
        Process::spawn(format)?.succeed().await?;

        let mut serve = java(&scratch, "kafka", "kafka.Kafka")?;
        serve.arg(CONFIG);
        let mut kafka = Kafka { process: Process::new(serve)?, scratch, port };
        kafka.start_again().await?;
        Ok(kafka)
    }

    /// Starts a broker that was killed, and waits until it is ready.
    pub async fn start_again(&mut self) -> Result<()> {
        self.process.start()?;
        self.process.wait_for_log("Kafka Server started").await
    }

    /// The broker's process, to kill or freeze.
    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// The plain listener, as `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The plain listener's URL.
    pub fn url(&self) -> String {
        format!("kafka://{}", self.address())
    }

    /// Sends a record for each key with Kafka's Java client. Its value is `java`.
    pub async fn produce_with_java(&self, topic: &str, keys: &[String]) -> Result<()> {
        let keys = self.scratch.write(format!("{topic}.keys"), keys.join("\n") + "\n")?;
        let mut command = java(&self.scratch, "kafka", "Produce")?;
        command.args([&self.address(), topic]).arg(keys);
        Process::spawn(command)?.succeed().await
    }
}

fn config(listeners: &[KafkaListener]) -> Result<String> {
    let controller = format!("127.0.0.1:{}", free_port()?);
    let (mut bound, mut advertised, mut protocols) = (Vec::new(), Vec::new(), Vec::new());
    for KafkaListener { name, protocol, port, public_port } in listeners {
        bound.push(format!("{name}://127.0.0.1:{port}"));
        advertised.push(format!("{name}://127.0.0.1:{public_port}"));
        protocols.push(format!("{name}:{protocol}"));
    }
    let [bound, advertised, protocols] = [bound, advertised, protocols].map(|list| list.join(","));
    Ok(format!(
        "node.id=1
        process.roles=broker,controller
        controller.quorum.voters=1@{controller}
        controller.listener.names=CONTROLLER
        listeners={bound},CONTROLLER://{controller}
        advertised.listeners={advertised}
        listener.security.protocol.map={protocols},CONTROLLER:PLAINTEXT
        log.dirs=data
        log.cleaner.dedupe.buffer.size=2097152
        num.network.threads=1
        num.partitions=3
        auto.create.topics.enable=false
        offsets.topic.num.partitions=1
        offsets.topic.replication.factor=1
        transaction.state.log.num.partitions=1
        transaction.state.log.replication.factor=1
        transaction.state.log.min.isr=1
        "
    )
    .replace("\n        ", "\n"))
}

impl Process {
    async fn succeed(mut self) -> Result<()> {
        ensure!(self.wait().await?.success(), self.failure("failed"));
        Ok(())
    }
}
