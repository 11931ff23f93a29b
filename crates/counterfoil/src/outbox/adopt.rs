//! Taking over an outbox table that was written for Debezium's outbox router.

use std::collections::BTreeMap;

use super::Outbox;
use crate::store::{OutboxColumns, Session, Table};
use crate::{Error, ErrorKind, Result};

const ROLES: [&str; 5] = ["id", "aggregatetype", "aggregateid", "type", "payload"];

/// An existing outbox table, each new row of which is to be staged as an event.
///
/// `id` becomes the event's id, `aggregatetype` its topic, `aggregateid` its entity,
/// `type` its type and `payload` its data.
#[derive(Clone, Debug)]
pub struct Adoption {
    table: String,
    columns: BTreeMap<String, String>,
}

impl Adoption {
    /// The table of this name. Its columns are found whatever their letter case and underscores.
    pub fn new(table: impl Into<String>) -> Adoption {
        Adoption { table: table.into(), columns: BTreeMap::new() }
    }

    /// Names the column that stands for `id`, `aggregatetype`, `aggregateid`, `type` or `payload`.
    pub fn column(mut self, role: impl Into<String>, column: impl Into<String>) -> Adoption {
        self.columns.insert(role.into(), column.into());
        self
    }

    async fn table(&self, session: &mut Session) -> Result<Table> {
        let table = session.table(&self.table).await?;
        table.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format_args!("the database has no table {:?} of your own", self.table),
            )
        })
    }

    fn columns(&self, table: &Table) -> Result<OutboxColumns> {
        if let Some(role) = self.columns.keys().find(|role| !ROLES.contains(&role.as_str())) {
            return Err(Error::invalid(format_args!(
                "{role:?} is not one of {}",
                ROLES.join(", ")
            )));
        }
        let find = |role: &str| {
            let wanted = self.columns.get(role).map_or(role, String::as_str);
            let plain = |name: &str| name.replace('_', "").to_lowercase();
            let alike: Vec<_> = table.names().filter(|name| plain(name) == plain(wanted)).collect();
            let exact = alike.iter().find(|&&name| name == wanted);
            exact.or(alike.first().filter(|_| alike.len() == 1)).map(|&name| name.to_owned()).ok_or_else(|| {
                Error::invalid(format_args!("{} has no column {wanted:?}; name the one to use, as in --column {role}=NAME", self.table))
            })
        };
        let aggregatetype = find("aggregatetype")?;
        Ok(OutboxColumns {
            id: find("id")?,
            aggregateid: find("aggregateid")?,
            // The router does not need a type, so many tables have none.
            r#type: if self.columns.contains_key("type") {
                find("type")?
            } else {
                find("type").unwrap_or(aggregatetype.clone())
            },
            payload: find("payload")?,
            aggregatetype,
        })
    }
}

impl Outbox {
    /// From now on, stages each row that is inserted into the table, in the writer's
    /// transaction, even if the writer deletes it at once. Rows that are already there are left alone.
    pub async fn adopt(&self, adoption: &Adoption) -> Result<()> {
        let script = self.adopt_sql(adoption).await?;
        self.database.session().await?.alter(script).await
    }

    /// What [`adopt`](Outbox::adopt) would run, for your own migration tool.
    pub async fn adopt_sql(&self, adoption: &Adoption) -> Result<String> {
        let mut session = self.database.session().await?;
        let table = adoption.table(&mut session).await?;
        session.adoption(&table, &adoption.columns(&table)?).await
    }

    /// Stops staging the table's rows.
    pub async fn end_adoption(&self, adoption: &Adoption) -> Result<()> {
        let mut session = self.database.session().await?;
        let table = adoption.table(&mut session).await?;
        session.alter(session.adoption_end(&table)).await
    }
}
