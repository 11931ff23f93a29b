//! What a case does, in order, and the checks that each step did its work.

use anyhow::{Context, Result, ensure};
use counterfoil::Paging;
use counterfoil::outbox::{Filter, Outbox, Request};
use counterfoil::trail::{Checkpoint, Query, Trail, Trust};

use super::receiver::Transport;
use super::shape::Shape;
use super::site::Site;
use super::staging::{self, TYPES};
use super::stopwatch::Stopwatch;
use super::web;

/// Stages the events and delivers them.
pub(super) async fn deliver(site: &Site, watch: &mut Stopwatch) -> Result<()> {
    let (shape, events) = (site.case.shape, site.events);
    if shape == Shape::SingleCommits {
        let (mut relay, half) = (site.run().await?, events / 2);
        watch.bulk("SQL: stage", half, staging::through_sql(site, 0..half)).await?;
        let rest = staging::events(shape, half..events);
        watch.bulk("Rust: stage", rest.len(), staging::through_rust(site, &rest)).await?;
        relay.terminate().await?;
    } else if site.case.transport == Transport::Trail {
        let third = events / 3;
        watch.bulk("SQL: stage", third, staging::through_sql(site, 0..third)).await?;
        let second = staging::events(shape, third..2 * third);
        watch.bulk("Rust: stage", third, staging::through_rust(site, &second)).await?;
        let file =
            site.folder.write("events.jsonl", staging::json_lines(shape, 2 * third..events))?;
        watch.bulk("CLI: stage", third, site.cli(&format!("stage {}", file.display()))).await?;
        // It counts the events that no relay has seen.
        watch.bulk("CLI: status, all pending", events, site.cli("status")).await?;
    } else {
        staging::through_sql(site, 0..events).await?;
    }
    drain(site, watch, if shape == Shape::SingleCommits { "drain the rest" } else { "drain" }, 1)
        .await
}

/// Delivers what is pending, after which the receiver must have had every event this many times.
async fn drain(site: &Site, watch: &mut Stopwatch, what: &str, times: usize) -> Result<()> {
    let deliveries = site.events * site.case.shape.destinations();
    watch.bulk(&format!("CLI: {what}"), deliveries, site.cli("run --until-idle")).await?;
    let status = Outbox::new(&site.database).status().await?;
    let left: u64 = status.destinations.iter().map(|to| to.undelivered()).sum();
    ensure!(left == 0, "{left} events are undelivered");
    if let Some(count) = site.receiver.count().await? {
        ensure!(count == times * deliveries, "{count} of {} events arrived", times * deliveries);
    }
    if site.case.transport == Transport::Trail && times == 1 {
        let size = Trail::new(&site.database).status().await?.size;
        ensure!(size == site.events as u64, "the trail has {size} of {} events", site.events);
    }
    Ok(())
}

/// Everything that an operator and an auditor do with events that are in the trail.
pub(super) async fn operate(site: &Site, watch: &mut Stopwatch) -> Result<()> {
    let middle = Trail::new(&site.database).record(site.events as u64 / 2).await?.event;
    let (id, entity) = (&middle.id, middle.entity.as_deref().context("no entity")?);
    read_outbox(site, watch, id, entity).await?;
    read_trail(site, watch, id, entity).await?;
    staging::claim(site, watch).await?;
    web::operate(site, watch, id, entity).await?;

    let (outbox, third) = (Outbox::new(&site.database), site.events / TYPES);
    let deliveries = third * site.case.shape.destinations();
    let filter = Filter { r#type: Some("order.0".into()), ..Filter::default() };
    let replay = outbox.replay(&filter, Request::by("bench"));
    ensure!(watch.bulk("Rust: outbox replay", deliveries, replay).await? >= deliveries as u64);
    let replay = site.json("outbox replay --type order.1");
    ensure!(watch.bulk("CLI: outbox replay", deliveries, replay).await?["count"] != 0);
    drain(site, watch, "drain the replay", 2).await?;

    let trail = Trail::new(&site.database);
    let query = Query { r#type: Some("order.0".into()), ..Query::default() };
    let erased =
        watch.bulk("Rust: trail erase", third, trail.erase(&query, "bench", "timing")).await?;
    ensure!(erased.records >= third as u64);
    let erase = site.json("trail erase --type order.1 --reason timing");
    ensure!(watch.bulk("CLI: trail erase", third, erase).await?["records"] != 0);
    watch.bulk("CLI: verify, after erasing", site.events, site.cli("verify")).await?;
    let prune = site.json("outbox prune --older-than 0s");
    watch.bulk("CLI: outbox prune", site.events, prune).await.map(drop)
}

async fn read_outbox(site: &Site, watch: &mut Stopwatch, id: &str, entity: &str) -> Result<()> {
    let (outbox, all, page) = (Outbox::new(&site.database), Filter::default(), Paging::default());
    watch.look("Rust: status", || outbox.status()).await?;
    watch.look("CLI: status", || site.cli("status")).await?;
    ensure!(!watch.look("Rust: outbox list", || outbox.list(&all, &page)).await?.items.is_empty());
    watch.look("CLI: outbox list", || site.cli("outbox list")).await?;
    watch.look("CLI: outbox list --state", || site.cli("outbox list --state failed")).await?;
    watch.look("Rust: outbox show", || outbox.show(id, true)).await?;
    let (show, list) = (format!("outbox show {id}"), format!("outbox list --entity {entity}"));
    watch.look("CLI: outbox show", || site.cli(&show)).await?;
    // The outbox has no index on entities, which would slow its writers.
    watch.bulk("CLI: outbox list --entity", site.events, site.cli(&list)).await.map(drop)
}

async fn read_trail(site: &Site, watch: &mut Stopwatch, id: &str, entity: &str) -> Result<()> {
    let (trail, events, all) = (Trail::new(&site.database), site.events, Query::default());
    // A page of one is as much work at both sizes.
    let one = Paging { limit: 1, after: None };
    let query = Query { entity: Some(entity.into()), ..Query::default() };
    ensure!(
        watch.look("Rust: trail search", || trail.search(&query, &one)).await?.items.len() == 1
    );
    watch
        .look("CLI: trail search", || {
            site.cli("trail search --type order.1 --newest-first --limit 4")
        })
        .await?;

    let export = async {
        let (mut export, mut count) = (trail.export(&all).await?, 0);
        while let Some(records) = export.next().await? {
            count += records.len();
        }
        anyhow::Ok(count)
    };
    ensure!(watch.bulk("Rust: trail export", events, export).await? == events);
    ensure!(
        watch.bulk("CLI: trail export", events, site.cli("trail export")).await?.lines().count()
            == events
    );
    let bundle = site.cli("trail export --type order.0 --proofs");
    watch.bulk("CLI: trail export --proofs", events / TYPES, bundle).await?;

    let note = watch.look("CLI: trail checkpoint", || site.cli("trail checkpoint")).await?;
    let (checkpoint, prove) = (note.parse::<Checkpoint>()?, format!("trail prove {id}"));
    watch.look("Rust: trail prove", || trail.prove(events as u64 / 2, &checkpoint)).await?;
    watch.look("CLI: trail prove", || site.cli(&prove)).await?;
    let trust = Trust {
        keys: vec![site.cli("trail key").await?.trim().parse()?],
        checkpoints: vec![checkpoint],
    };
    ensure!(watch.bulk("Rust: verify", events, trail.verify(&trust, |_, _| {})).await?.intact);
    watch.bulk("CLI: verify", events, site.cli("verify")).await.map(drop)
}

/// The receiver rejects a replay of every event, which an operator then retries.
pub(super) async fn fail_and_retry(site: &Site, watch: &mut Stopwatch) -> Result<()> {
    let deliveries = site.events * site.case.shape.destinations();
    site.cli("outbox replay --all").await?;
    site.receiver.refuse(true);
    watch
        .bulk("CLI: drain, all rejected or held", deliveries, site.cli("run --until-idle"))
        .await?;
    site.receiver.refuse(false);
    watch.look("CLI: status, all stuck", || site.cli("status")).await?;
    watch
        .look("CLI: outbox list --state", || site.cli("outbox list --state failed --limit 1"))
        .await?;

    let (outbox, third) = (Outbox::new(&site.database), deliveries / TYPES);
    let filter = Filter { r#type: Some("order.1".into()), ..Filter::default() };
    watch.bulk("Rust: outbox retry", third, outbox.retry(&filter, Request::by("bench"))).await?;
    ensure!(
        watch.bulk("CLI: outbox retry", 2 * third, site.json("outbox retry --all")).await?["count"]
            != 0
    );
    drain(site, watch, "drain the retried", 2).await
}
