//! Receipts that the relay stages, and checking a receipt against the trail.

use std::collections::HashSet;
use std::time::Duration;

use counterfoil::capture::{Receipt, ReceiptMessage, Verdict, Watch, verify};
use counterfoil::outbox::Request;
use counterfoil::relay::{Relay, Settings};
use counterfoil::trail::Trail;
use counterfoil::transport::Outcome;
use counterfoil::{Message, Paging, outbox::Filter};
use counterfoil_testkit::eventually;

use super::audited::run;
use super::{TASKS, text};
use crate::support::{Running, Script, Site};

on_both_stores!(
    each_transaction_gets_one_receipt_whatever_happens_to_the_relays,
    pruning_waits_for_the_receipt,
    the_relay_makes_the_receipt_that_an_audited_call_makes,
    a_damaged_batch_is_reported_and_holds_up_no_other,
    the_trail_tells_whether_a_receipt_is_true,
    nothing_about_a_receipt_holds_a_key_an_actor_or_a_value,
);

impl Site {
    async fn watch_with_receipts(&self) {
        self.watch(TASKS, Watch::new("tasks").receipts(Some("receipts")).require_actor(true)).await;
    }

    async fn write(&self, statements: &str) {
        self.sql(&self.in_context(&[("actor", "'alice'")], statements)).await;
    }

    /// Sends changes to the trail, and receipts to the script.
    fn relay_both(&self, script: &Script) -> Relay {
        let relay = self.relay(Settings::new(["audit"]), Trail::new(&self.database));
        relay.destination("archive", Settings::new(["receipts"]), script.clone()).unwrap()
    }

    async fn receipts(&self) -> Vec<Receipt> {
        let script = Script::default();
        self.relay_both(&script).run_until_idle().await.unwrap();
        script.accepted().iter().map(receipt).collect()
    }

    async fn verdict(&self, receipt: &Receipt) -> Verdict {
        verify(&Trail::new(&self.database), receipt).await.unwrap().verdict
    }
}

fn receipt(event: &Message) -> Receipt {
    ReceiptMessage::parse(text(event)).unwrap().receipt().clone()
}

async fn each_transaction_gets_one_receipt_whatever_happens_to_the_relays(site: Site) {
    site.watch_with_receipts().await;
    site.watch("CREATE TABLE notes (id integer PRIMARY KEY)", Watch::new("notes")).await;
    let (mut app, mut random) = (site.app().await, fastrand::Rng::with_seed(5));
    // They have no destination, so none waits for a dead one's lease.
    let start = || Running::start(Relay::new(&site.database));
    for round in 0..10 {
        let relays = [start(), start()];
        for id in round * 6..round * 6 + 6 {
            let writes = format!(
                "INSERT INTO notes VALUES ({id}); SAVEPOINT s; INSERT INTO tasks (id) VALUES (-1); ROLLBACK TO s;
                 INSERT INTO tasks (id) VALUES ({id}); UPDATE tasks SET state = 'done' WHERE id = {id}"
            );
            app.sql(&site.in_context(&[("actor", "'alice'")], &writes)).await.unwrap();
        }
        for relay in relays {
            tokio::time::sleep(Duration::from_millis(random.u64(0..30))).await;
            relay.kill().await;
        }
    }
    site.write("DELETE FROM notes").await;

    let receipts = site.receipts().await;
    let batches: HashSet<_> = receipts.iter().map(|receipt| &receipt.mutation_batch_id).collect();
    assert_eq!((receipts.len(), batches.len()), (60, 60));
    for receipt in &receipts {
        assert_eq!((receipt.audit_record_count, site.verdict(receipt).await), (3, Verdict::Match));
    }

    site.capture().watch(&Watch::new("tasks").receipts(None)).await.unwrap();
    site.write("DELETE FROM tasks").await;
    assert_eq!(site.receipts().await, []);
}

async fn pruning_waits_for_the_receipt(site: Site) {
    site.watch_with_receipts().await;
    // Staging receipts fails, while the changes are delivered and expire.
    let (jam, unjam) = match site.is_sqlite() {
        true => (
            "CREATE TRIGGER jam BEFORE INSERT ON counterfoil_events WHEN NEW.topic = 'receipts' BEGIN SELECT RAISE(ABORT, 'jam'); END",
            "DROP TRIGGER jam",
        ),
        false => (
            "ALTER TABLE counterfoil.events ADD CONSTRAINT jam CHECK (topic <> 'receipts')",
            "ALTER TABLE counterfoil.events DROP CONSTRAINT jam",
        ),
    };
    site.sql(jam).await;
    site.write("INSERT INTO tasks (id) VALUES (1), (2)").await;
    let relay = Running::start(site.relay_both(&Script::default()));
    eventually("delivery", async || site.status("out").await.is_some_and(|it| it.position == 2))
        .await;
    relay.stop().await;
    assert_eq!(site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap(), 0);
    assert_eq!(site.capture().status().await.unwrap()[0].receipts_due, 1);

    site.sql(unjam).await;
    let [receipt] = &site.receipts().await[..] else { panic!() };
    assert_eq!(site.verdict(receipt).await, Verdict::Match);
    site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap();
    assert_eq!(site.number("SELECT count(*) FROM counterfoil.events").await, 0);
    assert_eq!(site.receipts().await, []);
}

async fn the_relay_makes_the_receipt_that_an_audited_call_makes(site: Site) {
    site.watch_with_receipts().await;
    site.watch(
        "CREATE TABLE notes (id integer PRIMARY KEY)",
        Watch::new("notes").receipts(Some("second")).require_actor(true),
    )
    .await;
    let done = run(
        &mut site.app().await,
        "INSERT INTO tasks (id) VALUES (1); INSERT INTO notes VALUES (1)",
    )
    .await;
    let made = [done.unwrap().receipt.unwrap()];
    assert_eq!(site.number("SELECT count(*) FROM counterfoil.due_receipts").await, 1);
    assert_eq!(site.receipts().await, made);
    assert_eq!(site.staged("second").await.iter().map(receipt).collect::<Vec<_>>(), made);
}

async fn a_damaged_batch_is_reported_and_holds_up_no_other(site: Site) {
    site.watch_with_receipts().await;
    site.write("INSERT INTO tasks (id) VALUES (1)").await;
    site.sql("UPDATE counterfoil.events SET data = '[]'").await;
    site.write("INSERT INTO tasks (id) VALUES (2)").await;
    assert_eq!(site.receipts().await.len(), 1);
    assert!(site.capture().status().await.unwrap()[0].problems[0].contains("cannot be made"));
}

async fn the_trail_tells_whether_a_receipt_is_true(site: Site) {
    site.watch_tasks().await;
    let done = run(
        &mut site.app().await,
        "INSERT INTO tasks VALUES (1, 'é <b>', 'open'), (2, NULL, 'open')",
    )
    .await;
    let receipt = done.unwrap().receipt.unwrap();
    assert_eq!(site.verdict(&receipt).await, Verdict::Incomplete);
    site.receipts().await;
    assert_eq!(site.verdict(&receipt).await, Verdict::Match);
    for (false_receipt, verdict) in [
        (Receipt { audit_record_count: 3, ..receipt.clone() }, Verdict::Incomplete),
        (Receipt { audit_record_count: 1, ..receipt.clone() }, Verdict::Mismatch),
        (Receipt { mutation_manifest_hash: "0".repeat(64), ..receipt.clone() }, Verdict::Mismatch),
    ] {
        assert_eq!(site.verdict(&false_receipt).await, verdict);
    }
}

async fn nothing_about_a_receipt_holds_a_key_an_actor_or_a_value(site: Site) {
    let create = "CREATE TABLE planted_table (planted_key text PRIMARY KEY, planted_column text)";
    site.watch(create, Watch::new("planted_table").receipts(Some("receipts")).require_actor(true))
        .await;
    let context = [
        ("actor", "'planted actor'"),
        ("tenant", "'planted tenant'"),
        ("correlation_id", "'req-7'"),
    ];
    site.sql(
        &site.in_context(
            &context,
            "INSERT INTO planted_table VALUES ('planted key', 'planted value')",
        ),
    )
    .await;
    run(&mut site.app().await, "UPDATE planted_table SET planted_column = 'planted again'")
        .await
        .unwrap();

    // The destination's error repeats all that it was given.
    let script = Script::default();
    script.answer(|delivery| Outcome::Reject { reason: format!("{:?}", delivery.message) });
    site.relay_both(&script).run_until_idle().await.unwrap();

    let events = site.staged("receipts").await;
    let mut seen = format!("{events:?} {:?}", site.outbox.status().await.unwrap());
    for event in &events {
        let filter = Filter { batch: Some(receipt(event).mutation_batch_id), ..Filter::default() };
        let listed = site.outbox.list_with_data(&filter, &Paging::default()).await.unwrap().items;
        assert_eq!(listed.iter().map(|entry| &entry.id).collect::<Vec<_>>(), [&event.id]);
        assert!(listed[0].last_error.is_some());
        let verified = verify(&Trail::new(&site.database), &receipt(event)).await.unwrap();
        seen += &format!(
            "{listed:?} {:?} {verified:?}",
            site.outbox.show(&event.id, true).await.unwrap()
        );
    }
    assert!(events.len() == 2 && seen.contains("req-7"));
    assert!(!seen.contains("planted") && !seen.contains("alice"), "{seen}");
}
