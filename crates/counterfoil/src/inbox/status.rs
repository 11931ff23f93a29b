//! Each consumer's counts and health.

use serde::Serialize;

use super::list::OPEN;
use super::{Inbox, TRAIL};
use crate::Result;
use crate::store::{ConsumerRow, Part, Session};

/// How a [`Consumer`](super::Consumer) is doing.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ConsumerStatus))]
#[non_exhaustive]
pub struct Status {
    /// Its name.
    pub name: String,
    /// Why it is not healthy, if it is not.
    pub problems: Vec<String>,
    /// The instance that reads. On SQLite, the one that read last and has not handed over.
    pub owner: Option<String>,
    /// Why a running instance cannot read.
    pub input_error: Option<String>,
    /// The messages that came again and changed nothing, ever.
    pub duplicates: u64,
    /// The attempts that failed and the messages that were not events, ever.
    pub failures: u64,
    /// The events in the inbox whose turn has come.
    pub pending: u64,
    /// The events that will be tried again.
    pub retryable_failure: u64,
    /// The events that wait behind another of their entity.
    pub held: u64,
    /// The messages that are not events, or cannot be claimed.
    pub failed: u64,
    /// The events that have used up their attempts.
    pub dead_lettered: u64,
}

impl Inbox {
    /// Every consumer that has run here. The trail has [its own status](crate::trail::Trail::status).
    pub async fn status(&self) -> Result<Vec<Status>> {
        let mut session = self.database.snapshot().await?;
        let mut all = Vec::new();
        for mut row in session.consumers().await? {
            row.owner.take_if(|_| row.lease_left_us <= 0 && !self.database.has_one_writer());
            if row.name != TRAIL {
                all.push(Status::read(&mut session, row).await?);
            }
        }
        for (name, error) in session.troubles(Part::Consumer).await? {
            // One that could never connect has nothing else here.
            let index =
                all.binary_search_by(|status| status.name.cmp(&name)).unwrap_or_else(|index| {
                    all.insert(index, Status { name, ..Status::default() });
                    index
                });
            all[index].problems.push(format!("it cannot read: {error}"));
            all[index].input_error = Some(error);
        }
        session.commit().await.map(|()| all)
    }
}

impl Status {
    pub(crate) async fn of_trail(session: &mut Session) -> Result<Status> {
        match session.consumer(TRAIL).await? {
            Some(row) => Status::read(session, row).await,
            None => Ok(Status::default()),
        }
    }

    async fn read(session: &mut Session, row: ConsumerRow) -> Result<Status> {
        let mut counts = [0; OPEN.len()];
        for (count, state) in counts.iter_mut().zip(OPEN) {
            *count = session.count_in_inbox(&row.name, state).await?;
        }
        let [pending, retryable_failure, held, failed, dead_lettered] = counts;
        let problem = (failed + dead_lettered > 0).then(|| {
            format!(
                "{} messages need an operator; see `counterfoil inbox list --consumer {}`",
                failed + dead_lettered,
                row.name
            )
        });
        Ok(Status {
            name: row.name,
            problems: problem.into_iter().collect(),
            owner: row.owner,
            input_error: None,
            duplicates: row.duplicates.unsigned_abs(),
            failures: row.failures.unsigned_abs(),
            pending,
            retryable_failure,
            held,
            failed,
            dead_lettered,
        })
    }
}
