//! The rules of NATS subjects: which are legal, and how patterns relate.

/// A longer subject would overrun the server's 4 KiB protocol line, which ends the connection.
const MAX_BYTES: usize = 3800;

/// What is wrong with a subject to publish to, if anything.
pub(super) fn fault(subject: &str) -> Option<&'static str> {
    let wild = || subject.split('.').any(is_wildcard).then_some("has a wildcard");
    pattern_fault(subject).or_else(wild)
}

/// What is wrong with a subject that may hold wildcards, if anything.
pub(super) fn pattern_fault(pattern: &str) -> Option<&'static str> {
    if pattern.len() > MAX_BYTES {
        Some("is longer than 3,800 bytes")
    } else if pattern.contains(|c: char| c.is_whitespace() || c.is_control()) {
        Some("has a space or a control character")
    } else if pattern.split('.').any(str::is_empty) {
        Some("has an empty part")
    } else if pattern.starts_with('$') || pattern.starts_with("_INBOX") {
        Some("starts like the server's own subjects")
    } else if is_wildcard(root(pattern)) {
        Some("starts with a wildcard")
    } else if pattern.contains(".>.") {
        Some("goes on after `>`")
    } else {
        None
    }
}

/// The first part of a subject.
pub(super) fn root(subject: &str) -> &str {
    subject.split_once('.').map_or(subject, |(root, _)| root)
}

fn is_wildcard(part: &str) -> bool {
    matches!(part, "*" | ">")
}

/// The pattern that takes every subject of a template, unless its root varies.
pub(super) fn of_template(template: &str) -> Option<String> {
    let Some((fixed, _)) = template.split_once('{') else { return Some(template.to_owned()) };
    // Types and topics may hold dots, so `*` would not do.
    fixed.rsplit_once('.').map(|(parts, _)| format!("{parts}.>"))
}

/// If two patterns share a subject, the narrowest pattern that takes all of both.
fn union(a: &str, b: &str) -> Option<String> {
    let (mut a, mut b, mut parts) = (a.split('.'), b.split('.'), Vec::new());
    loop {
        match (a.next(), b.next()) {
            (None, None) => break,
            (Some(">"), Some(_)) | (Some(_), Some(">")) => {
                parts.push(">");
                break;
            }
            (Some("*"), Some(_)) | (Some(_), Some("*")) => parts.push("*"),
            (Some(a), Some(b)) if a == b => parts.push(a),
            _ => return None,
        }
    }
    Some(parts.join("."))
}

/// Whether two patterns share a subject.
pub(super) fn overlap(a: &str, b: &str) -> bool {
    union(a, b).is_some()
}

/// Whether `pattern` takes every subject of `other`.
pub(super) fn covers(pattern: &str, other: &str) -> bool {
    union(pattern, other).is_some_and(|both| both == pattern)
}

/// Adds a pattern to a stream's subjects, which must not overlap each other.
pub(super) fn add(subjects: &[String], pattern: &str) -> Vec<String> {
    for (index, subject) in subjects.iter().enumerate() {
        match union(subject, pattern) {
            Some(both) if both == *subject => return subjects.to_vec(),
            Some(both) => {
                return add(&[&subjects[..index], &subjects[index + 1..]].concat(), &both);
            }
            None => {}
        }
    }
    [subjects, &[pattern.to_owned()]].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_template_widens_from_its_first_placeholder() {
        assert_eq!(of_template("audit.events").as_deref(), Some("audit.events"));
        assert_eq!(of_template("app.v1.on-{type}.x").as_deref(), Some("app.v1.>"));
        assert_eq!(of_template("app-{topic}.events"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn added_patterns_are_taken_exactly_once(
            patterns in prop::collection::vec(r"r(\.[ab*]){0,3}(\.>)?", 1..6),
        ) {
            let subjects = patterns.iter().fold(Vec::new(), |all, pattern| add(&all, pattern));
            for pattern in patterns {
                for filling in ["a", "b", "c"] {
                    let subject = pattern.replace('*', filling).replace('>', "a.b");
                    let takers = subjects.iter().filter(|taker| union(taker, &subject).is_some());
                    prop_assert_eq!(takers.count(), 1, "{} in {:?}", subject, subjects);
                }
            }
        }
    }
}
