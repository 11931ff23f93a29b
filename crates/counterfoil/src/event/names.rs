//! Names, such as topics, and the patterns that match them.

use crate::{Error, Result};

/// Checks a name that goes into subjects and headers as it is. `also` are the
/// characters that it may have besides a topic's.
pub(crate) fn check_name(key: &str, name: &str, also: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c) || also.contains(c);
    if (1..=128).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(Error::config(format_args!(
        "`{key}` is {name:?}; it must be 1 to 128 of the characters A-Z a-z 0-9 _.-{also}"
    )))
}

/// `*` stands for any run of characters.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let Some(mut text) = text.strip_prefix(start).and_then(|text| text.strip_suffix(end)) else {
        return false;
    };
    middle.split('*').all(|part| text.split_once(part).map(|(_, rest)| text = rest).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_any_run_of_characters() {
        for (pattern, text) in [
            ("*", ""),
            ("order.*", "order.a.b"),
            ("*.paid", "order.paid"),
            ("a*b*c", "abbc"),
            ("a", "a"),
        ] {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in
            [("order.*", "orders"), ("a*a", "a"), ("a*b*c", "ac"), ("a", "ab"), ("a*c*b*d", "abcd")]
        {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }
}
