//! Splits an editable listing into functions, labels and instructions.

use recubin_binary::Arch;

use super::VERSION;
use super::fields::number;

/// A fault in a listing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct SourceError {
    /// Both count from 1.
    pub line: usize,
    pub column: usize,
    pub message: String,
}

/// An editable listing, split into its parts. Every part is a slice of the text, which is how errors know their place.
pub struct Source<'a> {
    text: &'a str,
    /// The architecture of the code.
    pub target: Arch,
    pub(super) functions: Vec<Function<'a>>,
}

pub(super) struct Function<'a> {
    /// With the escapes of a Rust string.
    pub name: &'a str,
    pub registers: Option<u32>,
    /// Each with the index of the line after it.
    pub labels: Vec<(&'a str, usize)>,
    pub lines: Vec<Line<'a>>,
}

pub(super) struct Line<'a> {
    /// The address that the instruction had, and the comment that says so.
    pub origin: Option<(u32, &'a str)>,
    /// The instruction or `.word`, and what follows its `;`.
    pub text: &'a str,
    pub fields: &'a str,
}

impl<'a> Source<'a> {
    pub fn parse(text: &'a str) -> Result<Self, SourceError> {
        let text = text.trim_start_matches('\u{feff}');
        let mut source = Self { text, target: Arch::new(0), functions: Vec::new() };
        let lines = text.lines().map(|line| {
            // A name may hold anything, even what starts a comment.
            let line = line.trim();
            if directive(line, ".function").is_some() {
                line
            } else {
                line.split("//").next().unwrap_or(line).trim_end()
            }
        });
        let mut lines = lines.filter(|line| !line.is_empty());
        let mut heading = |name: &str| {
            let line = lines.next().unwrap_or(&text[text.len()..]);
            directive(line, name).ok_or_else(|| {
                source.error(line, format!("expected `{name}`, as `recubin disasm --editable` writes it"))
            })
        };
        let (version, target) = (heading(".version")?, heading(".target")?);
        if number(version) != Some(VERSION.into()) {
            return Err(source.error(version, format!("expected version {VERSION}")));
        }
        source.target = target.parse().map_err(|_| source.error(target, "expected an architecture such as sm_80"))?;
        for line in lines {
            source.add(line).map_err(|(part, expected)| source.error(part, format!("expected {expected}")))?;
        }
        Ok(source)
    }

    fn add(&mut self, mut line: &'a str) -> Result<(), (&'a str, &'static str)> {
        if let Some(name) = directive(line, ".function") {
            self.functions.push(Function { name, registers: None, labels: Vec::new(), lines: Vec::new() });
            return Ok(());
        } else if directive(line, ".version").is_some() {
            return Err((line, "the listing of only one cubin; pick it with `disasm --from` and `--kernel`"));
        }
        let function = self.functions.last_mut().ok_or((line, "`.function`"))?;
        if let Some(count) = directive(line, ".registers") {
            function.registers =
                Some(number(count).filter(|&count| count <= 255).ok_or((count, "0 to 255 registers"))? as u32);
            return Ok(());
        }
        let is_label =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.$".contains(c));
        while let Some((label, rest)) = line.split_once(':').filter(|(label, _)| is_label(label.trim_end())) {
            function.labels.push((label.trim_end(), function.lines.len()));
            line = rest.trim_start();
        }
        let mut origin = None;
        if let Some(comment) = line.strip_prefix("/*") {
            let (digits, rest) = comment.split_once("*/").ok_or((line, "`*/`"))?;
            origin =
                Some((u32::from_str_radix(digits.trim(), 16).map_err(|_| (digits, "a hexadecimal address"))?, line));
            line = rest.trim_start();
        }
        if !line.is_empty() {
            let (text, fields) = line.split_once(';').unwrap_or((line, ""));
            function.lines.push(Line { origin, text: text.trim_end(), fields });
        }
        Ok(())
    }

    /// Whether every function of the listing is among these.
    pub fn is_within<'n>(&self, names: impl Iterator<Item = &'n str>) -> bool {
        let names: std::collections::HashSet<_> = names.map(key).collect();
        self.functions.iter().all(|function| names.contains(&function.name.to_ascii_lowercase()))
    }

    /// An error at the start of `part`, which is a slice of the listing.
    pub(super) fn error(&self, part: &str, message: impl Into<String>) -> SourceError {
        let offset = (part.as_ptr() as usize).wrapping_sub(self.text.as_ptr() as usize);
        let before = self.text.get(..offset).unwrap_or(self.text);
        let column = before.rsplit('\n').next().unwrap_or(before).chars().count() + 1;
        SourceError { line: before.matches('\n').count() + 1, column, message: message.into() }
    }
}

/// A function's name as a listing in lower case has it.
pub(super) fn key(name: &str) -> String {
    name.escape_default().to_string().to_ascii_lowercase()
}

/// What follows `name`, if the line starts with it.
pub(super) fn directive<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let (head, rest) = line.split_at_checked(name.len())?;
    (head.eq_ignore_ascii_case(name) && rest.chars().next().is_none_or(char::is_whitespace)).then(|| rest.trim())
}
