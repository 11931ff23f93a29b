//! Schemathesis makes requests from the API's own OpenAPI document, and checks the answers against it.
//! scripts/all/api.sh installs it and runs this.

use std::process::Command;

use counterfoil_testkit::{Postgres, Process, Scratch, free_port};
use serde_json::json;

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
                      response_schema_conformance,ignored_auth,unsupported_method";

async fn fuzz(database: &str) {
    let (folder, port) = (Scratch::new().unwrap(), free_port().unwrap());
    let config = format!(
        "database = '{database}'\nsource = 'tasks'\n[destinations.audit]\nurl = 'trail:'\ntopics = ['audit']\n\
         [http]\nlisten = '127.0.0.1:{port}'\n[[http.tokens]]\nname = 'ops'\nrole = 'operate'\nsecret = 'for-ops'"
    );
    folder.write("counterfoil.toml", config).unwrap();
    let events = (0..30).map(|n| {
        let mut event = json!({ "id": n.to_string(), "type": "row.modified", "entity": format!("task/{}", n % 3) });
        match n % 3 {
            0 => event["data"] = json!({ "original": { "n": 0 }, "current": { "n": n } }),
            1 => event["bytes"] = json!("/wA="),
            _ => event["topic"] = json!("untaken"),
        }
        format!("{event}\n")
    });
    folder.write("events", events.collect::<String>()).unwrap();
    let counterfoil = |arguments: &[&str]| {
        let mut command = folder.command(env!("CARGO_BIN_EXE_counterfoil"));
        command.args(arguments);
        command
    };
    succeed(counterfoil(&["migrate"])).await;
    succeed(counterfoil(&["stage", "events"])).await;
    let mut server = Process::spawn(counterfoil(&["run"])).unwrap();
    server.wait_for_log("running").await.unwrap();

    let setting = |name, usual: &str| std::env::var(name).unwrap_or(usual.into());
    let mut schemathesis = folder.command("schemathesis");
    schemathesis
        .args(["run", &format!("http://127.0.0.1:{port}/api/v1/openapi.json")])
        .args(["--header", "Authorization: Bearer for-ops", "--checks", CHECKS])
        .args(["--phases", &setting("COUNTERFOIL_FUZZ_PHASES", "examples,fuzzing")])
        .args(["--max-examples", &setting("COUNTERFOIL_FUZZ_EXAMPLES", "25")])
        .args(["--seed", &setting("COUNTERFOIL_FUZZ_SEED", "1")])
        .args(["--suppress-health-check", "all", "--warnings", "off", "--max-redirects", "0"])
        .env("NO_PROXY", "127.0.0.1");
    succeed(schemathesis).await;
    assert!(server.terminate().await.unwrap().success());
    assert!(!server.log().contains("panicked"), "{}", server.log());
}

async fn succeed(command: Command) {
    let output = tokio::process::Command::from(command).output().await.unwrap();
    println!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn on_sqlite() {
    fuzz("sqlite://app.db").await;
}

#[tokio::test]
async fn on_postgres() {
    fuzz(&Postgres::shared().await.create_database().await.unwrap()).await;
}
