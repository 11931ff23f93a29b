//! The errors that running parts leave for `status` in another process to find.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Session;
use super::sql::sql;
use crate::Result;

/// An error that is not renewed for this long is of a process that has gone, or of a part that it no longer has.
const LIFETIME: Duration = Duration::from_secs(60);

/// What can be in trouble, beside a destination.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Confirm,
    Consumer,
    Input,
    Signer,
}

impl Part {
    fn as_str(self) -> &'static str {
        match self {
            Part::Confirm => "confirm",
            Part::Consumer => "consumer",
            Part::Input => "input",
            Part::Signer => "signer",
        }
    }
}

impl Session {
    /// The errors of the parts of one kind that are failing now, by name.
    pub(crate) async fn troubles(&mut self, part: Part) -> Result<BTreeMap<String, String>> {
        let rows = self.all::<(String, String)>(sql!(
            "SELECT name, error FROM counterfoil.troubles WHERE part = ? AND seen_us > counterfoil.now() - ?",
            part.as_str(),
            LIFETIME,
        ));
        Ok(rows.await?.into_iter().collect())
    }

    /// Stores a part's error, or takes it back. It writes nothing if there is none to take back.
    pub(crate) async fn set_trouble(
        &mut self,
        part: Part,
        name: &str,
        error: Option<&str>,
    ) -> Result<()> {
        let statement = match error {
            Some(error) => sql!(
                "INSERT INTO counterfoil.troubles VALUES (?, ?, ?, counterfoil.now())
                 ON CONFLICT (part, name) DO UPDATE SET error = excluded.error, seen_us = excluded.seen_us",
                part.as_str(),
                name,
                error,
            ),
            None if !self.troubles(part).await?.contains_key(name) => return Ok(()),
            None => sql!(
                "DELETE FROM counterfoil.troubles WHERE part = ? AND name = ?",
                part.as_str(),
                name
            ),
        };
        self.begin().await?;
        self.execute(statement).await?;
        self.commit().await
    }
}
