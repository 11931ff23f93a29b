//! A subject, stream name or routing key with `{type}` and `{topic}` in it.

use std::borrow::Cow;

use crate::{Error, Message, Result};

/// A destination's `subject` setting, ready to be filled in for each event.
#[derive(Clone, Debug)]
pub(super) struct Subject(String);

impl Subject {
    /// Where a destination sends unless it is told otherwise.
    pub(super) const DEFAULT: &str = "counterfoil.{topic}";
    /// What an input reads unless it is told otherwise: where the default topic then goes.
    pub(super) const DEFAULT_INPUT: &str = "counterfoil.audit";

    /// Refuses an empty template, and any placeholder but `{type}` and `{topic}`.
    pub(super) fn new(template: &str) -> Result<Subject> {
        let subject = Subject(template.to_owned());
        if template.is_empty() || subject.with("", "").contains(['{', '}']) {
            return Err(Error::config(format_args!(
                "`subject` is {template:?}; it needs a name, and may use only {{type}} and {{topic}}"
            )));
        }
        Ok(subject)
    }

    /// The subject for one event. The transport must check that its broker allows it.
    pub(super) fn of(&self, message: &Message) -> Cow<'_, str> {
        self.with(&message.r#type, &message.topic)
    }

    /// Gives what an event's subject is made from, without making it.
    pub(super) fn parts(&self) -> impl Fn(&Message) -> [&str; 2] + Copy + use<> {
        let [by_type, by_topic] = ["{type}", "{topic}"].map(|name| self.0.contains(name));
        move |message| {
            [if by_type { &message.r#type } else { "" }, if by_topic { &message.topic } else { "" }]
        }
    }

    /// The subject with the given text in each place.
    pub(super) fn with(&self, r#type: &str, topic: &str) -> Cow<'_, str> {
        if !self.0.contains('{') {
            return Cow::Borrowed(&self.0);
        }
        // The topic goes first: it cannot hold a brace, while a type can.
        self.0.replace("{topic}", topic).replace("{type}", r#type).into()
    }
}
