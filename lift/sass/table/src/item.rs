//! Parses an expanded row into a tree of items and alternatives.

use crate::{Field, FloatFormat, GuardRule, RegisterRule, Source};

const MAX_NESTING: usize = 64;
const MAX_CHOICE_BITS: u32 = 10;

pub(crate) enum Node {
    Item(Item),
    Alternatives(Vec<Vec<Node>>),
}

/// One word of a row.
pub(crate) enum Item {
    /// `sm>=75`, as a set of the table's architectures.
    Architectures(u32),
    /// `81:3=7`
    Equals {
        mask: u128,
        value: u128,
    },
    /// `48:16~0x5c58`: the value of those of the bits that nothing else claims.
    Background(u128),
    OneHot(Field),
    Hidden(Field),
    Illegal,
    Guard(GuardRule),
    Modifiers(Names),
    Suffixes(Names),
    /// The opcode if it comes first, then operands.
    Words(Names),
    Operand(Source),
    Flag(Flag, u8),
    Scale(Field),
    /// `c[`, `cx[`, `desc[` or `[`, without the bracket.
    Open(String),
    /// `][`
    Reopen,
    Close,
}

#[derive(Clone, Copy)]
pub(crate) enum Flag {
    Negate,
    Absolute,
    Invert,
    Reuse,
}

/// What each value of a field stands for: names joined by dots, `-` for none, or `?` if the value is illegal.
pub(crate) struct Names {
    pub field: Field,
    pub entries: Vec<String>,
}

pub(crate) fn parse_row(text: &str, architectures: &[u32]) -> Result<Vec<Node>, String> {
    // Each level of parentheses holds its alternatives so far; the last one is being filled.
    let mut outer: Vec<Vec<Vec<Node>>> = Vec::new();
    let mut level = vec![Vec::new()];
    for word in words(text) {
        let node = match word {
            "(" if outer.len() == MAX_NESTING => return Err("the parentheses are nested too deeply".into()),
            "(" => {
                outer.push(std::mem::replace(&mut level, vec![Vec::new()]));
                continue;
            }
            "|" => {
                level.push(Vec::new());
                continue;
            }
            ")" => Node::Alternatives(std::mem::replace(&mut level, outer.pop().ok_or("`)` without `(`")?)),
            _ => Node::Item(item(word, architectures)?),
        };
        level.last_mut().into_iter().zip([node]).for_each(|(sequence, node)| sequence.push(node));
    }
    if outer.is_empty() { Ok(vec![Node::Alternatives(level)]) } else { Err("`(` without `)`".into()) }
}

/// Splits at spaces outside braces, around parentheses and bars, after an opening bracket and before a closing one.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let mut in_braces = false;
        let end = rest.char_indices().find_map(|(at, c)| {
            in_braces = c == '{' || in_braces && c != '}';
            match c {
                _ if in_braces => None,
                ']' if rest.starts_with("][") => Some(2),
                ' ' | '(' | ')' | '|' | ']' => Some(at.max(1)),
                '[' => Some(at + 1),
                _ => None,
            }
        });
        let word;
        (word, rest) = rest.split_at(end.unwrap_or(rest.len()));
        Some(word).filter(|word| !word.is_empty())
    })
}

fn item(word: &str, architectures: &[u32]) -> Result<Item, String> {
    if let Some(test) = word.strip_prefix("sm") {
        return architecture_set(test, architectures).map(Item::Architectures);
    }
    let (head, field) = word.split_once('@').unwrap_or((word, ""));
    let flag = |flag| Ok(Item::Flag(flag, position(field, 1)?));
    let float = |format| Ok(Item::Operand(Source::Float(field.parse()?, format)));
    let operand = |source| Ok(Item::Operand(source));
    match head {
        "?" => Ok(Item::Illegal),
        "]" => Ok(Item::Close),
        "][" => Ok(Item::Reopen),
        _ if head.ends_with('[') => Ok(Item::Open(head.trim_end_matches('[').into())),
        _ if head.starts_with('.') => names(&head[1..], field).map(Item::Modifiers),
        _ if head.starts_with(':') => names(&head[1..], field).map(Item::Suffixes),
        _ if head.starts_with('{') => names(head, field).map(Item::Words),
        _ if head.contains(['=', '~']) => condition(word),
        _ if field.is_empty() && head.starts_with(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit()) => {
            names(head, field).map(Item::Words)
        }
        "onehot" => field.parse().map(Item::OneHot),
        "hidden" => field.parse().map(Item::Hidden),
        "guard" | "uguard" => Ok(Item::Guard(GuardRule(position(field, 4)?, head == "uguard"))),
        "neg" => flag(Flag::Negate),
        "abs" => flag(Flag::Absolute),
        "not" => flag(Flag::Invert),
        "reuse" => flag(Flag::Reuse),
        "scale" => sized(field, 2).map(Item::Scale),
        "R" | "UR" | "R+1" | "R+2" | "UR+1" => operand(Source::Register(register(head, field)?)),
        "P" | "UP" => operand(Source::Predicate { field: sized(field, 3)?, uniform: head == "UP" }),
        "B" => operand(Source::Barrier(sized(field, 4)?)),
        "u" => operand(Source::Integer(field.parse()?)),
        "s" => operand(Source::Integer(field.parse::<Field>()?.signed())),
        "target" => operand(Source::Target(field.parse::<Field>()?.signed())),
        "scoreboards" => operand(Source::Scoreboards(sized(field, 6)?)),
        "f16" => float(FloatFormat::F16),
        "bf16" => float(FloatFormat::BF16),
        "f32" => float(FloatFormat::F32),
        "f64" => float(FloatFormat::F64),
        _ => Err(format!("`{word}` is neither a macro nor an item")),
    }
}

fn architecture_set(test: &str, architectures: &[u32]) -> Result<u32, String> {
    let (relation, number) = test.split_at(test.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
    let holds: fn(&u32, &u32) -> bool = match relation {
        ">=" => u32::ge,
        "<" => u32::lt,
        "=" => u32::eq,
        "!=" => u32::ne,
        _ => return Err(format!("`sm{test}` must compare with `>=`, `<`, `=` or `!=`")),
    };
    let number = number.parse().map_err(|_| format!("`{number}` is not an architecture"))?;
    Ok(architectures.iter().rev().fold(0, |set, sm| set << 1 | u32::from(holds(sm, &number))))
}

fn condition(word: &str) -> Result<Item, String> {
    let (field, number) = word.split_once(['=', '~']).unwrap_or_default();
    let field: Field = field.parse()?;
    let parsed = number.strip_prefix("0x").map_or_else(|| number.parse(), |digits| u64::from_str_radix(digits, 16));
    let value = parsed.ok().and_then(|number| field.put(number.cast_signed()));
    let value = value.ok_or_else(|| format!("`{word}`: the value does not fit the field"))?;
    Ok(if word.contains('=') { Item::Equals { mask: field.mask(), value } } else { Item::Background(value) })
}

/// Reads a bare position as a field of `width` bits, or any field of at most that many.
fn sized(text: &str, width: u32) -> Result<Field, String> {
    let bare = text.trim_start_matches('!').bytes().all(|byte| byte.is_ascii_digit());
    let field: Field = if bare { format!("{text}:{width}").parse() } else { text.parse() }?;
    if field.width() <= width && !text.contains('<') { Ok(field) } else { Err(format!("`{text}` is too wide")) }
}

fn position(text: &str, width: u8) -> Result<u8, String> {
    text.parse().ok().filter(|&at| at <= 127 - width).ok_or_else(|| format!("`{text}` is not the position of a bit"))
}

fn register(head: &str, field: &str) -> Result<RegisterRule, String> {
    let (at, width) = field.split_once(':').unwrap_or((field, "8"));
    let width = width.parse().ok().filter(|width| (1..=8).contains(width)).ok_or("a register has at most 8 bits")?;
    let plus = head.split_once('+').and_then(|(_, plus)| plus.parse().ok()).unwrap_or(0);
    Ok(RegisterRule { at: position(at, width)?, width, uniform: head.starts_with('U'), plus })
}

/// Reads `NAME`, `NAME` under a one-bit field, or `{A B - 7=C}` under any field.
fn names(list: &str, field: &str) -> Result<Names, String> {
    let field = if field.is_empty() { Field::EMPTY } else { field.parse()? };
    if field.width() > MAX_CHOICE_BITS || field.get(0).min(field.get(!0)) != 0 || field.put(1).is_none() && field.0 != 0
    {
        return Err(format!("`{list}` needs an unshifted field of at most {MAX_CHOICE_BITS} bits"));
    }
    let listed = match list.strip_prefix('{').and_then(|list| list.strip_suffix('}')) {
        Some(listed) => listed.split_whitespace().collect(),
        None if field == Field::EMPTY => vec![list],
        None => vec!["-", list],
    };
    let mut entries = vec![String::from("?"); 1 << field.width()];
    let mut next = 0;
    for entry in listed {
        let (index, entry) = entry.split_once('=').map_or((Ok(next), entry), |(at, entry)| (at.parse(), entry));
        let index = index.ok().filter(|&index| index < entries.len());
        let index = index.ok_or_else(|| format!("`{entry}` is past the end of its field"))?;
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !matches!(entry, "-" | "?") && !entry.split('.').all(is_name) {
            return Err(format!("`{entry}` is not a name"));
        }
        entries[index] = entry.into();
        next = index + 1;
    }
    Ok(Names { field, entries })
}
