//! What `doctor` finds out without publishing.

use counterfoil::transport::{AmqpDestination, Endpoint};

use crate::findings::{assert_found, examine};
use crate::server::{take, with_queue};
use crate::suite::SECRET;

#[tokio::test]
async fn a_missing_queue_or_exchange_and_a_wrong_password_are_failures() {
    let url = with_queue("examined.audit").await;
    let at = || Endpoint::new(&url);
    for (endpoint, failures) in [
        (at().subject("examined.{topic}"), &[][..]),
        (at().option("exchange", "amq.topic"), &[]),
        // Twice, because the first look must not have made it.
        (at().subject("absent"), &["no queue absent"]),
        (at().subject("absent"), &["no queue absent"]),
        (at().option("exchange", "absent"), &["no exchange absent"]),
        (Endpoint::new(url.replace(SECRET, &format!("{SECRET}x"))), &["cannot connect"]),
    ] {
        assert_found(&examine(&AmqpDestination::new(&endpoint).unwrap(), 0).await, failures, &[]);
    }
    assert_eq!(take(&url, "examined.audit").await, []);
}
