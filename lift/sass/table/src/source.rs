//! Splits the text of a table into settings, macros and rows, and expands the macros.

use std::collections::HashMap;

use crate::TableError;

const MAX_DEPTH: usize = 32;
const MAX_ROW_BYTES: usize = 1 << 22;

/// A line with the indented lines after it, without comments.
pub(crate) struct Statement<'a> {
    pub file: &'a str,
    pub line: usize,
    pub text: String,
}

impl Statement<'_> {
    pub fn error(&self, message: impl Into<String>) -> TableError {
        TableError { file: self.file.into(), line: self.line, message: message.into() }
    }
}

struct Macro {
    parameters: Vec<String>,
    body: String,
}

#[derive(Default)]
pub(crate) struct Source<'a> {
    pub settings: Vec<Statement<'a>>,
    pub rows: Vec<Statement<'a>>,
    macros: HashMap<String, Macro>,
}

impl<'a> Source<'a> {
    pub fn read(files: &[(&'a str, &str)]) -> Result<Self, TableError> {
        let mut source = Self::default();
        for statement in files.iter().flat_map(|&(file, text)| statements(file, text)) {
            if statement.text.starts_with('%') {
                source.settings.push(statement);
            } else if let Some((head, body)) = statement.text.split_once(" = ") {
                let mut names = head.split(['(', ',', ')', ' ']).filter(|name| !name.is_empty()).map(String::from);
                let name = names.next().unwrap_or_default();
                let definition = Macro { parameters: names.collect(), body: grouped(body) };
                if source.macros.insert(name.clone(), definition).is_some() {
                    return Err(statement.error(format!("`{name}` is defined twice")));
                }
            } else {
                source.rows.push(statement);
            }
        }
        Ok(source)
    }

    pub fn expand(&self, text: &str) -> Result<String, String> {
        let mut out = String::new();
        self.expand_into(text, &[], 0, &mut out)?;
        Ok(out)
    }

    fn expand_into(&self, text: &str, scope: &[(&str, String)], depth: usize, out: &mut String) -> Result<(), String> {
        if depth > MAX_DEPTH || out.len() > MAX_ROW_BYTES {
            return Err("the macros of this row never stop expanding".into());
        }
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let mut rest = text;
        while let Some(start) = rest.find(is_word) {
            out.push_str(&rest[..start]);
            let word;
            (word, rest) = rest[start..].split_at(rest[start..].find(|c| !is_word(c)).unwrap_or(rest.len() - start));
            // Before these, a word is one of the language's own, as in `neg@72` and `c[`.
            let reserved = rest.starts_with(['@', '[']);
            if let Some((_, argument)) = scope.iter().find(|(name, _)| *name == word && !rest.starts_with('[')) {
                out.push_str(argument);
            } else if let Some(definition) = self.macros.get(word).filter(|_| !reserved) {
                let mut arguments = Vec::new();
                if !definition.parameters.is_empty() {
                    (arguments, rest) = split_arguments(rest).ok_or(format!("`{word}` needs its arguments"))?;
                }
                if arguments.len() != definition.parameters.len() {
                    return Err(format!("`{word}` takes {} arguments", definition.parameters.len()));
                }
                let mut inner = Vec::new();
                for (name, argument) in definition.parameters.iter().zip(arguments) {
                    let mut value = String::new();
                    self.expand_into(&grouped(argument), scope, depth + 1, &mut value)?;
                    inner.push((name.as_str(), value));
                }
                self.expand_into(&definition.body, &inner, depth + 1, out)?;
            } else {
                out.push_str(word);
            }
        }
        out.push_str(rest);
        Ok(())
    }
}

fn statements<'a>(file: &'a str, text: &str) -> Vec<Statement<'a>> {
    let mut statements: Vec<Statement> = Vec::new();
    for (line, raw) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let code = raw.split('#').next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
        match statements.last_mut() {
            _ if code.is_empty() => {}
            Some(last) if raw.starts_with([' ', '\t']) => last.text += &format!(" {code}"),
            _ => statements.push(Statement { file, line, text: code }),
        }
    }
    statements
}

/// Keeps alternatives together wherever the text is put.
fn grouped(text: &str) -> String {
    if text.contains('|') { format!("({text})") } else { text.trim().into() }
}

/// Splits `(a, b(c, d)) rest` into its arguments and the rest.
fn split_arguments(text: &str) -> Option<(Vec<&str>, &str)> {
    let text = text.strip_prefix('(')?;
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, c) in text.char_indices() {
        match c {
            ',' | ')' if depth == 0 => {
                arguments.push(&text[start..at]);
                start = at + 1;
                if c == ')' {
                    return Some((arguments, &text[start..]));
                }
            }
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => {}
        }
    }
    None
}
