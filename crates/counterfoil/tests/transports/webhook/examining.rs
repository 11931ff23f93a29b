//! What `doctor` finds out without a request.

use counterfoil::transport::{Endpoint, WebhookDestination};
use counterfoil_testkit::{Certificates, free_port};

use super::receiver::Receiver;
use crate::findings::{assert_found, examine};
use crate::suite::SECRET;

#[tokio::test]
async fn it_shakes_hands_and_sends_no_request() {
    let look =
        async |endpoint: &Endpoint| examine(&WebhookDestination::new(endpoint).unwrap(), 0).await;
    let (ours, other) = (Certificates::new().unwrap(), Certificates::new().unwrap());
    let (plain, secure) = (Receiver::accepting().await, Receiver::with_tls(&ours).await);
    assert_found(&look(&Endpoint::new(plain.url())).await, &[], &["not signed"]);
    let nobody = Endpoint::new(format!("http://127.0.0.1:{}/{SECRET}", free_port().unwrap()));
    assert_found(&look(&nobody.option("token", SECRET)).await, &["cannot connect"], &[]);

    let mut endpoint = Endpoint::new(secure.url().replace("http", "https"));
    (endpoint.tls.cert, endpoint.tls.key) =
        (Some(ours.client_cert.clone()), Some(ours.client_key.clone()));
    endpoint.tls.ca = Some(ours.ca.clone());
    assert_found(&look(&endpoint).await, &[], &[]);
    endpoint.tls.ca = Some(other.ca.clone());
    assert_found(&look(&endpoint).await, &["certificate"], &[]);
    assert!(plain.requests().is_empty() && secure.requests().is_empty());
}
