//! The trail: its search, an entity's timeline, a record's page, and the downloads.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use counterfoil::trail::{Query, Record};

use super::frame::Frame;
use super::params::{Pager, Params, mistake};
use super::trouble::{TAMPERED, Trouble};
use super::words::{Gist, Hash, Shown, Text};
use super::{Console, Result, render};
use crate::http::{Format, Standing};
use crate::operations::filters::RecordFilter;
use crate::operations::records;

#[derive(Template)]
#[template(path = "trail.html")]
struct Search {
    frame: Frame,
    params: Params,
    mistake: Option<String>,
    list: List,
}

#[derive(Template)]
#[template(path = "entity.html")]
struct Timeline {
    frame: Frame,
    entity: String,
    list: List,
}

/// A page of records, with the addresses of its other forms.
#[derive(Default)]
struct List {
    records: Vec<Record>,
    pager: Pager,
    is_newest_first: bool,
    reversed: String,
    csv: String,
}

#[derive(Template)]
#[template(path = "record.html")]
struct RecordPage {
    frame: Frame,
    record: Record,
    verdict: [Trouble; 1],
    is_sound: bool,
}

pub(super) async fn search(
    State(console): State<Arc<Console>>,
    Extension(frame): Extension<Frame>,
    params: Params,
) -> Result {
    let (list, mistake) = mistake(list(&console, &frame, "/trail", params.clone()).await)?;
    render(&Search { frame, params: params.with("after", "").with("order", ""), mistake, list })
}

pub(super) async fn entity(
    State(console): State<Arc<Console>>,
    Extension(frame): Extension<Frame>,
    params: Params,
) -> Result {
    let entity = params.clone().need("entity")?;
    let list = list(&console, &frame, "/trail/entity", params).await?;
    render(&Timeline { frame, entity, list })
}

async fn list(console: &Console, frame: &Frame, path: &str, mut params: Params) -> Result<List> {
    let paging = params.take_paging();
    let (filters, newest_first) = (params.with("order", ""), !params.has("order", "oldest"));
    let query = Query { newest_first, ..filters.filter::<RecordFilter>()?.into() };
    let page = frame.access.search(query, &paging).await?;
    if page.items.iter().any(|record| record.flaw().is_some()) {
        console.verifier.doubt(&frame.access);
    }
    Ok(List {
        pager: params.pager(path, &paging, page.next.as_deref()),
        records: page.items,
        is_newest_first: newest_first,
        reversed: params.with("order", if newest_first { "oldest" } else { "" }).url(path),
        csv: filters.url("/trail/csv"),
    })
}

pub(super) async fn record(
    State(console): State<Arc<Console>>,
    Extension(frame): Extension<Frame>,
    Path(index): Path<u64>,
) -> Result {
    let record = frame.access.record(index).await?;
    let standing = frame.access.standing(&record).await?;
    let is_sound = !matches!(standing, Standing::Altered(_) | Standing::Unproved(_));
    if !is_sound {
        console.verifier.doubt(&frame.access);
    }
    render(&RecordPage { verdict: [verdict(&record, &standing)], frame, record, is_sound })
}

/// A record's standing in words.
pub(super) fn verdict(Record { index, .. }: &Record, standing: &Standing) -> Trouble {
    let (tone, title, cause) = match standing {
        Standing::Altered(flaw) => ("bad", "This is not what was stored", format!("record {index} {flaw}")),
        Standing::Unproved(why) => ("bad", "The checkpoint does not vouch for it", why.clone()),
        Standing::Unsigned => (
            "busy",
            "Not under a checkpoint yet",
            "it matches its own hashes, checked just now; the next checkpoint will vouch for it".to_owned(),
        ),
        Standing::Proved { is_key_known: true } => (
            "good",
            "Covered by a signed checkpoint",
            "its hashes, its proof and the signature were checked just now".to_owned(),
        ),
        Standing::Proved { is_key_known: false } => (
            "good",
            "Covered by a checkpoint",
            "its hashes and its proof were checked just now, but not the signature: the key is not here".to_owned(),
        ),
    };
    Trouble::new(tone, title, if tone == "bad" { TAMPERED } else { "" }).because([cause])
}

pub(super) async fn csv(Extension(frame): Extension<Frame>, params: Params) -> Result {
    frame.access.export(params.filter::<RecordFilter>()?.into(), Format::Csv).await
}

pub(super) async fn json(Extension(frame): Extension<Frame>, Path(index): Path<u64>) -> Result {
    let line = records::json_lines(&[frame.access.record(index).await?])?;
    download(&format!("record-{index}.json"), "application/json", line)
}

pub(super) async fn proof(Extension(frame): Extension<Frame>, Path(index): Path<u64>) -> Result {
    download(&format!("record-{index}.proof"), TEXT, frame.access.prove(index).await?.to_string())
}

pub(super) async fn checkpoint(Extension(frame): Extension<Frame>) -> Result {
    let checkpoint = frame.access.checkpoint().await?;
    download(&format!("trail-{}.checkpoint", checkpoint.size()), TEXT, checkpoint.to_string())
}

const TEXT: &str = "text/plain; charset=utf-8";

fn download(name: &str, media_type: &str, body: impl IntoResponse) -> Result {
    let saved = format!("attachment; filename=\"{name}\"");
    Ok(([(CONTENT_TYPE, media_type), (CONTENT_DISPOSITION, &saved)], body).into_response())
}
