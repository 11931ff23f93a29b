//! `migrate --grant`, and the commands as logins that own nothing.

use counterfoil_testkit::{Nats, Postgres};
use serde_json::json;

use crate::hook::Hook;
use crate::support::*;

/// Makes logins on the shared server, each with the database's name after its own.
pub(crate) async fn logins<const N: usize>(url: &str, names: [&str; N]) -> [String; N] {
    let names = names.map(|name| format!("{name}_{}", url.rsplit('/').next().unwrap()));
    let create: String = names.iter().map(|name| format!("CREATE ROLE {name} LOGIN;")).collect();
    Postgres::shared().await.psql(url, &create).await.unwrap();
    names
}

pub(crate) fn as_login(url: &str, login: &str) -> String {
    url.replace("postgres@", &format!("{login}@"))
}

#[tokio::test]
async fn a_relay_does_all_that_run_and_an_operator_do_and_a_reader_sees_it() {
    let (server, url, nats) =
        (Postgres::shared().await, postgres().await, Nats::start().await.unwrap());
    let hook = Hook::start(|id| if id.starts_with('e') && id < "e3" { 422 } else { 200 }).await;
    let [owner, writer, relay, reader] = logins(&url, ["owner", "writer", "relay", "reader"]).await;
    let database = url.rsplit('/').next().unwrap();
    server.psql(&url, &format!("ALTER DATABASE {database} OWNER TO {owner}")).await.unwrap();
    let [as_owner, as_writer, as_reader] =
        [&owner, &writer, &reader].map(|login| as_login(&url, login));
    let site = Site::with(&format!(
        "{}confirm = 'trail:'\n[destinations.hook]\nurl = '{}'\ntopics = ['audit', 'default', 'counterfoil.checkpoints']\n\
         [trail.inputs.services]\nurl = '{}'\n",
        relay_config(&as_login(&url, &relay), &nats.url()),
        hook.url,
        nats.url()
    ));
    site.run("run --until-idle").await.refused(1, &["permission denied", "is to own the schema"]);
    site.ok(&format!("migrate --database {as_owner}")).await;
    site.run("status").await.refused(1, &["permission denied", "migrate --grant"]);
    let grants = format!("--grant {writer}=writer --grant {relay}=relay --grant {reader}=reader");
    assert_mentions(
        &site.ok(&format!("migrate --database {as_owner} {grants}")).await,
        &["is a relay"],
    );
    let tasks = format!(
        "CREATE TABLE tasks (id integer PRIMARY KEY, email text); GRANT INSERT ON tasks TO {writer}"
    );
    server.psql(&as_owner, &tasks).await.unwrap();
    site.ok(&format!("watch tasks --hash email --receipts default --database {as_owner}")).await;

    let lines: String = events(1..=6).map(|event| format!("{event}\n")).collect();
    site.feed(&format!("stage --database {as_writer}"), lines).await.ok();
    // The rollback leaves a gap for sealing to record.
    let writes = "BEGIN; INSERT INTO tasks VALUES (1); ROLLBACK; INSERT INTO tasks VALUES (1, 'a@example.com')";
    server.psql(&as_writer, writes).await.unwrap();
    site.run(&format!("outbox list --database {as_writer}")).await.refused(1, &["migrate --grant"]);
    site.ok("run --until-idle").await;
    assert!(hook.requests(200).iter().any(|headers| headers["ce-type"] == "counterfoil.receipt"));
    assert_eq!(site.export().await.len(), 7);

    hook.answer(|_| 200);
    for command in [
        "outbox retry e1",
        "outbox discard e2 --reason wrong",
        "outbox replay e3",
        "outbox pause hook",
        "outbox resume hook",
        "run --until-idle",
        "trail erase e4 --reason request",
        "trail rebuild",
        "trail key --rotate",
        "inbox list --trail",
    ] {
        site.ok(command).await;
    }
    site.write("cp", site.ok("trail checkpoint").await);
    let doctor = site.json("doctor").await;
    assert_mentions(&doctor.to_string(), &["has the rights of a relay"]);

    // The reader has no signing key.
    let auditor = Site::with(&format!("database = '{as_reader}'\n[trail]"));
    let before = server.dump(&url).await.unwrap();
    for command in [
        "status",
        "outbox list --data",
        "outbox show e1",
        "outbox actions",
        "inbox list",
        "trail search --entity task/1",
        "trail export --proofs",
        "trail prove e1",
        "trail holes",
        "trail conflicts",
        "verify",
    ] {
        auditor.ok(command).await;
    }
    for command in [
        "outbox replay e1",
        "outbox pause hook",
        "trail erase e1 --reason x",
        "outbox prune --older-than 0s",
    ] {
        auditor.run(command).await.refused(1, &["permission denied", "migrate --grant"]);
    }
    assert_mentions(&auditor.run("doctor").await.out, &[&format!("--grant {reader}=relay")]);
    assert_eq!(content(&server.dump(&url).await.unwrap()), content(&before));

    // Without the hook, with the shortest retention of the trail's content.
    let keeping =
        format!("{}[trail]\nretention = '1ms'", relay_config(&as_login(&url, &relay), "trail:"));
    site.write("counterfoil.toml", keeping);
    site.ok("outbox forget hook").await;
    site.ok("run --until-idle").await;
    assert_ne!(site.json("outbox prune --older-than 0s").await["count"], 0);
    assert!(site.json("verify --checkpoint cp").await["erased"].as_u64() > Some(6));
}

#[tokio::test]
async fn grants_are_printed_too_and_reach_the_trails_own_database() {
    let (server, outbox, trail) = (Postgres::shared().await, postgres().await, postgres().await);
    let [app, relay] = logins(&outbox, ["app", "relay"]).await;
    let site =
        Site::with(&format!("{}[trail]\ndatabase = '{trail}'", relay_config(&outbox, "trail:")));
    let grants = format!("--grant {app}=writer --grant {relay}=relay");
    server.psql(&outbox, &site.ok(&format!("migrate --print {grants}")).await).await.unwrap();
    server.psql(&as_login(&outbox, &app), "SELECT counterfoil.stage('a.b')").await.unwrap();

    assert_eq!(site.json(&format!("migrate {grants}")).await, json!({ "migrated": true }));
    assert_eq!(server.psql(&trail, "SELECT grantee FROM counterfoil.grants").await.unwrap(), relay);
    site.run("migrate --grant nobody=reader").await.refused(2, &["no role nobody", "CREATE ROLE"]);
}

#[tokio::test]
async fn sqlite_and_unknown_roles_are_refused() {
    let site = Site::empty();
    for command in ["migrate --grant app=writer", "migrate --print --grant app=writer"] {
        site.run(command).await.refused(2, &["SQLite has no roles"]);
    }
    assert!(!site.path("counterfoil.db").exists());
    for (grant, words) in
        [("app", "app=writer"), ("=relay", "app=writer"), ("app=admin", "relay or reader")]
    {
        let ran = site.run(&format!("migrate --grant {grant}")).await;
        assert_eq!(ran.code, Some(2));
        assert_mentions(&ran.err, &[words]);
    }
}
