//! Lists and `show`: filters, pages and payloads.

use counterfoil::ErrorKind;
use jiff::Timestamp;

use super::*;

on_both_stores!(
    each_filter_narrows_a_list,
    pages_of_any_size_add_up_to_the_list,
    payloads_show_only_when_asked_for_and_pages_of_them_are_bounded,
    bad_requests_name_their_fault,
);

async fn each_filter_narrows_a_list(site: Site) {
    let at = |second| Timestamp::from_second(second).unwrap();
    site.stage([
        Event::new("x").id("1").entity("it's").occurred_at(at(10)),
        Event::new("y").id("2").entity("b").occurred_at(at(20)),
        Event::new("x").id("3").entity("b").occurred_at(at(30)).topic("orders"),
    ])
    .await;
    site.drain().await;
    let text = |text: &str| Some(text.to_owned());
    for (filter, expected) in [
        (all(), &["1", "2", "3"][..]),
        (with_ids(&["3", "1", "9"]), &["1", "3"]),
        (in_state(State::Delivered), &["1", "2"]),
        (in_state(State::Pending), &[]),
        (Filter { destination: text("out"), ..all() }, &["1", "2"]),
        (Filter { topic: text("orders"), ..all() }, &["3"]),
        (Filter { topic: text("audit"), position: Some(2), ..all() }, &["2"]),
        (Filter { topic: text("audit"), position: Some(u64::MAX), ..all() }, &[]),
        (Filter { entity: text("it's"), ..all() }, &["1"]),
        (Filter { entity: text("\0' OR true --"), ..all() }, &[]),
        (Filter { r#type: text("x"), entity: text("b"), ..all() }, &["3"]),
        (Filter { since: Some(at(20)), until: Some(at(30)), ..all() }, &["2"]),
    ] {
        assert_eq!(listed(&site, filter.clone()).await, expected, "{filter:?}");
    }
}

async fn pages_of_any_size_add_up_to_the_list(site: Site) {
    let failing = || answering(&["e0:0", "e2:1"], Outcome::reject("no"));
    site.stage(events(3, 0..4)).await;
    until_idle(site.relay(quick(), failing()).destination("second", quick(), failing()).unwrap())
        .await;
    site.outbox.retry(&with_ids(&["e2:1"]), alice()).await.unwrap();
    site.stage(events(3, 4..5)).await;
    for (filter, total) in
        [(all(), 34), (in_state(State::Held), 10), (in_state(State::Pending), 12)]
    {
        let mut lists = Vec::new();
        for limit in [100, 1, 3] {
            let (mut paging, mut list) = (Paging { limit, after: None }, Vec::new());
            loop {
                let page = site.outbox.list(&filter, &paging).await.unwrap();
                assert!(page.items.len() <= limit);
                list.extend(page.items.into_iter().map(|entry| (entry.id, entry.destination)));
                paging.after = page.next;
                if paging.after.is_none() {
                    break;
                }
            }
            lists.push(list);
        }
        assert_eq!(lists[0].len(), total, "{filter:?}");
        assert!(lists.iter().all(|list| *list == lists[0]), "{lists:?}");
    }
}

async fn payloads_show_only_when_asked_for_and_pages_of_them_are_bounded(site: Site) {
    let data = format!("\"{}\"", "x".repeat((4 << 20) - 2));
    for id in ["0", "1", "2"] {
        site.stage([Event::new("t").id(id).data(&data)]).await;
    }
    let (outbox, paging) = (&site.outbox, Paging::default());
    let plain = outbox.list(&all(), &paging).await.unwrap();
    assert!(plain.items.len() == 3 && serde_json::to_string(&plain).unwrap().len() < 2000);
    assert_eq!(outbox.show("0", false).await.unwrap().event.data, None);

    assert_eq!(outbox.show("0", true).await.unwrap().event.data.unwrap().len(), 4 << 20);
    let full = outbox.list_with_data(&all(), &paging).await.unwrap();
    assert!(full.items.len() == 2 && full.items.iter().all(|entry| entry.event.is_some()));
    let rest = outbox.list_with_data(&all(), &Paging { after: full.next, ..paging }).await.unwrap();
    assert_eq!((&*rest.items[0].id, rest.next), ("2", None));
}

async fn bad_requests_name_their_fault(site: Site) {
    let list = async |filter, limit, after: Option<&str>| {
        let paging = Paging { limit, after: after.map(str::to_owned) };
        site.outbox.list(&filter, &paging).await.unwrap_err().to_string()
    };
    assert!(list(all(), 0, None).await.contains("from 1 to 10000"));
    assert!(list(all(), 1, Some("-1")).await.contains("not where a page ended"));
    assert!(list(Filter { position: Some(1), ..all() }, 1, None).await.contains("needs its topic"));
    assert!(list(with_ids(&["a"; 10_001]), 1, None).await.contains("over 10000 ids"));
    assert_eq!(site.outbox.show("nothing", false).await.unwrap_err().kind(), ErrorKind::NotFound);
}
