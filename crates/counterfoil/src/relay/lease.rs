//! The heartbeat, which takes and renews this instance's leases.
//!
//! A lease only decides who tries. What keeps two owners from harming each other is the fence.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::{Mutex, watch};

use super::ledger::Ledger;
use crate::store::LeaseRow;
use crate::trouble::Trouble;
use crate::{Database, Result};

const TERM: Duration = Duration::from_secs(3);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const STANDBY_EVERY: Duration = Duration::from_millis(200);
/// Short, so that a silent connection is replaced before the lease runs out.
const DEADLINE: Duration = Duration::from_millis(1500);

/// The destinations as they were no earlier than `asked_at`.
pub(super) struct Beat {
    pub(super) asked_at: Instant,
    pub(super) leases: Vec<LeaseRow>,
}

impl Beat {
    pub(super) fn lease(&self, name: &str) -> Option<&LeaseRow> {
        self.leases.iter().find(|lease| lease.name == name)
    }
}

/// A name for this run of this process, which tells an operator where to look.
pub(crate) fn new_owner() -> String {
    format!(
        "{}:{}:{:08x}",
        gethostname::gethostname().to_string_lossy(),
        std::process::id(),
        fastrand::u32(..)
    )
}

/// It holds `beating` during each beat, so that a stop can wait for the end of one.
pub(super) async fn run(
    database: Database,
    owner: String,
    ledgers: Vec<Arc<Ledger>>,
    beats: watch::Sender<Option<Beat>>,
    beating: Arc<Mutex<()>>,
) -> Result<()> {
    let mut trouble = Trouble::new(&database, "renew leases");
    loop {
        let beat = {
            let _beating = beating.lock().await;
            beat(&database, &owner, &ledgers).await
        };
        let Some(beat) = trouble.absorb(beat).await? else { continue };
        let owns_all = beat.leases.iter().all(|lease| lease.owner.as_ref() == Some(&owner));
        beats.send_replace(Some(beat));
        tokio::time::sleep(if owns_all { RENEW_EVERY } else { STANDBY_EVERY }).await;
    }
}

async fn beat(database: &Database, owner: &str, ledgers: &[Arc<Ledger>]) -> Result<Beat> {
    let mut session = database.session().await?.within(DEADLINE);
    let asked_at = Instant::now();
    let names: Vec<_> = ledgers.iter().map(|ledger| &*ledger.plan.name).collect();
    let sent_at = Timestamp::now();
    let mut leases = session.leases(&names).await?;
    let asked = sent_at..Timestamp::now();
    let mut wanted = Vec::new();
    for (ledger, name) in ledgers.iter().zip(names) {
        let Some(lease) = leases.iter().find(|lease| lease.name == name) else { continue };
        ledger.recorder.set_clock(lease.now_us, &asked);
        let is_own = lease.owner.as_deref() == Some(owner);
        let spare = if is_own { TERM - RENEW_EVERY * 9 / 10 } else { Duration::ZERO };
        // Where an idle relay must not write, a lease runs out until there is work again.
        let may_lapse = database.has_one_writer() && lease.owner.is_some();
        if lease.lease_left_us <= spare.as_micros() as i64
            && (!may_lapse || (!lease.paused && ledger.has_work(&mut session).await?))
        {
            wanted.push(name);
        }
    }
    if !wanted.is_empty() {
        let taken = session.take_leases(&wanted, owner, TERM).await?;
        for lease in leases.iter_mut().filter(|lease| taken.contains(&lease.name)) {
            lease.owner = Some(owner.to_owned());
        }
    }
    Ok(Beat { asked_at, leases })
}
