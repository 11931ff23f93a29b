//! The trail, as one caller may read it.

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use counterfoil::trail::{
    Arrivals, Checkpoint, Conflict, ConsistencyProof, Export, InclusionProof, Query, Record, Trail,
    Trust, VerifierKey,
};
use counterfoil::{Page, Paging};
use futures_util::{StreamExt, stream};
use serde::Deserialize;

use super::{Access, Result};
use crate::http::turns::Turn;
use crate::http::{Problem, Shared};
use crate::operations::verify::{self, Report};
use crate::operations::{holes, records, signing};

/// The form of an export.
#[derive(Clone, Copy, Default, Deserialize, PartialEq, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    /// JSON Lines.
    #[default]
    Jsonl,
    /// JSON Lines with a checkpoint on the first line, and a proof with each record.
    Bundle,
    /// CSV that is safe to open in a spreadsheet.
    Csv,
}

impl Access {
    pub(crate) async fn search(&self, query: Query, paging: &Paging) -> Result<Page<Record>> {
        let query = self.scoped(query)?;
        let turns = &self.shared.turns;
        let line = if query.id.is_some() { &turns.quick } else { &turns.slow };
        let (trail, paging) = (self.trail()?, paging.clone());
        self.read(line, async move { trail.search(&query, &paging).await }).await
    }

    /// Another tenant's record is one that does not exist.
    pub(crate) async fn record(&self, index: u64) -> Result<Record> {
        self.reads()?;
        let trail = self.trail()?;
        match self.read(&self.shared.turns.quick, async move { trail.record(index).await }).await {
            Ok(record) if self.sees(&record.event) => Ok(record),
            Err(problem) if problem.status != StatusCode::NOT_FOUND => Err(problem),
            _ => Err(Problem::not_found(format_args!("the trail has no record {index}"))),
        }
    }

    /// The index of the one record with this id.
    pub(crate) async fn find(&self, id: String, source: Option<String>) -> Result<u64> {
        let query = self.scoped(Query { id: Some(id), source, ..Query::default() })?;
        let trail = self.trail()?;
        self.read(&self.shared.turns.quick, async move { records::find(&trail, query).await }).await
    }

    /// A download of what matches, in trail order. If it fails halfway, the connection is broken off.
    pub(crate) async fn export(&self, query: Query, format: Format) -> Result<Response> {
        let (query, trail) = (self.scoped(query)?, self.trail()?);
        let checkpoint =
            if format == Format::Bundle { Some(self.checkpoint().await?) } else { None };
        let export = async move {
            match checkpoint {
                Some(checkpoint) => trail.bundle(&query, &checkpoint).await,
                None => trail.export(&query).await,
            }
        };
        let export = self.read(&self.shared.turns.quick, export).await?;
        let mut start = match format {
            Format::Csv => records::csv(&[], true)?,
            _ => export.header().map(|header| header + "\n").unwrap_or_default().into(),
        };
        // What fails at once still gets an answer in words.
        let turn = self.shared.turns.slow.turn().await?;
        let (first, export) =
            self.next_part(turn, export, format).await.map_err(|error| self.told(error))?;
        start.extend(first.unwrap_or_default());
        let rest = stream::try_unfold((self.clone(), export), move |(access, export)| async move {
            // A download that has begun is not broken off because others are reading.
            let turn = access.shared.turns.slow.turn_however_late().await;
            let (part, export) =
                access.next_part(turn, export, format).await.inspect_err(|error| {
                    tracing::warn!(error = crate::describe(error), "an export was broken off");
                })?;
            anyhow::Ok(part.map(|part| (Bytes::from(part), (access, export))))
        });
        let (media_type, file) = match format {
            Format::Csv => ("text/csv; charset=utf-8", "attachment; filename=\"trail.csv\""),
            _ => ("application/jsonl", "attachment; filename=\"trail.jsonl\""),
        };
        let body = Body::from_stream(stream::iter([Ok(start.into())]).chain(rest));
        Ok(([(CONTENT_TYPE, media_type), (CONTENT_DISPOSITION, file)], body).into_response())
    }

    async fn next_part(
        &self,
        turn: Turn,
        mut export: Export,
        format: Format,
    ) -> anyhow::Result<(Option<Vec<u8>>, Export)> {
        let step = async move { export.next().await.map(|page| (page, export)) };
        let (page, export) = turn.run(Box::pin(step)).await??;
        let Some(mut page) = page else { return Ok((None, export)) };
        // A bundle brings along the erasure of a record that lost its tenant meanwhile.
        page.retain(|record| self.sees(&record.event));
        if format == Format::Csv { records::csv(&page, false) } else { records::json_lines(&page) }
            .map(|part| (Some(part), export))
    }

    /// A checkpoint of the whole trail.
    pub(crate) async fn checkpoint(&self) -> Result<Checkpoint> {
        self.reads()?;
        let (trail, config) = (self.trail()?, self.shared.config.clone());
        let current = async move { signing::current(&config, &trail, None).await };
        self.read(&self.shared.turns.signing, current).await
    }

    /// The keys that verify checkpoints, newest first.
    pub(crate) async fn keys(&self) -> Result<Vec<VerifierKey>> {
        self.reads()?;
        let (trail, config) = (self.trail()?, self.shared.config.clone());
        let keys = async move { config.keeping.signer(&trail).verifier_keys().await };
        self.read(&self.shared.turns.quick, keys).await
    }

    pub(crate) async fn prove(&self, index: u64) -> Result<InclusionProof> {
        self.record(index).await?;
        let (trail, checkpoint) = (self.trail()?, self.checkpoint().await?);
        self.read(&self.shared.turns.quick, async move { trail.prove(index, &checkpoint).await })
            .await
    }

    /// Proves that the trail has only grown since `old`.
    pub(crate) async fn prove_consistency(&self, old: &Checkpoint) -> Result<ConsistencyProof> {
        let (trail, old, new) = (self.trail()?, old.clone(), self.checkpoint().await?);
        let prove = async move { trail.prove_consistency(&old, &new).await };
        self.read(&self.shared.turns.quick, prove).await
    }

    pub(crate) async fn holes(&self) -> Result<Vec<Arrivals>> {
        self.reads_all()?;
        let (trail, shared) = (self.trail()?, self.shared.clone());
        let list = async move {
            holes::list(&shared.config, shared.databases.outbox.as_ref(), &trail).await
        };
        self.read(&self.shared.turns.quick, list).await
    }

    pub(crate) async fn conflicts(&self) -> Result<Vec<Conflict>> {
        self.reads_all()?;
        let trail = self.trail()?;
        self.read(&self.shared.turns.quick, async move { trail.conflicts().await }).await
    }

    /// Hashes the whole trail again, one caller at a time. `progress` is told how many records are done, and of how many.
    pub(crate) async fn verify(&self, progress: impl Fn(u64, u64) + Send + Sync) -> Result<Report> {
        let Shared { config, databases, verifying, .. } = self.reads_all()?;
        let (trail, _alone) = (self.trail()?, verifying.lock().await);
        Ok(verify::live(config, databases.outbox.as_ref(), &trail, Trust::default(), progress)
            .await?)
    }

    fn scoped(&self, query: Query) -> Result<Query> {
        Ok(Query { tenant: self.tenant(query.tenant)?, ..query })
    }

    pub(super) fn trail(&self) -> Result<Trail> {
        let trail = self.shared.databases.trail.as_ref().map(Trail::new);
        trail.ok_or_else(no_trail)
    }
}

pub(super) fn no_trail() -> Problem {
    Problem::not_found("this process has no trail; add `[trail]` to its config")
}
