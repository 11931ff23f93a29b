//! Keeps SQLite's capture triggers in step with their tables. They name each column, and the
//! usual way to change a table there is to rebuild it, which drops them.

use std::time::Duration;

use crate::capture::Capture;
use crate::trouble::Trouble;
use crate::{Database, Result};

const PAUSE: Duration = Duration::from_millis(250);

pub(super) async fn run(database: Database) -> Result<()> {
    let mut trouble = Trouble::new(&database, "renew the capture triggers");
    let (capture, mut seen) = (Capture::new(&database), None);
    loop {
        let round = async {
            let cookie = database.session().await?.schema_cookie().await?;
            if cookie != seen {
                capture.renew().await?;
            }
            Ok(cookie)
        };
        let round = round.await;
        if let Some(cookie) = trouble.absorb(round).await? {
            seen = cookie;
            tokio::time::sleep(PAUSE).await;
        }
    }
}
