//! What arrives from a broker.

use bytes::Bytes;

use super::Message;

/// An event from a broker, or something that is not one. A pack gives one for each member.
pub type Received = Result<Message, Unreadable>;

/// A message that is not an event, or that the broker has lost. It is kept for an operator.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Unreadable {
    /// What is wrong with it.
    pub reason: String,
    /// Its headers as they arrived.
    pub headers: Vec<(String, String)>,
    /// Its body as it arrived.
    pub body: Bytes,
}

impl Unreadable {
    pub(crate) fn new(reason: String, headers: &[(&str, &str)], body: Bytes) -> Unreadable {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Unreadable { reason, headers, body }
    }

    /// Sets aside an event that no database can store. The body is its JSON form.
    pub(crate) fn unless_storable(message: Message) -> Received {
        let Err(reason) = message.check_storable() else { return Ok(message) };
        let body = serde_json::to_vec(&message).unwrap_or_default().into();
        Err(Unreadable { reason: reason.to_owned(), headers: Vec::new(), body })
    }
}
