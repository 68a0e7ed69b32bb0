//! Work on the PTX that LLVM writes: joining modules, and steering round a fault in ptxas.

use std::collections::{HashMap, HashSet};

/// Whether PTX can spell this name.
pub fn is_identifier(name: &str) -> bool {
    let starts_well = match name.as_bytes() {
        [b'_' | b'$', _, ..] => true,
        [first, ..] => first.is_ascii_alphabetic(),
        [] => false,
    };
    starts_well && name.bytes().all(is_name_byte)
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

/// Takes upper halves with a shift wherever LLVM unpacks them with `mov`, which costs nothing in machine code.
///
/// ptxas 11.8 and 12.9 treat the unpacked half of a product as a product: in a loop, `high(x * m) * d` can become
/// `x * high(m * d)`. Pairs of 16-bit halves stay, since they are how packed floats are read.
pub(crate) fn shift_upper_halves(ptx: &str) -> String {
    let rewrite = |line: &str| {
        let (head, rest) = line.split_once("mov.b")?;
        let (wide, narrow) = [("64", "32"), ("32", "16")].into_iter().find(|(wide, _)| rest.starts_with(wide))?;
        let (halves, rest) = rest[2..].trim_start().strip_prefix('{')?.split_once("},")?;
        let ((low, high), (whole, tail)) = (halves.split_once(", ")?, rest.split_once(';')?);
        let keeps_low = low.starts_with('%');
        (high.starts_with('%') && !high.contains(',') && (wide == "64" || !keeps_low)).then(|| {
            let cut = format!("cvt.u{narrow}.u{wide}");
            let low = if keeps_low { format!("{cut} {low},{whole}; ") } else { String::new() };
            format!(
                "{head}{{ .reg .b{wide} upper; {low}shr.u{wide} upper,{whole}, {narrow}; {cut} {high}, upper; }}{tail}"
            )
        })
    };
    ptx.split_inclusive('\n')
        .fold(String::with_capacity(ptx.len()), |all, line| all + rewrite(line).as_deref().unwrap_or(line))
}

/// Joins modules for one target, as a linker would.
///
/// A public symbol keeps its first definition, and declarations of symbols already known are dropped; so a piece that
/// defines variables must precede those that declare them. Private symbols whose names clash are renamed.
pub fn join<'a>(pieces: impl IntoIterator<Item = &'a str>) -> String {
    let pieces: Vec<_> = pieces.into_iter().collect();
    if let [only] = pieces[..] {
        return only.to_owned();
    }
    let pieces: Vec<_> = pieces.into_iter().map(split).collect();
    let mut joined = pieces.first().map_or("", |(header, _)| header).to_owned();
    let public = pieces.iter().flat_map(|(_, items)| items).filter(|item| item.is_public);
    let mut taken: HashSet<String> = public.map(|item| item.name.to_owned()).collect();
    let (mut declared, mut defined) = (HashSet::new(), HashSet::new());
    for (_, items) in &pieces {
        let mut renamed = HashMap::new();
        for item in items.iter().filter(|item| !item.is_public && item.is_definition && !item.name.is_empty()) {
            let mut name = item.name.to_owned();
            for attempt in 1.. {
                if taken.insert(name.clone()) {
                    break;
                }
                name = format!("{}${attempt}", item.name);
            }
            if name != item.name {
                renamed.insert(item.name, name);
            }
        }
        for item in items {
            let is_new =
                !item.is_public || declared.insert(item.name) | (item.is_definition && defined.insert(item.name));
            if is_new {
                push_renamed(&mut joined, item.text, &renamed);
            }
        }
    }
    joined + "\n"
}

/// A declaration or definition at the top level, with the comments before it.
struct Item<'a> {
    text: &'a str,
    name: &'a str,
    is_public: bool,
    is_definition: bool,
}

/// Splits a module into its header and its items.
fn split(ptx: &str) -> (&str, Vec<Item<'_>>) {
    const HEADER_END: &str = ".address_size 64";
    let (header, body) = ptx.split_at(ptx.find(HEADER_END).map_or(0, |at| at + HEADER_END.len()));
    let mut items = Vec::new();
    let (mut start, mut depth) = (0, 0_u32);
    // The item's words outside brackets: its directives, then its name.
    let mut words = Vec::new();
    for (end, token) in tokens(body) {
        match token {
            "{" | "(" | "[" => depth += 1,
            "}" | ")" | "]" => depth = depth.saturating_sub(1),
            _ if depth == 0 => words.push(token),
            _ => {}
        }
        let has = |word| words.contains(&word);
        if depth == 0 && (token == ";" || token == "}" && !has("=")) {
            items.push(Item {
                text: &body[start..end],
                name: words.iter().copied().find(|word| is_identifier(word)).unwrap_or_default(),
                is_public: [".visible", ".extern", ".weak", ".common", ".entry"].into_iter().any(has),
                is_definition: token == "}" || ![".extern", ".func", ".entry", ".alias"].into_iter().any(has),
            });
            start = end;
            words.clear();
        }
    }
    (header, items)
}

/// The words, strings and punctuation of PTX, each with the offset of its end. Comments are skipped.
fn tokens(ptx: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = ptx[at..].trim_ascii_start();
            let through =
                |from: usize, end: &str| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
            let (size, is_comment) = match rest.as_bytes() {
                [] => return None,
                [b'/', b'/', ..] => (through(2, "\n"), true),
                [b'/', b'*', ..] => (through(2, "*/"), true),
                [b'"', ..] => (through(1, "\""), false),
                [first, others @ ..] if is_name_byte(*first) || b".%".contains(first) => {
                    (1 + others.iter().take_while(|&&byte| is_name_byte(byte)).count(), false)
                }
                _ => (rest.chars().next()?.len_utf8(), false),
            };
            at = ptx.len() - rest.len() + size;
            if !is_comment {
                return Some((at, &rest[..size]));
            }
        }
    })
}

fn push_renamed(out: &mut String, text: &str, renamed: &HashMap<&str, String>) {
    let mut copied = 0;
    if renamed.keys().any(|name| text.contains(name)) {
        for (end, token) in tokens(text) {
            if let Some(name) = renamed.get(token) {
                out.extend([&text[copied..end - token.len()], name]);
                copied = end;
            }
        }
    }
    out.push_str(&text[copied..]);
}
