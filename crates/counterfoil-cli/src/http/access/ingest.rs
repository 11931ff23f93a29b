//! What a relay elsewhere may send to the trail, and ask of it.

use axum::http::StatusCode;
use counterfoil::trail::Trail;
use counterfoil::transport::{Answer, Confirmation, Question, Received};

use super::{Access, Result};
use crate::http::Problem;

impl Access {
    /// Stores a request's events unless one is refused, and returns once they are committed.
    pub(in crate::http) async fn ingest(&self, received: Vec<Received>) -> Result<usize> {
        self.ingests()?;
        let count = received.len();
        let mut events = Vec::with_capacity(count);
        for (index, received) in received.into_iter().enumerate() {
            // A relay takes 422 as a rejection of the event, and 403 as an outage until the token is put right.
            let refuse = |reason: &str| {
                let place =
                    if count > 1 { format!("event {index} of the batch: ") } else { String::new() };
                Problem::new(StatusCode::UNPROCESSABLE_ENTITY, place + reason)
            };
            let event = received.map_err(|unreadable| refuse(&unreadable.reason))?;
            self.speaks_for(&event.source)?;
            if Trail::is_own(&event) {
                return Err(refuse("its source, topic or type is one of the trail's own records"));
            }
            events.push(event);
        }
        let intake = self.shared.intake.as_ref().ok_or_else(super::records::no_trail)?;
        intake.store(events).await.map(|()| count)
    }

    pub(in crate::http) async fn confirm(&self, question: Question) -> Result<Answer> {
        self.speaks_for(&question.source)?;
        let trail = self.trail()?;
        self.read(&self.shared.turns.quick, async move { trail.confirm(&question).await }).await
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
