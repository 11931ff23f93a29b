//! One destination's task: it stands by until this instance has the lease, then serves a shift.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::lease::Beat;
use super::ledger::Ledger;
use super::sealer::View;
use super::sender::Sender;
use super::shift::Shift;
use crate::Result;
use crate::trouble::Trouble;

pub(super) struct Worker {
    pub(super) ledger: Arc<Ledger>,
    pub(super) sender: Arc<dyn Sender>,
    pub(super) owner: String,
    pub(super) view: watch::Receiver<View>,
    pub(super) beats: watch::Receiver<Option<Beat>>,
    pub(super) stop: CancellationToken,
}

impl Worker {
    pub(super) async fn run(mut self) -> Result<()> {
        let mut trouble = Trouble::new(
            &self.ledger.database,
            format!("serve the destination {}", self.ledger.plan.name),
        );
        let stop = self.stop.clone();
        while !stop.is_cancelled() {
            let Some(shift) = stop.run_until_cancelled(self.stand_by()).await else {
                break;
            };
            let served = match shift {
                Ok(shift) => shift.serve(&mut self, &mut trouble).await,
                Err(error) => Err(error),
            };
            if let Err(error) = served {
                stop.run_until_cancelled(tokio::time::sleep(trouble.failed(error)?)).await;
            }
        }
        Ok(())
    }

    async fn stand_by(&mut self) -> Result<Shift> {
        let _ = self.view.wait_for(|view| view.history > 0).await;
        let _ = self.beats.wait_for(Option::is_some).await;
        loop {
            let history = self.view.borrow().history;
            let is_own = {
                let beat = self.beats.borrow_and_update();
                let lease = beat.as_ref().and_then(|beat| beat.lease(&self.ledger.plan.name));
                lease.map(|lease| lease.owner.as_ref() == Some(&self.owner))
            };
            match is_own {
                Some(true) => {
                    if let Some(loaded) = self.ledger.load(&self.owner).await? {
                        return Ok(Shift::new(self, loaded, history));
                    }
                }
                Some(false) => {}
                // It was forgotten, or the database was put back to before it.
                None => self.ledger.register().await?,
            }
            if self.beats.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}
