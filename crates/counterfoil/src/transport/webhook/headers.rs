//! An event's fields as HTTP headers, and back.

use bytes::Bytes;

use crate::transport::pack::Parcel;
use crate::transport::{Binding, Delivery, Header, Received};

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

/// HTTP does not keep the case of names. If an event's own headers have capitals,
/// this one lists their names as they were written.
const NAMES: &str = "counterfoil-header-names";

pub(super) fn encode<'a>(parcel: &Parcel<'a>) -> Vec<Header<'a>> {
    let mut headers = parcel.headers(&BINDING);
    if let Parcel::Event(Delivery { message, .. }) = parcel
        && message.headers.keys().any(|name| name.contains(|c: char| c.is_ascii_uppercase()))
    {
        let own = &headers[headers.len() - message.headers.len()..];
        let names = Vec::from_iter(own.iter().map(|(name, _)| &**name)).join(",");
        headers.push((NAMES.into(), names.into()));
    }
    // Tracing middleware knows only the W3C's header, not the CloudEvents extension.
    let extension = headers.iter().find(|(name, _)| name == "ce-traceparent");
    headers.extend(extension.map(|(_, value)| ("traceparent".into(), value.clone())));
    headers
}

pub(super) fn decode(headers: &[(&str, &str)], body: Bytes) -> Vec<Received> {
    let listed = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(NAMES));
    let mut written = listed.map_or(Vec::new(), |(_, names)| names.split(',').collect());
    let respelled = headers.iter().map(|&(name, value)| {
        let index = written.iter().position(|written| written.eq_ignore_ascii_case(name));
        (index.map_or(name, |index| written.remove(index)), value)
    });
    BINDING.unpack(&Vec::from_iter(respelled), body)
}
