//! Change capture, audited transactions and receipts.

mod altering;
mod audited;
mod changes;
mod manifest;
mod postgres;
mod receipts;
mod sqlite;

use counterfoil::Message;
use counterfoil::capture::{Capture, Condition, Watch};
use counterfoil::outbox::Filter;
use serde_json::{Value, json};

use crate::support::Site;

const GAP: &str = "counterfoil.capture.gap";
const TASKS: &str =
    "CREATE TABLE tasks (id integer PRIMARY KEY, title text, state text DEFAULT 'open')";

impl Site {
    fn capture(&self) -> Capture {
        Capture::new(&self.database)
    }

    /// Makes a table and watches it.
    async fn watch(&self, create: &str, watch: Watch) {
        self.sql(create).await;
        self.capture().watch(&watch).await.unwrap();
    }

    async fn watch_tasks(&self) {
        self.watch(TASKS, Watch::new("tasks")).await;
    }

    async fn condition(&self) -> Condition {
        let watched = self.capture().status().await.unwrap().remove(0);
        assert_eq!(watched.problems.is_empty(), watched.state == Condition::Watching);
        watched.state
    }

    /// A transaction as another language would write it. Each value is an SQL expression.
    fn in_context(&self, context: &[(&str, &str)], statements: &str) -> String {
        let list = |part: fn(&(&str, &str)) -> String| {
            context.iter().map(part).collect::<Vec<_>>().join(", ")
        };
        if self.is_sqlite() {
            let (names, values) = (list(|it| it.0.to_owned()), list(|it| it.1.to_owned()));
            return format!(
                "BEGIN IMMEDIATE; INSERT INTO counterfoil_context ({names}) VALUES ({values});
                 {statements}; DELETE FROM counterfoil_context; COMMIT"
            );
        }
        let arguments = list(|(name, value)| format!("{name} => {value}"));
        format!("BEGIN; SELECT counterfoil.set_context({arguments}); {statements}; COMMIT")
    }

    /// The events of a topic that are in the outbox, in the order of staging.
    async fn all_staged(&self, topic: &str) -> Vec<Message> {
        let filter = Filter { topic: Some(topic.into()), ..Filter::default() };
        let paging = counterfoil::Paging { limit: 10_000, after: None };
        let entries = self.outbox.list_with_data(&filter, &paging).await.unwrap().items;
        entries.into_iter().filter_map(|entry| entry.event).collect()
    }

    /// The same, without the records of gaps.
    async fn staged(&self, topic: &str) -> Vec<Message> {
        self.all_staged(topic).await.into_iter().filter(|event| event.r#type != GAP).collect()
    }

    async fn gaps(&self) -> Value {
        let events = self.all_staged("audit").await;
        events.iter().filter(|event| event.r#type == GAP).map(data).collect()
    }

    /// Each change so far as `[type, entity, original, current]`.
    async fn changes(&self) -> Value {
        let brief = |event: &Message| {
            json!([event.r#type, event.entity, data(event)["original"], data(event)["current"]])
        };
        self.staged("audit").await.iter().map(brief).collect()
    }

    async fn last_change(&self) -> Message {
        self.staged("audit").await.pop().unwrap()
    }
}

fn data(event: &Message) -> Value {
    event.json().unwrap()
}

fn text(event: &Message) -> &str {
    str::from_utf8(event.data.as_deref().unwrap()).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, impl std::fmt::Display>, words: &str) {
    let error = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(error.contains(words), "{words:?} is not in: {error}");
}
