//! TLS, SASL and access rules: who gets in, and what the others are told.

use counterfoil::transport::{Endpoint, Input, KafkaDestination, KafkaInput, Tls};
use counterfoil_testkit::{Certificates, Scratch, eventually};

use crate::broker::*;
use crate::suite::SECRET;

fn endpoint(login: &str, port: u16, tls: Tls) -> Endpoint {
    let mut endpoint = Endpoint::new(format!("kafka://{login}127.0.0.1:{port}"));
    endpoint.tls = tls;
    endpoint
}

fn trusting(certificates: &Certificates) -> Tls {
    Tls { ca: Some(certificates.ca.clone()), ..Tls::default() }
}

async fn assert_admitted(endpoint: Endpoint, topic: &str) {
    let endpoint = endpoint.subject(topic);
    deliver(&KafkaDestination::new(&endpoint).unwrap(), [event(1)]).await;
    assert_eq!(ids(&drain(&mut KafkaInput::new(&endpoint, topic).unwrap()).await)[0], "1");
}

async fn assert_refused(endpoint: Endpoint, why: &str) {
    let destination = KafkaDestination::new(&endpoint).unwrap();
    let mut input = KafkaInput::new(&endpoint, "refused").unwrap();
    // On a loaded machine a timeout can come before the refusal.
    eventually(why, async || {
        let reasons =
            [outage(&destination, event(1)).await, input.receive().await.unwrap_err().to_string()];
        assert!(!format!("{reasons:?} {destination:?} {input:?}").contains(SECRET));
        reasons.iter().all(|reason| reason.contains(why))
    })
    .await;
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let Shared { certificates, tls_port, .. } = shared().await;
    let cert = Some(certificates.client_cert.clone());
    let tls = Tls { cert, key: Some(certificates.client_key.clone()), ..trusting(certificates) };
    assert_admitted(endpoint("", *tls_port, tls.clone()), "tls").await;

    // OpenSSL reads these files, and skips a byte order mark by itself.
    let scratch = Scratch::new().unwrap();
    let saved = |name: &str, path| {
        let text = std::fs::read_to_string(path).unwrap().replace('\n', "\r\n");
        Some(scratch.write(name, format!("\u{feff}{text}")).unwrap())
    };
    let Certificates { ca, client_cert, client_key, .. } = certificates;
    let windows = Tls {
        ca: saved("ca", ca),
        cert: saved("cert", client_cert),
        key: saved("key", client_key),
    };
    assert_admitted(endpoint("", *tls_port, windows), "tls-windows").await;

    assert_refused(endpoint("", *tls_port, trusting(certificates)), "certificate").await;
    let stranger = Certificates::new().unwrap();
    let wrong_ca = Tls { ca: Some(stranger.ca.clone()), ..tls.clone() };
    assert_refused(endpoint("", *tls_port, wrong_ca), "certificate verify failed").await;
    let system_roots = Endpoint::new(format!("kafkas://127.0.0.1:{tls_port}"));
    assert_refused(system_roots, "certificate verify failed").await;
    let no_file = Tls { ca: Some(stranger.ca.with_file_name("missing.crt")), ..tls };
    assert_refused(endpoint("", *tls_port, no_file), "No such file").await;
}

#[tokio::test]
async fn each_sasl_mechanism_checks_the_password() {
    let port = shared().await.sasl_port;
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let with = |password: &str| {
            endpoint(&format!("app:{password}@"), port, Tls::default())
                .option("sasl.mechanism", mechanism)
        };
        assert_admitted(with(SECRET), mechanism).await;
        assert_refused(with(&format!("{SECRET}-not")), "Authentication failed").await;
    }
}

#[tokio::test]
async fn sasl_works_over_tls() {
    let Shared { certificates, sasl_tls_port, .. } = shared().await;
    assert_admitted(
        endpoint(&format!("app:{SECRET}@"), *sasl_tls_port, trusting(certificates)),
        "sasl-tls",
    )
    .await;
}

#[tokio::test]
async fn a_user_without_rights_is_an_outage() {
    let guest = endpoint("guest:p%40ss%2Fword@", shared().await.sasl_port, Tls::default());
    assert_refused(guest, "Topic authorization failed").await;
}
