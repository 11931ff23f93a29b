//! The format and the packer, without a broker.

use std::cell::RefCell;
use std::future::ready;

use bytes::Bytes;
use futures_util::FutureExt;
use proptest::prelude::*;

use super::{BATCH_TYPE, MAX_EVENTS, Packer, Parcel};
use crate::transport::{Binding, Delivery, Endpoint, Outcome, Received};
use crate::{Event, Message};

const BINDING: Binding =
    Binding { prefix: "ce-", content_type: "content-type", escapes: true, reserved: &[] };
const STRUCTURED: &str = "Application/CloudEvents+JSON; charset=UTF-8";
const REQUIRED: &str = r#""specversion":"1.0","id":"1","source":"s","type":"t""#;

fn packer(events: usize) -> Packer {
    Packer::new(&Endpoint::new("").pack(events)).unwrap()
}

fn deliveries(events: impl IntoIterator<Item = Event>) -> Vec<Delivery> {
    events.into_iter().map(|event| Delivery::new("out", Message::new("tasks", event))).collect()
}

/// Sends with a place for each type, and returns the outcomes and all that was sent.
fn send<'a>(
    packer: &Packer,
    batch: &'a [Delivery],
    max_bytes: usize,
    answer: impl Fn(&Parcel<'_>) -> Outcome,
) -> (Vec<Outcome>, Vec<Parcel<'a>>) {
    let sent = RefCell::new(Vec::new());
    let carry = |parcels: Vec<Parcel<'a>>| {
        sent.borrow_mut().extend(parcels.clone());
        ready(parcels.iter().map(&answer).collect())
    };
    let outcomes = packer.send(batch, max_bytes, |message| &message.r#type, carry).now_or_never();
    (outcomes.unwrap(), sent.into_inner())
}

fn pack(batch: &[Delivery]) -> Parcel<'_> {
    send(&packer(100), batch, usize::MAX, |_| Outcome::Delivered).1.remove(0)
}

fn receive(parcel: &Parcel<'_>) -> Vec<Received> {
    let headers = parcel.headers(&BINDING);
    let headers = Vec::from_iter(headers.iter().map(|(name, value)| (&**name, &**value)));
    BINDING.unpack(&headers, parcel.body().cloned().unwrap_or_default())
}

fn unpack(content_type: &str, body: impl Into<Bytes>) -> Vec<Received> {
    BINDING.unpack(&[("Content-Type", content_type)], body.into())
}

fn ids(parcel: &Parcel<'_>) -> String {
    parcel.members().iter().map(|member| &*member.message.id).collect()
}

#[test]
fn json_is_embedded_only_where_it_comes_back_exactly() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let (shallow, deep, wide) = (nested(60), nested(61), format!("[{}[]]", "[],".repeat(99)));
    let embedded = ["null", "{\"a\": 1.50,\n\"a\":1e400}", r#""\u0000\ud800""#, &shallow, &wide];
    let encoded = [" 1", "1\n", "", "{oops", r#"1},{"id":"forged""#, "\u{feff}1", &deep];
    for (payloads, field) in [(&embedded[..], r#""data":"#), (&encoded, r#""data_base64":"#)] {
        for &payload in payloads {
            let batch = deliveries([Event::new("t").data(payload)]);
            let parcel = pack(&batch);
            assert!(str::from_utf8(parcel.body().unwrap()).unwrap().contains(field), "{payload}");
            assert_eq!(receive(&parcel), [Ok(batch[0].message.clone())]);
        }
    }
}

#[test]
fn an_event_whose_data_is_a_cloudevent_stays_one_event() {
    for content_type in [BATCH_TYPE, STRUCTURED] {
        let batch = deliveries([Event::new("t").bytes(content_type, format!("[{{{REQUIRED}}}]"))]);
        for parcel in [Parcel::Event(&batch[0]), pack(&batch)] {
            assert_eq!(receive(&parcel), [Ok(batch[0].message.clone())]);
        }
    }
}

#[test]
fn another_producers_event_is_the_same_in_every_mode() {
    let required =
        [("ce-specversion", "1.0"), ("ce-id", "1"), ("ce-source", "s"), ("ce-type", "t")];
    let json = ("content-type", "application/json");
    let text = ("content-type", "text/plain");
    let cases: [(&str, &[_], &str); 7] = [
        (r#""subject":null,"data":null"#, &[], ""),
        (r#""data":{"a": 1}"#, &[json], r#"{"a": 1}"#),
        (r#""datacontenttype":"application/json","data":"a\n""#, &[json], r#""a\n""#),
        (r#""datacontenttype":"text/plain","data":"a\n""#, &[text], "a\n"),
        (r#""datacontenttype":"text/plain","data":null,"data_base64":"YQ==""#, &[text], "a"),
        (r#""position":7,"urgent":true"#, &[("ce-position", "7"), ("ce-urgent", "true")], ""),
        (r#""data\u0073chema":"a:\/\/b""#, &[("ce-dataschema", "a://b")], ""),
    ];
    for (fields, headers, body) in cases {
        let binary = [Ok(BINDING.decode(&[&required, headers].concat(), body.into()).unwrap())];
        let event = format!("{{{REQUIRED},{fields}}}");
        assert_eq!(unpack(BATCH_TYPE, format!(" [\n{event} ]\n")), binary);
        assert_eq!(unpack(STRUCTURED, event.clone()), binary);
        assert_eq!(BINDING.unpack(&[], event.into()), binary);
    }
}

#[test]
fn a_bad_member_is_kept_by_itself() {
    let with = |fields: &str| format!("{{{REQUIRED},{fields}}}").into_bytes();
    let bad = [
        (b"7".to_vec(), "no JSON object"),
        (b"".to_vec(), "no JSON object"),
        (br#"{"id":"1","type":"t"}"#.to_vec(), "it has no source"),
        (b"{\"id\":\"\xff\"}".to_vec(), "not UTF-8"),
        (with(r#""data":{oops: [1,]}"#), "not a CloudEvent"),
        (with(r#""source":"other""#), "twice"),
        (with(r#""actor":["a"]"#), "an array or an object"),
        (with(r#""actor":"\u0000""#), "NUL"),
        (with(r#""time":"noon""#), "RFC 3339"),
        (with(r#""data":1,"data_base64":"""#), "both"),
        (with(r#""data_base64":"*""#), "not base64"),
        (with(r#""counterfoilheaders":"[]""#), "counterfoilheaders"),
    ];
    let good = with(r#""data":"],\"\\""#);
    for (member, reason) in bad {
        let events =
            unpack(BATCH_TYPE, [&b"["[..], &good, b",", &member, b",", &good, b"]"].concat());
        let [Ok(_), Err(kept), Ok(_)] = &events[..] else { panic!("{events:?}") };
        assert_eq!(kept.body, member);
        assert!(kept.reason.contains(reason), "{}", kept.reason);
    }
}

#[test]
fn what_is_no_whole_batch_is_kept() {
    assert_eq!(unpack(BATCH_TYPE, "[ ]"), []);
    for (end, rest) in [(r#",{"id":"2"#, r#"{"id":"2"#), ("]more", "]more")] {
        let events = unpack(BATCH_TYPE, format!("[{{{REQUIRED}}}{end}"));
        let [Ok(_), Err(kept)] = &events[..] else { panic!("{events:?}") };
        assert_eq!(kept.body, rest);
    }
    let countless = format!("[{}0]", "0,".repeat(MAX_EVENTS));
    let deep = "[".repeat(1 << 20);
    for body in ["", "{}", &countless, &deep] {
        let events = unpack(BATCH_TYPE, body.to_owned());
        let [Err(kept)] = &events[..] else { panic!("{} results", events.len()) };
        assert!(body.ends_with(str::from_utf8(&kept.body).unwrap()));
        assert!(kept.body.len() + 1 >= body.len());
    }
}

#[test]
fn a_key_changes_with_the_contents_the_destination_and_any_resend() {
    let first = deliveries(["a", "b", "c"].map(|id| Event::new("t").id(id)));
    let (mut resent, mut altered, mut elsewhere) = (first.clone(), first.clone(), first.clone());
    resent[1].resend = 1;
    altered[2].message.actor = Some("alice".into());
    elsewhere.iter_mut().for_each(|delivery| delivery.destination = "other".into());
    let key = pack(&first).key();
    assert_eq!(pack(&first.clone()).key(), key);
    for other in [&first[..2], &first[1..], &resent, &altered, &elsewhere] {
        assert_ne!(pack(other).key(), key);
    }
}

#[test]
fn a_run_goes_into_one_message_and_its_rest_is_skipped() {
    // Each is a type, an entity and an id.
    let batch = ["xA1", "xA2", "yA3", "xA4", "yB5", "xC6", "xC7", "xD8"];
    let batch = deliveries(batch.map(|e| Event::new(&e[..1]).entity(&e[1..2]).id(&e[2..])));
    let (outcomes, sent) = send(&packer(3), &batch, usize::MAX, |_| Outcome::Delivered);
    assert_eq!(Vec::from_iter(sent.iter().map(ids)), ["126", "5", "8"]);
    let skipped = (1..=8).filter(|id| outcomes[id - 1] == Outcome::Skipped);
    assert_eq!(Vec::from_iter(skipped), [3, 4, 7]);
}

#[test]
fn only_an_event_that_is_alone_gets_a_verdict_and_binary_mode_has_the_last_word() {
    let batch = deliveries(["xa", "xb", "yc"].map(|e| Event::new(&e[..1]).id(&e[1..])));
    let (outcomes, _) = send(&packer(3), &batch, usize::MAX, |parcel| match parcel {
        Parcel::Event(_) => Outcome::Delivered,
        Parcel::Pack { .. } => Outcome::reject("no packs"),
    });
    assert_eq!(outcomes, [Outcome::Suspect, Outcome::Suspect, Outcome::Delivered]);
    let (outcomes, sent) = send(&packer(3), &batch, usize::MAX, |_| Outcome::retry("no"));
    assert_eq!((&outcomes[2], sent.len()), (&Outcome::retry("no"), 2));
}

fn events() -> impl Strategy<Value = Event> {
    let json =
        r#"[ \n]?(null|-?1\.50|"[a-z\\"\],]{0,4}"|\[[ \[\]{},1]{0,6}\]|\{"a": ?1,"a":\[\]\}) ?"#;
    let bytes = prop_oneof![json.prop_map(String::into_bytes), any::<Vec<u8>>()];
    let payload = prop::option::of(("application/json|a/b\\+json; c=d|text/plain", bytes));
    let headers = prop::collection::btree_map("[^\0]{1,5}", "[^\0]{0,5}", 0..3);
    let texts = ("[xy]", "[^\0]{1,9}", prop::option::of("[AB]"), prop::option::of("[^\0]{1,9}"));
    let time = prop::option::of(0..1_i64 << 55);
    (texts, payload, headers, time).prop_map(
        |((r#type, id, entity, text), payload, headers, time)| {
            let mut event = Event { entity, headers, ..Event::new(r#type).id(id) };
            event.occurred_at = time.map(|time| jiff::Timestamp::from_microsecond(time).unwrap());
            (event.actor, event.tenant, event.correlation_id, event.traceparent) =
                (text.clone(), text.clone(), text.clone(), text);
            payload
                .into_iter()
                .fold(event, |event, (content_type, bytes)| event.bytes(content_type, bytes))
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_events_come_back_within_the_limits(
        events in prop::collection::vec(events(), 1..8),
        most in 2..6_usize,
        max_bytes in 100..2000_usize,
    ) {
        let mut batch = deliveries(events);
        (batch[0].message.position, batch[0].message.via) = (Some(1 << 60), Some("out".into()));
        let (outcomes, sent) = send(&packer(most), &batch, max_bytes, |_| Outcome::Delivered);
        let delivered = outcomes.iter().filter(|outcome| **outcome == Outcome::Delivered).count();
        prop_assert_eq!(&outcomes[0], &Outcome::Delivered);
        prop_assert_eq!(sent.iter().map(|parcel| parcel.members().len()).sum::<usize>(), delivered);
        for parcel in &sent {
            let members = Vec::from_iter(parcel.members().iter().map(|member| Ok(member.message.clone())));
            prop_assert_eq!(receive(parcel), members);
            if let Parcel::Pack { members, body } = parcel {
                prop_assert!(members.len() <= most && body.len() <= max_bytes);
                prop_assert!(serde_json::from_slice::<serde::de::IgnoredAny>(body).is_ok());
            }
        }
    }

    #[test]
    fn damaged_packs_and_arbitrary_bytes_never_panic_or_vanish(
        events in prop::collection::vec(events(), 1..4),
        damage in prop::collection::vec((any::<prop::sample::Index>(), r#"[\[\]{}",\\:]{0,2}|."#), 1..4),
        noise in any::<Vec<u8>>(),
    ) {
        let mut damaged = pack(&deliveries(events)).body().unwrap().to_vec();
        for (at, text) in damage {
            let at = at.index(damaged.len());
            damaged.splice(at..=at, text.bytes());
        }
        for body in [damaged[..damaged.len() / 2].to_vec(), damaged, [b"[", &noise[..], b"0"].concat(), noise] {
            prop_assert!(!unpack(BATCH_TYPE, body.clone()).is_empty());
            prop_assert_eq!(unpack(STRUCTURED, body).len(), 1);
        }
    }
}
