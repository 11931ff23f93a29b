//! Searches, exports and proofs, checked by the command line.

use serde_json::json;

use super::*;
use crate::audit::tamper;

#[tokio::test]
async fn what_is_downloaded_is_what_the_commands_print_and_verifies_offline() {
    for database in both_stores().await {
        let api = Api::whole(&database).await;
        api.fill(events(1..=4), 4).await;
        let old = api.get("auditor", "trail/checkpoint").await.json();
        api.site.write("old", old.to_string());
        api.fill(events(5..=9), 9).await;

        for (path, line) in [
            (
                "trail/search?entity=task/1&newest_first=true&limit=2",
                "trail search --entity task/1 --newest-first --limit 2",
            ),
            ("trail/search?since=1h&after=6:0", "trail search --since 1h --after 6:0"),
            ("trail/checkpoint", "trail checkpoint"),
            ("trail/key", "trail key"),
            ("trail/prove?id=e5", "trail prove e5"),
            ("trail/holes", "trail holes"),
        ] {
            assert_eq!(api.get("auditor", path).await.json(), api.site.json(line).await, "{path}");
        }
        assert_eq!(
            api.get("auditor", "trail/export?format=csv").await.ok(),
            api.site.ok("trail search --csv --all").await
        );
        assert_eq!(
            api.get("auditor", "trail/export").await.ok(),
            api.site.ok("trail export").await
        );

        api.site.write("key", api.site.ok("trail key").await);
        let proof = |reply: Reply| reply.json()["proof"].as_str().unwrap().to_owned();
        for (file, text) in [
            ("bundle", api.get("auditor", "trail/export?format=bundle").await.ok()),
            ("inclusion", proof(api.get("auditor", "trail/prove?index=8").await)),
            (
                "growth",
                proof(
                    api.post("auditor", "trail/consistency", json!({ "from": old["note"] })).await,
                ),
            ),
        ] {
            api.site.write(file, text);
            let since = if file == "growth" { "--checkpoint old" } else { "" };
            api.site.ok(&format!("verify {file} --key key {since}")).await;
        }
        let forged = old["note"].as_str().unwrap().replace("\n4\n", "\n5\n");
        api.post("auditor", "trail/consistency", json!({ "from": forged })).await.refused(409, &[]);
    }
}

#[tokio::test]
async fn an_export_that_fails_halfway_does_not_look_complete() {
    let api = Api::whole("sqlite://app.db").await;
    api.fill(events(1..=2100), 2100).await;
    assert_eq!(api.get("auditor", "trail/export").await.ok().lines().count(), 2100);
    let id = api.get("auditor", "trail/records/2050").await.json()["id"].clone();

    tamper(
        &api.site,
        "sqlite",
        "UPDATE counterfoil.trail SET headers = '[]' WHERE \"index\" = 2050",
    )
    .await;
    let response = api.request(Method::GET, "auditor", "trail/export").send().await.unwrap();
    assert_eq!(response.status(), 200);
    assert!(response.bytes().await.is_err());
    api.get("auditor", &format!("trail/export?id={}", id.as_str().unwrap()))
        .await
        .refused(409, &["record 2050"]);
    let told = api.get("acme", "trail/records/2050").await;
    assert!(told.status == 409 && !told.text.contains("2050"), "{told:?}");
}
