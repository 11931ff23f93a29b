//! What the transports' checks share: the traffic to hold a broker against, and an endpoint's files.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::{Endpoint, Subject, Tls};
use crate::doctor::{Finding, files};

/// What a destination is to carry. See [`Destination::examine`](super::Destination::examine).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Traffic {
    /// The topics that it takes, in which `*` is any run of characters.
    pub topics: Vec<String>,
    /// The size of the largest event that waits for it, without a transport's own headers. 0 if none does.
    pub largest_event_bytes: u64,
    /// It has `confirm`, so what a broker loses is sent again.
    pub confirmed: bool,
}

impl Traffic {
    /// Where the events go, with `*` for what is known only of each event.
    pub(super) fn subjects(&self, subject: &Subject) -> BTreeSet<String> {
        self.topics.iter().map(|topic| subject.with("*", topic).into_owned()).collect()
    }

    /// Holds a broker's limit, which is set by `setting`, against the largest event.
    pub(super) fn size(&self, setting: impl Display, limit: u64) -> Finding {
        match self.largest_event_bytes {
            largest if largest > limit => Finding::failure(
                "size",
                format_args!("an event of {largest} bytes waits, and {setting} allows {limit}"),
                format_args!(
                    "raise {setting}; if the event has failed by then, run `counterfoil outbox retry`"
                ),
            ),
            _ => Finding::ok("size", format_args!("{setting} allows {limit} bytes")),
        }
    }

    /// A broker loses what it has acknowledged at a mere restart. With `confirm` that is sent again.
    pub(super) fn loss(&self, message: impl Display, fix: impl Display) -> Finding {
        let finding = Finding::failure("durability", message, fix);
        if self.confirmed { finding.softened() } else { finding }
    }

    /// For a broker that a trail can read from.
    pub(super) fn unconfirmed(&self) -> Option<Finding> {
        (!self.confirmed).then(|| {
            Finding::warning(
                "confirm",
                "it has no `confirm`, so what the broker loses after acknowledging it is not sent again",
                "if a trail reads from this broker, set `confirm` to that trail",
            )
        })
    }

    /// An input's traffic. Whether its sources have `confirm` is not known here, so a risk is only a warning.
    pub(super) fn of_input() -> Traffic {
        Traffic { confirmed: true, ..Traffic::default() }
    }
}

pub(super) fn unreachable(error: impl Display) -> Finding {
    Finding::failure(
        "connection",
        error,
        "start the server, or correct `url`, its password and `tls`",
    )
}

pub(super) fn risk(message: impl Display, fix: impl Display) -> Finding {
    Finding::warning("durability", message, fix)
}

impl Endpoint {
    /// Checks that the files which it names can be read, and that its secrets' files are private.
    pub fn examine_files(&self) -> Vec<Finding> {
        let Tls { ca, cert, key } = &self.tls;
        let mut findings = Vec::new();
        for (setting, path, is_secret) in [
            ("tls.ca", ca, false),
            ("tls.cert", cert, false),
            ("tls.key", key, true),
            ("credentials", &self.credentials, true),
        ] {
            let Some(path) = path else { continue };
            let exposed = || files::exposed("files", path).filter(|_| is_secret);
            findings.extend(files::unreadable(setting, path).or(exposed().map(Finding::softened)));
        }
        findings
    }
}
