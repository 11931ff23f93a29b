//! The relay's one poll: it seals what has committed, and tells the workers how far each topic goes.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::store::{Batch, Heads};
use crate::trouble::Trouble;
use crate::{Database, Result};

/// The timer rounds each pause up to the next of these.
const TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct View {
    /// Changes when the database turns out to have lost commits. All that was read before is then void.
    pub(super) history: u64,
    pub(super) heads: Heads,
    pub(super) newest: Option<Batch>,
}

pub(super) async fn run(
    database: Database,
    longest_pause: Duration,
    view: watch::Sender<View>,
) -> Result<()> {
    let mut trouble = Trouble::new(&database, "look for new events");
    let mut last_work = Instant::now();
    loop {
        let started = Instant::now();
        let Some(found_work) = trouble.absorb(poll(&database, &view).await).await? else {
            continue;
        };
        if found_work {
            last_work = Instant::now();
        }
        let mut pause = (last_work.elapsed() / 8).max(TICK).min(longest_pause.saturating_sub(TICK));
        if database.has_one_writer() {
            // The application's writers get the file for at least half of the time.
            pause = pause.max(started.elapsed().min(longest_pause));
        }
        let _ = tokio::time::timeout(pause, database.nudged()).await;
    }
}

async fn poll(database: &Database, view: &watch::Sender<View>) -> Result<bool> {
    let known = view.borrow().heads.stamp;
    let mut session = database.session().await?;
    let sealed = session.seal(known).await?;
    match sealed.grown {
        Some(grown) if grown.stamp == known => return Ok(sealed.more),
        Some(grown) => view.send_modify(|view| {
            view.heads.stamp = grown.stamp;
            view.heads.topics.extend(grown.topics);
            view.newest = sealed.newest;
        }),
        None => {
            let heads = session.heads().await?;
            view.send_modify(|view| {
                *view = View { history: view.history + 1, heads, newest: None }
            });
        }
    }
    Ok(true)
}
