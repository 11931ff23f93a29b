//! Seeded random faults under concurrent writers, with two relays and two trail processes.
//!
//! `COUNTERFOIL_SOAK=FAULTS` or `FAULTS:SEED` makes it longer; `--nocapture` shows each fault and the figures.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use counterfoil::transport::{Endpoint, Input, NatsInput};
use counterfoil::{Event, Message};
use counterfoil_testkit::{Nats, Postgres, Process, Proxy, eventually};
use fastrand::Rng;
use serde_json::json;
use sqlx::{Connection, PgConnection};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::support::{Site, assert_has, relay_config, trail_config};

const WRITERS: u64 = 4;
const ENTITIES: i64 = 12;
const NODES: [&str; 4] = ["relay 1", "relay 2", "trail 1", "trail 2"];
const LINKS: [&str; 2] = ["PostgreSQL", "NATS"];

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Fault {
    RestartPostgres,
    CrashPostgres,
    RestartNats,
    CrashNats,
    Cut,
    Silence,
    /// The open connections stay silent for ever, while new ones work.
    Abandon,
    DropReplies,
    Kill,
    Freeze,
}

use Fault::*;

const FAULTS: [Fault; 10] = [
    RestartPostgres,
    CrashPostgres,
    RestartNats,
    CrashNats,
    Cut,
    Silence,
    Abandon,
    DropReplies,
    Kill,
    Freeze,
];

/// A fault, and where it strikes if it is not a server's.
#[derive(Clone, Copy)]
struct Blow {
    fault: Fault,
    node: usize,
    link: usize,
}

/// A relay or a trail process, with its own way to each server.
struct Node {
    process: Process,
    links: [Proxy; 2],
    site: Site,
}

struct System {
    nodes: Vec<Node>,
    postgres: Postgres,
    nats: Nats,
    outbox: String,
    audit: String,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_faults_lose_nothing_and_keep_the_order() {
    let setting = std::env::var("COUNTERFOIL_SOAK").unwrap_or("20".into());
    let (faults, seed) = setting.split_once(':').unwrap_or((&setting, "1"));
    let (faults, seed): (usize, u64) =
        faults.parse().ok().zip(seed.parse().ok()).expect("COUNTERFOIL_SOAK is FAULTS:SEED");
    let (mut system, mut rng) = (System::start().await, Rng::with_seed(seed));
    let (stop, started) = (CancellationToken::new(), Instant::now());
    let writers: JoinSet<_> =
        (0..WRITERS).map(|_| write(system.outbox.clone(), rng.fork(), stop.clone())).collect();

    // Dealt from a deck, so that even a short run has every kind.
    let (mut deck, mut struck, mut slowest) = (Vec::new(), 0, Duration::ZERO);
    while struck < faults {
        let mut blows: Vec<Blow> = Vec::new();
        for _ in 0..rng.usize(1..=3).min(faults - struck) {
            if deck.is_empty() {
                deck.extend(FAULTS);
                rng.shuffle(&mut deck);
            }
            let blow =
                Blow { fault: deck[0], node: rng.usize(..NODES.len()), link: rng.usize(..2) };
            if blows.iter().all(|other| other.target() != blow.target()) {
                deck.remove(0);
                blows.push(blow);
            }
        }
        // Some outlast a lease.
        let length = Duration::from_millis(if rng.u8(..6) == 0 { 3500 } else { rng.u64(50..600) });
        for blow in &blows {
            println!("{:.1?}: {:?}, {}, {length:?}", started.elapsed(), blow.fault, blow.target());
            system.strike(*blow).await;
        }
        sleep(length).await;
        // Servers and links first: a process does not start without its database.
        blows.sort_by_key(|blow| blow.fault);
        for blow in &blows {
            system.mend(*blow).await;
        }
        struck += blows.len();
        slowest = slowest.max(system.flows_again().await);
    }
    stop.cancel();
    let rollbacks: u64 = writers.join_all().await.into_iter().sum();
    let figures = system.check().await;
    assert!(rollbacks > 0);
    println!(
        "{faults} faults with seed {seed} in {:.0?}: {figures}, {rollbacks} rollbacks; \
         the slowest recovery took {slowest:.1?}",
        started.elapsed()
    );
}

impl Blow {
    fn target(&self) -> String {
        match self.fault {
            RestartPostgres | CrashPostgres => LINKS[0].into(),
            RestartNats | CrashNats => LINKS[1].into(),
            Kill | Freeze => NODES[self.node].into(),
            _ => format!("{} to {}", NODES[self.node], LINKS[self.link]),
        }
    }
}

impl System {
    async fn start() -> System {
        let (postgres, nats) = (Postgres::start().await.unwrap(), Nats::start().await.unwrap());
        let outbox = postgres.create_database().await.unwrap();
        let audit = postgres.create_database().await.unwrap();
        let mut nodes = Vec::new();
        for name in NODES {
            let links = [
                Proxy::start(postgres.port()).await.unwrap(),
                Proxy::start(nats.port()).await.unwrap(),
            ];
            let broker = links[1].url(&nats.url());
            let site = Site::with(&if name.starts_with("relay") {
                relay_config(&links[0].url(&outbox), &broker)
            } else {
                trail_config(&links[0].url(&audit), &broker)
            });
            nodes.push(Node { process: site.start().await, links, site });
        }
        let tables = format!(
            "CREATE TABLE counters AS SELECT generate_series(1, {ENTITIES})::bigint AS entity, 0::bigint AS n;
             CREATE TABLE committed (id text PRIMARY KEY)"
        );
        postgres.psql(&outbox, &tables).await.unwrap();
        System { nodes, postgres, nats, outbox, audit }
    }

    async fn strike(&mut self, Blow { fault, node, link }: Blow) {
        let Node { process, links, .. } = &mut self.nodes[node];
        match fault {
            RestartPostgres => self.postgres.stop().await.unwrap(),
            CrashPostgres => self.postgres.crash().await.unwrap(),
            RestartNats => self.nats.stop().await.unwrap(),
            CrashNats => self.nats.kill().await.unwrap(),
            Cut => links[link].cut(),
            Silence => links[link].silence(),
            Abandon => links[link].silence_existing(),
            DropReplies => links[link].drop_replies(),
            Kill => process.kill().await.unwrap(),
            Freeze => process.freeze().unwrap(),
        }
    }

    async fn mend(&mut self, Blow { fault, node, link }: Blow) {
        let Node { process, links, site } = &mut self.nodes[node];
        match fault {
            RestartPostgres | CrashPostgres => self.postgres.start_again().await.unwrap(),
            RestartNats | CrashNats => self.nats.start_again().await.unwrap(),
            Cut | Silence | Abandon | DropReplies => links[link].heal().await.unwrap(),
            Kill => *process = site.start().await,
            Freeze => process.thaw().unwrap(),
        }
    }

    /// Waits until a new event is in the trail, so that the next faults strike work in flight.
    async fn flows_again(&mut self) -> Duration {
        let started = Instant::now();
        let now: i64 = rows(&self.outbox, "SELECT count(*) FROM committed").await[0];
        let newest = "SELECT coalesce(max(position), 0) FROM counterfoil.trail";
        let mut trail = PgConnection::connect(&self.audit).await.unwrap();
        eventually("events flow again", async || {
            for Node { process, .. } in &mut self.nodes {
                assert!(process.is_running(), "a process ended by itself: {}", process.log());
            }
            sqlx::query_scalar::<_, i64>(newest).fetch_one(&mut trail).await.unwrap() > now
        })
        .await;
        started.elapsed()
    }

    /// Compares the writers' own table with the trail and with the stream.
    async fn check(&mut self) -> String {
        let committed = rows::<String>(&self.outbox, "SELECT id FROM committed").await;
        let committed = BTreeSet::from_iter(committed);
        let (relay, count) =
            (Site::with(&relay_config(&self.outbox, &self.nats.url())), committed.len());
        let trail = Site::with(&trail_config(&self.audit, &self.nats.url()));
        relay.until(json!({ "pending": 0, "position": count, "head": count })).await;
        assert_has(&relay.destination().await, json!({ "problems": [], "retries": 0 }));
        eventually("a full trail", async || {
            trail.status().await["trail"]["size"].as_u64() >= Some(count as u64)
        })
        .await;
        for Node { process, .. } in &mut self.nodes {
            assert!(process.terminate().await.unwrap().success(), "{}", process.log());
        }

        let records = trail.export().await;
        let ids = records.iter().map(|record| record["id"].as_str().unwrap().to_owned());
        assert_eq!(records.len(), count, "the trail holds more than was committed");
        assert!(ids.collect::<BTreeSet<_>>() == committed, "the trail lacks events");
        let positions: BTreeSet<_> =
            records.iter().map(|record| record["position"].as_u64().unwrap()).collect();
        assert!(positions.into_iter().eq(1..=count as u64), "positions have gaps");
        let status = trail.status().await["trail"].take();
        assert_has(&status, json!({ "conflicts": 0, "bad_messages": 0 }));

        let (stream, mut seen, mut last) = (self.stream().await, BTreeSet::new(), HashMap::new());
        for message in stream.iter().filter(|message| seen.insert(message.id.clone())) {
            let n: i64 = serde_json::from_slice(message.data.as_deref().unwrap()).unwrap();
            let before = last.insert(&message.entity, n).unwrap_or(0);
            assert_eq!(n, before + 1, "{:?} is out of order in the stream", message.entity);
        }
        assert!(seen == committed, "the stream differs from what was committed");
        format!(
            "{count} events committed and stored, {} messages in the stream, {} duplicates absorbed",
            stream.len(),
            status["duplicates"]
        )
    }

    async fn stream(&self) -> Vec<Message> {
        let mut input = NatsInput::new(&Endpoint::new(self.nats.url()), "checker").unwrap();
        let mut messages = Vec::new();
        while !input.is_drained().await.unwrap() {
            messages.extend(input.receive().await.unwrap().into_iter().map(Result::unwrap));
            input.acknowledge().await.unwrap();
        }
        messages
    }
}

async fn rows<T>(url: &str, query: &'static str) -> Vec<T>
where
    T: for<'r> sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres> + Send + Unpin,
{
    let mut connection = PgConnection::connect(url).await.unwrap();
    sqlx::query_scalar(query).fetch_all(&mut connection).await.unwrap()
}

/// Writes until `stop`, through any failure of the database. Returns how often it rolled back.
async fn write(url: String, mut rng: Rng, stop: CancellationToken) -> u64 {
    let mut rollbacks = 0;
    while !stop.is_cancelled() {
        if let Ok(mut connection) = PgConnection::connect(&url).await {
            while let (false, Ok(undone)) =
                (stop.is_cancelled(), transact(&mut connection, &mut rng).await)
            {
                rollbacks += undone;
                sleep(Duration::from_millis(rng.u64(..30))).await;
            }
        }
        sleep(Duration::from_millis(50)).await;
    }
    rollbacks
}

/// Counts one entity up, with an event for each step. Some steps are undone, and some transactions.
async fn transact(connection: &mut PgConnection, rng: &mut Rng) -> anyhow::Result<u64> {
    let (mut tx, entity, mut rollbacks) = (connection.begin().await?, rng.i64(1..=ENTITIES), 0);
    for _ in 0..rng.u8(1..=4) {
        let mut savepoint = tx.begin().await?;
        let count_up = "UPDATE counters SET n = n + 1 WHERE entity = $1 RETURNING n";
        let n: i64 = sqlx::query_scalar(count_up).bind(entity).fetch_one(&mut *savepoint).await?;
        let event = Event::new("counted").entity(format!("counter/{entity}")).json(&n)?;
        let id = counterfoil::stage(&mut savepoint, &event).await?;
        sqlx::query("INSERT INTO committed VALUES ($1)").bind(id).execute(&mut *savepoint).await?;
        if rng.u8(..10) == 0 {
            savepoint.rollback().await?;
            rollbacks += 1;
        } else {
            savepoint.commit().await?;
        }
    }
    // A slow transaction commits after later ones.
    if rng.u8(..50) == 0 {
        sleep(Duration::from_millis(300)).await;
    }
    if rng.u8(..10) == 0 {
        return Ok(tx.rollback().await.map(|()| rollbacks + 1)?);
    }
    Ok(tx.commit().await.map(|()| rollbacks)?)
}
