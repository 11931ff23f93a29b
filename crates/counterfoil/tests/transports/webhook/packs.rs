//! Packs as requests: their signatures, and receivers that refuse them.

use counterfoil::Message;
use counterfoil::transport::{Endpoint, WebhookDestination};
use standardwebhooks::Webhook;

use super::NEW_SECRET;
use super::receiver::{Receiver, Request, reply};
use crate::relayed::{assert_steps, relay, steps};

const BATCH_TYPE: &str = "application/cloudevents-batch+json";

fn packing(receiver: &Receiver) -> WebhookDestination {
    let mut endpoint = Endpoint::new(receiver.url()).pack(100);
    endpoint.secrets.push(NEW_SECRET.into());
    super::destination(&endpoint)
}

fn accepted(receiver: &Receiver, answer: fn(&Request) -> String) -> Vec<Message> {
    let requests = receiver.requests();
    requests.iter().filter(|r| answer(r).contains("200 OK")).flat_map(Request::messages).collect()
}

#[tokio::test]
async fn a_pack_is_one_signed_request() {
    let receiver = Receiver::accepting().await;
    relay(packing(&receiver), steps(10, 10)).await;
    let [request] = &receiver.requests()[..] else { panic!("not one request") };
    assert_eq!(request.header("content-type"), BATCH_TYPE);
    Webhook::new(NEW_SECRET).unwrap().verify(&request.body, &request.headers).unwrap();
    assert_steps(&request.messages(), 100);
}

#[tokio::test]
async fn a_poison_event_is_found_and_the_rest_of_its_pack_arrives() {
    fn answer(request: &Request) -> String {
        let holds = |id| request.messages().iter().any(|message| message.id == id);
        reply(match (holds("2:40"), holds("5:45")) {
            (true, _) => "500 Internal Server Error",
            (_, true) => "422 Unprocessable Content",
            _ => "200 OK",
        })
    }
    let receiver = Receiver::answering(answer).await;
    let status = relay(packing(&receiver), steps(8, 50)).await;
    assert_eq!((status.dead_lettered, status.failed, status.held), (1, 1, 9 + 4));
    assert_steps(&accepted(&receiver, answer), 400 - 10 - 5);
    assert!(receiver.requests().len() < 60, "{} requests", receiver.requests().len());
}

#[tokio::test]
async fn a_receiver_that_takes_only_small_packs_or_none_gets_every_event() {
    let small: fn(&Request) -> String =
        |request| reply(if request.body.len() > 3000 { "413 Content Too Large" } else { "200 OK" });
    let none: fn(&Request) -> String = |request| {
        let is_pack = request.header("content-type") == BATCH_TYPE;
        reply(if is_pack { "415 Unsupported Media Type" } else { "200 OK" })
    };
    for (answer, count) in [(small, 1000), (none, 20)] {
        let receiver = Receiver::answering(answer).await;
        assert_eq!(relay(packing(&receiver), steps(1, count)).await.retries, 0);
        assert_steps(&accepted(&receiver, answer), count);
        assert!(receiver.requests().len() < 150, "{} requests", receiver.requests().len());
    }
}
