//! A broker of either kind, and a service whose handler follows a script.

use std::future::pending;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use counterfoil::inbox::{Consumer, Entry, Filter, Handler, HandlerError, Inbox, Settings, Status};
use counterfoil::transport::{
    Delivery, Destination, Endpoint, Input, NatsDestination, NatsInput, Outcome, Received,
    RedisDestination, RedisInput,
};
use counterfoil::{Event, Message, Paging, Result};
use counterfoil_testkit::{Nats, Redis, eventually};
use sqlx::{Postgres, Sqlite, Transaction};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::support::{App, Site};

/// Something of NATS or of Redis.
pub(super) enum Either<N, R> {
    Nats(Box<N>),
    Redis(Box<R>),
}

macro_rules! either {
    ($either:expr, $it:ident => $body:expr) => {
        match $either {
            Either::Nats($it) => $body,
            Either::Redis($it) => $body,
        }
    };
}

pub(super) type Bus = Either<Nats, Redis>;
pub(super) type Feed = Either<NatsInput, RedisInput>;

impl Bus {
    pub(super) async fn nats() -> Bus {
        Bus::Nats(Nats::start().await.unwrap().into())
    }

    pub(super) async fn redis() -> Bus {
        Bus::Redis(Redis::start().await.unwrap().into())
    }

    fn endpoint(&self) -> Endpoint {
        Endpoint::new(either!(self, server => server.url()))
    }

    pub(super) fn input(&self, name: &str) -> Feed {
        match self {
            Bus::Nats(_) => Feed::Nats(NatsInput::new(&self.endpoint(), name).unwrap().into()),
            Bus::Redis(_) => Feed::Redis(RedisInput::new(&self.endpoint(), name).unwrap().into()),
        }
    }

    /// Publishes in order, and so that the broker drops none as a duplicate.
    pub(super) async fn publish(&self, events: impl IntoIterator<Item = Event>) {
        self.send(1, events.into_iter().map(|event| vec![Message::new("tasks", event)])).await;
    }

    pub(super) async fn publish_pack(&self, messages: impl IntoIterator<Item = Message>) {
        self.send(100, [Vec::from_iter(messages)]).await;
    }

    async fn send(&self, pack: usize, batches: impl IntoIterator<Item = Vec<Message>>) {
        static SENDS: AtomicU64 = AtomicU64::new(1);
        let endpoint = self.endpoint().pack(pack);
        let destination = match self {
            Bus::Nats(_) => Either::Nats(NatsDestination::new(&endpoint).unwrap().into()),
            Bus::Redis(_) => Either::Redis(RedisDestination::new(&endpoint).unwrap().into()),
        };
        for batch in batches {
            let mut batch =
                Vec::from_iter(batch.into_iter().map(|message| Delivery::new("out", message)));
            batch[0].resend = SENDS.fetch_add(1, Ordering::Relaxed);
            eventually("the broker takes the events", async || {
                either!(&destination, to => to.send(&batch).await)
                    == vec![Outcome::Delivered; batch.len()]
            })
            .await;
        }
    }

    pub(super) async fn restart(&mut self) {
        either!(self, server => {
            server.stop().await.unwrap();
            server.start_again().await.unwrap();
        })
    }

    pub(super) async fn is_drained(&self, name: &str) -> bool {
        self.input(name).is_drained().await.unwrap()
    }
}

impl Input for Feed {
    async fn receive(&mut self) -> Result<Vec<Received>> {
        either!(self, input => input.receive().await)
    }

    async fn acknowledge(&mut self) -> Result<()> {
        either!(self, input => input.acknowledge().await)
    }

    async fn rewind(&mut self) -> Result<()> {
        either!(self, input => input.rewind().await)
    }

    async fn is_drained(&mut self) -> Result<bool> {
        either!(self, input => input.is_drained().await)
    }
}

/// What the handler does after it has written its effect.
#[derive(Clone, Copy)]
pub(super) enum Act {
    Succeed,
    Fail,
    Panic,
    Hang,
    /// Runs a statement, and returns its error.
    Run(&'static str),
    /// Runs a statement, ignores its error, and writes its effect again.
    Swallow(&'static str),
}

type Rule = Box<dyn FnMut(&str) -> Act + Send>;

/// The rule for each id, and the ids that the handler was called with.
#[derive(Clone)]
struct Script(Arc<Mutex<(Rule, Vec<String>)>>);

macro_rules! handle_on {
    ($($database:ty),*) => {$(
        impl Handler<$database> for Script {
            async fn handle(&self, tx: &mut Transaction<'_, $database>, message: &Message) -> Result<(), HandlerError> {
                let effect = || sqlx::query("INSERT INTO effects (id) VALUES ($1)").bind(&message.id);
                effect().execute(&mut **tx).await?;
                let act = {
                    let (rule, calls) = &mut *self.0.lock().unwrap();
                    calls.push(message.id.clone());
                    rule(&message.id)
                };
                match act {
                    Act::Succeed => {}
                    Act::Fail => return Err("no\0 stock\nat postgres://app:hunter2@db".into()),
                    Act::Panic => panic!("on purpose"),
                    Act::Hang => pending().await,
                    Act::Run(sql) => _ = sqlx::query(sql).execute(&mut **tx).await?,
                    Act::Swallow(sql) => {
                        assert!(sqlx::query(sql).execute(&mut **tx).await.is_err());
                        let _ = effect().execute(&mut **tx).await;
                    }
                }
                Ok(())
            }
        }
    )*};
}
handle_on!(Postgres, Sqlite);

/// A service with a table of effects, and a broker.
pub(super) struct Service {
    pub(super) site: Site,
    pub(super) bus: Bus,
    pub(super) inbox: Inbox,
    pub(super) settings: Settings,
    script: Script,
}

impl Service {
    pub(super) async fn new(site: Site, bus: Bus) -> Service {
        let number = if site.is_sqlite() { "INTEGER" } else { "serial" };
        site.sql(&format!("CREATE TABLE effects (n {number} PRIMARY KEY, id text NOT NULL)")).await;
        let settings = Settings {
            max_attempts: 3,
            base_delay: Duration::from_millis(10),
            timeout: Duration::from_secs(60),
            ..Settings::default()
        };
        let script = Script(Arc::new(Mutex::new((Box::new(|_| Act::Succeed), Vec::new()))));
        Service { inbox: Inbox::new(&site.database), site, bus, settings, script }
    }

    pub(super) fn act(&self, rule: impl FnMut(&str) -> Act + Send + 'static) {
        self.script.0.lock().unwrap().0 = Box::new(rule);
    }

    /// Does `act` for this id, and succeeds for every other.
    pub(super) fn act_on(&self, id: &'static str, act: Act) {
        self.act(move |other| if other == id { act } else { Act::Succeed });
    }

    pub(super) fn calls(&self, id: &str) -> usize {
        self.script.0.lock().unwrap().1.iter().filter(|call| *call == id).count()
    }

    pub(super) fn consumer<I: Input>(&self, name: &str, input: I) -> Consumer<I> {
        let (url, script) = (&self.site.url, self.script.clone());
        let consumer = if self.site.is_sqlite() {
            self.inbox.consumer(name, input, &sqlx::SqlitePool::connect_lazy(url).unwrap(), script)
        } else {
            self.inbox.consumer(name, input, &sqlx::PgPool::connect_lazy(url).unwrap(), script)
        };
        consumer.settings(self.settings.clone())
    }

    /// Starts an instance of the consumer `warehouse`.
    pub(super) fn start(&self) -> Instance {
        Instance::of(self.consumer("warehouse", self.bus.input("warehouse")))
    }

    /// Runs a consumer until it is idle.
    pub(super) async fn drain(&self, name: &str) {
        let mut consumer = self.consumer(name, self.bus.input(name));
        eventually("the consumer is idle", async || {
            consumer.run_until_idle(pending()).await.unwrap();
            true
        })
        .await;
    }

    /// The ids that start so, in the order in which they were applied.
    pub(super) async fn effects(&self, start: &str) -> Vec<String> {
        let (mut app, sql): (App, _) = (self.site.app().await, "SELECT id FROM effects ORDER BY n");
        let mut ids: Vec<String> = with_connection!(&mut app, connection => {
            sqlx::query_scalar(sql).fetch_all(connection).await.unwrap()
        });
        ids.retain(|id| id.starts_with(start));
        ids
    }

    pub(super) async fn until_effects(&self, count: usize) {
        eventually("the events are applied", async || self.effects("").await.len() >= count).await;
    }

    pub(super) async fn status(&self) -> Status {
        let mut all = self.inbox.status().await.unwrap().into_iter();
        all.find(|status| status.name == "warehouse").unwrap_or_default()
    }

    pub(super) async fn list(&self) -> Vec<Entry> {
        self.inbox.list(&Filter::default(), &Paging::default()).await.unwrap().items
    }
}

/// A consumer in a task of its own.
pub(super) struct Instance(oneshot::Sender<()>, JoinHandle<Result<()>>);

impl Instance {
    pub(super) fn of(mut consumer: Consumer<impl Input>) -> Instance {
        let (stop, stopped) = oneshot::channel();
        Instance(stop, tokio::spawn(async move { consumer.run(async { _ = stopped.await }).await }))
    }

    pub(super) async fn stop(self) {
        let Instance(stop, task) = self;
        drop(stop);
        task.await.unwrap().unwrap();
    }

    /// Ends it with no chance to commit, acknowledge or hand over.
    pub(super) async fn kill(self) {
        self.1.abort();
        assert!(self.1.await.unwrap_err().is_cancelled());
    }
}

/// Runs a test on both brokers at once, each with a database like `site`.
pub(super) async fn on_both_brokers(site: Site, test: impl AsyncFn(Service)) {
    let other = if site.is_sqlite() { Site::sqlite().await } else { Site::postgres().await };
    let (nats, redis) = tokio::join!(Bus::nats(), Bus::redis());
    let (nats, redis) = (Service::new(site, nats).await, Service::new(other, redis).await);
    tokio::join!(test(nats), test(redis));
}

/// A message that is not an event, because it has no type.
pub(super) fn garbage(body: &'static str) -> Event {
    let event = Event::new("").id("garbage").bytes("text/plain", body);
    ["a", "b", "c", "d"].into_iter().fold(event, |event, name| event.header(name, name))
}

/// An input whose acknowledgements fail until it has given out this many batches.
pub(super) struct Forgetful(pub(super) Feed, pub(super) usize);

impl Input for Forgetful {
    async fn receive(&mut self) -> Result<Vec<Received>> {
        self.0.receive().await
    }

    async fn acknowledge(&mut self) -> Result<()> {
        self.1 = self.1.saturating_sub(1);
        match self.1 {
            0 => self.0.acknowledge().await,
            _ => Err(counterfoil::Error::new(counterfoil::ErrorKind::Transport, "lost")),
        }
    }

    async fn rewind(&mut self) -> Result<()> {
        self.0.rewind().await
    }

    async fn is_drained(&mut self) -> Result<bool> {
        self.0.is_drained().await
    }
}
