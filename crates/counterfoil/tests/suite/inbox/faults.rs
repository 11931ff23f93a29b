//! Duplicates, crashes and outages: one effect for each event, and each entity in order.

use std::time::Duration;

use counterfoil::inbox::{Request, State};
use counterfoil::transport::Input;
use counterfoil_testkit::{Postgres, Proxy, eventually};
use jiff::{Timestamp, ToSpan};

use super::fixture::{Act, Bus, Service, on_both_brokers};
use crate::support::{App, Site, event};

on_both_stores!(
    copies_have_one_effect_for_each_consumer_and_are_all_acknowledged,
    a_swallowed_sql_error_is_not_applied,
    an_event_older_than_the_pruned_claims_is_not_applied_again,
    after_a_kill_and_a_broker_restart_a_standby_goes_on_in_order,
);

async fn copies_have_one_effect_for_each_consumer_and_are_all_acknowledged(site: Site) {
    on_both_brokers(site, async |service| {
        // Under another entity, the third copy runs beside the first.
        service.bus.publish([event("a", 1), event("a", 1), event("a", 1).entity("b")]).await;
        tokio::join!(
            service.drain("warehouse"),
            service.drain("warehouse"),
            service.drain("billing")
        );
        service.bus.publish([event("a", 1)]).await;
        tokio::join!(service.drain("warehouse"), service.drain("billing"));

        assert_eq!(service.effects("").await, ["a:1", "a:1"]);
        assert!(
            service.bus.is_drained("warehouse").await && service.bus.is_drained("billing").await
        );
        let status = service.status().await;
        assert!(status.duplicates >= 3 && status.failures == 0, "{status:?}");
    })
    .await;
}

async fn a_swallowed_sql_error_is_not_applied(site: Site) {
    on_both_brokers(site, async |service| {
        let fails = match service.site.is_sqlite() {
            true => "INSERT OR ROLLBACK INTO effects (id) VALUES (NULL)",
            false => "SELECT 1 / 0",
        };
        service.act_on("a:1", Act::Swallow(fails));
        service.bus.publish([event("a", 1)]).await;
        service.drain("warehouse").await;
        assert_eq!(service.effects("").await, [""; 0]);
        let [entry] = &service.list().await[..] else { panic!("the event is lost") };
        assert!(entry.why.contains("return every SQL error"), "{}", entry.why);

        service.act(|_| Act::Succeed);
        service.inbox.retry(&Default::default(), Request::by("alice")).await.unwrap();
        service.drain("warehouse").await;
        assert_eq!(service.effects("").await, ["a:1"]);
    })
    .await;
}

async fn an_event_older_than_the_pruned_claims_is_not_applied_again(site: Site) {
    on_both_brokers(site, async |service| {
        let old = event("a", 1).occurred_at(Timestamp::now() - 48.hours());
        let recent = event("b", 1).occurred_at(Timestamp::now());
        service.bus.publish([old.clone(), recent.clone()]).await;
        service.drain("warehouse").await;
        let pruned =
            service.inbox.prune("warehouse", Duration::from_secs(3600), Request::by("alice"));
        assert_eq!(pruned.await.unwrap(), 1);

        service.bus.publish([old, recent]).await;
        service.drain("warehouse").await;
        assert_eq!(service.effects("").await.len(), 2);
        let [entry] = &service.list().await[..] else { panic!("it went unnoticed") };
        assert!(entry.state == State::Failed && entry.why.contains("older than the pruned claims"));
        assert_eq!(service.status().await.problems.len(), 1);
    })
    .await;
}

async fn after_a_kill_and_a_broker_restart_a_standby_goes_on_in_order(site: Site) {
    on_both_brokers(site, async |mut service| {
        service.act_on("a:2", Act::Hang);
        service.bus.publish((1..=3).map(|step| event("a", step))).await;
        let first = service.start();
        eventually("the handler is before its commit", async || service.calls("a:2") == 1).await;
        let standby = service.start();
        // The broker would hand these to the standby first.
        service.bus.publish((4..=5).map(|step| event("a", step))).await;
        assert_eq!(service.effects("").await, ["a:1"]);

        service.act(|_| Act::Succeed);
        first.kill().await;
        service.until_effects(5).await;
        service.bus.restart().await;
        service.bus.publish([event("a", 6)]).await;
        service.until_effects(6).await;
        standby.stop().await;
        assert_eq!(service.effects("").await, ["a:1", "a:2", "a:3", "a:4", "a:5", "a:6"]);
        assert_eq!(service.status().await.failures, 0);
    })
    .await;
}

#[tokio::test]
async fn what_a_replaced_reader_takes_is_not_passed_over() {
    for bus in [Bus::nats().await, Bus::redis().await] {
        let (mut owner, mut replaced) = (bus.input("warehouse"), bus.input("warehouse"));
        owner.rewind().await.unwrap();
        bus.publish([event("a", 1)]).await;
        eventually("it is taken", async || replaced.receive().await.unwrap().len() == 1).await;
        bus.publish([event("a", 2)]).await;
        let first =
            eventually("a batch", async || owner.receive().await.unwrap().into_iter().next());
        assert_eq!(first.await.unwrap().id, "a:1");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_database_outage_spends_no_attempt() {
    let postgres = Postgres::shared().await;
    let proxy = Proxy::start(postgres.port()).await.unwrap();
    let url = postgres.create_database().await.unwrap();
    let (site, mut blocker) = (Site::at(&proxy.url(&url)).await, App::connect(&url).await);
    blocker.sql("SELECT pg_advisory_lock(1)").await.unwrap();
    let mut service = Service::new(site, Bus::redis().await).await;
    service.settings.max_attempts = 1;
    service.act_on("a:1", Act::Run("SELECT pg_advisory_xact_lock(1)"));
    service.bus.publish([event("a", 1), event("a", 2)]).await;
    let instance = service.start();
    eventually("the handler runs", async || service.calls("a:1") == 1).await;

    proxy.cut();
    service.act(|_| Act::Succeed);
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert!(!service.bus.is_drained("warehouse").await);
    drop(blocker);
    proxy.heal().await.unwrap();
    service.until_effects(2).await;
    instance.stop().await;
    assert_eq!(service.effects("").await, ["a:1", "a:2"]);
    assert_eq!((service.calls("a:1"), service.status().await.failures), (2, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_lost_connection_is_the_handlers_fault_only_if_it_happens_every_time() {
    let mut service = Service::new(Site::postgres().await, Bus::redis().await).await;
    service.settings.max_attempts = 1;
    let mut is_first = true;
    service.act(move |id| match id == "always:1" || std::mem::take(&mut is_first) {
        true => Act::Run("SELECT pg_terminate_backend(pg_backend_pid())"),
        false => Act::Succeed,
    });
    service.bus.publish([event("once", 1), event("always", 1)]).await;
    service.drain("warehouse").await;
    assert_eq!(service.effects("").await, ["once:1"]);
    let status = service.status().await;
    assert_eq!((status.failures, status.dead_lettered), (1, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_sqlite_idle_instances_write_nothing() {
    let service = Service::new(Site::sqlite().await, Bus::nats().await).await;
    let instances = [service.start(), service.start()];
    service.bus.publish([event("a", 1)]).await;
    service.until_effects(1).await;
    eventually("it is acknowledged", async || service.bus.is_drained("warehouse").await).await;
    let expired = "SELECT until_us < unixepoch() * 1000000 FROM counterfoil.consumers";
    let mut app = service.site.app().await;
    eventually("the lease runs out", async || app.number(expired).await == 1).await;

    let version = app.number("PRAGMA data_version").await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!(app.number("PRAGMA data_version").await, version);

    let owner = service.status().await.owner;
    service.bus.publish([event("a", 2)]).await;
    service.until_effects(2).await;
    assert_eq!(service.status().await.owner, owner);
    for instance in instances {
        instance.stop().await;
    }
}
