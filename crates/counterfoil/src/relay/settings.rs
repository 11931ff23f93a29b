//! What one destination takes, and how it is retried.

use std::time::Duration;

use serde::Deserialize;

use super::Confirm;
use crate::outbox::{Plan, Route};
use crate::trouble::backoff;
use crate::{Error, Result};

/// What a destination takes, and how it is retried.
///
/// ```
/// use counterfoil::relay::Settings;
///
/// let settings = Settings { max_attempts: 5, ..Settings::new(["order.*"]) };
/// ```
#[derive(Clone, Debug)]
pub struct Settings {
    /// The topics that it takes. `*` stands for any run of characters.
    pub topics: Vec<String>,
    /// If not empty, the only types that it takes. `*` works here too.
    pub types: Vec<String>,
    /// If not empty, the only tenants that it takes.
    pub tenants: Vec<String>,
    /// Where it starts, the first time that the database hears its name.
    pub start: Start,
    /// When false, nothing is sent and its events are kept.
    pub enabled: bool,
    /// A stuck event holds back the later events of its entity. When false, they go on without it.
    pub hold: bool,
    /// The failures after which an event is a dead letter. The default is 20.
    pub max_attempts: u32,
    /// The wait after the first failure, which doubles with each one. The default is 1 s.
    pub base_delay: Duration,
    /// The longest wait after a failure. The default is 5 min.
    pub max_delay: Duration,
    /// The wait of an event that the destination postponed. The default is 1 min.
    pub defer_delay: Duration,
    /// How long a batch may take before the destination counts as unavailable. The default is 15 s.
    pub timeout: Duration,
    /// The longest pause between looks for new events. The relay looks more often
    /// while they are coming. The default is 80 ms.
    pub poll: Duration,
    /// The most events in one batch, in place of the destination's own choice.
    pub batch_size: Option<usize>,
    /// The most events sent in a second.
    pub max_rate: Option<f64>,
    /// A trail that the destination leads to. Events are kept until it has them, and what a broker loses is sent again.
    pub confirm: Option<Confirm>,
}

/// Where a new destination starts.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Start {
    /// At the oldest event that the outbox still holds.
    #[default]
    Earliest,
    /// After the events that are already there.
    Now,
}

impl Settings {
    /// The defaults, for a destination that takes these topics.
    pub fn new(topics: impl IntoIterator<Item = impl Into<String>>) -> Settings {
        Settings {
            topics: topics.into_iter().map(Into::into).collect(),
            types: Vec::new(),
            tenants: Vec::new(),
            start: Start::Earliest,
            enabled: true,
            hold: true,
            max_attempts: 20,
            base_delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(300),
            defer_delay: Duration::from_secs(60),
            timeout: Duration::from_secs(15),
            poll: Duration::from_millis(80),
            batch_size: None,
            max_rate: None,
            confirm: None,
        }
    }

    pub(super) fn plan(&self, name: &str) -> Plan {
        Plan {
            name: name.into(),
            route: self.route(),
            enabled: self.enabled,
            starts_now: self.start == Start::Now,
        }
    }

    fn route(&self) -> Route {
        Route {
            topics: self.topics.clone(),
            types: self.types.clone(),
            tenants: self.tenants.clone(),
            hold: self.hold,
            confirm: self.confirm.is_some(),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.route().check()?;
        let spans = [
            ("base_delay", self.base_delay),
            ("max_delay", self.max_delay),
            ("defer_delay", self.defer_delay),
            ("timeout", self.timeout),
            ("poll", self.poll),
        ];
        let allowed = Duration::from_millis(1)..=Duration::from_secs(365 * 86_400);
        if let Some((key, _)) = spans.iter().find(|(_, span)| !allowed.contains(span)) {
            return Err(Error::config(format_args!("`{key}` must be from 1ms to 365d")));
        }
        let rules = [
            (self.max_attempts >= 1, "`max_attempts` must be at least 1"),
            (self.base_delay <= self.max_delay, "`base_delay` must not be longer than `max_delay`"),
            (
                self.batch_size.is_none_or(|size| (1..=10_000).contains(&size)),
                "`batch_size` must be from 1 to 10000",
            ),
            (
                self.max_rate.is_none_or(|rate| (1e-6..=1e12).contains(&rate)),
                "`max_rate` must be above 0; leave it out for no limit",
            ),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Error::config(rule)))
    }

    /// The wait after an event's `attempts`th failure.
    pub(super) fn delay_after(&self, attempts: i64) -> Duration {
        backoff(self.base_delay, self.max_delay, attempts)
    }
}
