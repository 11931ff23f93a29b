use anyhow::Result;
use counterfoil_testkit::{PgBouncer, Postgres, eventually};

#[tokio::test]
async fn commits_survive_a_crash_and_a_failover() -> Result<()> {
    let mut primary = Postgres::start_with(&[("cluster_name", "it's")]).await?;
    let url = primary.create_database().await?;
    assert_eq!(primary.psql(&url, "SHOW cluster_name; SHOW fsync").await?, "it's\non");
    primary.psql(&url, "BEGIN; CREATE TABLE t AS SELECT 1 n; PREPARE TRANSACTION 'p'").await?;
    primary.crash().await?;
    assert!(primary.psql(&url, "SELECT 1").await.is_err());
    primary.start_again().await?;
    assert!(primary.log().contains("automatic recovery"));

    let standby = primary.standby().await?;
    let copy = standby.url("db0");
    primary.psql(&url, "COMMIT PREPARED 'p'").await?;
    eventually("the commit is copied", async || standby.psql(&copy, "TABLE t").await.is_ok()).await;
    assert!(standby.psql(&copy, "INSERT INTO t VALUES (2)").await.is_err());
    primary.stop().await?;
    standby.promote().await?;
    assert_eq!(standby.psql(&copy, "INSERT INTO t VALUES (2); TABLE t").await?, "1\n2");
    standby.create_database().await.map(drop)
}

#[tokio::test]
async fn a_dump_restores_into_another_database() -> Result<()> {
    let postgres = Postgres::shared().await;
    let (from, to) = (postgres.create_database().await?, postgres.create_database().await?);
    postgres.psql(&from, "CREATE TABLE t AS SELECT 'é' word").await?;
    postgres.restore(&to, &postgres.dump(&from).await?).await?;
    assert_eq!(postgres.psql(&to, "SELECT word, length(word) FROM t").await?, "é|1");
    Ok(())
}

#[tokio::test]
async fn pgbouncer_shares_a_session_between_clients() -> Result<()> {
    let postgres = Postgres::shared().await;
    let pooler = PgBouncer::start(postgres).await?;
    let url = pooler.url(&postgres.create_database().await?);
    postgres.psql(&url, "SET work_mem = '7MB'").await?;
    assert_eq!(postgres.psql(&url, "SHOW work_mem").await?, "7MB");
    Ok(())
}
