//! Who may use which route, and where tokens come from.

use super::*;

/// The tokens that may use a route. A new route fails the test until it is listed here.
fn allowed(path: &str) -> &'static [&'static str] {
    match path.trim_start_matches("/api/v1/") {
        "openapi.json" => &["ops", "auditor", "acme", "any", "tasks"],
        "outbox/list"
        | "outbox/events/{id}"
        | "trail/search"
        | "trail/records/{index}"
        | "trail/export"
        | "trail/checkpoint"
        | "trail/key"
        | "trail/prove"
        | "trail/consistency" => &["ops", "auditor", "acme"],
        "status" | "outbox/actions" | "inbox/list" | "trail/holes" | "trail/conflicts" => {
            &["ops", "auditor"]
        }
        "outbox/retry" | "outbox/discard" | "outbox/replay" | "outbox/pause" | "outbox/resume"
        | "outbox/prune" | "inbox/retry" | "inbox/discard" => &["ops"],
        "trail/events" | "trail/confirm" => &["ops", "any", "tasks"],
        _ => panic!("say who may use {path}"),
    }
}

#[tokio::test]
async fn every_route_lets_in_only_its_roles_and_its_parameters() {
    let api = Api::whole("sqlite://app.db").await;
    let document = api.get("ops", "openapi.json").await.json();
    let paths = document["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 25);
    for (template, operations) in paths {
        let path = template.replace("{id}", "e1").replace("{index}", "0");
        for method in operations.as_object().unwrap().keys() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let ask =
                async |token, path: &str| Reply::to(api.request(method.clone(), token, path)).await;
            for stranger in ["", "unknown"] {
                ask(stranger, &path).await.refused(401, &["Bearer"]);
            }
            for (token, _) in TOKENS {
                let reply = ask(token, &path).await;
                if allowed(template).contains(&token) {
                    assert!(
                        [200, 400, 404, 422].contains(&reply.status),
                        "{token} at {path}: {reply:?}"
                    );
                } else {
                    assert_eq!(reply.status, 403, "{token} at {path}: {reply:?}");
                }
            }
            ask("ops", &format!("{path}?entiti=x"))
                .await
                .refused(400, &["no parameter \"entiti\""]);
        }
    }
    assert!(!api.process.log().contains("-secret") && !api.process.log().contains("/login"));
}

#[tokio::test]
async fn with_no_tokens_one_is_made_and_kept_out_of_the_log() {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

    let site = Site::empty().env("COUNTERFOIL_LOG", "trace");
    let mut command =
        tokio::process::Command::from(site.command("run --json --listen 127.0.0.1:0"));
    command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
    let made: Value = serde_json::from_str(&line.unwrap()).unwrap();
    let (base, code) = made["login"].as_str().unwrap().split_once("/login?token=").unwrap();
    let token = made["token"].as_str().unwrap();
    let prune = |secret| client().post(format!("{base}/api/v1/outbox/prune")).bearer_auth(secret);
    Reply::to(prune(token)).await.ok();
    Reply::to(prune(code)).await.refused(401, &[]);

    child.kill().await.unwrap();
    let mut log = String::new();
    child.stderr.take().unwrap().read_to_string(&mut log).await.unwrap();
    assert!(log.contains("serving HTTP") && !log.contains(token) && !log.contains(code), "{log}");
}

#[tokio::test]
async fn a_token_that_could_grant_more_than_was_meant_is_refused() {
    for (keys, word) in [
        ("role = 'operate'\ntenant = 'acme'", "`tenant` is only"),
        ("role = 'read'\ntenant = ''", "`tenant` is empty"),
        ("role = 'read'\nsources = ['tasks']", "`sources` is only"),
        ("role = 'ingest'\nsources = []", "the list is empty"),
        ("role = 'read'\ntenants = ['acme']", "tenants"),
    ] {
        let site = Site::with(&format!("[[http.tokens]]\nname = 'x'\nsecret = 's'\n{keys}"));
        site.run("run --until-idle").await.refused(2, &[word]);
    }
}
