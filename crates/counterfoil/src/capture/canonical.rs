//! NCAT's canonical JSON: compact, with sorted keys, .NET's escapes, and numbers as they were written.

use std::fmt::Write;

use serde::de::IgnoredAny;

/// An array or object that is still open.
enum Open {
    Array(Vec<String>),
    /// Its members so far, and the name of the one whose value comes next.
    Object(Vec<(Vec<u16>, String)>, Option<Vec<u16>>),
}

/// The canonical text of a JSON object, or none if it is not one. Blank text counts as `{}`.
///
/// It does not recurse, because a column may hold JSON of any depth.
pub(super) fn object(json: &str) -> Option<String> {
    let mut rest = if json.trim().is_empty() { "{}" } else { json };
    if !rest.trim_start().starts_with('{') || serde_json::from_str::<IgnoredAny>(rest).is_err() {
        return None;
    }
    let mut open = Vec::new();
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n', '\r', ',', ':']);
        let token = take_token(&mut rest)?;
        let value = match token.as_bytes()[0] {
            b'[' => {
                open.push(Open::Array(Vec::new()));
                continue;
            }
            b'{' => {
                open.push(Open::Object(Vec::new(), None));
                continue;
            }
            b']' | b'}' => open.pop()?.close(),
            b'"' => {
                let units = unescape(&token[1..token.len() - 1])?;
                if let Some(Open::Object(_, name @ None)) = open.last_mut() {
                    *name = Some(units);
                    continue;
                }
                let mut text = String::with_capacity(token.len());
                string(units, &mut text);
                text
            }
            _ => token.to_owned(),
        };
        match open.last_mut() {
            None => return Some(value),
            Some(Open::Array(items)) => items.push(value),
            Some(Open::Object(members, name)) => members.push((name.take()?, value)),
        }
    }
}

impl Open {
    fn close(self) -> String {
        match self {
            Open::Array(items) => format!("[{}]", items.join(",")),
            Open::Object(mut members, _) => {
                members.sort_by(|a, b| a.0.cmp(&b.0));
                let mut text = String::from("{");
                for (name, value) in members {
                    text.push_str(if text.len() > 1 { "," } else { "" });
                    string(name, &mut text);
                    text.push(':');
                    text.push_str(&value);
                }
                text + "}"
            }
        }
    }
}

/// Cuts the first token off valid JSON.
fn take_token<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let bytes = rest.as_bytes();
    let length = match bytes.first()? {
        b'[' | b']' | b'{' | b'}' => 1,
        b'"' => {
            let mut end = 1;
            while *bytes.get(end)? != b'"' {
                end += if bytes[end] == b'\\' { 2 } else { 1 };
            }
            end + 1
        }
        _ => rest.find([',', ']', '}', ' ', '\t', '\n', '\r'])?,
    };
    let token;
    (token, *rest) = rest.split_at(length);
    Some(token)
}

/// Decodes to UTF-16, where half a surrogate pair, which `json` columns allow, is no error.
fn unescape(mut text: &str) -> Option<Vec<u16>> {
    let mut units = Vec::with_capacity(text.len());
    while let Some((plain, escaped)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (unit, length) = match *escaped.as_bytes().first()? {
            b'u' => (u16::from_str_radix(escaped.get(1..5)?, 16).ok()?, 5),
            letter => {
                let short = SHORT_ESCAPES.iter().find(|(_, it)| *it == letter);
                (short.map_or(letter, |&(byte, _)| byte).into(), 1)
            }
        };
        units.push(unit);
        text = &escaped[length..];
    }
    units.extend(text.encode_utf16());
    Some(units)
}

const SHORT_ESCAPES: [(u8, u8); 6] =
    [(b'\\', b'\\'), (8, b'b'), (b'\t', b't'), (b'\n', b'n'), (12, b'f'), (b'\r', b'r')];

/// Writes a JSON string, in ASCII.
pub(super) fn string(units: impl IntoIterator<Item = u16>, out: &mut String) {
    out.push('"');
    for unit in units {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') if !b"\"&'+<>`\\".contains(&byte) => out.push(byte.into()),
            _ => match SHORT_ESCAPES.iter().find(|&&(byte, _)| u16::from(byte) == unit) {
                Some(&(_, letter)) => out.extend(['\\', letter.into()]),
                None => _ = write!(out, "\\u{unit:04X}"),
            },
        }
    }
    out.push('"');
}
