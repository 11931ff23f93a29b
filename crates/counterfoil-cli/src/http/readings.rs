//! The status and the readiness, read once for all who ask at the same time. However many ask, none waits for more than two readings.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use counterfoil::Setup;
use futures_util::future::OptionFuture;
use tokio::sync::{Notify, watch};

use crate::config::{Config, Databases};
use crate::operations::status::{self, Status};

type Outcome<T> = Result<T, Arc<anyhow::Error>>;

/// Each database is read by itself, so that one's outage does not hold up the other's figures.
pub(crate) struct Readings {
    config: Arc<Config>,
    pub(super) outbox: Option<Reader<Status>>,
    pub(super) trail: Option<Reader<Status>>,
    pub(super) readiness: Reader<()>,
}

/// Reads in a task of its own, so a caller that hangs up or runs out of time costs no connection.
pub(super) struct Reader<T> {
    wanted: Arc<Notify>,
    /// The last reading, and when it began.
    last: watch::Receiver<Option<(Instant, Outcome<T>)>>,
}

impl Readings {
    pub(super) fn start(config: &Arc<Config>, databases: &Databases) -> Readings {
        let outbox = databases.outbox.clone().map(|database| {
            Reader::start((config.clone(), database), |(config, database)| async move {
                status::of_outbox(&config, &database).await
            })
        });
        let trail = databases.trail.clone().map(|database| {
            Reader::start((config.clone(), database), |(config, database)| async move {
                status::of_trail(&config, &database).await
            })
        });
        let readiness = Reader::start(databases.clone(), |Databases { outbox, trail }| async {
            for database in [outbox, trail].into_iter().flatten() {
                database.check(&Setup::new()).await?;
            }
            Ok(())
        });
        Readings { config: config.clone(), outbox, trail, readiness }
    }

    /// It shows whatever was committed before the call.
    pub(crate) async fn status(&self) -> Outcome<Status> {
        let [outbox, trail] = [&self.outbox, &self.trail]
            .map(|reader| OptionFuture::from(reader.as_ref().map(Reader::fresh)));
        let (outbox, trail) = tokio::join!(outbox, trail);
        Status::whole(&self.config, outbox, trail)
    }
}

impl<T: Clone + Send + Sync + 'static> Reader<T> {
    /// Its task ends when it is dropped.
    fn start<S: Clone + Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        subject: S,
        read: fn(S) -> F,
    ) -> Reader<T> {
        let (wanted, (sender, last)) = (Arc::new(Notify::new()), watch::channel(None));
        let asked = wanted.clone();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    () = asked.notified() => {}
                    () = sender.closed() => break,
                }
                let began = Instant::now();
                let outcome = tokio::spawn(Box::pin(read(subject.clone()))).await;
                let outcome = outcome.unwrap_or_else(|panic| Err(panic.into()));
                sender.send_replace(Some((began, outcome.map_err(Arc::new))));
            }
        });
        Reader { wanted, last }
    }

    /// The first reading that begins after the call.
    async fn fresh(&self) -> Outcome<T> {
        let asked = Instant::now();
        self.first(|began| began >= asked).await
    }

    /// The first reading that ends after the call.
    pub(super) async fn soonest(&self) -> Outcome<T> {
        let known = self.last.borrow().as_ref().map(|(began, _)| *began);
        self.first(|began| Some(began) > known).await
    }

    async fn first(&self, will_do: impl Fn(Instant) -> bool) -> Outcome<T> {
        self.wanted.notify_one();
        let mut last = self.last.clone();
        let found = last.wait_for(|last| last.as_ref().is_some_and(|(began, _)| will_do(*began)));
        let found = found.await.ok().and_then(|found| found.clone());
        found.map_or_else(|| Err(anyhow!("the server is stopping").into()), |(_, outcome)| outcome)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures_util::future::join_all;
    use futures_util::poll;
    use tokio::sync::Semaphore;

    use super::*;

    #[tokio::test]
    async fn a_crowd_shares_one_reading_that_began_after_it_asked() {
        let state = Arc::new((AtomicU32::new(0), Semaphore::new(0)));
        let reader = Reader::start(state.clone(), |state| async move {
            let number = state.0.fetch_add(1, Ordering::SeqCst) + 1;
            state.1.acquire().await?.forget();
            Ok(number)
        });
        assert!(poll!(Box::pin(reader.fresh())).is_pending());
        while state.0.load(Ordering::SeqCst) == 0 {
            tokio::task::yield_now().await;
        }
        let mut crowd = Box::pin(join_all((0..20).map(|_| reader.fresh())));
        let mut hasty = Box::pin(reader.soonest());
        assert!(poll!(&mut crowd).is_pending() && poll!(&mut hasty).is_pending());
        state.1.add_permits(1);
        assert_eq!(hasty.await.unwrap(), 1);
        state.1.add_permits(20);
        assert!(crowd.await.into_iter().all(|number| number.unwrap() == 2));
    }
}
