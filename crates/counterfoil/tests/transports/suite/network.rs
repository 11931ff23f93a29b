//! What every destination must do when its connection fails or its login is refused.

use std::process::Command;
use std::time::Duration;

use counterfoil::transport::{Delivery, Destination};
use tokio::time::timeout;

use super::steps::{SEND_TIMEOUT, assert_arrived};
use super::{Network, SECRET, deliver, numbered, outage};

pub(crate) async fn a_destination_that_starts_in_an_outage_recovers(mut fixture: impl Network) {
    fixture.proxy().cut();
    let (destination, events) = (fixture.destination(), numbered(0..4));
    outage(&destination, &events).await;
    fixture.proxy().heal().await.unwrap();
    // What was given up must not be sent behind the relay's back.
    deliver(&destination, &events[2..]).await;
    assert_arrived(&mut fixture, &events[2..]).await;
}

pub(crate) async fn a_cut_is_an_outage(mut fixture: impl Network) {
    let (destination, events) = (fixture.destination(), numbered(0..4));
    deliver(&destination, &events[..2]).await;
    fixture.proxy().silence();
    let cut = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        fixture.proxy().cut();
    };
    tokio::join!(outage(&destination, &events[2..]), cut);
    fixture.proxy().heal().await.unwrap();
    deliver(&destination, &events[2..]).await;
    assert_arrived(&mut fixture, &events).await;
}

/// Sends into a fault that gives no answer, so that the relay's timeout may end the wait.
async fn assert_unanswered(destination: &impl Destination, batch: &[Delivery]) {
    let _ = timeout(SEND_TIMEOUT, outage(destination, batch)).await;
}

pub(crate) async fn a_lost_acknowledgement_is_no_delivery(mut fixture: impl Network) {
    let (destination, events) = (fixture.destination(), numbered(0..4));
    deliver(&destination, &events[..2]).await;
    fixture.proxy().drop_replies();
    assert_unanswered(&destination, &events[2..]).await;
    fixture.proxy().heal().await.unwrap();
    deliver(&destination, &events[2..]).await;
    assert_arrived(&mut fixture, &events).await;
}

pub(crate) async fn a_silent_connection_is_replaced(mut fixture: impl Network) {
    let (destination, events) = (fixture.destination(), numbered(0..2));
    deliver(&destination, &events[..1]).await;
    fixture.proxy().silence_existing();
    let connections = fixture.proxy().accepted();
    assert_unanswered(&destination, &events[1..]).await;
    deliver(&destination, &events[1..]).await;
    assert!(fixture.proxy().accepted() > connections);
    assert_arrived(&mut fixture, &events).await;
}

/// Runs itself again in a process of its own, to hear every library on every thread.
pub(crate) async fn no_secret_is_shown<F: Network>(module: &str) {
    const INNER: &str = "COUNTERFOIL_TEST_PRINTS_LOGS";
    const DONE: &str = "all reasons are printed";
    if std::env::var_os(INNER).is_none() {
        let test = module.split("::").skip(1).chain(["no_secret_is_shown"]).collect::<Vec<_>>();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([&test.join("::"), "--exact", "--nocapture"]).env(INNER, "1");
        let output = command.output().unwrap();
        let shown = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && shown.contains(DONE), "{shown}");
        return assert_eq!(shown.lines().find(|line| line.contains(SECRET)), None);
    }
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).init();
    let fixture = F::start().await;
    let (destination, events) = (fixture.destination(), numbered(0..2));
    deliver(&destination, &events[..1]).await;
    println!("{}", outage(&fixture.stranger(&format!("{SECRET}AAAA")), &events[1..]).await);
    fixture.proxy().cut();
    println!("{}", outage(&destination, &events[1..]).await);
    println!("{}", outage(&fixture.destination(), &events[1..]).await);
    println!("{DONE}");
}
