//! Connecting to a server, and the settings that each transaction on it starts with.
//!
//! PgBouncer refuses settings at startup, and would hand a session's own to its next client. So
//! they are all `SET LOCAL`, in the same message as the statement that they are for.

use std::fmt::Write;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, FromRow, PgConnection, raw_sql};

use crate::store::session::{DEADLINE, within};
use crate::{Error, ErrorKind, Result};

/// Every statement here is meant to walk an index. A queue's statistics are
/// always stale, so the planner gets no other choice.
macro_rules! by_index {
    () => {
        "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;"
    };
}

/// Starts a lone statement, whatever the database's default isolation is.
pub(in crate::store) const ALONE: &str =
    concat!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;", by_index!());

/// The timeout ends the transaction of a client that froze while holding a lock. What is
/// committed here is then acknowledged to others, so the commit must be on disk.
pub(in crate::store) const BEGIN: &str = concat!(
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '3s';",
    by_index!(),
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';"
);

pub(in crate::store) const BEGIN_SNAPSHOT: &str = concat!(
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '30s';",
    by_index!()
);

/// Ends a long statement as soon as its caller has gone. A server on Windows refuses the setting.
const WATCH_CLIENT: &str = "DO $$ BEGIN SET LOCAL client_connection_check_interval = '500ms';
                                  EXCEPTION WHEN invalid_parameter_value THEN END $$;";

/// `reset_val` is not what another client of PgBouncer may have left on the connection.
const ASK: &str = "
    SELECT current_setting('server_version_num')::bigint / 10000 AS version,
           current_setting('server_encoding') AS encoding,
           max(reset_val) FILTER (WHERE name = 'bytea_output') = 'hex' AS bytes_in_hex,
           nullif(max(reset_val) FILTER (WHERE name = 'statement_timeout'), '0')::bigint AS timeout_ms
    FROM pg_catalog.pg_settings";

/// How a server is set up for this login.
#[derive(FromRow)]
pub(in crate::store) struct Server {
    version: i64,
    encoding: String,
    bytes_in_hex: bool,
    timeout_ms: Option<i64>,
}

/// The URL is read anew each time, so that a renewed certificate or password file counts.
pub(in crate::store) async fn connect(url: &str) -> Result<(PgConnection, Server)> {
    let options = super::options(url)?;
    let connected = async {
        let mut connection = within(DEADLINE / 2, sign_in(&options)).await?;
        let ask = async { Server::from_row(&raw_sql(ASK).fetch_one(&mut connection).await?) };
        let server = within(DEADLINE, ask).await?;
        Ok((connection, server))
    };
    let (connection, server) = connected.await.map_err(|error: Error| {
        let host =
            options.get_socket().and_then(|path| path.to_str()).unwrap_or(options.get_host());
        Error::new(
            ErrorKind::Database,
            format_args!("cannot connect to PostgreSQL at {host}:{}: {error}", options.get_port()),
        )
    })?;
    server.check().map(|()| (connection, server))
}

async fn sign_in(options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
    options.connect().await.map_err(|error| match error {
        // Its own message shows the character.
        sqlx::Error::Configuration(cause) if cause.to_string().contains("saslprep password") => {
            let problem = "the password has a character that cannot be sent, such as a line break or an emoji";
            sqlx::Error::Configuration(problem.into())
        }
        other => other,
    })
}

impl Server {
    fn check(&self) -> Result<()> {
        let Server { version, encoding, .. } = self;
        if *version < 14 {
            return Err(Error::config(format_args!(
                "this is PostgreSQL {version}; upgrade it to 14 or later"
            )));
        }
        // One event or error text with a character that it lacks would stop all that come after.
        if !matches!(&**encoding, "UTF8" | "SQL_ASCII") {
            return Err(Error::config(format_args!(
                "the database's encoding is {encoding}, which cannot hold every event; use one with ENCODING 'UTF8'"
            )));
        }
        Ok(())
    }

    /// Adds the settings for a transaction whose statements are each waited for until `deadline`.
    pub(in crate::store) fn settle(&self, deadline: Duration, text: &mut String) {
        // Closing a socket ends no statement, so the server gives up, a little before the client would.
        let ours = (deadline.as_millis() * 9 / 10) as i64;
        let timeout_ms = self.timeout_ms.map_or(ours, |theirs| theirs.min(ours));
        write!(text, "SET LOCAL statement_timeout = {timeout_ms};")
            .expect("a String takes any text");
        if deadline > DEADLINE {
            text.push_str(WATCH_CLIENT);
        }
        // sqlx reads no other form.
        if !self.bytes_in_hex {
            text.push_str("SET LOCAL bytea_output = hex;");
        }
        // Such a database stores any bytes as text, and would refuse to send some as UTF-8.
        if self.encoding == "SQL_ASCII" {
            text.push_str("SET LOCAL client_encoding = SQL_ASCII;");
        }
    }
}
