use std::collections::HashSet;
use std::env;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use counterfoil_testkit::{Postgres, Process, Redis, eventually, find_program, free_port};

/// Runs twice: as the test, and as the child that the test kills.
#[tokio::test]
async fn servers_and_files_go_when_their_owner_is_killed() -> Result<()> {
    if env::var_os("COUNTERFOIL_TEST_OWNER").is_some() {
        let (postgres, redis) = (Postgres::shared().await, Redis::start().await?);
        let data = postgres.psql(&postgres.url("postgres"), "SHOW data_directory").await?;
        redis.freeze()?;
        println!("\nports {} {}", postgres.port(), redis.port());
        println!("path {data}\npath {}\nstarted", redis.store().display());
        return std::future::pending().await;
    }
    let mut command = Command::new(env::current_exe()?);
    command.args(["--nocapture", "their_owner_is_killed"]).env("COUNTERFOIL_TEST_OWNER", "1");
    let mut owner = Process::spawn(command)?;
    owner.wait_for_log("started").await?;
    let log = owner.log();
    let ports = log.lines().find_map(|line| line.strip_prefix("ports ")).context("no ports")?;
    let left = || {
        let open =
            ports.split(' ').filter(|port| TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
        let paths = log.lines().filter_map(|line| line.strip_prefix("path "));
        open.count() + paths.filter(|path| Path::new(path).exists()).count()
    };
    assert_eq!(left(), 4);
    let theirs: Vec<u16> = ports.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    assert!(!theirs.contains(&free_port()?));
    owner.kill().await?;
    eventually("nothing is left", async || left() == 0).await;
    Ok(())
}

#[tokio::test]
async fn terminate_lets_a_process_end_in_its_own_way() -> Result<()> {
    let mut command = Command::new("sh");
    command.args(["-c", "trap 'exit 7' TERM; echo up; sleep 100 & wait"]);
    let mut process = Process::spawn(command)?;
    process.wait_for_log("up").await?;
    assert_eq!(process.terminate().await?.code(), Some(7));
    assert!(!process.is_running());
    Ok(())
}

#[test]
fn no_port_is_handed_out_twice() -> Result<()> {
    let ports = (0..200).map(|_| free_port()).collect::<Result<HashSet<_>>>()?;
    assert_eq!(ports.len(), 200);
    Ok(())
}

#[test]
fn a_missing_program_names_its_package() {
    let error = find_program("no-such-server", "its-package").unwrap_err();
    assert!(error.to_string().contains("apt-get install its-package"));
}
