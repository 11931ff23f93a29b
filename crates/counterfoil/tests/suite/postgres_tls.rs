//! PostgreSQL over TLS, with a password or a client certificate.

use counterfoil::{Database, Setup};
use counterfoil_testkit::{Certificates, Postgres};

use crate::support::{Site, event};

#[tokio::test]
async fn events_flow_over_tls_with_scram_or_a_client_certificate() {
    let (ours, theirs) = (Certificates::new().unwrap(), Certificates::new().unwrap());
    let mut server = Postgres::start().await.unwrap();
    let roles = "CREATE ROLE app LOGIN PASSWORD 'p@ss/word'; CREATE ROLE client LOGIN IN ROLE app;
                 ALTER DATABASE postgres OWNER TO app";
    server.psql(&server.url("postgres"), roles).await.unwrap();
    server.stop().await.unwrap();
    for (name, path) in
        [("ca.crt", &ours.ca), ("server.crt", &ours.server_cert), ("server.key", &ours.server_key)]
    {
        server.write(name, std::fs::read(path).unwrap()).unwrap();
    }
    let rules = "hostssl all app 127.0.0.1/32 scram-sha-256\nhostssl all client 127.0.0.1/32 trust clientcert=verify-ca\n";
    server.write("pg_hba.conf", rules).unwrap();
    server.configure(&[("ssl", "on"), ("ssl_ca_file", "ca.crt")]).unwrap();
    server.start_again().await.unwrap();

    let url = |login: &str, mode: &str, ca: &Certificates| {
        format!(
            "postgres://{login}@localhost:{}/postgres?sslmode={mode}&sslrootcert={}",
            server.port(),
            ca.ca.display()
        )
    };
    let refused = [
        (url("app:p%40ss%2Fword", "verify-full", &theirs), "certificate"),
        (url("app:p%40ss%2Fword", "require", &theirs), "certificate"),
        (url("app:p%40ss%2Fword", "prefer", &ours) + "&sslrootcert=system", "certificate"),
        (url("app:p%40ss%2Fword", "disable", &ours), "no encryption"),
        (url("app:wrong-word", "verify-full", &ours), "password authentication failed"),
        (url("client", "verify-full", &ours), "client certificate"),
    ];
    for (url, cause) in refused {
        let error = format!("{:?}", Database::connect(&url).await.unwrap_err());
        assert!(
            error.contains(cause) && !error.contains("Fword") && !error.contains("wrong-word"),
            "{error}"
        );
    }

    Site::at(&url("app:p%40ss%2Fword", "verify-full", &ours)).await.stage([event("a", 1)]).await;
    for mode in ["allow", "require"] {
        Database::connect(&url("app:p%40ss%2Fword", mode, &ours)).await.unwrap();
    }

    // A file that is replaced counts from the next connection on.
    let database =
        Database::connect_later(&url("app:p%40ss%2Fword", "verify-full", &theirs)).unwrap();
    database.check(&Setup::new()).await.unwrap_err();
    std::fs::copy(&ours.ca, &theirs.ca).unwrap();
    database.check(&Setup::new()).await.unwrap();

    let certificate =
        format!("&sslcert={}&sslkey={}", ours.client_cert.display(), ours.client_key.display());
    assert_eq!(
        Site::at(&(url("client", "verify-full", &ours) + &certificate)).await.drain().await.len(),
        1
    );
}
