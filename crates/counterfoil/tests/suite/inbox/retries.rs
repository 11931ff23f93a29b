//! Handlers that fail, panic or hang.

use std::collections::HashSet;
use std::future::pending;
use std::time::Duration;

use counterfoil::inbox::{HandlerError, Settings, State, TRAIL};
use counterfoil::{ErrorKind, Message};
use counterfoil_testkit::eventually;

use super::fixture::{Act, Bus, Service};
use crate::support::{Site, event};

on_both_stores!(
    an_entity_waits_for_its_retry_while_others_flow_on,
    a_panic_or_a_hang_costs_an_attempt_and_nothing_else,
    order_holds_under_random_failures_and_handovers,
);

async fn an_entity_waits_for_its_retry_while_others_flow_on(site: Site) {
    let mut service = Service::new(site, Bus::redis().await).await;
    service.settings.max_attempts = 1000;
    service.settings.max_delay = Duration::from_millis(50);
    service.act_on("a:1", Act::Fail);
    service.bus.publish([event("a", 1), event("a", 2), event("b", 1)]).await;
    let instance = service.start();
    eventually("it is tried again", async || service.calls("a:1") > 2).await;
    service.bus.publish([event("a", 3), event("b", 2)]).await;
    eventually("both wait", async || service.status().await.held == 2).await;
    service.until_effects(2).await;

    assert_eq!(service.effects("").await, ["b:1", "b:2"]);
    let first = service.list().await.remove(0);
    assert_eq!(
        (first.state, &*first.why),
        (State::RetryableFailure, "no stock at postgres://***@db")
    );
    assert!(first.attempts >= 2 && first.next_attempt_at.is_some());
    assert_eq!(service.status().await.problems, [""; 0]);

    service.act(|_| Act::Succeed);
    eventually("the inbox is empty", async || service.list().await.is_empty()).await;
    instance.stop().await;
    assert_eq!(service.effects("a").await, ["a:1", "a:2", "a:3"]);
    assert_eq!(service.status().await.failures as usize, service.calls("a:1") - 1);
}

async fn a_panic_or_a_hang_costs_an_attempt_and_nothing_else(site: Site) {
    let mut service = Service::new(site, Bus::redis().await).await;
    service.settings =
        Settings { max_attempts: 1, timeout: Duration::from_secs(2), ..service.settings };
    let endless = match service.site.is_sqlite() {
        true => "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n",
        false => "SELECT pg_sleep(1000)",
    };
    service.act(move |id| match id {
        "panics:1" => Act::Panic,
        "hangs:1" => Act::Hang,
        "queries:1" => Act::Run(endless),
        _ => Act::Succeed,
    });
    service
        .bus
        .publish(["panics", "hangs", "queries", "works"].map(|entity| event(entity, 1)))
        .await;
    service.drain("warehouse").await;

    assert_eq!(service.effects("").await, ["works:1"]);
    let whys: Vec<_> = service.list().await.into_iter().map(|entry| entry.why).collect();
    assert_eq!(whys.len(), 3);
    assert!(whys.contains(&"the handler panicked: on purpose".into()), "{whys:?}");
    assert!(
        whys.contains(&"the handler did not finish within its timeout of 2s".into()),
        "{whys:?}"
    );
}

async fn order_holds_under_random_failures_and_handovers(site: Site) {
    const ENTITIES: usize = 5;
    const STEPS: usize = 24;
    let mut service = Service::new(site, Bus::nats().await).await;
    service.settings.max_attempts = 1000;
    let (mut random, mut failed) = (fastrand::Rng::with_seed(4), HashSet::new());
    service.act(move |id| match random.u8(..8) == 0 && failed.insert(id.to_owned()) {
        true => Act::Fail,
        false => Act::Succeed,
    });
    let mut instances = vec![service.start(), service.start()];
    for step in 0..STEPS {
        let events =
            (0..ENTITIES).flat_map(|entity| [event(entity, step), event(entity, step / 2)]);
        service.bus.publish(events).await;
        if step % 8 == 4 {
            instances.remove(0).stop().await;
            instances.push(service.start());
        }
    }
    service.until_effects(ENTITIES * STEPS).await;
    service.drain("warehouse").await;
    for instance in instances {
        instance.stop().await;
    }
    for entity in 0..ENTITIES {
        let wanted: Vec<_> = (0..STEPS).map(|step| format!("{entity}:{step}")).collect();
        assert_eq!(service.effects(&format!("{entity}:")).await, wanted);
    }
    assert!(service.status().await.failures > 0 && service.list().await.is_empty());
}

#[tokio::test]
async fn a_wrong_name_or_setting_is_refused() {
    let service = Service::new(Site::sqlite().await, Bus::redis().await).await;
    let pool = sqlx::SqlitePool::connect(&service.site.url).await.unwrap();
    async fn nothing(_: &mut sqlx::SqliteTransaction<'_>, _: &Message) -> Result<(), HandlerError> {
        Ok(())
    }
    let wrong = Settings { concurrency: 0, ..Settings::default() };
    for (name, settings) in
        [("a b", Settings::default()), (TRAIL, Settings::default()), ("w", wrong)]
    {
        let consumer = service.inbox.consumer(name, service.bus.input("w"), &pool, nothing);
        let error = consumer.settings(settings).run(pending()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    }
}
