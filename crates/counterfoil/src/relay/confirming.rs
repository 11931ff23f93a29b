//! The task that has a destination's deliveries confirmed, while any are not.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::lease::Beat;
use crate::outbox::{Ask, Confirmer};
use crate::store::Part;
use crate::transport::Confirmation;
use crate::trouble::Trouble;
use crate::{Database, Result};

const PAUSE: Duration = Duration::from_millis(500);

/// The trail that confirms a destination's deliveries. See [`Settings::confirm`](super::Settings::confirm).
#[derive(Clone)]
pub struct Confirm(pub(super) Ask);

impl Confirm {
    /// Confirms by asking this trail.
    pub fn with(trail: impl Confirmation) -> Confirm {
        let trail = Arc::new(trail);
        Confirm(Arc::new(move |question| {
            let trail = trail.clone();
            Box::pin(async move { trail.confirm(&question).await })
        }))
    }
}

impl fmt::Debug for Confirm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Confirm")
    }
}

pub(super) async fn run(
    database: Database,
    mut confirmer: Confirmer,
    name: String,
    owner: String,
    mut beats: watch::Receiver<Option<Beat>>,
) -> Result<()> {
    let mut trouble = Trouble::new(&database, format!("confirm the deliveries to {name}"))
        .shown_as(Part::Confirm, &name);
    let is_turn = |beat: &Option<Beat>| {
        let lease = beat.as_ref().and_then(|beat| beat.lease(&name));
        // On SQLite an idle owner's lease runs out, and so does a dead one's.
        lease.is_some_and(|lease| {
            lease.unconfirmed
                && !lease.paused
                && (lease.owner.as_ref() == Some(&owner) || lease.lease_left_us <= 0)
        })
    };
    while beats.wait_for(is_turn).await.is_ok() {
        if trouble.absorb(confirmer.round().await).await? != Some(true) {
            tokio::time::sleep(PAUSE).await;
        }
    }
    Ok(())
}
