//! One scenario's system: services with outboxes and relays, a broker, and a trail in its own process.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use counterfoil::outbox::{Condition, DestinationStatus, Outbox};
use counterfoil::trail::{Query, Trail};
use counterfoil::{Database, Event, Message, Setup};
use counterfoil_testkit::workload::{self, Step};
use counterfoil_testkit::{Nats, Postgres, Process, Proxy, Scratch};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use super::scenarios::Scenario;
use crate::commands::demo;

const DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);
/// The type of the events that show the way to be open before a scenario. They count for nothing.
const PROBE: &str = "counterfoil.drill.probe";

pub(super) struct Rig {
    pub(super) services: Vec<Service>,
    /// Between the relays and the broker.
    pub(super) network: Proxy,
    pub(super) broker: Nats,
    trail: Trail,
    committed: Mutex<Vec<Message>>,
    pub(super) trail_process: Process,
    _configs: Scratch,
}

pub(super) struct Service {
    pub(super) relay: Process,
    name: &'static str,
    pool: PgPool,
    outbox: Outbox,
}

impl Rig {
    /// Starts everything, and returns once an event of each service has reached the trail.
    pub(super) async fn start(postgres: &Postgres, scenario: Scenario) -> Result<Rig> {
        let (configs, broker) = (Scratch::new()?, Nats::start().await?);
        let network = Proxy::start(broker.port()).await?;

        let (url, audit) = database(postgres, &Setup::new()).await?;
        let trail_database = format!("trail.database = {url:?}");
        let config = format!("{trail_database}\ntrail.inputs.all.url = {:?}", broker.url());
        let trail_process = run(&configs, "trail", &config)?;

        let mut services = Vec::new();
        for &name in scenario.services() {
            let (url, outbox) = database(postgres, &Setup::new().source(name)).await?;
            let (trail, confirm) = if scenario.confirms() {
                (&*trail_database, "confirm = 'trail:'")
            } else {
                ("", "")
            };
            let config = format!(
                "database = {url:?}\n{trail}\n[destinations.audit]\nurl = {:?}\ntopics = ['audit']\n{confirm}",
                network.url(&broker.url())
            );
            let relay = run(&configs, name, &config)?;
            let pool = PgPoolOptions::new().test_before_acquire(false).connect(&url).await?;
            sqlx::query(workload::CREATE_TABLE).execute(&pool).await?;
            let outbox = Outbox::new(&outbox);
            outbox.import([Ok(Event::new(PROBE))]).await?;
            services.push(Service { relay, name, pool, outbox });
        }
        let (trail, committed) = (Trail::new(&audit), Mutex::default());
        let rig =
            Rig { services, network, broker, trail, committed, trail_process, _configs: configs };
        ensure!(
            rig.settle().await?.is_some(),
            "no event reached the trail, even before the failure; the relay's log: {}",
            rig.services[0].relay.log()
        );
        Ok(rig)
    }

    /// Commits a business change with its event, and notes the event as owed.
    pub(super) async fn commit(&self, step: &Step) -> Result<()> {
        let (service, event) = (&self.services[step.service], demo::event(step));
        let mut tx = service.pool.begin().await?;
        sqlx::query(workload::CHANGE).bind(&step.entity).bind(step.state).execute(&mut *tx).await?;
        let id = counterfoil::stage(&mut tx, &event).await?;
        tx.commit().await?;
        let message = Message::new(service.name, event.id(id));
        self.committed.lock().unwrap_or_else(PoisonError::into_inner).push(message);
        Ok(())
    }

    pub(super) fn committed(&self) -> Vec<Message> {
        self.committed.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) async fn stored(&self) -> Result<Vec<Message>> {
        let (mut export, mut stored) = (self.trail.export(&Query::default()).await?, Vec::new());
        while let Some(records) = export.next().await? {
            stored.extend(records.into_iter().map(|record| record.event));
        }
        stored.retain(|message| message.r#type != PROBE);
        Ok(stored)
    }

    /// The events that the outboxes have not delivered, for whatever reason.
    pub(super) async fn pending(&self) -> Result<u64> {
        Ok(self.destinations().await?.iter().map(DestinationStatus::undelivered).sum())
    }

    /// Waits until a relay reports that the broker is unavailable.
    pub(super) async fn see_outage(&self) -> Result<()> {
        let seen = wait(async || {
            Ok(self.destinations().await?.iter().any(|of| of.state == Condition::Unavailable))
        });
        seen.await?.map(drop).context("the relay never reported the failure")
    }

    /// Waits until the broker has acknowledged everything, and returns how much the trail has not confirmed.
    pub(super) async fn see_acknowledged(&self) -> Result<u64> {
        let unconfirmed = async || {
            anyhow::Ok(self.destinations().await?.iter().filter_map(|of| of.unconfirmed).sum())
        };
        let owed = self.committed().len() as u64;
        let seen = wait(async || Ok(self.pending().await? == 0 && unconfirmed().await? == owed));
        seen.await?.context("the broker never acknowledged the events")?;
        unconfirmed().await
    }

    /// How long it took until the trail was full and nothing pending, if that came about.
    pub(super) async fn settle(&self) -> Result<Option<Duration>> {
        let owed = (self.committed().len() + self.services.len()) as u64;
        wait(async || Ok(self.trail.size().await? >= owed && self.pending().await? == 0)).await
    }

    async fn destinations(&self) -> Result<Vec<DestinationStatus>> {
        let mut destinations = Vec::new();
        for service in &self.services {
            destinations.extend(service.outbox.status().await?.destinations);
        }
        Ok(destinations)
    }
}

async fn database(postgres: &Postgres, setup: &Setup) -> Result<(String, Database)> {
    // The user's PGSSLMODE is meant for another server.
    let url = postgres.create_database().await? + "?sslmode=disable";
    let database = Database::connect(&url).await?;
    database.migrate(setup).await?;
    Ok((url, database))
}

/// Starts this same program as `counterfoil run`.
fn run(configs: &Scratch, name: &str, config: &str) -> Result<Process> {
    let mut command = configs.command(std::env::current_exe()?);
    command.args(["run", "--config"]).arg(configs.write(format!("{name}.toml"), config)?);
    Process::spawn(command)
}

/// How long it took until `is_met`, or none if the deadline came first.
async fn wait(is_met: impl AsyncFn() -> Result<bool>) -> Result<Option<Duration>> {
    let started = Instant::now();
    while started.elapsed() < DEADLINE {
        if is_met().await? {
            return Ok(Some(started.elapsed()));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(None)
}
