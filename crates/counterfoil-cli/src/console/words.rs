//! How values read on a page. Templates call these as methods.

use std::fmt::{self, Write};

use askama::filters::{Escaper, Html};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil::Message;
use counterfoil::outbox::{Condition, Entry, State};
use counterfoil::trail::Record;
use jiff::Timestamp;

use crate::operations::records;
use crate::output;

/// The templates' escaper. Beyond what HTML needs, it spells out the characters that would hide or reorder text.
#[derive(Clone, Copy)]
pub(crate) struct Visible;

impl Escaper for Visible {
    fn write_escaped_str<W: Write>(&self, out: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(out, &output::printable(text))
    }
}

pub(super) trait Text {
    fn short(&self, chars: usize) -> String;
    /// With a capital and a full stop.
    fn sentence(&self) -> String;
    /// Runs of words, each with the command that follows it between backticks. Other backticks may be a user's, and stay.
    fn pieces(&self) -> Vec<(String, String)>;
}

impl Text for str {
    fn pieces(&self) -> Vec<(String, String)> {
        let (mut pieces, mut rest) = (Vec::new(), self);
        while let Some(start) = rest.find("`counterfoil ")
            && let Some((command, after)) = rest[start + 1..].split_once('`')
        {
            pieces.push((rest[..start].to_owned(), command.to_owned()));
            rest = after;
        }
        pieces.push((rest.to_owned(), String::new()));
        pieces
    }

    fn short(&self, chars: usize) -> String {
        output::short(self, chars)
    }

    fn sentence(&self) -> String {
        let mut chars = self.chars();
        let first = chars.next().map(|first| first.to_ascii_uppercase());
        first.into_iter().chain(chars).chain((!self.ends_with(['.', '…'])).then_some('.')).collect()
    }
}

pub(super) trait Count {
    /// 12,345.
    fn grouped(&self) -> String;
    fn counted(&self, noun: &str) -> String;
}

impl Count for u64 {
    fn grouped(&self) -> String {
        match (self / 1000, self % 1000) {
            (0, rest) => rest.to_string(),
            (thousands, rest) => format!("{},{rest:03}", thousands.grouped()),
        }
    }

    fn counted(&self, noun: &str) -> String {
        output::count(*self, noun).replacen(&self.to_string(), &self.grouped(), 1)
    }
}

pub(super) trait Seconds {
    /// In the largest unit of which there are two.
    fn age(&self) -> String;
}

impl Seconds for f64 {
    fn age(&self) -> String {
        match *self {
            ..0.0005 => "0 s".to_owned(),
            ..0.9995 => format!("{:.0} ms", self * 1000.0),
            ..120.0 => format!("{self:.0} s"),
            ..7200.0 => format!("{:.0} min", self / 60.0),
            ..172_800.0 => format!("{:.0} h", self / 3600.0),
            _ => format!("{:.0} days", self / 86_400.0),
        }
    }
}

pub(super) trait Hash {
    fn base64(&self) -> String;
}

impl Hash for [u8] {
    fn base64(&self) -> String {
        BASE64_STANDARD.encode(self)
    }
}

pub(super) trait Badge {
    fn look(&self) -> (&'static str, &'static str);

    fn label(&self) -> &'static str {
        self.look().0
    }

    fn tone(&self) -> &'static str {
        self.look().1
    }
}

impl Badge for State {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            State::Pending => ("Pending", "busy"),
            State::Delivered => ("Delivered", "good"),
            State::RetryableFailure => ("Retrying", "warn"),
            State::Deferred => ("Deferred", "warn"),
            State::Failed => ("Failed", "bad"),
            State::DeadLettered => ("Dead-lettered", "bad"),
            State::Held => ("Held", "warn"),
            State::Discarded => ("Discarded", "idle"),
        }
    }
}

impl Badge for Condition {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Condition::Running => ("Running", "good"),
            Condition::Stopped => ("Stopped", "warn"),
            Condition::Unavailable => ("Unavailable", "bad"),
            Condition::Paused => ("Paused", "warn"),
            Condition::Disabled => ("Disabled", "idle"),
            Condition::Halted => ("Halted", "bad"),
            Condition::Dropped => ("Dropped", "warn"),
            _ => ("Not taken", "warn"),
        }
    }
}

pub(super) trait Tried {
    /// Its failed attempts and its next one, or nothing.
    fn tries(&self) -> String;
}

impl Tried for Entry {
    fn tries(&self) -> String {
        let failed = (self.attempts > 0).then(|| self.attempts.counted("failed attempt"));
        let wait = self.next_attempt_at.map(|at| Timestamp::now().duration_until(at).as_secs_f64());
        let next =
            wait.filter(|wait| *wait > 0.0).map(|wait| format!("next in {}", wait.ceil().age()));
        failed.into_iter().chain(next).collect::<Vec<_>>().join(", ")
    }
}

pub(super) trait Gist {
    /// Its content, on one short line.
    fn gist(&self) -> String;
}

impl Gist for Record {
    fn gist(&self) -> String {
        match (self.erased_by, records::changes(self, 60), &self.event.data) {
            (Some(_), ..) => "(erased)".to_owned(),
            (_, changes, _) if !changes.is_empty() => changes.join(", ").short(200),
            (.., Some(_)) => output::payload(&self.event),
            (.., None) => String::new(),
        }
    }
}

/// An event's data, for reading.
pub(super) struct Payload {
    pub(super) text: String,
    /// Its type and size.
    pub(super) about: String,
}

pub(super) trait Shown {
    fn payload(&self) -> Option<Payload>;
}

impl Shown for Message {
    fn payload(&self) -> Option<Payload> {
        const SHOWN_CHARS: usize = 32 << 10;
        let data = self.data.as_deref()?;
        let size = (data.len() as u64).counted("byte");
        let mut about =
            format!("{}, {size}", self.content_type.as_deref().unwrap_or("data").short(80));
        let text = match str::from_utf8(data) {
            Ok(text) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
                indented(&text.short(SHOWN_CHARS))
            }
            Ok(text) => text.short(SHOWN_CHARS),
            Err(_) => {
                about += ", shown as base64";
                data[..data.len().min(SHOWN_CHARS)].base64().short(SHOWN_CHARS)
            }
        };
        Some(Payload { text, about })
    }
}

/// JSON with a line for each member. A parser would round its numbers, and sort or merge its keys.
fn indented(json: &str) -> String {
    let line = |depth: usize| format!("\n{}", "  ".repeat(depth.min(16)));
    let (mut out, mut depth, mut chars) = (String::new(), 0, json.chars());
    while let Some(c) = chars.next() {
        match c {
            '"' => {
                out.push(c);
                while let Some(c) = chars.next() {
                    out.push(c);
                    match c {
                        '\\' => out.extend(chars.next()),
                        '"' => break,
                        _ => {}
                    }
                }
            }
            '{' | '[' if chars.as_str().starts_with(['}', ']']) => {
                out.extend([c].into_iter().chain(chars.next()))
            }
            '{' | '[' => {
                depth += 1;
                out += &format!("{c}{}", line(depth));
            }
            '}' | ']' => {
                depth -= 1;
                out += &format!("{}{c}", line(depth));
            }
            ',' => out += &format!(",{}", line(depth)),
            ':' => out += ": ",
            ' ' | '\t' | '\r' | '\n' => {}
            _ => out.push(c),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_changes_only_the_space_between_values() {
        let json = r#"{"b":12345678901234567890.10, "b":[],"a":["x\",{ y"]}"#;
        let lines = [
            "{",
            r#"  "b": 12345678901234567890.10,"#,
            r#"  "b": [],"#,
            r#"  "a": ["#,
            r#"    "x\",{ y""#,
            "  ]",
            "}",
        ];
        assert_eq!(indented(json), lines.join("\n"));
    }

    #[test]
    fn counts_are_grouped() {
        assert_eq!(
            [1, 1_002_030].map(|count: u64| count.counted("event")),
            ["1 event", "1,002,030 events"]
        );
    }
}
