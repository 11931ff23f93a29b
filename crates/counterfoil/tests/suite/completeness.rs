//! Holes in the trail, and the confirmation that fills them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use counterfoil::outbox::{Filter, Request};
use counterfoil::relay::{Confirm, Settings};
use counterfoil::trail::{Arrivals, Sent, Trail};
use counterfoil::transport::{
    Answer, Capacity, Confirmation, Delivery, Destination, Outcome, Question, Verdict,
};
use counterfoil::{Event, Message};
use counterfoil_testkit::eventually;

use crate::support::{Running, Script, Site, event};

on_both_stores!(
    holes_are_exactly_the_positions_that_did_not_arrive,
    a_late_start_a_discard_and_an_operators_word_explain_a_hole,
    a_discard_for_another_destination_excuses_nothing,
    the_trail_answers_present_missing_or_conflicting,
    nothing_is_pruned_or_sent_again_while_the_trail_is_behind,
    a_trail_that_never_gets_them_causes_a_bounded_trickle,
    what_a_trail_without_a_broker_lost_is_sent_again,
);

fn at(position: u64) -> counterfoil::transport::Received {
    let mut message = Message::new("tasks", event("a", position as usize));
    message.position = Some(position);
    Ok(message)
}

fn sent(positions: std::ops::RangeInclusive<u64>) -> Sent {
    Sent { source: "tasks".into(), topic: "audit".into(), positions }
}

async fn arrivals(trail: &Trail, sent: &[Sent]) -> Arrivals {
    trail.arrivals(sent).await.unwrap().remove(0)
}

fn holes(arrivals: &Arrivals) -> Vec<(u64, u64, bool)> {
    arrivals.holes.iter().map(|hole| (hole.first, hole.last, hole.explanation.is_some())).collect()
}

async fn holes_are_exactly_the_positions_that_did_not_arrive(site: Site) {
    let (trail, mut random, mut arrived) =
        (Trail::new(&site.database), fastrand::Rng::with_seed(6), BTreeSet::new());
    for _ in 0..40 {
        let from = random.u64(1..180);
        let batch: Vec<_> = (0..random.u8(1..20)).map(|_| from + random.u64(..20)).collect();
        arrived.extend(batch.clone());
        trail.append(batch.into_iter().map(at).collect::<Vec<_>>()).await.unwrap();

        let found = arrivals(&trail, &[sent(1..=200)]).await;
        let missing: Vec<_> = found.holes.iter().flat_map(|hole| hole.first..=hole.last).collect();
        assert_eq!(
            missing,
            (1..=200).filter(|position| !arrived.contains(position)).collect::<Vec<_>>()
        );
        assert_eq!((found.arrived, found.missing), (arrived.len() as u64, missing.len() as u64));
        assert!(found.holes.windows(2).all(|pair| pair[0].last + 1 < pair[1].first));
    }
}

async fn a_late_start_a_discard_and_an_operators_word_explain_a_hole(site: Site) {
    let trail = Trail::new(&site.database);
    let settings = Settings { start: counterfoil::relay::Start::Now, ..Settings::new(["audit"]) };
    let deliver =
        async || site.relay(settings.clone(), trail.clone()).run_until_idle().await.unwrap();
    site.stage([event("a", 1), event("a", 2)]).await;
    deliver().await;
    site.stage((3..=6).map(|step| event("a", step))).await;
    let filter = Filter { ids: vec!["a:4".into(), "a:5".into()], ..Filter::default() };
    site.outbox.discard(&filter, Request::by("alice").reason("test data")).await.unwrap();
    deliver().await;
    assert_eq!(holes(&arrivals(&trail, &[]).await), [(1, 2, true), (4, 5, true)]);
    assert_eq!(trail.status().await.unwrap().missing, 0);

    // Position 7 is the discard's own audit event.
    trail.append([at(12)]).await.unwrap();
    site.sql("UPDATE counterfoil.arrivals SET since_us = 0").await;
    let status = trail.status().await.unwrap();
    assert!(status.missing == 4 && status.problems[0].contains("8 to 11"), "{status:?}");
    assert_eq!(trail.explain(&[sent(9..=20)], &[], "alice", "the disk burned").await.unwrap(), 3);
    trail.append([at(15)]).await.unwrap();
    assert_eq!(
        holes(&arrivals(&trail, &[]).await)[2..],
        [(8, 8, false), (9, 11, true), (13, 14, false)]
    );
}

async fn a_discard_for_another_destination_excuses_nothing(site: Site) {
    site.stage([event("a", 1), event("b", 1)]).await;
    let (broker, archive) = (Script::default(), Script::default());
    archive.answer(|_| Outcome::reject("no"));
    let relay = site
        .relay(Settings::new(["audit"]), broker.clone())
        .destination("archive", Settings::new(["audit"]), archive)
        .unwrap();
    relay.run_until_idle().await.unwrap();
    let filter = Filter {
        ids: vec!["b:1".into()],
        destination: Some("archive".into()),
        ..Filter::default()
    };
    site.outbox.discard(&filter, Request::by("alice").reason("too big")).await.unwrap();
    relay.run_until_idle().await.unwrap();

    let trail = Trail::new(&site.database);
    trail
        .append(
            broker
                .accepted()
                .into_iter()
                .filter(|message| message.id != "b:1")
                .map(Ok)
                .collect::<Vec<_>>(),
        )
        .await
        .unwrap();
    assert_eq!(holes(&arrivals(&trail, &[]).await), [(2, 2, false)]);
}

async fn the_trail_answers_present_missing_or_conflicting(site: Site) {
    let trail = Trail::new(&site.database);
    let message =
        |event: Event| Message::new("tasks", event.occurred_at(jiff::Timestamp::UNIX_EPOCH));
    let (same, clash) = (message(event("a", 1).header("h", "1")), message(event("a", 2).data("0")));
    let stored = [
        same.clone(),
        message(event("a", 2)),
        clash.clone(),
        message(event("a", 3)),
        Message::new("forms", event("a", 4)),
    ];
    trail.append(stored.map(Ok)).await.unwrap();
    // The third has another's identity, and has not arrived to be recorded as a conflict.
    let asked = [same, clash, message(event("a", 3).data("0")), message(event("a", 4))];
    let events = asked.iter().map(|message| (message.id.clone(), message.digest())).collect();
    let answer = trail.confirm(&Question { source: "tasks".into(), events }).await.unwrap();
    assert_eq!(
        answer.verdicts,
        [Verdict::Present, Verdict::Conflicting, Verdict::Missing, Verdict::Missing]
    );
    assert_eq!(answer.caught_up_seconds_ago, None);
}

/// A trail that gives one verdict for everything, and counts the questions.
#[derive(Clone)]
struct Stubborn(Verdict, Option<f64>, Arc<AtomicUsize>);

impl Confirmation for Stubborn {
    async fn confirm(&self, question: &Question) -> counterfoil::Result<Answer> {
        self.2.fetch_add(1, Ordering::Relaxed);
        Ok(Answer { verdicts: vec![self.0; question.events.len()], caught_up_seconds_ago: self.1 })
    }
}

fn confirming(trail: impl Confirmation) -> Settings {
    Settings {
        confirm: Some(Confirm::with(trail)),
        base_delay: Duration::from_millis(10),
        ..Settings::new(["audit"])
    }
}

async fn nothing_is_pruned_or_sent_again_while_the_trail_is_behind(site: Site) {
    // One is parked on the way, so that both kinds of delivery wait.
    let (script, mut refused) = (Script::default(), false);
    script.answer(move |_| {
        if std::mem::replace(&mut refused, true) {
            Outcome::Delivered
        } else {
            Outcome::retry("once")
        }
    });
    site.stage([event("a", 1)]).await;
    site.relay(
        Settings { base_delay: Duration::from_millis(10), ..Settings::new(["audit"]) },
        script.clone(),
    )
    .run_until_idle()
    .await
    .unwrap();
    site.stage([event("b", 1)]).await;

    for caught_up in [None, Some(600.0)] {
        let trail = Stubborn(Verdict::Missing, caught_up, Arc::default());
        let relay = Running::start(site.relay(confirming(trail.clone()), script.clone()));
        eventually("several questions", async || trail.2.load(Ordering::Relaxed) >= 5).await;
        relay.stop().await;
        assert_eq!(
            (
                script.count(),
                site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap()
            ),
            (2, 0)
        );
    }
    let status = site.status("out").await.unwrap();
    assert!(
        status.unconfirmed == Some(1 + 1)
            && status.holds_pruning.as_ref().unwrap().contains("confirms"),
        "{status:?}"
    );

    site.relay(confirming(Stubborn(Verdict::Present, None, Arc::default())), script.clone())
        .run_until_idle()
        .await
        .unwrap();
    assert_eq!(
        (
            script.count(),
            site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap()
        ),
        (2, 2)
    );
}

async fn a_trail_that_never_gets_them_causes_a_bounded_trickle(site: Site) {
    site.stage([event("a", 1)]).await;
    let (script, trail) =
        (Script::default(), Stubborn(Verdict::Missing, Some(0.0), Arc::default()));
    let relay = Running::start(site.relay(confirming(trail.clone()), script.clone()));
    eventually("a resend", async || script.count() >= 2).await;
    // As if the first resend were ten minutes old: the next waits as long.
    eventually("its row", async || {
        site.number("SELECT count(*) FROM counterfoil.parked WHERE state = 'delivered'").await == 1
    })
    .await;
    relay.stop().await;
    site.sql("UPDATE counterfoil.parked SET since_us = since_us - 600000000").await;

    let (sent, asked) = (script.count(), trail.2.load(Ordering::Relaxed));
    let relay = Running::start(site.relay(confirming(trail.clone()), script.clone()));
    eventually("more questions", async || trail.2.load(Ordering::Relaxed) >= asked + 6).await;
    relay.stop().await;
    assert!(script.count() <= sent + 1, "only a resend that was already queued may go");
}

/// A trail whose first batch is acknowledged and lost, as when its database is put back.
struct Forgetful(Trail, AtomicUsize);

impl Destination for Forgetful {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        if self.1.fetch_add(1, Ordering::Relaxed) == 0 {
            vec![Outcome::Delivered; batch.len()]
        } else {
            self.0.send(batch).await
        }
    }

    fn capacity(&self) -> Capacity {
        self.0.capacity()
    }

    fn buffers(&self) -> bool {
        self.0.buffers()
    }
}

async fn what_a_trail_without_a_broker_lost_is_sent_again(site: Site) {
    site.stage((0..50).map(|step| Event::new(["wanted", "other"][step % 2]).entity("a"))).await;
    let trail = Trail::new(&site.database);
    let settings = Settings { types: vec!["wanted".into()], ..confirming(trail.clone()) };
    site.relay(settings, Forgetful(trail.clone(), AtomicUsize::new(0)))
        .run_until_idle()
        .await
        .unwrap();
    let status = trail.status().await.unwrap();
    assert_eq!((status.size, status.duplicates), (25, 0));
}

#[cfg(feature = "nats")]
mod over_jetstream {
    use counterfoil::transport::{Endpoint, NatsDestination, NatsInput};
    use counterfoil_testkit::Nats;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn what_a_broker_with_an_older_copy_of_its_data_lost_is_named_sent_again_and_stored_once()
    {
        let (nats, site, audit) =
            (Nats::start().await.unwrap(), Site::postgres().await, Site::sqlite().await);
        let (trail, endpoint) =
            (Trail::new(&audit.database), Endpoint::new(nats.url()).subject("audit.events"));
        let relay = |settings| site.relay(settings, NatsDestination::new(&endpoint).unwrap());
        let mut consumer = trail.consumer("services", NatsInput::new(&endpoint, "trail").unwrap());
        let jetstream = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
        // The stream loses acknowledged messages, and still remembers their ids: in the middle, and at the very end.
        for (steps, is_lost) in
            [(1..=10, false), (11..=20, true), (21..=30, false), (31..=35, true)]
        {
            site.stage(steps.map(|step| event(step % 3, step))).await;
            relay(Settings::new(["audit"])).run_until_idle().await.unwrap();
            if is_lost {
                let stream = jetstream.stream_by_subject("audit.events").await.unwrap();
                jetstream.get_stream(stream).await.unwrap().purge().await.unwrap();
            }
            consumer.run_until_idle(std::future::pending()).await.unwrap();
        }
        assert_eq!(
            holes(&arrivals(&trail, &[sent(1..=35)]).await),
            [(11, 20, false), (31, 35, false)]
        );

        let healing = relay(confirming(trail.clone()));
        let heal = async {
            tokio::time::timeout(Duration::from_secs(90), healing.run_until_idle())
                .await
                .unwrap()
                .unwrap()
        };
        consumer.run(heal).await.unwrap();
        let status = trail.status().await.unwrap();
        assert_eq!((status.size, status.missing, status.duplicates), (35, 0, 0));
        assert_eq!(site.status("out").await.unwrap().unconfirmed, Some(0));
    }
}
