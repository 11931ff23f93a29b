//! What every transport must do, checked against its real server.
//!
//! A transport implements the fixture traits that apply to it, and names them:
//! `suite::conformance!(MyFixture: destination, network, input);`

#![allow(
    dead_code,
    unused_imports,
    reason = "each test binary uses the parts that its transports have"
)]

pub(crate) mod destination;
mod events;
pub(crate) mod input;
pub(crate) mod network;
mod steps;

use counterfoil::Message;
use counterfoil::transport::{Destination, Input};
use counterfoil_testkit::Proxy;

pub(crate) use self::events::{awkward_events, delivery, number, numbered};
pub(crate) use self::steps::{deliver, drained, next, outage, read, read_all, rewind};

/// The password or token of every fixture that signs in. It must show up nowhere.
pub(crate) const SECRET: &str = "c2VjcmV0LXRoYXQtbXVzdC1ub3Qtc2hvdw00";

/// The `pack` of a fixture that packs. Each of those runs the suite a second time.
pub(crate) const PACK: usize = 250;

/// A fresh, empty place to deliver to. Every event of the suite has the topic `audit`.
pub(crate) trait Fixture: Sized {
    type Destination: Destination;

    /// A size of data that the other side cannot take, if it has a limit.
    const TOO_BIG: Option<usize>;

    async fn start() -> Self;

    fn destination(&self) -> Self::Destination;

    /// All that has arrived so far, in any order and with any duplicates.
    async fn arrived(&mut self) -> Vec<Message>;
}

/// A fixture whose destinations and inputs connect through a proxy.
pub(crate) trait Network: Fixture {
    fn proxy(&self) -> &Proxy;

    /// A destination that signs in with `password`, which the other side refuses.
    fn stranger(&self, password: &str) -> Self::Destination;
}

/// A fixture that has an input.
pub(crate) trait Readable: Network {
    type Input: Input;

    /// Another reader of the one durable subscription, which starts at the first message.
    fn input(&self) -> Self::Input;

    /// Publishes a message that has this body, and no header but any `content-type`.
    async fn publish_foreign(&mut self, content_type: Option<&str>, body: &[u8]);
}

/// Declares the tests of each named part for a fixture.
macro_rules! conformance {
    ($fixture:ty: $($part:ident),+) => {
        $($crate::suite::conformance!(@$part $fixture);)+
    };
    (@destination $fixture:ty) => {
        $crate::suite::conformance!(@tests destination, $fixture:
            events_arrive_byte_for_byte
            full_batches_in_flight_all_arrive
            an_oversize_event_fails_alone
        );
    };
    (@network $fixture:ty) => {
        $crate::suite::conformance!(@tests network, $fixture:
            a_destination_that_starts_in_an_outage_recovers
            a_cut_is_an_outage
            a_lost_acknowledgement_is_no_delivery
            a_silent_connection_is_replaced
        );

        #[tokio::test]
        async fn no_secret_is_shown() {
            $crate::suite::network::no_secret_is_shown::<$fixture>(module_path!()).await;
        }
    };
    (@input $fixture:ty) => {
        $crate::suite::conformance!(@tests input, $fixture:
            events_are_read_byte_for_byte
            only_unacknowledged_messages_must_come_again
            a_rewind_keeps_order
            two_readers_acknowledge_only_their_own
            a_foreign_message_is_kept_and_blocks_nothing
            a_bad_member_or_an_empty_pack_blocks_nothing
            packs_are_read_whole_and_a_few_at_a_time
            drained_means_acknowledged
            a_cancelled_receive_loses_nothing
            an_input_outlasts_a_cut_and_a_silence
        );
    };
    (@tests $part:ident, $fixture:ty: $($test:ident)+) => {
        $(
            #[tokio::test]
            async fn $test() {
                let fixture = <$fixture as $crate::suite::Fixture>::start().await;
                $crate::suite::$part::$test(fixture).await;
            }
        )+
    };
}
pub(crate) use conformance;
