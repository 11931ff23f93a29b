//! A throwaway PostgreSQL cluster, its standbys, and its client programs.

use std::fmt::Write;
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::wait::DEADLINE;
use crate::{Process, Scratch, find_program, free_port};

const DATA: &str = "data";

/// A PostgreSQL server that trusts loopback connections. Its superuser is `postgres`.
///
/// It speaks UTF8, allows prepared transactions, and has the default durability.
#[derive(Debug)]
pub struct Postgres {
    process: Process,
    scratch: Scratch,
    bin: PathBuf,
    port: u16,
    databases: AtomicU32,
}

impl Postgres {
    /// Starts a server.
    pub async fn start() -> Result<Postgres> {
        Postgres::start_with(&[]).await
    }

    /// Starts a server with extra settings, such as `("statement_timeout", "3s")`.
    pub async fn start_with(settings: &[(&str, &str)]) -> Result<Postgres> {
        let mut postgres = Postgres::empty(find_bin()?)?;
        let options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=trust"];
        postgres.fill("initdb", &options).await?;
        postgres.configure(&[
            ("listen_addresses", "127.0.0.1"),
            ("unix_socket_directories", ""),
            ("max_prepared_transactions", "20"),
            // These segments then go with the directory, however the server ends.
            ("dynamic_shared_memory_type", "mmap"),
        ])?;
        postgres.configure(settings)?;
        postgres.start_again().await?;
        Ok(postgres)
    }

    /// The one server that all tests of this process share, from any runtime.
    ///
    /// # Panics
    ///
    /// If it cannot be started.
    pub async fn shared() -> &'static Postgres {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        let start = || Postgres::start_with(&[("max_connections", "500")]);
        SHARED.get_or_try_init(start).await.unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// Starts a streaming standby of this server.
    pub async fn standby(&self) -> Result<Postgres> {
        let mut standby = Postgres::empty(self.bin.clone())?;
        let primary = format!("--dbname={}", self.url("postgres"));
        let options = [&primary, "--no-sync", "--checkpoint=fast", "--write-recovery-conf"];
        standby.fill("pg_basebackup", &options).await?;
        standby.start_again().await?;
        // Its databases came from here, so it must not use their names once it is promoted.
        standby.databases = AtomicU32::new(u32::from(standby.port) << 16);
        Ok(standby)
    }

    /// Makes a standby a primary, and waits until it takes writes.
    pub async fn promote(&self) -> Result<()> {
        let promoted = self.psql(&self.url("postgres"), "SELECT pg_promote()").await?;
        ensure!(promoted == "t", self.process.failure("was not promoted"));
        Ok(())
    }

    fn empty(bin: PathBuf) -> Result<Postgres> {
        let (scratch, port) = (Scratch::unprivileged()?, free_port()?);
        let mut command = scratch.command(bin.join("postgres"));
        without_pg_variables(&mut command).args(["-D", DATA, "-p", &port.to_string()]);
        // Backends leave the process group, so SIGKILL would miss them and leak shared memory.
        let process = Process::new(command)?.killed_by(Signal::QUIT);
        Ok(Postgres { process, scratch, bin, port, databases: AtomicU32::new(0) })
    }

    /// Makes the data directory with `program`.
    async fn fill(&self, program: &str, options: &[&str]) -> Result<()> {
        let mut command = self.scratch.command(self.bin.join(program));
        without_pg_variables(&mut command).args(["-D", DATA, "-U", "postgres"]).args(options);
        let mut process = Process::spawn(command)?;
        ensure!(process.wait().await?.success(), process.failure("failed"));
        Ok(())
    }

    /// Adds settings, from the next start or reload on.
    pub fn configure(&self, settings: &[(&str, &str)]) -> Result<()> {
        let mut config = fs::read_to_string(self.data().join("postgresql.conf"))?;
        for (name, value) in settings {
            writeln!(config, "{name} = '{}'", value.replace('\\', r"\\").replace('\'', "''"))?;
        }
        self.write("postgresql.conf", config)
    }

    /// Writes a file into the data directory, such as `pg_hba.conf` or `server.key`.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        self.scratch.write(self.data().join(name), contents).map(drop)
    }

    fn data(&self) -> PathBuf {
        self.scratch.path().join(DATA)
    }

    /// Starts a server that was stopped or has crashed, and waits until it is ready.
    pub async fn start_again(&mut self) -> Result<()> {
        self.process.start()?;
        self.process.wait_for_log("database system is ready to accept").await
    }

    /// Shuts the server down cleanly, ending its sessions.
    pub async fn stop(&mut self) -> Result<()> {
        self.process.interrupt().await.map(drop)
    }

    /// Ends the server at once with no checkpoint, so that its next start is a crash recovery.
    pub async fn crash(&mut self) -> Result<()> {
        self.process.kill().await
    }

    /// Creates an empty database, and returns its URL.
    pub async fn create_database(&self) -> Result<String> {
        let name = format!("db{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.psql(&self.url("postgres"), &format!("CREATE DATABASE {name}")).await?;
        Ok(self.url(&name))
    }

    /// The superuser's URL for `database`.
    pub fn url(&self, database: &str) -> String {
        url(self.port, database)
    }

    /// The port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The process id, while it runs.
    pub fn id(&self) -> Option<u32> {
        self.process.id()
    }

    /// The directory that holds `psql`, `pgbench` and the rest.
    pub fn bin(&self) -> &Path {
        &self.bin
    }

    /// All that the server has logged since it was last started.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Runs a script up to its first error, and returns the rows: one a line, with `|` between columns.
    pub async fn psql(&self, url: &str, sql: &str) -> Result<String> {
        let options =
            ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "-vON_ERROR_STOP=1"];
        let rows = self.client("psql", &options, url, sql).await?;
        Ok(rows.trim_end_matches('\n').to_owned())
    }

    /// A database as SQL, by `pg_dump`.
    pub async fn dump(&self, url: &str) -> Result<String> {
        self.client("pg_dump", &[], url, "").await
    }

    /// Loads a [`dump`](Postgres::dump) into an empty database.
    pub async fn restore(&self, url: &str, sql: &str) -> Result<()> {
        self.psql(url, sql).await.map(drop)
    }

    async fn client(&self, name: &str, options: &[&str], url: &str, input: &str) -> Result<String> {
        let mut command = Command::new(self.bin.join(name));
        without_pg_variables(&mut command).env("PGCLIENTENCODING", "UTF8");
        command.args(options).args(["--no-password", "--dbname", url]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = tokio::process::Command::from(command).kill_on_drop(true).spawn();
        let mut child = child.with_context(|| format!("cannot start {name}"))?;
        let mut stdin = child.stdin.take().context("no pipe to write to")?;
        // A client that stops reading has failed, and its own message says why.
        let feed = async move { drop(stdin.write_all(input.as_bytes()).await) };
        let run = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output = timeout(DEADLINE, run).await.with_context(|| format!("{name} hangs"))??;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{name} failed: {}", complaint.trim());
        Ok(String::from_utf8(output.stdout)?)
    }
}

pub(crate) fn url(port: u16, database: &str) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/{database}")
}

/// Variables such as `PGHOSTADDR` could point a client at the user's real database.
fn without_pg_variables(command: &mut Command) -> &mut Command {
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command
}

fn find_bin() -> Result<PathBuf> {
    let has_server = |bin: &PathBuf| bin.join("initdb").is_file();
    if let Some(bin) = env::var_os("COUNTERFOIL_PG_BIN") {
        let bin = absolute(bin)?;
        ensure!(
            has_server(&bin),
            "COUNTERFOIL_PG_BIN is {}, which has no initdb; correct it, or install PostgreSQL's server (Debian: apt-get install postgresql) and unset it",
            bin.display()
        );
        return Ok(bin);
    }
    let on_path = || {
        let initdb = find_program("initdb", "postgresql").ok()?.canonicalize().ok()?;
        initdb.parent().map(Path::to_owned)
    };
    let by_pg_config = || {
        let output = Command::new("pg_config").arg("--bindir").output().ok()?;
        Some(PathBuf::from(str::from_utf8(&output.stdout).ok()?.trim())).filter(has_server)
    };
    let debian = || {
        let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        versions.map(|version| version.path().join("bin")).filter(has_server).max()
    };
    on_path().or_else(by_pg_config).or_else(debian).context(
        "PostgreSQL's server is missing; install it (Debian: apt-get install postgresql), \
         or set COUNTERFOIL_PG_BIN to the directory of initdb",
    )
}
