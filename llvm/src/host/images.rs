//! Accesses to textures and surfaces, which the device carries out a few words at a time.

use std::collections::HashMap;
use std::sync::LazyLock;

use recubin_ir::{Bounds, ImageOp, Shape};

use super::abi::Request;
use super::intrinsics::{Body, Function};
use crate::helpers::image;

/// Every access, in the order of the numbers that [`Request::Image`] has for them.
pub static IMAGE_ACCESSES: LazyLock<Vec<(ImageOp, Shape)>> = LazyLock::new(|| {
    let mut ops: Vec<ImageOp> = (0..4).map(|channel| ImageOp::Gather { channel }).collect();
    ops.extend([0, 1, 2, 3].map(|bits| ImageOp::Sample { exact: bits & 1 != 0, has_level: bits & 2 != 0 }));
    for bounds in [Bounds::Trap, Bounds::Clamp, Bounds::Zero] {
        for bytes in [1, 2, 4, 8, 16] {
            ops.extend([ImageOp::Load { bytes, bounds }, ImageOp::Store { bytes, bounds }]);
        }
    }
    let shapes = [(1, false), (2, false), (3, false), (1, true), (2, true)];
    let shapes = shapes.map(|(dimensions, is_layered)| Shape { dimensions, is_layered });
    ops.into_iter().flat_map(|op| shapes.map(|shape| (op, shape))).collect()
});

/// The number of the access that the helper `name` stands for.
pub fn number(name: &str) -> Option<usize> {
    static NUMBERS: LazyLock<HashMap<String, usize>> =
        LazyLock::new(|| IMAGE_ACCESSES.iter().map(|&(op, shape)| image::name(op, shape).0).zip(0..).collect());
    NUMBERS.get(name).copied()
}

/// What a call of the helper `name` with so many `arguments` becomes.
pub fn lower(name: &str, arguments: usize) -> Option<Function> {
    let number = number(name)?;
    let (op, shape) = IMAGE_ACCESSES[number];
    let mut body = Body::new(&vec!["i32"; arguments]);
    for (index, name) in ('a'..).take(arguments).enumerate() {
        let word = body.emit(format!("zext i32 %{name} to i64"));
        body.ask(Request::PutWord, &index.to_string(), &word);
    }
    body.ask(Request::Image, &number.to_string(), "0");
    let words: Vec<String> = (0..image::name(op, shape).1).map(|index| take(&mut body, index)).collect();
    Some(match &words[..] {
        [] => body.finish("void", ""),
        [word] => body.finish("i32", word),
        _ => {
            let ty = format!("{{ {} }}", vec!["i32"; words.len()].join(", "));
            let insert = |all, (index, word)| body.emit(format!("insertvalue {ty} {all}, i32 {word}, {index}"));
            let all = words.iter().enumerate().fold("poison".to_owned(), insert);
            body.finish(&ty, &all)
        }
    })
}

fn take(body: &mut Body, index: usize) -> String {
    let answer = body.ask(Request::TakeWord, &index.to_string(), "0");
    body.emit(format!("trunc i64 {answer} to i32"))
}

/// The variable of a reference holds the handle of what is bound to it.
pub fn handle() -> Function {
    let mut body = Body::new(&["ptr addrspace(1)"]);
    let variable = body.emit("ptrtoint ptr addrspace(1) %a to i64");
    let handle = body.ask(Request::Handle, &variable, "0");
    body.finish("i64", &handle)
}
