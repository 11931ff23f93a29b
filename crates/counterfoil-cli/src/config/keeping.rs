//! The `[trail]` keys about signing and retention.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use counterfoil::trail::{CHECKPOINT_TOPIC, Signer, SigningKey, Trail};
use secrecy::ExposeSecret;

use super::file::{self, Destination};
use super::wrong;

const DEFAULT_KEY: &str = "counterfoil.key";

/// How the trail is kept.
pub(crate) struct Keeping {
    key: Key,
    /// `signing_key` is set. Without it, a key that happens to lie here may be another trail's.
    pub(crate) names_key: bool,
    last_checkpoint: Option<PathBuf>,
    pub(crate) every: Option<Duration>,
    pub(crate) retention: Option<Duration>,
    pub(crate) has_witnesses: bool,
}

enum Key {
    File(PathBuf),
    Given(SigningKey),
}

/// Whether there are destinations, and they take nothing but checkpoints.
pub(super) fn only_witnesses(destinations: &BTreeMap<String, Destination>) -> bool {
    !destinations.is_empty()
        && destinations.values().all(|destination| destination.topics == [CHECKPOINT_TOPIC])
}

impl Keeping {
    pub(super) fn new(
        trail: &file::Trail,
        destinations: &BTreeMap<String, Destination>,
        config_file: Option<&Path>,
        database: Option<&str>,
    ) -> Result<Keeping> {
        let sqlite_file = database.and_then(|url| url.strip_prefix("sqlite:")?.split('?').next());
        let key = match (
            trail.signing_key.as_ref().map(|key| key.expose_secret()),
            config_file,
            sqlite_file,
        ) {
            // Text that is a damaged key must not be taken for a path, which errors repeat.
            (Some(key), ..)
                if key.contains("KEY+") || key.contains('\n') || key.matches('+').count() > 1 =>
            {
                Key::Given(key.parse().context("`trail.signing_key`")?)
            }
            (Some(""), ..) => {
                return Err(wrong("`trail.signing_key` is empty; give the key or its file"));
            }
            (Some(path), ..) => Key::File(path.into()),
            (None, Some(config), _) => Key::File(config.with_file_name(DEFAULT_KEY)),
            (None, None, Some(path)) => {
                Key::File(Path::new(path.strip_prefix("//").unwrap_or(path)).with_extension("key"))
            }
            (None, None, None) => Key::File(DEFAULT_KEY.into()),
        };
        let retention = trail.retention.map(|span| span.0);
        if retention.is_some_and(|retention| retention.is_zero()) {
            return Err(wrong(
                "a `trail.retention` of 0 would erase everything; leave it out to keep content for ever",
            ));
        }
        Ok(Keeping {
            key,
            names_key: trail.signing_key.is_some(),
            last_checkpoint: trail.last_checkpoint.clone(),
            every: trail.checkpoint_every.map(|span| span.0),
            retention,
            has_witnesses: destinations
                .values()
                .flat_map(|destination| &destination.topics)
                .any(|topic| topic == CHECKPOINT_TOPIC),
        })
    }

    pub(crate) fn signer(&self, trail: &Trail) -> Signer {
        let signer = match &self.key {
            Key::File(path) => trail.signer(path),
            Key::Given(key) => trail.signer_with(key.clone()),
        };
        let signer = self.last_checkpoint.iter().fold(signer, Signer::last_checkpoint);
        self.every.into_iter().fold(signer, Signer::every)
    }
}
