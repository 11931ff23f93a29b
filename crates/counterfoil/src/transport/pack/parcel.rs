//! What goes into one broker message: an event in binary mode, or a pack.

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::BATCH_TYPE;
use crate::Message;
use crate::transport::destination::key_of;
use crate::transport::{Binding, Delivery, Header};

#[derive(Clone)]
pub(crate) enum Parcel<'a> {
    Event(&'a Delivery),
    /// It has at least one member, and they all go to one place.
    Pack {
        members: Vec<&'a Delivery>,
        body: Bytes,
    },
}

impl<'a> Parcel<'a> {
    pub(crate) fn members(&self) -> &[&'a Delivery] {
        match self {
            Parcel::Event(delivery) => std::slice::from_ref(delivery),
            Parcel::Pack { members, .. } => members,
        }
    }

    /// Its first event, which tells where it goes.
    pub(crate) fn first(&self) -> &'a Message {
        &self.members()[0].message
    }

    pub(crate) fn body(&self) -> Option<&Bytes> {
        match self {
            Parcel::Event(delivery) => delivery.message.data.as_ref(),
            Parcel::Pack { body, .. } => Some(body),
        }
    }

    pub(crate) fn headers(&self, binding: &Binding) -> Vec<Header<'a>> {
        match self {
            Parcel::Event(delivery) => binding.encode(&delivery.message),
            Parcel::Pack { .. } => vec![("content-type".into(), BATCH_TYPE.into())],
        }
    }

    /// As [`Delivery::key`]. Two packs share one only if they hold the same sends of the same events.
    pub(crate) fn key(&self) -> String {
        match self {
            Parcel::Event(delivery) => delivery.key(),
            Parcel::Pack { members, body } => {
                let mut hash = Sha256::new_with_prefix(body);
                members.iter().for_each(|member| hash.update(member.resend.to_be_bytes()));
                hash.update(&*members[0].destination);
                key_of(hash)
            }
        }
    }
}
