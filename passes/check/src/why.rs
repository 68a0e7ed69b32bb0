//! Where the value of a buffer's element came from, as a tree for a terminal.

use std::fmt::Write;

use rustc_hash::FxHashSet;

use crate::excerpt::{Excerpt, Shown, Wanted, Who};
use crate::report::plain;
use crate::{Error, Record, Result};

/// The loads that are listed under one access.
const MAX_SOURCES: usize = 8;
const MAX_EVENTS: usize = 1 << 22;

struct Tree<'a> {
    excerpt: &'a Excerpt,
    text: String,
    seen: FxHashSet<usize>,
    /// The warps whose history it would need.
    lacking: FxHashSet<Who>,
}

impl Record {
    /// Follows an element, written as in `z.npy[5]` or `z.npy[2,3]`, back through up to `depth` stores.
    pub fn why(&self, element: &str, depth: usize) -> Result<String> {
        let fail = |problem: &str| Error::Usage(format!("{element:?}: {problem}"));
        let (name, indices) = element.trim().strip_suffix(']').and_then(|it| it.rsplit_once('[')).unwrap_or_default();
        let indices = indices.split(',').map(|index| index.trim().parse()).collect::<Result<Vec<u64>, _>>();
        let indices = indices
            .ok()
            .filter(|it| it.len() <= 2)
            .ok_or_else(|| fail("write an element like z.npy[5] or z.npy[2,3]"))?;
        let asked = |Shown { buffer, .. }: &Shown| {
            let index =
                indices.iter().try_fold(0_u64, |rows, &index| rows.checked_mul(buffer.width)?.checked_add(index));
            let is_in_row = indices.get(1).is_none_or(|&column| column < buffer.width);
            let index = index.filter(|&index| {
                buffer.name == name.trim() && is_in_row && index < buffer.size / buffer.element_size()
            });
            index.map_or(0..0, |index| index..index + 1)
        };
        // Each round adds the warps that the last one has led to.
        let mut wanted = Wanted { room: [MAX_EVENTS, 0], ..Wanted::default() };
        loop {
            let excerpt = Excerpt::new(self, &wanted, asked)?;
            let writer = excerpt.buffers.iter().rev().find_map(|shown| shown.writers.first());
            let Some(&writer) = writer else {
                let names: Vec<_> = excerpt.buffers.iter().map(|shown| plain(&shown.buffer.name)).collect();
                return Err(fail(&format!("there is no such element; the buffers are {}", names.join(", "))));
            };
            let Some(writer) = writer else { return Ok(format!("No thread wrote {}.\n", element.trim())) };
            let mut tree = Tree {
                excerpt: &excerpt,
                text: String::new(),
                seen: FxHashSet::default(),
                lacking: FxHashSet::default(),
            };
            tree.add(writer, "", 0, depth);
            if tree.lacking.is_subset(&wanted.warps) {
                return Ok(tree.text);
            }
            wanted.warps.extend(tree.lacking);
        }
    }
}

impl Tree<'_> {
    fn line(&mut self, level: usize, text: &str) {
        _ = writeln!(self.text, "{:1$}{2}", "", 2 * level, plain(text));
    }

    /// `depth` is how many stores may still be shown.
    fn add(&mut self, index: usize, role: &str, level: usize, depth: usize) {
        let (excerpt, step) = (self.excerpt, &self.excerpt.steps[index]);
        let (who, site) = (step.who(), excerpt.site(step));
        self.line(
            level,
            &format!("{role}{} {} at {}", excerpt.name(who), excerpt.describe(step), site.place_and_line()),
        );
        if !self.seen.insert(index) {
            return;
        }
        if !step.has_history && (step.reads() || !site.flow.sources.is_empty()) {
            self.lacking.insert((who.0, who.1, who.2 / 32));
            return self.line(level + 1, "(the thread's history is too long to follow)");
        }
        for &(source, is_address) in step.sources.iter().take(MAX_SOURCES) {
            self.add(source, if is_address { "its address from " } else { "from " }, level + 1, depth);
        }
        if step.sources.len() > MAX_SOURCES {
            self.line(level + 1, &format!("and from {} more loads", step.sources.len() - MAX_SOURCES));
        }
        for &writer in step.writers.iter().filter(|_| depth > 1) {
            self.add(writer, "because ", level + 1, depth - 1);
        }
    }
}
