//! Whether the trail is unaltered and complete: the last verification, the checkpoint, holes and conflicts.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use counterfoil::trail::{self, Arrivals, Checkpoint, Conflict};

use super::frame::Frame;
use super::trouble::{self, Trouble};
use super::verifier::Verifying;
use super::words::{Count, Hash, Seconds, Text};
use super::{Console, Result, render};
use crate::operations::holes::span;

#[derive(Template)]
#[template(path = "integrity.html")]
struct Integrity {
    frame: Frame,
    verdicts: Vec<Trouble>,
    verifying: Verifying,
    status: trail::Status,
    checkpoint: Option<Checkpoint>,
    arrivals: Vec<Arrivals>,
    conflicts: Vec<Conflict>,
}

pub(super) async fn page(
    State(console): State<Arc<Console>>,
    Extension(frame): Extension<Frame>,
) -> Result {
    let access = &frame.access;
    let (arrivals, conflicts) = (access.holes().await?, access.conflicts().await?);
    let (verifying, status) = (console.verifier.look(access).await, access.status().await?);
    let unaltered = verifying.found().map(|found| {
        if found.records == 0 {
            return Trouble::new("idle", "The trail had no records to verify", "");
        }
        let cause = format!(
            "{} hashed again, and each is as it was stored",
            found.records.counted("record")
        );
        Trouble::new("good", "The trail is unaltered", "").because([cause])
    });
    let verdicts = trouble::of_verification(&verifying)
        .or(unaltered)
        .into_iter()
        .chain(trouble::of_trail(&status, &verifying));
    render(&Integrity {
        verdicts: verdicts.collect(),
        // One that cannot be read is among the status's problems.
        checkpoint: access.stored_checkpoint().await.unwrap_or_default(),
        status: status.trail.unwrap_or_default(),
        frame,
        verifying,
        arrivals,
        conflicts,
    })
}

pub(super) async fn verify(
    State(console): State<Arc<Console>>,
    Extension(frame): Extension<Frame>,
) -> Result {
    frame.access.operates()?;
    console.verifier.hurry(&frame.access);
    Ok(Redirect::to("/integrity").into_response())
}
