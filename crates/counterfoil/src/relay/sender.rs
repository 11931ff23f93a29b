//! A destination behind a deadline and a guard against panics.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::doctor::Finding;
use crate::transport::{Delivery, Destination, Outcome, Traffic};

/// An outcome for each event, or how the destination broke.
pub(super) type Answer = Result<Vec<Outcome>, String>;

/// An event as the scheduler holds it: boxed, because the scheduler moves it many times.
pub(super) struct Cargo(Option<Box<Delivery>>);

impl Cargo {
    pub(super) fn new(delivery: Delivery) -> Cargo {
        Cargo(Some(Box::new(delivery)))
    }
}

/// Sends a batch. If all of it is delivered its events are freed here, off the scheduler's task.
pub(super) async fn send(sender: &dyn Sender, cargo: &mut [Cargo], timeout: Duration) -> Answer {
    let mut batch = Vec::with_capacity(cargo.len());
    batch.extend(cargo.iter_mut().filter_map(|cargo| cargo.0.take()).map(|delivery| *delivery));
    let answer = sender.send(&batch, timeout).await;
    let is_delivered = |outcome: &Outcome| matches!(outcome, Outcome::Delivered);
    if !answer.as_ref().is_ok_and(|outcomes| outcomes.iter().all(is_delivered)) {
        cargo.iter_mut().zip(batch).for_each(|(cargo, delivery)| *cargo = Cargo::new(delivery));
    }
    answer
}

/// [`Destination`] in a form that can be boxed.
pub(super) trait Sender: Send + Sync {
    fn send<'a>(&'a self, batch: &'a [Delivery], timeout: Duration) -> BoxFuture<'a, Answer>;
    fn examine<'a>(&'a self, traffic: &'a Traffic) -> BoxFuture<'a, Vec<Finding>>;
}

impl<D: Destination> Sender for D {
    fn examine<'a>(&'a self, traffic: &'a Traffic) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(Destination::examine(self, traffic))
    }

    fn send<'a>(&'a self, batch: &'a [Delivery], timeout: Duration) -> BoxFuture<'a, Answer> {
        // The call is inside the block, because it can panic before it returns a future, or as that is dropped.
        let send =
            async move { tokio::time::timeout(timeout, Destination::send(self, batch)).await };
        Box::pin(async move {
            match AssertUnwindSafe(send).catch_unwind().await {
                Ok(Ok(outcomes)) if outcomes.len() == batch.len() => Ok(outcomes),
                Ok(Ok(outcomes)) => Err(format!(
                    "the destination gave {} answers for {} events",
                    outcomes.len(),
                    batch.len()
                )),
                // A panic's message may hold anything, and has already been printed.
                Err(_) => Err("the destination panicked".to_owned()),
                Ok(Err(_)) => {
                    Ok(vec![
                        Outcome::unavailable(format_args!("no answer within {timeout:?}"));
                        batch.len()
                    ])
                }
            }
        })
    }
}
