//! What the host does for probes by itself: messages to the device's user, and tallies by thread that need no atomics.
//!
//! A module asks for these with `probe.send`, `probe.ask` and `probe.tally`.

use std::collections::{BTreeMap, HashSet};
use std::mem::offset_of;

use super::abi::{OUTBOX_MESSAGES, Request, Uniforms};
use super::api::{Editor, Value};
use super::graph::Graph;
use super::intrinsics::{Body, Function};
use crate::{Error, Result};

/// The function that adds up a block's tallies.
pub const FOLD: &str = "host.fold";

/// The tallies of a kernel, each by the index that its calls give.
#[derive(Clone, Debug, Default)]
pub struct Tallies {
    /// Those to which each thread adds 1 as it starts, and nothing else. They take no memory.
    pub certain: Vec<u32>,
    /// Those outside every loop, for which a thread has 32 bits. They come first in memory.
    pub narrow: Vec<u32>,
    /// Those with 64 bits.
    pub wide: Vec<u32>,
    /// A tally, and another whose value parts a warp's lanes into groups for it. Each is named by its place in memory.
    pub parted: Vec<[usize; 2]>,
}

impl Tallies {
    /// Whether none takes memory.
    pub fn is_empty(&self) -> bool {
        self.narrow.is_empty() && self.wide.is_empty()
    }

    /// Gives each tally of `kernel` its place, and has the calls name that.
    pub(super) fn place(editor: &Editor<'_>, kernel: Value) -> Result<Self> {
        let calls = editor.function("probe.tally").map(Value::users).unwrap_or_default();
        if calls.is_empty() {
            return Ok(Self::default());
        }
        let graph = Graph::new(kernel);
        let looping: HashSet<_> = graph.back_edges().flat_map(|edge| graph.body(edge)).collect();
        let mut by_index = BTreeMap::<u32, Vec<Value>>::new();
        for call in calls {
            let index =
                call.operand(0).constant().ok_or_else(|| Error::Rejected("a tally has no fixed index".into()))?;
            by_index.entry(index as u32).or_default().push(call);
        }
        let is_certain = |call: Value| call.block() == Some(graph.blocks[0]) && call.operand(1).constant() == Some(1);
        let (certain, by_index): (BTreeMap<_, _>, BTreeMap<_, _>) =
            by_index.into_iter().partition(|(_, calls)| calls.len() == 1 && is_certain(calls[0]));
        certain.values().for_each(|calls| calls[0].erase());
        let loops = |call: &Value| call.block().is_some_and(|block| looping.contains(&graph.number(block)));
        let (wide, narrow): (Vec<u32>, Vec<u32>) = by_index.keys().partition(|index| by_index[index].iter().any(loops));
        let indices = [&narrow[..], &wide[..]].concat();
        let parting = |(place, index): (usize, &u32)| {
            let by = by_index[index][0].operand(2).constant()? as u32;
            Some([place, indices.iter().position(|&it| it == by)?])
        };
        let parted = indices.iter().enumerate().filter_map(parting).collect();
        let places = narrow.iter().map(|index| (index, 32)).chain(wide.iter().map(|index| (index, 64)));
        places.fold(0, |row, (index, bits)| {
            for &call in &by_index[index] {
                let arguments = [editor.i32(row), call.operand(1)];
                editor.before(call).call(&format!("probe.tally.i{bits}"), editor.void(), &arguments);
                call.erase();
            }
            row + bits / 32
        });
        Ok(Self { certain: certain.into_keys().collect(), narrow, wide, parted })
    }
}

/// The call to `probe.` and then `words`.
pub fn lower(words: &[&str]) -> Option<Function> {
    match words {
        ["tally", ty @ ("i32" | "i64")] => {
            let mut body = Body::new(&["i32", "i32"]);
            let (first, thread) = (body.emit("call ptr @host.tally.row(i32 %a)"), body.emit("call i32 @host.thread()"));
            let cell = body.emit(format!("getelementptr inbounds {ty}, ptr {first}, i32 {thread}"));
            let amount = if *ty == "i32" { "%b".into() } else { body.emit("zext i32 %b to i64") };
            let before = body.emit(format!("load {ty}, ptr {cell}"));
            let after = body.emit(format!("add {ty} {before}, {amount}"));
            body.effect(format!("@host.put.{ty}({ty} {after}, ptr {cell})"));
            Some(body.finish("void", ""))
        }
        ["send"] => {
            let mut body = Body::new(&["i64"; 4]);
            body.effect("@host.send(i32 %site, i64 %a, i64 %b, i64 %c, i64 %d)");
            Some(body.finish("void", ""))
        }
        ["ask"] => {
            let mut body = Body::new(&["i64"; 4]);
            let answer = body.emit("call i64 @host.interrupt(i32 %site, i64 %a, i64 %b, i64 %c, i64 %d)");
            Some(body.finish("i64", &answer))
        }
        _ => None,
    }
}

/// What those calls need of the library.
pub fn library() -> String {
    let (fixed, by_type) = include_str!("probes.ll").split_once("; For each type").unwrap_or_default();
    let by_type = ["i32", "i64"].map(|ty| format!("; For each type{}", by_type.replace("$T", ty)));
    let numbers = [
        ("$OUTBOX_MESSAGES", OUTBOX_MESSAGES),
        ("$OUTBOX", offset_of!(Uniforms, outbox)),
        ("$TALLIES", offset_of!(Uniforms, tallies)),
        ("$DELIVER", Request::Deliver as usize),
        ("$INTERRUPT", Request::Interrupt as usize),
    ];
    let text = fixed.to_owned() + &by_type[0].replace("$WIDEN", "zext") + &by_type[1].replace("$WIDEN", "bitcast");
    numbers.iter().fold(text, |text, (name, number)| text.replace(name, &number.to_string()))
}
