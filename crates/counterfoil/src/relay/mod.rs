//! The relay, which delivers committed events to destinations: at least once, and in order per entity.

mod confirming;
mod examine;
mod lease;
mod ledger;
mod meter;
mod reads;
mod receipts;
mod scheduler;
mod sealer;
mod sender;
mod settings;
mod shift;
mod triggers;
mod upkeep;
mod worker;

use std::collections::BTreeMap;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use confirming::Confirm;
pub(crate) use lease::new_owner;
use ledger::Ledger;
use meter::Recorder;
pub use meter::{Counts, Meter};
use sender::Sender;
pub use settings::{Settings, Start};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use worker::Worker;

use crate::event::{State, check_name};
use crate::outbox::{Confirmer, DEFAULT_RETENTION, Outbox};
use crate::transport::Destination;
use crate::trouble::{Trouble, joined};
use crate::{Database, Error, ErrorKind, Result};

/// The longest that a stop takes, whatever hangs.
const STOP_DEADLINE: Duration = Duration::from_secs(5);

/// Delivers a database's events to named destinations.
///
/// Any number of relays may run on one database. Each destination has one owner
/// at a time, and the others stand by.
///
/// ```
/// # #[tokio::main] async fn main() -> counterfoil::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// # let database = counterfoil::Database::connect(&format!("sqlite://{}/app.db", folder.path().display())).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// use counterfoil::relay::{Relay, Settings};
/// use counterfoil::trail::Trail;
///
/// let relay = Relay::new(&database).destination("audit", Settings::new(["audit"]), Trail::new(&database))?;
/// relay.run_until_idle().await?;
/// # Ok(()) }
/// ```
pub struct Relay {
    database: Database,
    retention: Duration,
    destinations: BTreeMap<String, (Arc<Ledger>, Arc<dyn Sender>)>,
    /// Held while a run stores its settings, so that it is not found idle and stopped halfway.
    registering: Mutex<()>,
}

impl Relay {
    /// A relay with no destination yet. Nothing starts until it is run.
    pub fn new(database: &Database) -> Relay {
        Relay {
            database: database.clone(),
            retention: DEFAULT_RETENTION,
            destinations: BTreeMap::new(),
            registering: Mutex::default(),
        }
    }

    /// Sets how long delivered events stay in the outbox, where they can be replayed. The default is seven days.
    pub fn retention(self, retention: Duration) -> Relay {
        Relay { retention, ..self }
    }

    /// Adds a destination. The database keeps its progress under `name`, which can be used only once.
    pub fn destination(
        mut self,
        name: &str,
        settings: Settings,
        destination: impl Destination,
    ) -> Result<Relay> {
        check_name("destination", name, "")?;
        settings.check()?;
        if self.destinations.contains_key(name) {
            return Err(Error::config(format_args!(
                "the destination {name} is registered twice; give each its own name"
            )));
        }
        let ledger = Ledger {
            database: self.database.clone(),
            plan: settings.plan(name),
            // Asked here, so that the relay's own tasks call nothing of the user's without a guard.
            capacity: destination.capacity(),
            buffers: destination.buffers(),
            settings,
            recorder: Recorder::new(name),
        };
        self.destinations.insert(name.to_owned(), (Arc::new(ledger), Arc::new(destination)));
        Ok(self)
    }

    /// The outbox of this relay's database. Until a relay has run there, it shows this one's destinations.
    pub fn outbox(&self) -> Outbox {
        Outbox::planning(&self.database, self.ledgers().map(|ledger| ledger.plan.clone()).collect())
    }

    /// A handle on the counts of the destinations that it has now.
    pub fn meter(&self) -> Meter {
        Meter(self.ledgers().map(|ledger| ledger.recorder.clone()).collect())
    }

    /// Delivers until `stop` completes, then saves and hands its destinations over.
    ///
    /// It waits out any failure of the database or a destination. It returns an
    /// error only if the schema is not the one that this release knows.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut stop = pin!(stop);
        tokio::select! {
            biased;
            registered = self.register() => registered?,
            () = &mut stop => return Ok(()),
        }
        let (owner, stopping) = (lease::new_owner(), CancellationToken::new());
        let beating = Arc::default();
        let (mut services, mut workers) = self.spawn(&owner, &stopping, &beating);
        let ended = tokio::select! {
            () = stop => Ok(()),
            Some(ended) = services.join_next() => joined(ended).flatten(),
            Some(ended) = workers.join_next() => joined(ended).flatten(),
        };
        stopping.cancel();
        // A beat that is cut off still reaches the database, and could take a lease after its release.
        let quiet = async { (workers.join_all().await, beating.lock().await) };
        let _quiet = tokio::time::timeout(STOP_DEADLINE - Duration::from_secs(1), quiet).await;
        services.shutdown().await;
        let release = async { self.database.session().await?.release_leases(&owner).await };
        if !matches!(tokio::time::timeout(Duration::from_secs(1), release).await, Ok(Ok(()))) {
            tracing::warn!(
                "could not hand the destinations over; their leases run out within seconds"
            );
        }
        ended
    }

    /// Delivers until nothing is left to do. See [`idle`](Relay::idle).
    pub async fn run_until_idle(&self) -> Result<()> {
        let mut idle = Ok(());
        self.run(async { idle = self.idle().await }).await?;
        idle
    }

    /// Completes when none of this relay's destinations has an event that is
    /// pending, awaits a retry or awaits its confirmation, whichever instance delivers them.
    ///
    /// It waits through an outage. It does not wait for a paused destination or for
    /// events that are deferred, failed or held behind those. A halted topic is an error.
    pub async fn idle(&self) -> Result<()> {
        drop(self.registering.lock().await);
        let mut trouble = Trouble::new(&self.database, "read the relay's progress");
        let started = Instant::now();
        while trouble.absorb(self.find_work(started).await).await?.transpose()? != Some(false) {
            tokio::time::sleep(
                (started.elapsed() / 20)
                    .clamp(Duration::from_millis(10), Duration::from_millis(100)),
            )
            .await;
        }
        Ok(())
    }

    /// The outer error is the database's; the inner one is a halted topic.
    async fn find_work(&self, started: Instant) -> Result<Result<bool>> {
        let mut session = self.database.snapshot().await?;
        let names: Vec<_> = self.destinations.keys().map(String::as_str).collect();
        let (leases, heads) = (session.leases(&names).await?, session.heads().await?.topics);
        let (cursors, tallies) = (session.cursors(None).await?, session.tallies(None).await?);
        let mut work = leases.len() < names.len() || !session.unsealed().await?.is_empty();
        work |= !session.due_receipts(&Default::default(), 1).await?.is_empty();

        let mut halted = None;
        for lease in leases.iter().filter(|lease| !lease.paused) {
            let (ledger, _) = &self.destinations[&lease.name];
            work |= lease.unconfirmed && ledger.plan.route.confirm && ledger.settings.enabled;
            for (topic, head) in heads.iter().filter(|(topic, _)| {
                ledger.settings.enabled && ledger.plan.route.takes_topic(topic)
            }) {
                let is_here =
                    |destination: &str, other: &str| destination == lease.name && other == topic;
                let cursor =
                    cursors.iter().find(|cursor| is_here(&cursor.destination, &cursor.topic));
                // A halt may be from before the cause was mended, so this relay gets time to look.
                match cursor
                    .and_then(|cursor| cursor.halted.as_ref())
                    .filter(|_| started.elapsed() > STOP_DEADLINE)
                {
                    Some(cause) => {
                        halted = Some(format!("{topic} is halted for {}: {cause}", lease.name))
                    }
                    None => work |= cursor.is_none_or(|cursor| cursor.position < *head),
                }
                for tally in
                    tallies.iter().filter(|tally| is_here(&tally.destination, &tally.topic))
                {
                    work |= match tally.state {
                        State::Pending | State::RetryableFailure => true,
                        State::Deferred => session.is_due(&lease.name, &[topic]).await?,
                        _ => false,
                    };
                }
            }
        }
        session.commit().await?;
        Ok(halted
            .filter(|_| !work)
            .map_or(Ok(work), |cause| Err(Error::new(ErrorKind::Damaged, cause))))
    }

    fn ledgers(&self) -> impl Iterator<Item = &Arc<Ledger>> {
        self.destinations.values().map(|(ledger, _)| ledger)
    }

    async fn register(&self) -> Result<()> {
        let _registering = self.registering.lock().await;
        let mut trouble = Trouble::new(&self.database, "register the destinations");
        let register = async || {
            self.database.session().await?.set_retention(self.retention).await?;
            for ledger in self.ledgers() {
                ledger.register().await?;
            }
            Ok(())
        };
        while trouble.absorb(register().await).await?.is_none() {}
        Ok(())
    }

    /// Starts the tasks that all destinations share, and one for each of them.
    fn spawn(
        &self,
        owner: &str,
        stop: &CancellationToken,
        beating: &Arc<Mutex<()>>,
    ) -> (JoinSet<Result<()>>, JoinSet<Result<()>>) {
        let (view, beats) = (watch::Sender::default(), watch::Sender::new(None));
        let enabled =
            || self.destinations.iter().filter(|(_, (ledger, _))| ledger.settings.enabled);
        let (mut services, mut workers) = (JoinSet::new(), JoinSet::new());
        for (name, (ledger, sender)) in enabled() {
            if let Some(Confirm(ask)) = ledger.settings.confirm.clone() {
                let recorder = ledger.recorder.clone();
                let confirmer = Confirmer::new(
                    Outbox::new(&self.database),
                    name,
                    ask,
                    ledger.buffers,
                    Box::new(move |topic, positions| recorder.resent(topic, positions)),
                );
                services.spawn(confirming::run(
                    self.database.clone(),
                    confirmer,
                    name.clone(),
                    owner.to_owned(),
                    beats.subscribe(),
                ));
            }
            let worker = Worker {
                ledger: ledger.clone(),
                sender: sender.clone(),
                owner: owner.to_owned(),
                view: view.subscribe(),
                beats: beats.subscribe(),
                stop: stop.clone(),
            };
            workers.spawn(worker.run());
        }
        let ledgers = enabled().map(|(_, (ledger, _))| ledger.clone()).collect();
        let poll = enabled()
            .map(|(_, (ledger, _))| ledger.settings.poll)
            .min()
            .unwrap_or(Duration::from_secs(1));
        services.spawn(receipts::run(self.database.clone(), view.subscribe()));
        services.spawn(sealer::run(self.database.clone(), poll, view));
        services.spawn(lease::run(
            self.database.clone(),
            owner.to_owned(),
            ledgers,
            beats,
            beating.clone(),
        ));
        services.spawn(upkeep::run(self.database.clone(), self.retention));
        if self.database.has_one_writer() {
            services.spawn(triggers::run(self.database.clone()));
        }
        (services, workers)
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay")
            .field("destinations", &self.destinations.keys())
            .finish_non_exhaustive()
    }
}
