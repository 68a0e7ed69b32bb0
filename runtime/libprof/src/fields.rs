//! Reads TOML so that every complaint has its line. Keys may be in any letter case, and have `-` for `_`.

use std::fmt::Display;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::{Error, Result};

/// A value with its place in the text.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    text: &'a str,
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

/// Gives a file's top table to `read`, once its `format` has proved to be 1 or absent.
pub fn read<T>(text: &str, read: impl FnOnce(Field<'_>) -> Result<T>) -> Result<T> {
    let table = DeTable::parse(text).map_err(|error| at(text, error.span().unwrap_or(0..0).start, error.message()))?;
    let top = Field { text, key: "the file", value: &Spanned::new(0..0, DeValue::Table(table.into_inner())) };
    match top.entries()?.into_iter().find(|(key, _)| is_key(key, "format")) {
        Some((_, format)) if format.number()? != 1.0 => Err(format.error("this recubin reads only format 1")),
        _ => read(top),
    }
}

fn at(text: &str, offset: usize, cause: impl Display) -> Error {
    let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    Error::Text { line, cause: cause.to_string() }
}

/// A key may also be a singular for a plural, or the reverse.
fn is_key(written: &str, key: &str) -> bool {
    let singular =
        |key: &str| key.to_lowercase().replace('-', "_").replace("ies", "y").trim_end_matches('s').to_owned();
    singular(written) == singular(key)
}

impl<'a> Field<'a> {
    pub fn error(self, cause: impl Display) -> Error {
        at(self.text, self.value.span().start, cause)
    }

    /// A complaint about a line of a string, counted from 0.
    pub fn error_in(self, line: usize, cause: impl Display) -> Error {
        // TOML drops a line break right after the opening quotes.
        let opening = self.text[self.value.span()].trim_start_matches(['"', '\'']);
        match self.error(format_args!("{}: {cause}", self.key)) {
            Error::Text { line: first, cause } => {
                Error::Text { line: first + line + usize::from(opening.starts_with(['\r', '\n'])), cause }
            }
            other => other,
        }
    }

    /// A table's entries, in the order of the text.
    pub fn entries(self) -> Result<Vec<(&'a str, Self)>> {
        let DeValue::Table(table) = self.value.get_ref() else {
            return Err(self.error(format_args!("{} must be a table", self.key)));
        };
        let mut entries: Vec<_> =
            table.iter().map(|(key, value)| (&**key.get_ref(), Self { key: key.get_ref(), value, ..self })).collect();
        entries.sort_by_key(|(_, field)| field.value.span().start);
        Ok(entries)
    }

    /// The values of these keys, in a table that may have no others.
    pub fn keys<const N: usize>(self, keys: [&str; N]) -> Result<[Option<Self>; N]> {
        let mut found = [None; N];
        for (key, field) in self.entries()? {
            let unknown = || field.error(format_args!("{key:?} is no key here; these are: {}", keys.join(", ")));
            if found[keys.iter().position(|known| is_key(key, known)).ok_or_else(unknown)?].replace(field).is_some() {
                return Err(field.error(format_args!("{key} is given twice")));
            }
        }
        Ok(found)
    }

    /// An array's items. Any other value is its own only item.
    pub fn items(self) -> Vec<Self> {
        let DeValue::Array(array) = self.value.get_ref() else { return vec![self] };
        array.iter().map(|value| Self { value, ..self }).collect()
    }

    /// A string, or a number as one.
    pub fn string(self) -> Result<String> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(_) => self.number().map(|number| number.to_string()),
            DeValue::Float(_) => self.number().map(|number| format!("{number:?}")),
            _ => Err(self.error(format_args!("{} must be a string", self.key))),
        }
    }

    /// A number that is not negative.
    pub fn number(self) -> Result<f64> {
        let number = match self.value.get_ref() {
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix()).ok().map(|it| it as f64),
            DeValue::Float(number) => number.as_str().parse().ok(),
            DeValue::String(text) => text.trim().parse().ok(),
            _ => None,
        };
        let problem = || self.error(format_args!("{} must be a number that is not negative, such as 2.5e9", self.key));
        number.filter(|&number| number >= 0.0 && number.is_finite()).ok_or_else(problem)
    }

    /// A number above 0.
    pub fn positive(self) -> Result<f64> {
        Some(self.number()?)
            .filter(|&it| it > 0.0)
            .ok_or_else(|| self.error(format_args!("{} must be above 0", self.key)))
    }
}
