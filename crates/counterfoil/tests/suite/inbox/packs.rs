//! Packs, as a consumer and the trail read them.

use std::future::pending;

use counterfoil::trail::Trail;
use counterfoil::{Event, Message};
use counterfoil_testkit::eventually;

use super::fixture::{Act, garbage, on_both_brokers};
use crate::support::{Site, event};

on_both_stores!(
    a_kill_within_a_pack_loses_nothing_and_a_bad_member_blocks_nothing,
    the_trail_checks_each_members_source_and_sees_no_conflict_between_the_forms,
);

fn message(event: Event) -> Message {
    Message::new("tasks", event)
}

async fn a_kill_within_a_pack_loses_nothing_and_a_bad_member_blocks_nothing(site: Site) {
    on_both_brokers(site, async |service| {
        service.act_on("a:2", Act::Hang);
        let pack = [garbage("?"), event("a", 1), event("a", 2), event("a", 3)];
        service.bus.publish_pack(pack.map(message)).await;
        let first = service.start();
        eventually("the handler is within the pack", async || service.calls("a:2") == 1).await;
        first.kill().await;
        assert!(!service.bus.is_drained("warehouse").await);

        service.act(|_| Act::Succeed);
        service.drain("warehouse").await;
        assert_eq!(service.effects("").await, ["a:1", "a:2", "a:3"]);
        let [entry] = &service.list().await[..] else { panic!("not one bad message") };
        assert!(entry.why.contains("it has no type"), "{}", entry.why);
    })
    .await;
}

async fn the_trail_checks_each_members_source_and_sees_no_conflict_between_the_forms(site: Site) {
    on_both_brokers(site, async |service| {
        let events = [event("a", 1).header("Region", "é u"), event("a", 2).data(" [1.50]\n")];
        service.bus.publish(events.clone()).await;
        let [first, second] = events.map(message);
        let stranger = Message::new("stranger", event("b", 1));
        service.bus.publish_pack([stranger, first, second, message(event("a", 3))]).await;

        let trail = Trail::new(&service.site.database);
        let mut consumer = trail.consumer("in", service.bus.input("trail")).sources(["tasks"]);
        consumer.run_until_idle(pending()).await.unwrap();
        let status = trail.status().await.unwrap();
        assert_eq!((status.size, status.duplicates, status.conflicts), (3, 2, 0));
        let [entry] = &service.list().await[..] else { panic!("not one refused event") };
        assert!(entry.why.contains("\"stranger\" may not speak"), "{}", entry.why);
    })
    .await;
}
