//! A folder with a config, and the built binary run in it as a user would.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use counterfoil_testkit::{Postgres, Process, Scratch, eventually};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

/// A working directory, and the variables that commands get in it.
pub(crate) struct Site {
    folder: Scratch,
    variables: Vec<(String, String)>,
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Site {
    /// With no config.
    pub(crate) fn empty() -> Site {
        Site { folder: Scratch::new().unwrap(), variables: Vec::new() }
    }

    pub(crate) fn with(config: &str) -> Site {
        let site = Site::empty();
        site.write("counterfoil.toml", config);
        site
    }

    pub(crate) async fn migrated(self) -> Site {
        self.ok("migrate").await;
        self
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Site {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.folder.write(name, contents).unwrap();
    }

    /// `line` is split at spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.folder.command(env!("CARGO_BIN_EXE_counterfoil"));
        for name in [
            "COUNTERFOIL_DATABASE",
            "COUNTERFOIL_LOG",
            "COUNTERFOIL_LOG_FORMAT",
            "COUNTERFOIL_OPERATOR",
        ] {
            command.env_remove(name);
        }
        command.args(line.split_whitespace()).envs(self.variables.iter().cloned());
        command
    }

    pub(crate) async fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut command = tokio::process::Command::from(self.command(line));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        // A command that refuses its input stops reading it.
        let feed = async move { drop(stdin.write_all(input.as_ref()).await) };
        let ended = async { tokio::join!(feed, child.wait_with_output()).1.unwrap() };
        let output = tokio::time::timeout(Duration::from_secs(300), ended).await.expect(line);
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    pub(crate) async fn run(&self, line: &str) -> Ran {
        self.feed(line, "").await
    }

    /// The output of a command that must succeed.
    pub(crate) async fn ok(&self, line: &str) -> String {
        self.run(line).await.ok()
    }

    pub(crate) async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json")).await).unwrap()
    }

    /// One field of each item in a list.
    pub(crate) async fn column(&self, line: &str, field: &str) -> Value {
        column(self.json(line).await["items"].as_array().unwrap(), field)
    }

    pub(crate) async fn stage(&self, events: impl IntoIterator<Item = Value>) {
        let lines: String = events.into_iter().map(|event| format!("{event}\n")).collect();
        self.feed("stage", lines).await.ok();
    }

    pub(crate) async fn export(&self) -> Vec<Value> {
        json_lines(&self.ok("trail export").await)
    }

    /// Also checks that the exit code tells the health.
    pub(crate) async fn status(&self) -> Value {
        let ran = self.run("status --json").await;
        let status: Value = serde_json::from_str(&ran.out).expect(&ran.err);
        assert_eq!(ran.code, Some(i32::from(status["healthy"] != true)));
        status
    }

    /// The first destination's status.
    pub(crate) async fn destination(&self) -> Value {
        self.status().await["destinations"][0].take()
    }

    /// Waits until the first destination's status has these fields.
    pub(crate) async fn until(&self, fields: Value) {
        eventually(&fields.to_string(), async || has(&self.destination().await, &fields)).await;
    }

    /// Starts `counterfoil run`, and waits until it is past its start.
    pub(crate) async fn start(&self) -> Process {
        let mut process = Process::spawn(self.command("run")).unwrap();
        process.wait_for_log("running").await.unwrap();
        process
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.out
    }

    /// It must have printed one line, an error with all of `words`, and nothing else.
    #[track_caller]
    pub(crate) fn refused(&self, code: i32, words: &[&str]) {
        assert_eq!((self.code, &*self.out), (Some(code), ""), "{self:?}");
        assert!(self.err.starts_with("error: ") && self.err.lines().count() == 1, "{self:?}");
        assert_mentions(&self.err, words);
    }
}

#[track_caller]
pub(crate) fn assert_mentions(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "not all of {words:?} are in: {text}");
}

fn has(object: &Value, fields: &Value) -> bool {
    fields.as_object().unwrap().iter().all(|(name, value)| object.get(name) == Some(value))
}

#[track_caller]
pub(crate) fn assert_has(object: &Value, fields: Value) {
    assert!(has(object, &fields), "{object} lacks some of {fields}");
}

pub(crate) fn column(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

pub(crate) fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The events `e1`, `e2` and so on, over three entities.
pub(crate) fn events(numbers: std::ops::RangeInclusive<u32>) -> impl Iterator<Item = Value> {
    numbers.map(|n| {
        json!({ "id": format!("e{n}"), "type": "task.moved", "entity": format!("task/{}", n % 3), "data": n })
    })
}

/// The URL of an empty PostgreSQL database.
pub(crate) async fn postgres() -> String {
    Postgres::shared().await.create_database().await.unwrap()
}

/// An empty database of each kind.
pub(crate) async fn both_stores() -> [String; 2] {
    ["sqlite://app.db".to_owned(), postgres().await]
}

/// The config of a relay with one destination, `audit`. More of its keys can be appended.
pub(crate) fn relay_config(database: &str, url: &str) -> String {
    format!("database = '{database}'\n[destinations.audit]\nurl = '{url}'\ntopics = ['audit']\n")
}

/// The config of a process that is only a trail.
pub(crate) fn trail_config(database: &str, url: &str) -> String {
    format!("[trail]\ndatabase = '{database}'\n[trail.inputs.services]\nurl = '{url}'\n")
}

/// A dump without the random key that `pg_dump` puts around it.
pub(crate) fn content(dump: &str) -> Vec<&str> {
    dump.lines().filter(|line| !line.contains("restrict ")).collect()
}
