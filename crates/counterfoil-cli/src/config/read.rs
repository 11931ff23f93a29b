//! From the config's text to its keys: substitutions, and errors that name the line but never quote it.

use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::file::File;

/// What is wrong, starting with its line.
pub(super) fn parse(text: &str) -> Result<File, String> {
    let at = |span: Option<Range<usize>>, problem: &str| {
        let Some(before) = span.and_then(|span| text.get(..span.start)) else {
            return problem.to_owned();
        };
        let number = before.matches('\n').count() + 1;
        // The value may be a secret, so only its key is repeated.
        let is_bare = |key: &str| key.chars().all(|c| c.is_alphanumeric() || "_-. \t".contains(c));
        let line = before.rsplit('\n').next().unwrap_or_default();
        match line.split_once('=').filter(|(key, _)| is_bare(key)) {
            Some((key, _)) => format!("line {number}, `{}`: {problem}", key.trim()),
            None => format!("line {number}: {problem}"),
        }
    };
    let mut table = DeTable::parse(text).map_err(|error| {
        let line = error.span().and_then(|span| text.get(..span.start));
        let line = line.and_then(|before| text.lines().nth(before.matches('\n').count()));
        // Text from a web page or a word processor looks right and is not.
        let is_pasted = |c: char| "“”‘’".contains(c) || (c.is_whitespace() && !c.is_ascii());
        let cause = if line.is_some_and(|line| line.contains(is_pasted)) {
            "; the line has a curly quote or a special space, so type it again"
        } else {
            ""
        };
        at(error.span(), &format!("{}{cause}", error.message()))
    })?;
    let mut values = table.get_mut().iter_mut();
    values
        .try_for_each(|(_, value)| substitute_in(value))
        .map_err(|(span, problem)| at(Some(span), &problem))?;
    File::deserialize(Deserializer::from(table))
        .map_err(|error| at(error.span(), &without_value(error.message())))
}

/// Serde quotes a value that does not fit, which may be a secret in the wrong place.
fn without_value(message: &str) -> String {
    let quotes_value = ["invalid type: ", "invalid value: ", "unknown variant "]
        .iter()
        .any(|start| message.starts_with(start));
    match message.rsplit_once(", expected ").filter(|_| quotes_value) {
        Some((_, "a sequence")) => "expected a list, as in [\"…\"]".to_owned(),
        Some((_, "a string")) => {
            "expected text in quotes, with a unit if it is a duration".to_owned()
        }
        Some((_, "u32" | "usize")) => "expected a whole number above 0, without quotes".to_owned(),
        Some((_, "f64")) => "expected a number, without quotes".to_owned(),
        Some((_, expected)) if expected.starts_with("struct") => {
            "expected a table of keys".to_owned()
        }
        Some((_, expected)) => format!("expected {expected}"),
        None => message.replace("field", "key"),
    }
}

/// Works on parsed values, so that what is put in cannot change the file's structure.
fn substitute_in(value: &mut Spanned<DeValue<'_>>) -> Result<(), (Range<usize>, String)> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(text) => {
            *text = substitute(text).map_err(|problem| (span, problem))?.into()
        }
        DeValue::Array(items) => items.iter_mut().try_for_each(substitute_in)?,
        DeValue::Table(table) => {
            table.iter_mut().try_for_each(|(_, value)| substitute_in(value))?
        }
        _ => {}
    }
    Ok(())
}

/// `${NAME}` is a variable of the environment, `${file:PATH}` a file's text, and `$${` a plain `${`.
fn substitute(mut text: &str) -> Result<String, String> {
    let mut result = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            result.extend([before, "${"]);
            text = rest;
            continue;
        }
        let (name, rest) = rest
            .split_once('}')
            .ok_or("a `${` is not closed; write `$${` for the characters themselves")?;
        let value = match name.strip_prefix("file:") {
            Some(path) => {
                let contents = counterfoil::text::read(path)
                    .map_err(|error| format!("cannot read {path}: {error}"))?;
                contents.trim().to_owned()
            }
            None => std::env::var(name)
                .map_err(|_| format!("the environment variable {name} is not set"))?,
        };
        result.extend([before, &value]);
        text = rest;
    }
    Ok(result + text)
}
