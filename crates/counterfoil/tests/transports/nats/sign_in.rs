//! TLS, each way to sign in, and permissions.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use counterfoil::Event;
use counterfoil::transport::{
    Destination, Endpoint, Input, NatsDestination, NatsInput, Outcome, Tls,
};
use counterfoil_testkit::{Certificates, Nats, Scratch};
use nkeys::KeyPair;
use serde_json::{Value, json};

use super::fixture::{add_stream, signed_in};
use crate::suite::{SECRET, deliver, delivery, numbered, outage, read};

async fn assert_admitted(endpoint: &Endpoint) {
    let event = [delivery(Event::new("t"))];
    deliver(&NatsDestination::new(endpoint).unwrap(), &event).await;
    let mut input = NatsInput::new(endpoint, "reader").unwrap();
    assert_eq!(read(&mut input, 1).await, [event[0].message.clone()]);
}

async fn assert_refused(endpoint: &Endpoint, why: &str) {
    let reason = outage(&NatsDestination::new(endpoint).unwrap(), &numbered(0..1)).await;
    let error = NatsInput::new(endpoint, "reader").unwrap().receive().await.unwrap_err();
    for text in [reason, error.to_string()] {
        assert!(text.contains(why) && !text.contains(SECRET), "{text}");
    }
}

fn with_credentials(nats: &Nats, file: &Path) -> Endpoint {
    let mut endpoint = Endpoint::new(nats.url());
    endpoint.credentials = Some(file.into());
    endpoint
}

#[tokio::test]
async fn a_password_may_hold_anything() {
    let users = r#"authorization { user: "a@b", password: "p,/:@ %w" }"#;
    let nats = Nats::start_with(users).await.unwrap();
    assert_admitted(&signed_in(&nats.url(), "a%40b:p%2C%2F%3A%40%20%25w")).await;
    assert_refused(&Endpoint::new(nats.url()), "authorization violation").await;
}

#[tokio::test]
async fn a_token_goes_in_the_url() {
    let nats = Nats::start_with(&format!("authorization {{ token: {SECRET} }}")).await.unwrap();
    assert_admitted(&signed_in(&nats.url(), SECRET)).await;
    assert_refused(&signed_in(&nats.url(), &format!("{SECRET}x")), "authorization violation").await;
}

#[tokio::test]
async fn an_nkey_file_is_read_at_each_connection() {
    let (user, scratch) = (KeyPair::new_user(), Scratch::new().unwrap());
    let users = format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key());
    let nats = Nats::start_with(&users).await.unwrap();
    let endpoint = with_credentials(&nats, &scratch.path().join("user.nk"));
    let destination = NatsDestination::new(&endpoint).unwrap();
    assert!(outage(&destination, &numbered(0..1)).await.contains("user.nk: No such file"));
    scratch.write("user.nk", format!("SU{SECRET}")).unwrap();
    assert_refused(&endpoint, "holds no user's nkey seed").await;
    scratch.write("user.nk", KeyPair::new_user().seed().unwrap()).unwrap();
    assert_refused(&endpoint, "authorization violation").await;
    scratch.write("user.nk", user.seed().unwrap() + "\n").unwrap();
    assert_admitted(&endpoint).await;
    deliver(&destination, &numbered(0..1)).await;
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims =
        json!({ "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn a_creds_file_signs_in_to_an_operators_account() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({ "subs": -1, "conn": -1, "data": -1, "payload": -1, "disk_storage": -1, "streams": -1, "consumer": -1 });
    let config = format!(
        "operator: {}\nsystem_account: {system_key}\nresolver: MEMORY\n\
         resolver_preload {{ {system_key}: {}, {}: {} }}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        jwt(&operator, &system, json!({ "type": "account" })),
        account.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "limits": limits })),
        system_key = system.public_key(),
    );
    let (nats, scratch) = (Nats::start_with(&config).await.unwrap(), Scratch::new().unwrap());
    let token =
        jwt(&account, &user, json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 }));
    let creds = |key: &KeyPair| {
        let text = format!(
            "-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n\
             -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
            key.seed().unwrap(),
        );
        with_credentials(&nats, &scratch.write("user.creds", text).unwrap())
    };
    assert_admitted(&creds(&user)).await;
    // Joined from two files that were saved on Windows.
    let joined = format!("\u{feff}{token}\r\n\u{feff}{}\r\n", user.seed().unwrap());
    assert_admitted(&with_credentials(&nats, &scratch.write("joined.creds", joined).unwrap()))
        .await;
    assert_refused(&creds(&KeyPair::new_user()), "authorization violation").await;
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let (ours, strangers) = (Certificates::new().unwrap(), Certificates::new().unwrap());
    let Certificates { ca, server_cert, server_key, .. } = &ours;
    let config = format!(
        "tls {{ cert_file: {server_cert:?}, key_file: {server_key:?}, ca_file: {ca:?}, verify: true, timeout: 60 }}"
    );
    let (nats, plain) = (Nats::start_with(&config).await.unwrap(), Nats::start().await.unwrap());
    let endpoint = |nats: &Nats, trusted: &Certificates, client: &Certificates| {
        let (cert, key) = (Some(client.client_cert.clone()), Some(client.client_key.clone()));
        let mut endpoint = Endpoint::new(nats.url());
        endpoint.tls = Tls { ca: Some(trusted.ca.clone()), cert, key };
        endpoint
    };
    assert_admitted(&endpoint(&nats, &ours, &ours)).await;
    assert_refused(&endpoint(&nats, &strangers, &ours), "invalid peer certificate").await;
    assert_refused(&endpoint(&nats, &ours, &strangers), "cannot connect").await;
    // Asking for TLS in either way rules out plain text.
    assert_refused(&endpoint(&plain, &ours, &ours), "does not offer it").await;
    assert_refused(&Endpoint::new(plain.url().replace("nats:", "tls:")), "does not offer it").await;
    // A server that asks for TLS gets it, and is held against the system's roots.
    assert_refused(&Endpoint::new(nats.url()), "invalid peer certificate").await;
    ours.save_as_on_windows().unwrap();
    assert_admitted(&endpoint(&nats, &ours, &ours)).await;
}

#[tokio::test]
async fn a_user_needs_only_the_permissions_of_its_job() {
    let users = format!(
        r#"authorization {{ users: [
            {{ user: app, password: {SECRET} }}
            {{ user: writer, password: w, permissions: {{ publish: "s.open", subscribe: "_INBOX.>" }} }}
            {{ user: deaf, password: d, permissions: {{ subscribe: "other" }} }}
        ] }}"#
    );
    let nats = Nats::start_with(&users).await.unwrap();
    add_stream(&nats, json!({ "name": "S", "subjects": ["s.>"] })).await;
    let writer = signed_in(&nats.url(), "writer:w");
    let destination = NatsDestination::new(&writer.clone().subject("s.{type}")).unwrap();
    let batch = ["open", "closed", "open"].map(Event::new).map(delivery);
    let denied = Outcome::unavailable("the NATS user may not publish to s.closed");
    assert_eq!(destination.send(&batch).await, [Outcome::Delivered, denied, Outcome::Delivered]);

    let error = NatsInput::new(&writer, "reader").unwrap().receive().await.unwrap_err();
    assert_eq!(error.to_string(), "the NATS user may not publish to $JS.API.STREAM.NAMES");
    assert_refused(&signed_in(&nats.url(), "deaf:d"), "Permissions Violation for Subscription")
        .await;
}
