//! Statements that are written once and run on every database.
//!
//! Values are sent as literals in one simple query. That is one round trip, needs
//! no prepared statement (which PgBouncer would lose), and leaves no moment at
//! which a frozen client holds a lone statement open. Statement text is always
//! `&'static str`, so a user's text can enter only as a quoted [`Value`].

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;

use super::{Dialect, sqlite};

/// Builds a statement, with a `?` for each value.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::sql::Sql::default().with($text, [$($crate::store::sql::Value::from($value)),*])
    };
}
pub(super) use sql;

/// A statement that names tables as `counterfoil.name`, and the clock as `counterfoil.now()`.
#[derive(Default)]
pub(super) struct Sql(Vec<(&'static str, Option<Value>)>);

#[derive(Clone)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
    Time(Timestamp),
    /// In parentheses: the right side of `IN`, or a row of `VALUES`.
    List(Vec<Value>),
    /// Rows of `VALUES`.
    Rows(Vec<Value>),
}

impl Sql {
    pub(super) fn with<const N: usize>(mut self, text: &'static str, values: [Value; N]) -> Sql {
        debug_assert_eq!(text.matches('?').count(), N, "{text}");
        let mut values = values.into_iter();
        self.0.extend(text.split('?').map(|piece| (piece, values.next())));
        self
    }

    pub(super) fn then(mut self, more: Sql) -> Sql {
        self.0.extend(more.0);
        self
    }

    /// Adds `clause` with `value` in each of its places, if there is a value.
    pub(super) fn and(mut self, clause: &'static str, value: Option<impl Into<Value>>) -> Sql {
        if let Some(value) = value.map(Into::into) {
            let mut values = std::iter::repeat_n(value, clause.matches('?').count());
            self.0.push((" AND ", None));
            self.0.extend(clause.split('?').map(|piece| (piece, values.next())));
        }
        self
    }

    pub(super) fn render(&self, dialect: Dialect, out: &mut String) {
        for (text, value) in &self.0 {
            match dialect {
                Dialect::Postgres => out.push_str(text),
                Dialect::Sqlite => out.push_str(&sqlite::spell(text)),
            }
            if let Some(value) = value {
                value.render(dialect, out);
            }
        }
    }
}

impl Value {
    pub(super) fn list(items: impl IntoIterator<Item = impl Into<Value>>) -> Value {
        Value::List(items.into_iter().map(Into::into).collect())
    }

    pub(super) fn rows<const N: usize>(rows: impl IntoIterator<Item = [Value; N]>) -> Value {
        Value::Rows(rows.into_iter().map(Value::list).collect())
    }

    pub(super) fn render(&self, dialect: Dialect, out: &mut String) {
        self.write(dialect, out).expect("a String takes any text");
    }

    fn write(&self, dialect: Dialect, out: &mut String) -> std::fmt::Result {
        match (self, dialect) {
            (Value::Null, _) => write!(out, "NULL"),
            (Value::Bool(value), _) => write!(out, "{value}"),
            // The space keeps a minus before a negative number from starting a comment.
            (Value::Int(value), _) => write!(out, " {value}"),
            // An E string reads the same whatever standard_conforming_strings says.
            (Value::Text(text), Dialect::Postgres) => {
                write!(out, " E'{}'", quote(text).replace('\\', r"\\"))
            }
            (Value::Text(text), Dialect::Sqlite) => write!(out, "'{}'", quote(text)),
            (Value::Time(time), _) => write!(out, "'{}'", time_text(*time)),
            (Value::Bytes(bytes), _) => {
                out.push_str(if dialect == Dialect::Postgres { r" E'\\x" } else { " x'" });
                bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
                write!(out, "'")
            }
            (Value::List(items), _) if items.is_empty() => write!(out, "(NULL)"),
            (Value::List(items), _) => {
                out.push('(');
                separated(items, dialect, out)?;
                write!(out, ")")
            }
            (Value::Rows(rows), _) => separated(rows, dialect, out),
        }
    }
}

/// Of fixed width, so that as text it sorts by time.
pub(super) fn time_text(time: Timestamp) -> String {
    format!("{time:.6}")
}

/// A value as it is spelled in a script.
pub(super) fn literal(dialect: Dialect, value: impl Into<Value>) -> String {
    let mut text = String::new();
    value.into().render(dialect, &mut text);
    text.trim_start().to_owned()
}

/// The name of a table or a column as it is spelled in a script.
pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A NUL would end the statement. No stored text holds one, so what stands in for it finds nothing.
fn quote(text: &str) -> String {
    text.replace('\'', "''").replace('\0', "\u{fffd}")
}

fn separated(values: &[Value], dialect: Dialect, out: &mut String) -> std::fmt::Result {
    for (index, value) in values.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        value.write(dialect, out)?;
    }
    Ok(())
}

macro_rules! value_from {
    ($($type:ty => $make:expr,)*) => {
        $(impl From<$type> for Value {
            fn from(value: $type) -> Value {
                $make(value)
            }
        })*
    };
}

value_from! {
    bool => Value::Bool,
    i64 => Value::Int,
    usize => |count: usize| Value::Int(count as i64),
    String => Value::Text,
    &str => |text: &str| Value::Text(text.to_owned()),
    &String => |text: &String| Value::Text(text.clone()),
    &[u8] => |bytes: &[u8]| Value::Bytes(bytes.to_vec()),
    // Microseconds, capped so that adding one to the clock cannot overflow.
    Duration => |span: Duration| Value::Int(span.as_micros().min(1 << 60) as i64),
    Timestamp => Value::Time,
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Null, Into::into)
    }
}
