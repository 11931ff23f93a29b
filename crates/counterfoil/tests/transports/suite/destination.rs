//! What every destination must do while all is well.

use counterfoil::Event;
use counterfoil::transport::{Destination, Outcome};

use super::steps::assert_arrived;
use super::{Fixture, awkward_events, deliver, delivery, numbered};

pub(crate) async fn events_arrive_byte_for_byte(mut fixture: impl Fixture) {
    let events = awkward_events();
    deliver(&fixture.destination(), &events).await;
    assert_arrived(&mut fixture, &events).await;
}

pub(crate) async fn full_batches_in_flight_all_arrive(mut fixture: impl Fixture) {
    let destination = fixture.destination();
    let capacity = destination.capacity();
    let events = numbered(0..capacity.batch_size * capacity.batches);
    let batches = events.chunks(capacity.batch_size).map(|batch| deliver(&destination, batch));
    futures_util::future::join_all(batches).await;
    assert_eq!(destination.send(&[]).await, []);
    assert_arrived(&mut fixture, &events).await;
}

/// Where there is no limit, the largest event that can be staged must arrive.
pub(crate) async fn an_oversize_event_fails_alone<F: Fixture>(mut fixture: F) {
    let destination = fixture.destination();
    let mut events = numbered(0..4);
    deliver(&destination, &events[..1]).await;
    let big =
        delivery(Event::new("big").bytes("text/plain", vec![b'x'; F::TOO_BIG.unwrap_or(8 << 20)]));
    let outcomes = destination.send(&[events[1].clone(), big.clone(), events[2].clone()]).await;
    match (F::TOO_BIG, &outcomes[..]) {
        (Some(_), [Outcome::Delivered, Outcome::Reject { .. }, Outcome::Delivered]) => {}
        (None, [Outcome::Delivered, Outcome::Delivered, Outcome::Delivered]) => events.push(big),
        _ => panic!("{outcomes:?}"),
    }
    assert_eq!(destination.send(&events[3..4]).await, [Outcome::Delivered]);
    assert_arrived(&mut fixture, &events).await;
}
