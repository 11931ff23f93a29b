//! What a user asks of a watch, and the plan that comes of it.

use std::collections::BTreeMap;

use super::Policy;
use crate::event::check_name;
use crate::store::{Plan, Table};
use crate::{Error, Result};

/// A column is masked by default if its name's letters hold one of these.
const SECRETS: &str = "password|passwd|passphrase|pwd|secret|token|apikey|privatekey|credential";

/// How to watch a table. What is not set stays as an earlier watch of the table had it.
///
/// ```
/// use counterfoil::capture::{Policy, Watch};
///
/// let watch = Watch::new("customers").column("email", Policy::Hash).require_actor(true);
/// ```
#[derive(Clone, Debug)]
pub struct Watch {
    pub(super) table: String,
    columns: Vec<(String, Policy)>,
    topic: Option<String>,
    receipts: Option<Option<String>>,
    require_actor: Option<bool>,
}

/// An earlier watch of the table.
pub(super) struct Earlier<'a> {
    pub(super) plan: &'a Plan,
    /// What each column was called then, if the database can tell.
    pub(super) former_names: Option<BTreeMap<String, String>>,
}

impl Watch {
    /// The table of this name: `tasks`, `sales.orders` or `"Order Lines"`.
    pub fn new(table: impl Into<String>) -> Watch {
        let table = table.into();
        Watch { table, columns: Vec::new(), topic: None, receipts: None, require_actor: None }
    }

    /// Sets what is stored of a column. The default is to mask one that is named like
    /// a password, a secret or a token, and to include any other.
    pub fn column(mut self, name: impl Into<String>, policy: Policy) -> Watch {
        self.columns.push((name.into(), policy));
        self
    }

    /// Sets the topic of the change events. The default is the database's default topic.
    pub fn topic(self, topic: impl Into<String>) -> Watch {
        Watch { topic: Some(topic.into()), ..self }
    }

    /// Has the relay stage a receipt in this topic for each transaction that changes the table, or in none.
    pub fn receipts(self, topic: Option<&str>) -> Watch {
        Watch { receipts: Some(topic.map(str::to_owned)), ..self }
    }

    /// Refuses any change whose context has no actor.
    pub fn require_actor(self, require_actor: bool) -> Watch {
        Watch { require_actor: Some(require_actor), ..self }
    }

    pub(super) fn plan(
        &self,
        table: Table,
        earlier: Option<&Earlier<'_>>,
        default_topic: String,
    ) -> Result<Plan> {
        let mut policies: BTreeMap<_, _> =
            table.names().map(|name| (name.to_owned(), usual(name, &table, earlier))).collect();
        let mut chosen = BTreeMap::new();
        for (name, policy) in &self.columns {
            let name = find_column(&table, name)?;
            if chosen.insert(name.to_owned(), *policy).is_some_and(|other| other != *policy) {
                return Err(Error::invalid(format_args!("{name:?} has two policies; choose one")));
            }
        }
        policies.extend(chosen);
        if let Some(name) = table.key.iter().find(|&name| policies[name] == Policy::Omit) {
            return Err(Error::invalid(format_args!(
                "{name:?} is in the key, which tells the rows apart; mask or hash it instead of omitting it"
            )));
        }

        let earlier = earlier.map(|earlier| earlier.plan);
        let plan = Plan {
            table,
            policies,
            secrets: SECRETS.into(),
            topic: self
                .topic
                .clone()
                .or(earlier.map(|it| it.topic.clone()))
                .unwrap_or(default_topic),
            receipts: self.receipts.clone().unwrap_or(earlier.and_then(|it| it.receipts.clone())),
            require_actor: self.require_actor.unwrap_or(earlier.is_some_and(|it| it.require_actor)),
        };
        check_name("topic", &plan.topic, "")?;
        plan.receipts.iter().try_for_each(|topic| check_name("receipts", topic, ""))?;
        if plan.receipts.as_ref() == Some(&plan.topic) {
            return Err(Error::invalid(
                "receipts need a topic of their own, or their destination would get the changed values too",
            ));
        }
        Ok(plan)
    }
}

/// The policy of a column that the user has not named. `counterfoil.capture_row` decides
/// alike for a table that has changed under its triggers.
fn usual(name: &str, table: &Table, earlier: Option<&Earlier<'_>>) -> Policy {
    let guards = |policy: &&Policy| **policy != Policy::Include;
    let kept = earlier.and_then(|Earlier { plan, former_names }| {
        let renamed = former_names.as_ref().and_then(|names| plan.policies.get(names.get(name)?));
        // It may be a guarded column under a new name.
        let suspect = former_names.is_none()
            && (plan.policies.iter())
                .any(|(old, policy)| guards(&policy) && table.names().all(|name| name != old));
        renamed.filter(guards).or(plan.policies.get(name)).or(suspect.then_some(&Policy::Mask))
    });
    let letters: String = name.to_lowercase().chars().filter(char::is_ascii_lowercase).collect();
    let is_secret = SECRETS.split('|').any(|word| letters.contains(word));
    kept.copied().unwrap_or(if is_secret { Policy::Mask } else { Policy::Include })
}

fn find_column<'a>(table: &'a Table, wanted: &str) -> Result<&'a str> {
    let unquoted = wanted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let unquoted = unquoted.map(|name| name.replace("\"\"", "\""));
    let exact = |wanted: &str| table.names().find(|&name| name == wanted);
    let alike: Vec<_> = table.names().filter(|name| name.eq_ignore_ascii_case(wanted)).collect();
    let found = exact(wanted).or_else(|| exact(&unquoted?));
    found.or(alike.first().copied().filter(|_| alike.len() == 1)).ok_or_else(|| {
        let names = table.names().collect::<Vec<_>>().join(", ");
        Error::invalid(format_args!("{} has no column {wanted:?}; it has {names}", table.name))
    })
}
