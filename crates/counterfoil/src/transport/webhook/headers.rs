//! An event's fields as HTTP headers, and back.

use std::borrow::Cow;

use bytes::Bytes;
use url::form_urlencoded;

use crate::transport::pack::Parcel;
use crate::transport::{Binding, Delivery, Header, Received, Unreadable};

const BINDING: Binding = Binding {
    prefix: "ce-",
    content_type: "content-type",
    escapes: true,
    reserved: &[
        "accept",
        "accept-encoding",
        "authorization",
        "connection",
        "content-*",
        "cookie",
        "counterfoil-*",
        "expect",
        "forwarded",
        "host",
        "keep-alive",
        "proxy-*",
        "te",
        "traceparent",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "user-agent",
        "via",
        "webhook-*",
        "x-forwarded-*",
        "x-http-method*",
        "x-method-override",
        "x-original-url",
        "x-real-ip",
        "x-rewrite-url",
    ],
};

/// Proxies add, overwrite and drop headers, and HTTP does not keep the case of names.
/// So this one repeats an event's own as a form, and a reader takes no others.
const OWN: &str = "counterfoil-headers";

pub(super) fn encode<'a>(parcel: &Parcel<'a>) -> Vec<Header<'a>> {
    let mut headers = parcel.headers(&BINDING);
    if let Parcel::Event(Delivery { message, .. }) = parcel
        && !message.headers.is_empty()
    {
        let mut form = form_urlencoded::Serializer::new(String::new());
        headers.push((OWN.into(), form.extend_pairs(&message.headers).finish().into()));
    }
    // Tracing middleware knows only the W3C's header, not the CloudEvents extension.
    let extension = headers.iter().find(|(name, _)| name == "ce-traceparent");
    headers.extend(extension.map(|(_, value)| ("traceparent".into(), value.clone())));
    headers
}

pub(super) fn decode(headers: &[(&str, &str)], body: Bytes) -> Vec<Received> {
    let is_attribute = |(name, _): &(&str, &str)| {
        name.eq_ignore_ascii_case(BINDING.content_type)
            || name.to_ascii_lowercase().starts_with(BINDING.prefix)
    };
    let attributes = headers.iter().copied().filter(is_attribute);
    let attributes: Vec<_> = attributes.map(|(name, value)| (name, unquote(value))).collect();
    let attributes: Vec<_> = attributes.iter().map(|(name, value)| (*name, &**value)).collect();
    let events = BINDING.unpack(&attributes, body);
    let own = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(OWN));
    let (Some((_, form)), [Ok(message)]) = (own, &events[..]) else { return events };
    let mut message = message.clone();
    message.headers.extend(form_urlencoded::parse(form.as_bytes()).into_owned());
    vec![Unreadable::unless_storable(message)]
}

/// The binding lets a sender write a value as one of HTTP's quoted strings. Quotes in any other
/// value are its own, from a sender that does not escape them.
fn unquote(value: &str) -> Cow<'_, str> {
    let Some(quoted) = value.strip_prefix('"') else { return value.into() };
    let (mut characters, mut text) = (quoted.chars(), String::new());
    while let Some(character) = characters.next() {
        match character {
            '"' if characters.as_str().is_empty() => return text.into(),
            '"' => break,
            '\\' => text.extend(characters.next()),
            _ => text.push(character),
        }
    }
    value.into()
}
