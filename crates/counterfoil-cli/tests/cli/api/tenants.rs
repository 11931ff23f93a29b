//! A tenant's reader sees that tenant's events, and no trace of another's.

use serde_json::json;

use super::*;
use crate::hook::Hook;

#[tokio::test]
async fn a_tenants_reader_learns_nothing_of_another() {
    for database in both_stores().await {
        let hook = Hook::start(|id| if id == "globex-1" { 422 } else { 200 }).await;
        let url = &hook.url;
        let api = Api::start(&format!(
            "{}[destinations.hook]\nurl = '{url}'\ntopics = ['audit']\n\
             [destinations.globex]\nurl = '{url}'\ntopics = ['audit']\ntenants = ['globex']",
            relay_config(&database, "trail:")
        ))
        .await;
        let event = |id: &str, tenant: Option<&str>| json!({ "id": id, "type": "t", "entity": "shared", "tenant": tenant, "data": id });
        let events = [
            event("globex-1", Some("globex")),
            event("acme-1", Some("acme")),
            event("globex-not-acme", Some("ACME")),
            event("globex-nobody", None),
            event("acme-2", Some("acme")),
        ];
        api.fill(events, 5).await;
        api.until("/destinations/2/held", 4).await;

        // To an auditor, each of these tells of the other tenant.
        for path in [
            "outbox/list?data=true",
            "outbox/list?state=held",
            "outbox/events/acme-1",
            "trail/search?entity=shared",
            "trail/export",
            "trail/export?format=csv",
            "trail/export?format=bundle",
        ] {
            assert_mentions(&api.get("auditor", path).await.ok(), &["acme-1", "globex"]);
            let seen = api.get("acme", path).await.ok();
            assert!(seen.contains("acme-1") && !seen.contains("globex"), "{path}: {seen}");
        }
        api.site.write("bundle", api.get("acme", "trail/export?format=bundle").await.ok());
        api.site.write("key", api.get("acme", "trail/key").await.json()["key"].as_str().unwrap());
        assert_eq!(api.site.json("verify bundle --key key").await["records"], 2);

        // Another's event is answered just as one that does not exist.
        for (route, others, absent) in [
            ("outbox/events/", "globex-1", "nothing"),
            ("outbox/list?id=", "globex-1", "nothing"),
            ("trail/search?id=", "globex-1", "nothing"),
            ("trail/prove?id=", "globex-1", "nothing"),
            ("trail/prove?index=", "2", "77"),
            ("trail/records/", "3", "77"),
            ("trail/search?after=", "2:0", "77:0"),
            ("outbox/list?destination=", "globex", "nothing"),
            ("trail/search?tenant=", "globex", "nothing"),
            ("outbox/list?tenant=", "globex", "nothing"),
        ] {
            api.get("auditor", &format!("{route}{others}")).await.ok();
            let theirs = api.get("acme", &format!("{route}{others}")).await;
            let none = api.get("acme", &format!("{route}{absent}")).await;
            assert_eq!(
                (theirs.status, theirs.text.replace(others, absent)),
                (none.status, none.text),
                "{route}"
            );
        }

        let first = api.get("acme", "trail/search?limit=1&tenant=acme").await.json();
        assert_eq!(api.get("acme", "trail/prove?id=acme-2").await.json()["index"], 4);
        // Paging goes on, although the page's last record has lost its tenant.
        api.site.ok("trail erase acme-1 --reason asked").await;
        let second = api
            .get("acme", &format!("trail/search?after={}", first["next"].as_str().unwrap()))
            .await;
        assert_eq!(
            (&first["items"][0]["id"], second.column("id")),
            (&json!("acme-1"), json!(["acme-2"]))
        );
    }
}
