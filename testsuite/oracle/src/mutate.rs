//! Breaks single instructions of a port on purpose, to measure how much the oracle sees.

use crate::blind::{Reference, Source, Verdict};
use crate::program::Program;
use crate::random::Rng;
use crate::syntax::{Error, Module};

/// Parts of an opcode that are replaced by each other.
const SWAPS: [(&str, &str); 19] = [
    ("add", "sub"),
    ("min", "max"),
    ("and", "or"),
    ("xor", "or"),
    ("shl", "shr"),
    ("neg", "abs"),
    ("div", "mul"),
    ("lo", "hi"),
    ("eq", "ne"),
    ("lt", "ge"),
    ("le", "gt"),
    ("ltu", "geu"),
    ("leu", "gtu"),
    ("rn", "rz"),
    ("rni", "rzi"),
    ("rmi", "rpi"),
    ("up", "down"),
    ("l", "r"),
    ("any", "all"),
];

/// One changed instruction, and whether the oracle noticed.
#[derive(Clone, Debug)]
pub struct Mutant {
    pub line: u32,
    pub before: String,
    pub after: String,
    /// Whether any trial runs the instruction.
    pub reached: bool,
    pub caught: bool,
}

/// Tries up to `count` mutants of `kernel` in `port`, each at a random instruction. There are none unless the port
/// itself agrees with the reference. Some mutants compute the same as the original, so not all can be caught.
pub fn mutate(
    reference: &Reference,
    port: &Module,
    kernel: &str,
    source: Source,
    count: usize,
    rng: &mut Rng,
) -> Result<Vec<Mutant>, Error> {
    let text = port.extract(&[kernel], port.target())?;
    let program = Program::load(&Module::parse(&text)?, kernel)?;
    let (comparison, coverage) = reference.compare_with_coverage(&program, source);
    let mut places: Vec<usize> = program.instructions().collect();
    if let Verdict::Different(_) | Verdict::Inconclusive(_) = comparison.verdict {
        places.clear();
    }
    rng.shuffle(&mut places);
    let mut mutants = Vec::new();
    for pc in places {
        let origin = &program.origins[pc];
        let before = text[origin.span.clone()].split_whitespace().collect::<Vec<_>>().join(" ");
        let changes = changes(&before, &origin.opcode);
        if mutants.len() == count || changes.is_empty() {
            continue;
        }
        let after = changes[rng.index(changes.len())].clone();
        let mutated = [&text[..origin.span.start], &after, &text[origin.span.end..]].concat();
        let reached = coverage[pc] != 0;
        let caught = reached && {
            let mutant = Program::load(&Module::parse(&mutated)?, kernel)?;
            matches!(reference.compare(&mutant, source).verdict, Verdict::Different(_))
        };
        mutants.push(Mutant { line: origin.line, before, after, reached, caught });
    }
    Ok(mutants)
}

/// The ways to break an instruction: another operation, the opposite guard, swapped operands, a literal that is off by
/// one bit, or for an instruction that has only effects, nothing at all.
fn changes(text: &str, opcode: &str) -> Vec<String> {
    let Some((guard, operands)) = text.trim_end_matches(';').split_once(opcode) else { return Vec::new() };
    let operands: Vec<&str> = operands.split(',').map(str::trim).collect();
    let parts: Vec<&str> = opcode.split('.').collect();
    let join =
        |guard: &str, parts: &[&str], operands: &[&str]| format!("{guard}{} {};", parts.join("."), operands.join(", "));
    let mut changes = Vec::new();
    for (index, &part) in parts.iter().enumerate() {
        let other = SWAPS.iter().find_map(|&(a, b)| [(a, b), (b, a)].into_iter().find(|pair| pair.0 == part));
        // An integer `mul` names a half, which `div` cannot.
        if let Some((_, other)) = other.filter(|_| part != "mul" && (part != "div" || parts.contains(&"rn"))) {
            changes.push(join(guard, &replaced(&parts, index, other), &operands));
        }
    }
    if let Some(predicate) = guard.strip_prefix('@') {
        let opposite = predicate.strip_prefix('!').map_or(format!("@!{predicate}"), |plain| format!("@{plain}"));
        changes.push(join(&opposite, &parts, &operands));
    }
    let swappable = match parts[0] {
        "sub" | "div" | "rem" | "selp" | "prmt" | "shf" => 1,
        "fma" | "mad" if !parts.contains(&"wide") => 2,
        _ => 0,
    };
    if swappable > 0 && operands.len() > swappable + 1 && operands[swappable] != operands[swappable + 1] {
        let mut swapped = operands.clone();
        swapped.swap(swappable, swappable + 1);
        changes.push(join(guard, &parts, &swapped));
    }
    for (index, operand) in operands.iter().enumerate().skip(1) {
        changes.extend(nudged(operand).map(|literal| join(guard, &parts, &replaced(&operands, index, &literal))));
    }
    if matches!(parts[0], "st" | "red" | "bar" | "barrier") {
        changes.push(String::new());
    }
    changes
}

fn replaced<'a>(items: &[&'a str], index: usize, item: &'a str) -> Vec<&'a str> {
    let mut items = items.to_vec();
    items[index] = item;
    items
}

/// An integer with its lowest bit flipped, or a float with the middle bit of its fraction flipped.
fn nudged(literal: &str) -> Option<String> {
    let hex = |prefix| u64::from_str_radix(literal.strip_prefix(prefix)?, 16).ok();
    let single = || hex("0f").map(|bits| format!("0f{:08X}", bits ^ 1 << 12));
    let double = || hex("0d").map(|bits| format!("0d{:016X}", bits ^ 1 << 26));
    let integer = || hex("0x").map(|bits| bits as i64).or(literal.parse().ok()).map(|value| (value ^ 1).to_string());
    single().or_else(double).or_else(integer)
}
