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
    #[derive(Deserialize)]
    struct Info {
        config: Value,
    }
    let (names, name) = (taking(connection, pattern).await?, name_for(pattern));
    if names.iter().any(|other| *other != name) {
        return Ok(names);
    }
    match connection.call(format!("STREAM.INFO.{name}"), &Value::Null).await {
        Ok(Info { config }) if config["description"] == DESCRIPTION => {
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
