//! `counterfoil verify --receipt`: checks receipts against the records in the trail.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use counterfoil::capture::{self, ReceiptMessage, Verdict, Verification};
use counterfoil::text::{BYTE_ORDER_MARK, MAX_FILE_BYTES};
use counterfoil::trail::Trail;
use serde::Serialize;
use serde_json::{Value, json};

use super::unreadable;
use crate::config::{Config, wrong};
use crate::output::{self, count, printable};

#[derive(Serialize)]
struct Checked {
    batch: String,
    /// The records that the receipt counts.
    expected: u64,
    #[serde(flatten)]
    verification: Verification,
}

pub(super) async fn run(path: &Path, config: &Config, json: bool) -> Result<ExitCode> {
    let input: Box<dyn Read + Send> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path).map_err(|error| unreadable(path, &error))?)
    };
    let database = config.connect_trail().await?;
    let (trail, mut checked) = (Trail::new(&database), Vec::new());
    let mut input = BufReader::new(input);
    let start = input.fill_buf().map_err(|error| unreadable(path, &error))?;
    if start.starts_with(BYTE_ORDER_MARK.as_bytes()) {
        input.consume(BYTE_ORDER_MARK.len());
    }
    loop {
        let place = format!("{}, receipt {}", path.display(), checked.len() + 1);
        let mut one = input.by_ref().take(MAX_FILE_BYTES as u64);
        let value = serde_json::Deserializer::from_reader(&mut one).into_iter::<Value>().next();
        if one.limit() == 0 {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(wrong(format_args!("{place} is over the limit of {limit} MiB")));
        }
        let Some(value) = value else { break };
        let value =
            value.map_err(|error| wrong(format_args!("{place} is not JSON in UTF-8: {error}")))?;
        // A file destination writes the whole event. An invalid message is a failed check, not bad usage.
        let message = ReceiptMessage::parse(value.get("data").unwrap_or(&value).to_string())
            .map_err(|error| anyhow!("{place}: {error}"))?;
        let receipt = message.receipt();
        checked.push(Checked {
            batch: receipt.mutation_batch_id.clone(),
            expected: receipt.audit_record_count,
            verification: capture::verify(&trail, receipt).await?,
        });
    }
    database.close().await;
    if checked.is_empty() {
        return Err(wrong(format_args!("{} holds no receipt", path.display())));
    }
    let ok = checked.iter().all(|checked| checked.verification.verdict == Verdict::Match);
    let printed = if json {
        output::json(&json!({ "ok": ok, "receipts": checked }))
    } else {
        checked.iter().try_for_each(print)
    };
    output::verdict(printed, ok)
}

fn print(Checked { batch, expected, verification }: &Checked) -> Result<()> {
    let (Verification { found, erased, .. }, records) = (verification, count(*expected, "record"));
    let finding = match verification.verdict {
        Verdict::Match => format!("match: the trail has its {records}, with the same digest"),
        Verdict::Incomplete => format!("INCOMPLETE: the trail has {found} of its {records}"),
        Verdict::Erased => format!("ERASED: {erased} of its {records}, so there is no digest"),
        _ if found == expected => "MISMATCH: the trail's records give another digest".to_owned(),
        _ => format!("MISMATCH: it counts {records}, and the trail has {found}"),
    };
    output::line(format_args!("batch {}: {finding}", printable(batch)))
}
