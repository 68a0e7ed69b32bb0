//! Compiles the text of a table: multiplies each row out, indexes the forms and rejects rows that contradict.

use crate::item::{Item, Node, parse_row};
use crate::lower::{Lowering, Path};
use crate::source::{Source, Statement};
use crate::{Form, Interner, Layout, Table, TableError, VERSION};

const MAX_FORMS: usize = 1 << 16;

/// Compiles the files of one table, each given as its name and its text.
pub fn compile(files: &[(&str, &str)], intern: &mut Interner) -> Result<Table, TableError> {
    let source = Source::read(files)?;
    let start = Statement { file: files.first().map_or("table", |file| file.0), line: 1, text: String::new() };
    let (layout, architectures, extends) = settings(&source.settings, &start)?;
    let mut lowering = Lowering::new(intern);
    let (mut forms, mut rows) = (Vec::new(), Vec::new());
    for row in &source.rows {
        let nodes = source.expand(&row.text).and_then(|text| parse_row(&text, &architectures));
        let nodes = nodes.map_err(|message| row.error(message))?;
        let start = Path { mask: 0, value: 0, architectures: u32::MAX, items: Vec::new() };
        for path in extend(vec![start], &nodes, MAX_FORMS - forms.len()).map_err(|message| row.error(message))? {
            forms.push(lowering.form(&path).map_err(|message| row.error(message))?);
            rows.push(row);
        }
    }
    let buckets = buckets(&forms, layout);
    reject_contradictions(&buckets, &forms, &rows)?;
    let ends = buckets.iter().scan(0, |end, bucket| {
        *end += bucket.len() as u32;
        Some(*end)
    });
    Ok(Table {
        layout,
        architectures: architectures.into(),
        extends,
        index: [0].into_iter().chain(ends).collect(),
        candidates: buckets.concat().into(),
        forms: forms.into(),
        lists: lowering.lists.items.into(),
        choices: lowering.choices.items.into(),
        operands: lowering.operands.items.into(),
        entries: lowering.entries.items.into(),
    })
}

fn settings(settings: &[Statement], start: &Statement) -> Result<(Layout, Vec<u32>, Option<u32>), TableError> {
    let (mut versioned, mut layout, mut architectures, mut extends) = (false, None, None, None);
    for setting in settings {
        match setting.text.split_once(' ').unwrap_or_default() {
            ("%version", version) if version.parse() == Ok(VERSION) => versioned = true,
            ("%version", version) => {
                return Err(setting.error(format!("the table has version {version}, and only {VERSION} can be read")));
            }
            ("%layout", "kepler") => layout = Some(Layout::Kepler),
            ("%layout", "maxwell") => layout = Some(Layout::Maxwell),
            ("%layout", "volta") => layout = Some(Layout::Volta),
            ("%extends", sm) if sm.parse::<u32>().is_ok() => extends = sm.parse().ok(),
            ("%sm", list) => {
                let list = list.split(' ').map(|sm| sm.parse().ok()).collect::<Option<Vec<u32>>>();
                let list = list.filter(|list| list.len() <= 32);
                architectures = Some(list.ok_or_else(|| setting.error("`%sm` takes up to 32 numbers"))?);
            }
            _ => return Err(setting.error(format!("`{}` is not a setting", setting.text))),
        }
    }
    let complete = layout.zip(architectures).filter(|_| versioned).map(|(layout, list)| (layout, list, extends));
    complete.ok_or_else(|| start.error("a table needs `%version`, `%layout` and `%sm`"))
}

/// Carries each path through `nodes`. Earlier alternatives come first, and paths that contradict themselves end.
fn extend<'a>(mut paths: Vec<Path<'a>>, nodes: &'a [Node], limit: usize) -> Result<Vec<Path<'a>>, String> {
    for node in nodes {
        match node {
            Node::Item(item) => paths.retain_mut(|path| step(path, item)),
            Node::Alternatives(alternatives) => {
                for path in std::mem::take(&mut paths) {
                    for alternative in alternatives {
                        paths.extend(extend(vec![path.clone()], alternative, limit)?);
                        if paths.len() > limit {
                            return Err(format!("the table has more than {MAX_FORMS} forms"));
                        }
                    }
                }
            }
        }
    }
    Ok(paths)
}

fn step<'a>(path: &mut Path<'a>, item: &'a Item) -> bool {
    match *item {
        Item::Architectures(set) => path.architectures &= set,
        Item::Equals { mask, value } if (path.value ^ value) & path.mask & mask != 0 => return false,
        Item::Equals { mask, value } => (path.mask, path.value) = (path.mask | mask, path.value | value),
        _ => path.items.push(item),
    }
    path.architectures != 0
}

/// For each value of the key, the forms that it allows.
fn buckets(forms: &[Form], layout: Layout) -> Vec<Vec<u16>> {
    let key = layout.key();
    let mut buckets = vec![Vec::new(); 1 << key.width()];
    for (index, form) in (0..=u16::MAX).zip(forms) {
        let (free, fixed) = (key.get(!form.mask) as usize, key.get(form.value) as usize);
        for subset in std::iter::successors(Some(free), |&subset| subset.checked_sub(1).map(|less| less & free)) {
            buckets[fixed | subset].push(index);
        }
    }
    buckets
}

/// Within a row the first alternative wins, but no word may belong to two rows.
fn reject_contradictions(buckets: &[Vec<u16>], forms: &[Form], rows: &[&Statement]) -> Result<(), TableError> {
    for bucket in buckets {
        for (position, later) in bucket.iter().map(|&index| usize::from(index)).enumerate() {
            let earlier = bucket[..position].iter().map(|&index| usize::from(index));
            for other in earlier.take_while(|&other| !std::ptr::eq(rows[other], rows[later])) {
                let (a, b) = (&forms[other], &forms[later]);
                let legal = a.opcode.is_some() && b.opcode.is_some();
                if legal && a.architectures & b.architectures != 0 && (a.value ^ b.value) & a.mask & b.mask == 0 {
                    let (word, Statement { file, line, .. }) = (a.value | b.value, rows[other]);
                    return Err(rows[later].error(format!("{word:#x} also matches the row at {file}:{line}")));
                }
            }
        }
    }
    Ok(())
}
