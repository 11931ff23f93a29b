//! Appending the events of many requests in one transaction, since it is the commit that takes the time.

use counterfoil::Message;
use counterfoil::trail::Trail;
use tokio::sync::{mpsc, oneshot};

use super::Problem;

/// A group takes no more requests once it has this many events, or this many bytes of data.
const GROUP_EVENTS: usize = 2000;
const GROUP_BYTES: usize = 8 << 20;
const MAX_WAITING: usize = 256;

/// A request's events, and the way to say that they are committed. Dropping it says that they may not be.
type Waiting = (Vec<Message>, oneshot::Sender<()>);

pub(super) struct Intake(mpsc::Sender<Waiting>);

impl Intake {
    /// Its task ends when it is dropped.
    pub(super) fn start(trail: Trail) -> Intake {
        let (sender, queue) = mpsc::channel(MAX_WAITING);
        tokio::spawn(append_groups(trail, queue));
        Intake(sender)
    }

    /// Every failure is a 503, which costs a relay's events no attempts.
    pub(super) async fn store(&self, events: Vec<Message>) -> Result<(), Problem> {
        let (committed, told) = oneshot::channel();
        _ = self.0.send((events, committed)).await;
        told.await.map_err(|_| {
            Problem::unavailable("the trail cannot store events now; send them again later")
        })
    }
}

/// A group is whatever came during the commit before it, so a lone request waits for nobody.
async fn append_groups(trail: Trail, mut queue: mpsc::Receiver<Waiting>) {
    let mut is_failing = false;
    while let Some(first) = queue.recv().await {
        let (mut group, mut senders, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (events, sender) in
            std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok()))
        {
            bytes +=
                events.iter().flat_map(|event| &event.data).map(|data| data.len()).sum::<usize>();
            group.extend(events.into_iter().map(Ok));
            senders.push(sender);
            if group.len() >= GROUP_EVENTS || bytes >= GROUP_BYTES {
                break;
            }
        }
        match trail.append(group).await {
            Ok(appended) => {
                senders.into_iter().for_each(|sender| _ = sender.send(()));
                if std::mem::take(&mut is_failing) {
                    tracing::info!("storing events from HTTP again");
                }
                let (conflicts, bad_messages) = (appended.conflicts, appended.unreadable);
                if conflicts + bad_messages > 0 {
                    tracing::warn!(
                        conflicts,
                        bad_messages,
                        "events from HTTP were kept apart from the trail"
                    );
                }
            }
            Err(error) if !std::mem::replace(&mut is_failing, true) => {
                tracing::warn!(%error, "cannot store events from HTTP; their senders will try again");
            }
            Err(_) => {}
        }
    }
}
