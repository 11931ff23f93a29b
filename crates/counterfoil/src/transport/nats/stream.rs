//! Finds the stream that takes a subject, and makes one where there is none.
//!
//! All subjects with one root go into one stream of ours, which gains subjects as either
//! side needs them. So an input's wildcard sees them all, whoever came first.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::connection::{Connection, Failure};
use super::subjects;

/// Marks a stream as ours to add subjects to.
const DESCRIPTION: &str = "Made by Counterfoil";

const NO_SUITABLE_PEERS: u32 = 10005;
const INSUFFICIENT_RESOURCES: u32 = 10023;
const NAME_IN_USE: u32 = 10058;
const STREAM_NOT_FOUND: u32 = 10059;
const NOT_CLUSTERED: u32 = 10074;

#[derive(Deserialize)]
struct Info {
    config: Value,
    state: Value,
}

/// Readies a new connection for publishing to `pattern`, if one pattern can say where.
///
/// Looking first matters when a plain subscriber hides that the stream is missing.
/// A user who may only publish cannot look, and need not.
pub(super) async fn prepare(connection: &Connection, pattern: Option<&str>) -> Result<(), Failure> {
    let looking = async {
        // Any answer shows that the account's own `max_payload` has arrived.
        let Some(pattern) = pattern else {
            return connection.call::<IgnoredAny>("INFO", &Value::Null).await.map(|_| None);
        };
        let [name] = &ensure(connection, pattern).await?[..] else { return Ok(None) };
        let Info { config, state } = info(connection, name).await?;
        let drops = config["retention"] == "interest" && state["consumer_count"] == 0;
        Ok(drops.then(|| name.clone()))
    };
    match looking.await {
        Ok(Some(name)) => Err(Failure::Refused(format!(
            "the stream {name} keeps messages only for its consumers and has none, so it would \
             acknowledge events and drop them; start a consumer"
        ))),
        Err(failure @ Failure::Unreachable(_)) => Err(failure),
        _ => Ok(()),
    }
}

/// Fails if a stream stores messages of `pattern` under subjects that a filter for it would pass over.
pub(super) async fn check_keeps_subjects(
    connection: &Connection,
    name: &str,
    pattern: &str,
) -> Result<(), Failure> {
    let transform = &info(connection, name).await?.config["subject_transform"];
    let from = transform["src"].as_str().filter(|from| !from.is_empty()).unwrap_or(">");
    match transform["dest"].as_str() {
        Some(to)
            if to != from && subjects::overlap(from, pattern) && !subjects::covers(pattern, to) =>
        {
            Err(Failure::Refused(format!(
                "the stream {name} stores {from} as {to}, where {pattern} does not find it; \
                 give this input a `subject` that takes both, or remove the subject_transform"
            )))
        }
        _ => Ok(()),
    }
}

async fn info(connection: &Connection, name: &str) -> Result<Info, Failure> {
    connection.call(format!("STREAM.INFO.{name}"), &Value::Null).await
}

/// The names of the streams that take some of `pattern`. With none, ours takes it.
pub(super) async fn ensure(connection: &Connection, pattern: &str) -> Result<Vec<String>, Failure> {
    match try_ensure(connection, pattern).await {
        // Another process made the stream at the same moment.
        Err(failure) if failure.code() == Some(NAME_IN_USE) => {
            try_ensure(connection, pattern).await
        }
        found => found,
    }
}

/// The names of the streams that take some of `pattern`.
pub(super) async fn taking(connection: &Connection, pattern: &str) -> Result<Vec<String>, Failure> {
    #[derive(Deserialize)]
    struct Names {
        streams: Option<Vec<String>>,
    }
    let names: Names = connection.call("STREAM.NAMES", &json!({ "subject": pattern })).await?;
    Ok(names.streams.unwrap_or_default())
}

async fn try_ensure(connection: &Connection, pattern: &str) -> Result<Vec<String>, Failure> {
    let (names, name) = (taking(connection, pattern).await?, name_for(pattern));
    if names.iter().any(|other| *other != name) {
        return Ok(names);
    }
    match info(connection, &name).await {
        Ok(Info { config, .. }) if config["description"] == DESCRIPTION => {
            widen(connection, &name, config, pattern).await?;
        }
        Ok(_) if names.is_empty() => {
            return Err(Failure::Refused(format!(
                "no stream takes {pattern}; add it to the subjects of the stream {name}"
            )));
        }
        Ok(_) => {}
        Err(failure) if failure.code() == Some(STREAM_NOT_FOUND) => {
            create(connection, &name, pattern).await?;
        }
        Err(failure) => return Err(failure),
    }
    Ok(vec![name])
}

fn name_for(pattern: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
    match subjects::root(pattern) {
        "counterfoil" => "COUNTERFOIL".to_owned(),
        root => format!("COUNTERFOIL_{}", root.chars().take(64).map(plain).collect::<String>()),
    }
}

async fn create(connection: &Connection, name: &str, pattern: &str) -> Result<(), Failure> {
    let mut replicas = 3;
    loop {
        let config = json!({
            "name": name,
            "description": DESCRIPTION,
            "subjects": [pattern],
            "storage": "file",
            "retention": "limits",
            // A limit that an operator adds later then refuses events, and trims none.
            "discard": "new",
            "num_replicas": replicas,
        });
        let made = connection.call::<IgnoredAny>(format!("STREAM.CREATE.{name}"), &config).await;
        replicas = match (replicas, made.as_ref().err().and_then(Failure::code)) {
            (3, Some(NOT_CLUSTERED)) => 1,
            (3, Some(NO_SUITABLE_PEERS | INSUFFICIENT_RESOURCES)) => 2,
            _ => return made.map(drop),
        };
    }
}

async fn widen(
    connection: &Connection,
    name: &str,
    mut config: Value,
    pattern: &str,
) -> Result<(), Failure> {
    let taken = Vec::<String>::deserialize(&config["subjects"]).unwrap_or_default();
    let wider = subjects::add(&taken, pattern);
    if wider != taken {
        config["subjects"] = wider.into();
        connection.call::<IgnoredAny>(format!("STREAM.UPDATE.{name}"), &config).await?;
    }
    Ok(())
}
