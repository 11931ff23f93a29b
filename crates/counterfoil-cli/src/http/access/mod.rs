//! The one way from a request to the data. Each method checks the caller's role and keeps to its tenant.

mod deliveries;
mod ingest;
mod records;
mod standing;

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use counterfoil::outbox::Request;
pub(crate) use records::Format;
pub(crate) use standing::Standing;

use super::turns::Line;
use super::{Caller, Problem, Role, Shared};
use crate::operations::status::Status;

type Result<T> = std::result::Result<T, Problem>;

/// What one caller may see and do. As an extractor, it is that of the request's bearer token.
#[derive(Clone)]
pub(crate) struct Access {
    shared: Arc<Shared>,
    caller: Caller,
}

/// What goes on record with a change, beside the caller's name.
#[derive(Clone, Default)]
pub(crate) struct Intent {
    pub(crate) reason: Option<String>,
    /// Only count what would change.
    pub(crate) dry_run: bool,
}

impl FromRequestParts<Arc<Shared>> for Access {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Access> {
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer = header.and_then(|header| header.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let caller = bearer.and_then(|(_, secret)| shared.tokens.caller(secret));
        caller.map(|caller| Access::new(shared, caller)).ok_or_else(|| {
            Problem::new(
                StatusCode::UNAUTHORIZED,
                "send a token from `[[http.tokens]]` as `Authorization: Bearer …`",
            )
        })
    }
}

impl Access {
    pub(crate) fn new(shared: &Arc<Shared>, caller: Caller) -> Access {
        Access { shared: shared.clone(), caller }
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    /// It may read, if only one tenant's events.
    pub(crate) fn reads(&self) -> Result<()> {
        self.has_role(&[Role::Read, Role::Operate], "\"read\" or \"operate\"")
    }

    /// It may read what is about all tenants together, and so gets everything.
    pub(crate) fn reads_all(&self) -> Result<&Shared> {
        self.reads()?;
        match self.caller.tenant {
            Some(_) => {
                Err(Problem::forbidden("this covers every tenant, and the token reads only one"))
            }
            None => Ok(&self.shared),
        }
    }

    pub(crate) fn operates(&self) -> Result<()> {
        self.has_role(&[Role::Operate], "\"operate\"")
    }

    pub(super) fn ingests(&self) -> Result<()> {
        self.has_role(&[Role::Ingest, Role::Operate], "\"ingest\"")
    }

    pub(crate) async fn status(&self) -> Result<Status> {
        self.reads_all()?.readings.status().await.map_err(|error| Problem::from(&*error))
    }

    /// Runs a read in its turn, and gives its error as this caller may read it.
    async fn read<T: Send + 'static, E: Into<Problem> + Send + 'static>(
        &self,
        line: &Line,
        read: impl Future<Output = std::result::Result<T, E>> + Send + 'static,
    ) -> Result<T> {
        line.run(Box::pin(read)).await?.map_err(|error| self.told(error))
    }

    fn has_role(&self, roles: &[Role], named: &str) -> Result<()> {
        match roles.contains(&self.caller.role) {
            true => Ok(()),
            false => {
                Err(Problem::forbidden(format_args!("this needs a token with the role {named}")))
            }
        }
    }

    /// The tenant to filter by, given the one that was asked for.
    fn tenant(&self, asked: Option<String>) -> Result<Option<String>> {
        self.reads()?;
        match (&self.caller.tenant, asked) {
            (Some(own), Some(asked)) if *own != asked => {
                Err(Problem::forbidden("the token reads only its own tenant"))
            }
            (own, asked) => Ok(own.clone().or(asked)),
        }
    }

    fn sees(&self, event: &counterfoil::Message) -> bool {
        self.caller.tenant.is_none() || self.caller.tenant == event.tenant
    }

    /// An error as this caller may read it. A failure's own words can name anybody's events.
    fn told(&self, error: impl Into<Problem>) -> Problem {
        let problem = error.into();
        let is_trusted = self.reads_all().is_ok();
        if is_trusted || matches!(problem.status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) {
            return problem;
        }
        Problem::new(
            problem.status,
            "this cannot be done now; an operator can see why with `counterfoil status`",
        )
    }

    /// Makes a change in the caller's name. It runs to its end even if the request is cut off.
    async fn change_with<
        T: Send + 'static,
        F: Future<Output = anyhow::Result<T>> + Send + 'static,
    >(
        &self,
        Intent { reason, dry_run }: Intent,
        change: impl FnOnce(Request<'static>) -> F,
    ) -> Result<T> {
        self.operates()?;
        let request = Request::by(&self.caller.name).reason(&reason.unwrap_or_default());
        let changing = tokio::spawn(change(request.dry_run(dry_run)));
        Ok(changing.await.map_err(anyhow::Error::from)??)
    }
}
