//! A throwaway PgBouncer in front of a throwaway PostgreSQL.

use anyhow::Result;

use crate::{Postgres, Process, Scratch, find_program, free_port, postgres};

/// PgBouncer in transaction mode, with stock settings otherwise.
#[derive(Debug)]
pub struct PgBouncer {
    process: Process,
    _scratch: Scratch,
    port: u16,
}

impl PgBouncer {
    /// Starts a pooler for every database of `postgres`.
    pub async fn start(postgres: &Postgres) -> Result<PgBouncer> {
        let (scratch, port) = (Scratch::unprivileged()?, free_port()?);
        scratch.write("users.txt", "\"postgres\" \"\"\n")?;
        let config = format!(
            "[databases]\n\
             * = host=127.0.0.1 port={}\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = trust\n\
             auth_file = users.txt\n\
             pool_mode = transaction\n",
            postgres.port()
        );
        let mut command = scratch.command(find_program("pgbouncer", "pgbouncer")?);
        command.arg(scratch.write("pgbouncer.ini", config)?);
        let mut process = Process::spawn(command)?;
        process.wait_for_log("process up").await?;
        Ok(PgBouncer { process, _scratch: scratch, port })
    }

    /// The superuser's URL for `database`, given by its name or by its direct URL.
    pub fn url(&self, database: &str) -> String {
        postgres::url(self.port, database.rsplit_once('/').map_or(database, |(_, name)| name))
    }

    /// The port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// All that the pooler has logged.
    pub fn log(&self) -> String {
        self.process.log()
    }
}
