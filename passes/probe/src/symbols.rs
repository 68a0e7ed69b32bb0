//! Reads what a probe's symbols say. They are written like calls: `before(load | store, global)`, `log(trace, WARP)`.

use recubin_raise::marks::{Class, Direction, Fact, Position, Space, Term, Test};
use recubin_sass::{Opcode, Predicate, Register};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::Scope;

/// The most columns of a counter.
const MAX_WIDTH: u32 = 4096;

/// Something that probes write to, or call.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    Counter { scope: Scope, width: u32 },
    Log { scope: Scope, fields: Vec<String> },
    Interrupt,
}

/// The word before the parentheses, and what stands between their commas.
fn split(symbol: &str) -> Option<(&str, Vec<&str>)> {
    let (word, rest) = symbol.trim_start_matches('\u{1}').split_once('(')?;
    let inside = rest.rsplit_once(')')?.0.trim();
    Some((word.trim(), if inside.is_empty() { Vec::new() } else { inside.split(',').map(str::trim).collect() }))
}

/// The variant that has this name, in any case.
fn named<T: DeserializeOwned>(name: &str) -> Option<T> {
    let name: value::StringDeserializer<value::Error> = name.to_ascii_lowercase().into_deserializer();
    T::deserialize(name).ok()
}

/// Clauses, each of which an instruction must match by one term.
type Selector = Vec<Vec<Term>>;

/// Where the hook of this name goes, unless the name is that of a plain function.
pub fn hook(symbol: &str) -> Option<Result<(Position, Selector), String>> {
    let (word, clauses) = split(symbol)?;
    let position = match &*word.to_ascii_lowercase() {
        "kernel_entry" => Position::KernelEntry,
        "kernel_exit" => Position::KernelExit,
        "block_entry" => Position::BlockEntry,
        "block_exit" => Position::BlockExit,
        "issue" => Position::Issue,
        "gate" => Position::Gate,
        "before" => Position::Before,
        "after" => Position::After,
        "meeting" => Position::Meeting,
        _ => return Some(Err(format!("{word:?} is no place for a hook"))),
    };
    let selector: Result<Vec<Vec<Term>>, _> =
        clauses.iter().map(|clause| clause.split('|').map(term).collect()).collect();
    let is_branch = |term: &Term| {
        !term.is_negated
            && matches!(term.test, Test::Class(Class::Branch | Class::Call | Class::Exit | Class::Indirect))
    };
    Some(selector.and_then(|selector| match position {
        Position::After if selector.iter().flatten().any(is_branch) => {
            Err("nothing runs right after a branch or a call; use BEFORE, ISSUE or BLOCK_ENTRY".into())
        }
        _ => Ok((position, selector)),
    }))
}

fn term(text: &str) -> Result<Term, String> {
    let (is_negated, word) = text.trim().strip_prefix('!').map_or((false, text.trim()), |word| (true, word.trim()));
    let opcode = || Opcode::from_name(word).map(Test::Opcode);
    let address = || u32::from_str_radix(word.to_ascii_lowercase().strip_prefix("0x")?, 16).ok().map(Test::Pc);
    // `EXIT` and `CALL` are opcodes, and `exit` and `call` classes.
    let test = (word.bytes().all(|byte| !byte.is_ascii_lowercase()).then(opcode).flatten())
        .or_else(|| named::<Direction>(word).map(Test::Direction))
        .or_else(|| named::<Space>(word).map(Test::Space))
        .or_else(|| named::<Class>(word).map(Test::Class))
        .or_else(opcode)
        .or_else(address);
    Ok(Term { test: test.ok_or_else(|| format!("{word:?} is no class, space, opcode or address"))?, is_negated })
}

/// The fact that a parameter's name stands for, and its type in LLVM.
pub fn fact(name: &str) -> Option<(Fact, &'static str)> {
    let number = |prefix, end| name.strip_prefix(prefix)?.parse().ok().filter(|&number: &u8| number < end);
    let register = || {
        (number("R", 255).map(|it| Fact::Register(Register::R(it))))
            .or_else(|| number("UR", 80).map(|it| Fact::Register(Register::Uniform(it))))
            .or_else(|| number("P", 7).map(|it| Fact::Flag(Predicate::P(it))))
            .or_else(|| number("UP", 7).map(|it| Fact::Flag(Predicate::Uniform(it))))
    };
    Some(match name {
        "kept" => (Fact::Memory, "ptr"),
        "site" => (Fact::Site, "i32"),
        "pc" => (Fact::Pc, "i32"),
        "block" => (Fact::Block, "i32"),
        "length" => (Fact::Length, "i32"),
        "lanes" => (Fact::Lanes, "i32"),
        "unaligned_lanes" => (Fact::UnalignedLanes, "i32"),
        "parted_by" => (Fact::PartedBy, "i32"),
        "predicate" => (Fact::Predicate, "i32"),
        "address" => (Fact::Address, "i64"),
        "size" => (Fact::Size, "i32"),
        "space" => (Fact::Space, "i32"),
        "direction" => (Fact::Direction, "i32"),
        "limit" => (Fact::Limit, "i64"),
        "value" => (Fact::Value, "i64"),
        "upper" => (Fact::Upper, "i64"),
        "type" => (Fact::Type, "i32"),
        _ => (register()?, "i32"),
    })
}

/// Whether there can be such a fact at `position`.
pub fn exists(fact: Fact, position: Position) -> bool {
    use Fact::*;
    match position {
        Position::Meeting => matches!(fact, Site | Lanes),
        Position::Issue | Position::Gate | Position::Before | Position::After => true,
        _ => !matches!(fact, Address | Size | Space | Direction | Limit | Value | Upper | Type),
    }
}

/// The name and the kind of the output that a variable declares, if it does.
pub fn output(symbol: &str) -> Option<Result<(String, Output), String>> {
    let (word, arguments) = split(symbol)?;
    let scope = |text: &str| named(text).ok_or_else(|| format!("{text:?} is not LAUNCH, SITE, BLOCK, WARP or THREAD"));
    let read = || {
        let output = match (&*word.to_ascii_lowercase(), &arguments[..]) {
            ("counter", [_, by]) => Output::Counter { scope: scope(by)?, width: 1 },
            ("counter", [_, by, width]) => {
                let width = width.parse().ok().filter(|width| (1..=MAX_WIDTH).contains(width));
                let width = width.ok_or_else(|| format!("a counter's width is a number from 1 to {MAX_WIDTH}"))?;
                Output::Counter { scope: scope(by)?, width }
            }
            ("log", [_, by, fields @ ..]) if fields.len() <= 3 && scope(by)? >= Scope::Warp => {
                Output::Log { scope: scope(by)?, fields: fields.iter().map(|&field| field.to_owned()).collect() }
            }
            ("log", _) => return Err("a log is by THREAD or WARP, and has up to three fields".into()),
            ("interrupt", [_]) => Output::Interrupt,
            _ => return Err("it is no counter, log or interrupt".into()),
        };
        match recubin_llvm::ptx::is_identifier(arguments[0]) {
            true => Ok((arguments[0].to_owned(), output)),
            false => Err("its name must be one of C".to_owned()),
        }
    };
    Some(read().map_err(|problem| format!("{}: {problem}", symbol.trim_start_matches('\u{1}'))))
}
