//! Cuts kernels out of a module, with everything that they use.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::lexer::{Lexer, Token};
use super::{Module, Result, Space};

impl Module {
    /// The text of a module for `sm_<target>` that holds `kernels` and what they refer to. Every `.const` variable
    /// stays, so that the constant bank keeps its layout.
    pub fn extract(&self, kernels: &[&str], target: u32) -> Result<String> {
        let mut spans: FxHashMap<&str, Vec<&Range<usize>>> = FxHashMap::default();
        let variables = self.variables.iter().map(|(variable, span)| (&variable.name, span));
        for (name, span) in variables.chain(self.functions.iter().map(|it| (&it.name, &it.span))) {
            spans.entry(name).or_default().push(span);
        }
        let constants = self.variables.iter().filter(|(variable, _)| variable.space == Space::Const);
        let mut wanted: Vec<&str> = constants.map(|(variable, _)| variable.name.as_str()).collect();
        for name in kernels {
            wanted.push(&self.kernel(name)?.name);
        }
        let mut kept = Vec::new();
        while let Some(name) = wanted.pop() {
            for span in spans.remove(name).unwrap_or_default() {
                kept.push(span.clone());
                wanted.extend(words(&self.text[span.clone()]));
            }
        }
        kept.sort_by_key(|span| span.start);

        // The first versions of PTX that know the later generations.
        let (major, minor) = self.version.max(if target > 90 { (8, 8) } else { (0, 0) });
        let mut text = format!(".version {major}.{minor}\n.target sm_{target}\n.address_size 64\n");
        for span in kept {
            text.push('\n');
            // The `.file` table that `.loc` points into is left behind.
            for line in self.text[span].lines().filter(|line| line.split_whitespace().next() != Some(".loc")) {
                text.extend([line, "\n"]);
            }
        }
        Ok(text)
    }
}

fn words(text: &str) -> FxHashSet<&str> {
    let mut lexer = Lexer::new(text, 0, 1);
    let mut words = FxHashSet::default();
    while lexer.token != Token::End {
        if let Token::Word(word) = lexer.advance() {
            words.insert(word);
        }
    }
    words
}
