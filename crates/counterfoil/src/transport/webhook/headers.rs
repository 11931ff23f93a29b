//! An event's fields as HTTP headers, and back.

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
    let attributes: Vec<_> = headers.iter().copied().filter(is_attribute).collect();
    let events = BINDING.unpack(&attributes, body);
    let own = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(OWN));
    let (Some((_, form)), [Ok(message)]) = (own, &events[..]) else { return events };
    let mut message = message.clone();
    message.headers.extend(form_urlencoded::parse(form.as_bytes()).into_owned());
    vec![Unreadable::unless_storable(message)]
}
