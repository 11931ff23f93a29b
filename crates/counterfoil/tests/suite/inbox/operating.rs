//! Listing, retrying and discarding what consumers and the trail's inputs have set aside.

use std::future::pending;
use std::time::Duration;

use counterfoil::inbox::{Filter, Request, State, TRAIL};
use counterfoil::relay::Settings;
use counterfoil::trail::Trail;
use counterfoil::{ErrorKind, Message, Paging};
use jiff::{Timestamp, ToSpan};

use super::fixture::{Act, Bus, Forgetful, Service, garbage, on_both_brokers};
use crate::support::{Script, Site, event};

on_both_stores!(
    a_dead_letter_holds_its_entity_until_it_is_retried_or_discarded,
    a_bad_message_that_comes_again_is_kept_once,
    the_trail_is_healthy_again_once_its_bad_messages_are_dealt_with,
);

fn alice() -> Request<'static> {
    Request::by("alice").reason("cancelled")
}

fn of_id(id: &str) -> Filter {
    Filter { id: Some(id.into()), ..Filter::default() }
}

async fn a_dead_letter_holds_its_entity_until_it_is_retried_or_discarded(site: Site) {
    let service = Service::new(site, Bus::redis().await).await;
    let (inbox, site) = (&service.inbox, &service.site);
    site.relay(Settings::new(["audit"]), Script::default()).run_until_idle().await.unwrap();
    service.act(|id| if id.ends_with(":1") { Act::Fail } else { Act::Succeed });
    let rich =
        event("a", 1).bytes("image/png", &b"\0\xff"[..]).actor("it's \\ me").header("h", "v");
    let rich = rich.occurred_at(Timestamp::now() - 48.hours());
    service.bus.publish([rich.clone(), event("a", 2), event("b", 1), event("b", 2)]).await;
    service.drain("warehouse").await;
    let status = service.status().await;
    assert_eq!((status.dead_lettered, status.held, status.failures), (2, 2, 6));
    assert!(status.problems[0].contains("counterfoil inbox list"));

    let first = inbox.list(&Filter::default(), &Paging { limit: 3, after: None }).await.unwrap();
    let rest =
        inbox.list(&Filter::default(), &Paging { limit: 3, after: first.next }).await.unwrap();
    assert_eq!((first.items.len(), rest.items.len(), rest.next), (3, 1, None));
    assert!(first.items.iter().all(|entry| entry.event.as_ref().unwrap().data.is_none()));
    let whole = inbox.list_with_data(&of_id("a:1"), &Paging::default()).await.unwrap();
    assert_eq!(whole.items[0].event, Some(Message::new("tasks", rich)));

    let unexplained = inbox.discard(&of_id("b:1"), Request::by("alice")).await;
    assert_eq!(unexplained.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(inbox.discard(&Filter::default(), alice().dry_run(true)).await.unwrap(), 4);
    assert_eq!(inbox.retry(&of_id("a:2"), alice()).await.unwrap(), 0, "it would jump its queue");
    // This must not make the old dead letter too old to be claimed.
    inbox.prune("warehouse", Duration::from_secs(3600), alice()).await.unwrap();
    service.act(|_| Act::Succeed);
    assert_eq!(inbox.retry(&of_id("a:1"), alice()).await.unwrap(), 1);
    assert_eq!(inbox.discard(&of_id("b:1"), alice()).await.unwrap(), 1);
    service.bus.publish([event("b", 1)]).await;
    service.drain("warehouse").await;
    assert_eq!(service.effects("a").await, ["a:1", "a:2"]);
    assert_eq!(service.effects("b").await, ["b:2"]);
    assert!(service.status().await.problems.is_empty() && service.list().await.is_empty());

    let action = site.outbox.actions(&Paging::default()).await.unwrap().items.remove(0);
    assert_eq!((&*action.operator, &*action.action), ("alice", "inbox.discard"));
    assert_eq!(action.details["reason"], "cancelled");
    let audited: Vec<_> = site.drain().await.into_iter().map(|event| event.r#type).collect();
    assert!(
        audited.len() == 3 && audited.contains(&"counterfoil.inbox.retry".into()),
        "{audited:?}"
    );
}

async fn a_bad_message_that_comes_again_is_kept_once(site: Site) {
    on_both_brokers(site, async |mut service| {
        service.settings.max_attempts = 1;
        service.act_on("a:1", Act::Fail);
        service.bus.publish([garbage("one"), garbage("two"), event("a", 1), event("b", 1)]).await;
        let mut consumer =
            service.consumer("warehouse", Forgetful(service.bus.input("warehouse"), 3));
        consumer.run_until_idle(pending()).await.unwrap();

        assert_eq!((service.effects("").await.len(), service.calls("a:1")), (1, 1));
        let status = service.status().await;
        assert_eq!((status.failed, status.dead_lettered, status.failures), (2, 1, 3));
        let failed = Filter { state: Some(State::Failed), ..Filter::default() };
        let entries =
            service.inbox.list_with_data(&failed, &Paging::default()).await.unwrap().items;
        assert!(entries[0].copies > 1 && entries[0].why.contains("not a CloudEvent"));
        assert_eq!(entries[0].raw.as_ref().unwrap().body, b"one");
        assert!(service.list().await.iter().all(|entry| entry.raw.is_none()));
        assert_eq!(service.inbox.retry(&failed, alice()).await.unwrap(), 0);
    })
    .await;
}

#[tokio::test]
async fn a_refused_event_with_other_content_is_no_copy() {
    let service = Service::new(Site::sqlite().await, Bus::redis().await).await;
    service.bus.publish([event("a", 1), event("a", 1), event("a", 1).data("2")]).await;
    let consumer = Trail::new(&service.site.database).consumer("in", service.bus.input("trail"));
    consumer.sources(["billing"]).run_until_idle(pending()).await.unwrap();
    assert_eq!(service.list().await.iter().map(|entry| entry.copies).collect::<Vec<_>>(), [2, 1]);
}

async fn the_trail_is_healthy_again_once_its_bad_messages_are_dealt_with(site: Site) {
    let service = Service::new(site, Bus::redis().await).await;
    let (trail, inbox) = (Trail::new(&service.site.database), &service.inbox);
    let read = async |source: &str| {
        let input = Forgetful(service.bus.input("trail"), 2);
        trail
            .consumer("services", input)
            .sources([source])
            .run_until_idle(pending())
            .await
            .unwrap();
        trail.status().await.unwrap()
    };
    service.bus.publish([garbage("one"), event("a", 1)]).await;
    let status = read("billing").await;
    assert_eq!((status.size, status.bad_messages), (0, 2));
    assert!(status.problems[0].contains("counterfoil inbox list --trail"));

    let all = Filter { consumer: Some(TRAIL.into()), ..Filter::default() };
    assert_eq!(inbox.retry(&all, alice()).await.unwrap(), 1);
    let status = read("billing").await;
    assert_eq!((status.size, status.bad_messages, status.failures), (0, 2, 3));

    assert_eq!(inbox.retry(&all, alice()).await.unwrap(), 1);
    assert_eq!(read("tasks").await.size, 1);
    assert_eq!(inbox.discard(&all, alice()).await.unwrap(), 1);
    assert_eq!(trail.status().await.unwrap().problems, [""; 0]);
}
