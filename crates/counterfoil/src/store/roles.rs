//! The roles that `migrate --grant` gives. What each may do is listed in `postgres/v1/privileges.sql`.

use std::fmt;
use std::str::FromStr;

use super::Session;
use super::sql::sql;
use crate::{Error, Result};

/// What a PostgreSQL login may do with Counterfoil's schema. See [`Setup::grant`](crate::Setup::grant).
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Role {
    /// Stages, claims and runs audited transactions. It can read no event.
    Writer,
    /// A writer that also runs an [`Inbox`](crate::inbox::Inbox), and so reads the messages that wait there.
    Consumer,
    /// Runs the relay and the trail, and operates them. It cannot change the schema or rewrite the trail.
    Relay,
    /// Reads the outbox, the inbox and the trail, and changes nothing.
    Reader,
}

const NAMED: [(Role, &str); 4] = [
    (Role::Writer, "writer"),
    (Role::Consumer, "consumer"),
    (Role::Relay, "relay"),
    (Role::Reader, "reader"),
];

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        NAMED.iter().filter(|(role, _)| role == self).try_for_each(|(_, name)| name.fmt(f))
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Role> {
        let found = NAMED.iter().find(|(_, name)| *name == text).map(|&(role, _)| role);
        found.ok_or_else(|| Error::config("a role is writer, consumer, relay or reader"))
    }
}

impl Session {
    /// The rights of `role` that this login lacks, however it came by the others. Only PostgreSQL has rights.
    pub(crate) async fn missing_rights(&mut self, role: Role) -> Result<Vec<String>> {
        self.column(sql!(
            "SELECT privilege || ' on ' || name FROM counterfoil.rights WHERE role = ? AND NOT CASE
               WHEN privilege = 'EXECUTE' THEN (SELECT bool_and(has_function_privilege(oid, privilege)) FROM pg_proc
                                                WHERE proname = name AND pronamespace = CAST('counterfoil' AS regnamespace))
               WHEN privilege LIKE '%)' THEN has_column_privilege('counterfoil.' || name,
                 btrim(split_part(privilege, ' ', 2), '()'), split_part(privilege, ' ', 1))
               ELSE has_table_privilege('counterfoil.' || name, privilege) END",
            role.to_string(),
        ))
        .await
    }
}
