//! The file destination, through crashes, rotation, a full disk and a second writer.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, slice};

use counterfoil::transport::{Delivery, Destination, Endpoint, FileDestination, Outcome};
use counterfoil::{ErrorKind, Event, Message};
use futures_util::future::join_all;
use serde_json::Value;
use serde_json::value::RawValue;
use tempfile::TempDir;

use crate::suite::{self, Fixture};

struct Archive {
    _directory: TempDir,
    path: PathBuf,
}

impl Fixture for Archive {
    type Destination = FileDestination;
    const TOO_BIG: Option<usize> = None;

    async fn start() -> Archive {
        let (_directory, path) = archive();
        Archive { _directory, path }
    }

    fn destination(&self) -> FileDestination {
        destination(&self.path)
    }

    async fn arrived(&mut self) -> Vec<Message> {
        fs::read_to_string(&self.path).unwrap().lines().map(message).collect()
    }
}

suite::conformance!(Archive: destination);

/// A line is what `stage` reads, with a source and a position.
fn message(line: &str) -> Message {
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(line).unwrap();
    let [source, position, data] =
        ["source", "position", "data"].map(|name| fields.remove(name).map(RawValue::get));
    let mut event: Event = serde_json::from_str(&serde_json::to_string(&fields).unwrap()).unwrap();
    event.data = data.filter(|_| event.bytes.is_none()).map(str::to_owned);
    let mut message = Message::new(serde_json::from_str::<String>(source.unwrap()).unwrap(), event);
    message.position = serde_json::from_str(position.unwrap()).unwrap();
    message
}

fn archive() -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("audit log.jsonl");
    (directory, path)
}

fn endpoint(path: &Path) -> Endpoint {
    Endpoint::new(format!("file:{}", path.display()))
}

fn destination(path: &Path) -> FileDestination {
    FileDestination::new(&endpoint(path)).unwrap()
}

fn delivery(id: &str, size: usize) -> Delivery {
    let event = Event::new("t").id(id).json(&"x".repeat(size)).unwrap();
    Delivery::new("archive", Message::new("tasks", event))
}

async fn append(destination: &FileDestination, id: &str) {
    assert_eq!(destination.send(&[delivery(id, 0)]).await, [Outcome::Delivered]);
}

/// The id on each line, or `torn` for a line that is not JSON.
fn ids(path: &Path) -> Vec<String> {
    let id = |line| match serde_json::from_str::<Value>(line) {
        Ok(event) => event["id"].as_str().unwrap().to_owned(),
        Err(_) => "torn".to_owned(),
    };
    fs::read_to_string(path).unwrap().lines().map(id).collect()
}

#[tokio::test]
async fn a_line_torn_at_any_byte_spoils_no_other() {
    let (_directory, path) = archive();
    let line = serde_json::to_string(&delivery("cut", 0).message).unwrap();
    for length in (1..line.len()).step_by(23).chain([line.len()]) {
        fs::write(&path, &line[..length]).unwrap();
        append(&destination(&path), "next").await;
        assert_eq!(ids(&path), [if length < line.len() { "torn" } else { "cut" }, "next"]);
    }
}

#[tokio::test]
async fn it_follows_rotation() {
    let (_directory, path) = archive();
    let (destination, rotated) = (destination(&path), path.with_extension("1"));
    append(&destination, "1").await;
    fs::rename(&path, &rotated).unwrap();
    append(&destination, "2").await;
    assert_eq!([ids(&rotated), ids(&path)], [["1"], ["2"]]);
    fs::write(&path, "").unwrap();
    append(&destination, "3").await;
    assert_eq!(ids(&path), ["3"]);
}

#[tokio::test]
async fn a_file_deleted_during_a_write_does_not_take_the_event_with_it() {
    let (_directory, path) = archive();
    let (destination, shipper) = (destination(&path), File::create(&path).unwrap());
    shipper.lock().unwrap();
    tokio::join!(append(&destination, "1"), async {
        // The destination has opened the old file by now, and waits for its lock.
        tokio::time::sleep(Duration::from_millis(100)).await;
        fs::remove_file(&path).unwrap();
        shipper.unlock().unwrap();
    });
    assert_eq!(ids(&path), ["1"]);
}

#[tokio::test]
async fn two_writers_and_dropped_sends_leave_only_whole_lines() {
    let (_directory, path) = archive();
    join_all(["a", "b"].map(async |writer| {
        let destination = destination(&path);
        for round in 0..10 {
            let dropped = delivery("dropped", 100_000);
            let send = destination.send(slice::from_ref(&dropped));
            let _ = tokio::time::timeout(Duration::ZERO, send).await;
            append(&destination, &format!("{writer}{round}")).await;
        }
    }))
    .await;
    let ids = ids(&path);
    assert!(!ids.contains(&"torn".into()));
    for writer in ["a", "b"] {
        let written = ids.iter().filter(|id| id.starts_with(writer)).cloned();
        assert!(written.eq((0..10).map(|round| format!("{writer}{round}"))), "{ids:?}");
    }
}

#[tokio::test]
async fn a_frozen_writer_that_holds_the_lock_is_an_outage() {
    let (_directory, path) = archive();
    let (destination, frozen) = (destination(&path), File::create(&path).unwrap());
    frozen.lock().unwrap();
    assert!(suite::outage(&destination, &[delivery("1", 0)]).await.contains("holds its lock"));
    frozen.unlock().unwrap();
    append(&destination, "2").await;
    assert_eq!(ids(&path), ["2"]);
}

/// A limit on file size stands in for the disk: the kernel takes part of a write and
/// then refuses. The limit binds a whole process, so the test runs itself as a child.
#[tokio::test]
async fn a_full_disk_is_an_outage_and_leaves_no_part_of_the_batch() {
    const CHILD: &str = "COUNTERFOIL_TEST_FULL_FILE";
    let batch = [delivery("fits", 0), delivery("overflows", 100_000)];
    if let Some(path) = env::var_os(CHILD) {
        let destination = destination(path.as_ref());
        append(&destination, "before").await;
        assert!(suite::outage(&destination, &batch).await.contains("too large"));
        return;
    }
    let (_directory, path) = archive();
    let child = Command::new("/bin/sh")
        .args(["-c", r#"trap '' XFSZ; ulimit -f 16; exec "$0" a_full_disk_is_an_outage"#])
        .arg(env::current_exe().unwrap())
        .env(CHILD, &path)
        .output()
        .unwrap();
    assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stdout));
    assert_eq!(destination(&path).send(&batch).await, [Outcome::Delivered, Outcome::Delivered]);
    assert_eq!(ids(&path), ["before", "fits", "overflows"]);
}

#[tokio::test]
async fn a_missing_directory_is_an_outage_until_it_is_made() {
    let (directory, path) = archive();
    fs::remove_dir(&directory).unwrap();
    let destination = destination(&path);
    let reason = suite::outage(&destination, &[delivery("1", 0)]).await;
    assert!(reason.contains("create its directory"), "{reason}");
    fs::create_dir(&directory).unwrap();
    append(&destination, "2").await;
    assert_eq!(ids(&path), ["2"]);
}

#[tokio::test]
async fn what_cannot_be_synced_is_not_written_to() {
    let (_directory, path) = archive();
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let reason = suite::outage(&destination(&path), &[delivery("1", 0)]).await;
    assert!(reason.contains("not a regular file"), "{reason}");
}

#[tokio::test]
async fn a_new_file_is_private_and_an_old_one_keeps_its_mode() {
    let (_directory, path) = archive();
    let mode = || fs::metadata(&path).unwrap().permissions().mode() & 0o777;
    append(&destination(&path), "1").await;
    assert_eq!(mode(), 0o600);
    let shared = FileDestination::new(&endpoint(&path).option("mode", "640")).unwrap();
    append(&shared, "2").await;
    assert_eq!(mode(), 0o600);
    // A plain new file shows what the umask lets through.
    fs::remove_file(&path).unwrap();
    File::create(&path).unwrap();
    let allowed = mode();
    fs::remove_file(&path).unwrap();
    append(&shared, "3").await;
    assert_eq!(mode(), 0o640 & allowed);
}

#[tokio::test]
async fn a_file_url_is_decoded_and_wrong_settings_are_refused() {
    let (_directory, path) = archive();
    let url = url::Url::from_file_path(&path).unwrap();
    append(&FileDestination::new(&Endpoint::new(url)).unwrap(), "1").await;
    assert_eq!(ids(&path), ["1"]);
    let urls = ["file:", "file:logs/", "file://audit.jsonl", "audit.jsonl"].map(Endpoint::new);
    let options = ["rw", "777", "400"].map(|mode| endpoint(&path).option("mode", mode));
    for endpoint in urls.into_iter().chain(options).chain([endpoint(&path).subject("s")]) {
        assert_eq!(FileDestination::new(&endpoint).unwrap_err().kind(), ErrorKind::Config);
    }
}
