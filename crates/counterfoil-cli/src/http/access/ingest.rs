//! What a relay elsewhere may ask of the trail.

use counterfoil::transport::{Answer, Confirmation, Question};

use super::{Access, Result};
use crate::http::Problem;

impl Access {
    pub(in crate::http) async fn confirm(&self, question: &Question) -> Result<Answer> {
        self.speaks_for(&question.source)?;
        self.trail()?.confirm(question).await.map_err(|error| self.told(error))
    }

    fn speaks_for(&self, source: &str) -> Result<()> {
        self.ingests()?;
        let sources = &self.caller.sources;
        match sources.is_empty() || sources.iter().any(|allowed| allowed == source) {
            true => Ok(()),
            false => Err(Problem::forbidden("this token does not speak for that source")),
        }
    }
}
