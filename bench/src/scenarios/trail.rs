//! A large trail: how fast it is appended to and verified, and how long a proof and a search take.

use std::time::Instant;

use anyhow::{Result, ensure};
use counterfoil::trail::{Query, SigningKey, Trail, Trust};
use counterfoil::{Database, Event, Message, Paging};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use crate::backlog::{ENTITIES, order};
use crate::figures::Figures;
use crate::rig::Rig;

/// As in a relay's batches.
const BATCH: usize = 2000;
const SAMPLES: usize = 10;

fn time(n: usize) -> Timestamp {
    Timestamp::constant(1_790_000_000 + (n / 100) as i64, 0)
}

/// 256 bytes of JSON, and every field that a search can filter by. One source speaks only in the second half.
fn message(n: usize, rows: usize) -> Message {
    let scattered = n.wrapping_mul(0x9e37_79b9) >> 7;
    let event = Event::new(format!("order.step{}", n % 20))
        .entity(format!("order/{}", n / 50_000 * 10_000 + scattered % 10_000))
        .actor(format!("user-{}", scattered % 1000))
        .tenant(format!("tenant-{}", scattered % 50))
        .correlation_id(format!("req-{:09}", n / 5))
        .occurred_at(time(n))
        .data(format!(
            r#"{{"order":"{n:010}","note":"{}"}}"#,
            format!("{scattered:016x}").repeat(14)
        ));
    Message::new(if n < rows / 2 { "early" } else { "late" }, event)
}

/// As in the other scenarios: with an entity, and no actor, tenant or correlation id.
fn usual_message(n: usize, _: usize) -> Message {
    let event = Event::new("order.paid").entity(format!("order/{}", n % ENTITIES));
    let mut message = Message::new("bench", event.occurred_at(time(n)).data(order(n)));
    message.position = Some(n as u64 + 1);
    message
}

fn rate(rows: usize, started: Instant) -> f64 {
    rows as f64 / started.elapsed().as_secs_f64()
}

async fn fill(
    figures: &mut Figures,
    (name, message): (&str, fn(usize, usize) -> Message),
    rows: usize,
) -> Result<(Rig, Trail)> {
    let rig = Rig::start().await?;
    let trail = Trail::new(&Database::connect(&rig.url).await?);
    let (started, tenth) = (Instant::now(), rows.div_ceil(10));
    for from in (0..rows).step_by(tenth) {
        let (started, to) = (Instant::now(), rows.min(from + tenth));
        let append = |first: usize| {
            let (trail, batch) = (trail.clone(), first..to.min(first + BATCH));
            let task = async move { trail.append(batch.map(|n| Ok(message(n, rows)))).await };
            async { anyhow::Ok(tokio::spawn(task).await??) }
        };
        // Two appenders, as with two inputs: one hashes while the other waits for the database.
        let appends = stream::iter((from..to).step_by(BATCH)).map(append).buffer_unordered(2);
        appends.try_collect::<Vec<_>>().await?;
        figures.add(format!("appends/s, {name}, by tenths"), rate(to - from, started));
    }
    figures.add(format!("appends/s, {name}"), rate(rows, started));
    Ok((rig, trail))
}

pub(super) async fn run(rows: usize, runs: u32) -> Result<Figures> {
    ensure!(rows >= 100, "this needs at least 100 rows");
    let mut figures = Figures::default();
    drop(fill(&mut figures, ("usual events", usual_message), rows).await?);
    let (rig, trail) = fill(&mut figures, ("every field set", message), rows).await?;
    let bytes = rig.sql("SELECT pg_total_relation_size('counterfoil.trail')").await?;
    figures.add("bytes a record, with indexes", bytes.trim().parse::<f64>()? / rows as f64);
    rig.sql("CHECKPOINT").await?;

    let (key, started) = (SigningKey::generate(None)?, Instant::now());
    let checkpoint = trail.signer_with(key.clone()).sign().await?;
    figures.add_time("a checkpoint", started.elapsed());
    let trust = Trust { keys: key.verifier_keys(), checkpoints: vec![checkpoint.clone()] };
    for _ in 0..runs {
        let started = Instant::now();
        let report = trail.verify(&trust, |_, _| {}).await?;
        figures.add("verify, rows/s", rate(rows, started));
        ensure!(report.intact && report.signed == rows as u64);
    }

    for n in (0..SAMPLES).map(|sample| rows - 1 - sample * (rows / SAMPLES - 1)) {
        let started = Instant::now();
        let proof = trail.prove(n as u64, &checkpoint).await?;
        figures.add_time("a proof", started.elapsed());
        proof.verify(&trust.keys)?;

        let (like, all) = (trail.record(n as u64).await?.event, Query::default);
        for (filter, query) in [
            ("id", Query { id: Some(like.id), ..all() }),
            ("source", Query { source: Some(like.source), ..all() }),
            ("type", Query { r#type: Some(like.r#type), ..all() }),
            ("entity", Query { entity: like.entity, ..all() }),
            ("actor", Query { actor: like.actor, ..all() }),
            ("tenant", Query { tenant: like.tenant, ..all() }),
            ("correlation id", Query { correlation_id: like.correlation_id, ..all() }),
            ("time", Query { since: like.occurred_at, ..all() }),
        ] {
            let started = Instant::now();
            let page = trail.search(&query, &Paging::default()).await?;
            figures.add_time(&format!("the first page by {filter}"), started.elapsed());
            ensure!(!page.items.is_empty());
        }
    }
    Ok(figures)
}
