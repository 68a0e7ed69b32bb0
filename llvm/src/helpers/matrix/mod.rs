//! The functions that stand for tensor cores and asynchronous copies: their names, which GPUs have them, and their
//! bodies for the others.

mod layout;
mod moves;
mod product;
mod text;

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use recubin_ir::{AsyncCopy, AsyncOp, Element, Form, Kernel, MatrixOp, Op, PhaseOp, Product, Rounding, Tiles, Type};

use super::{Inline, PREFIX};

pub const NVVM: &str = "llvm.nvvm.";

/// The starts of the names of the intrinsics for `mbarrier` and bulk copies. A barrier's word is opaque, so a target
/// has all of them or none.
const PHASES: [&str; 4] = ["mbarrier.", "cp.async.mbarrier.", "cp.async.bulk.", "fence.proxy.async"];
/// Hopper has them, but they need a later PTX than we otherwise ask of its driver.
const PHASES_INTRODUCED: u32 = 100;

/// The first GPU for which we leave the intrinsic `name` as it is, if it is one of this kind.
pub fn introduced(name: &str) -> Option<u32> {
    let is_phase = name.strip_prefix(NVVM).is_some_and(|short| PHASES.iter().any(|start| short.starts_with(start)));
    is_phase.then_some(PHASES_INTRODUCED).or_else(|| Operation::named(name).map(Operation::introduced))
}

/// Whether the intrinsic `name` is of this kind, and has a body.
pub fn is_portable(name: &str) -> bool {
    introduced(name).is_some() && Operation::named(name).is_none_or(Operation::is_portable)
}

/// One of those functions.
#[derive(Clone, Copy)]
pub enum Operation {
    Matrix(MatrixOp),
    /// With whether it takes the number of bytes that are present.
    Copy(AsyncCopy, bool),
    Commit,
    Wait,
}

/// By their names, less the prefix of an intrinsic or of a helper.
static OPERATIONS: LazyLock<HashMap<String, Operation>> = LazyLock::new(|| {
    let mut all = vec![Operation::Commit, Operation::Wait, Operation::Matrix(MatrixOp::Transpose)];
    all.extend(products().map(|product| Operation::Matrix(MatrixOp::Multiply(product))));
    for flag in [false, true] {
        let tiles = [1, 2, 4].map(|count| Tiles { count, transposed: flag });
        all.extend(tiles.into_iter().flat_map(|it| [MatrixOp::Load(it), MatrixOp::Store(it)]).map(Operation::Matrix));
        for (bytes, bypasses) in [(4, false), (8, false), (16, false), (16, true)] {
            let copies = [None, Some(64), Some(128), Some(256)].map(|prefetch| AsyncCopy { bytes, bypasses, prefetch });
            all.extend(copies.map(|copy| Operation::Copy(copy, flag)));
        }
    }
    all.into_iter().map(|operation| (operation.short_name(), operation)).collect()
});

fn products() -> impl Iterator<Item = Product> {
    use {Element::*, Form::*};
    const FACTORS: [Element; 11] = [B1, S4, U4, S8, U8, E4M3, E5M2, F16, BF16, TF32, F64];
    let quads = (0..4).map(|bits| Quads { a_by_rows: bits & 1 != 0, b_by_rows: bits & 2 != 0 });
    let rounded = [Rounding::Zero, Rounding::Down, Rounding::Up].map(Rounded);
    let forms = [Plain, Saturating, Xor].into_iter().chain(rounded).chain(quads);
    let factors = FACTORS.into_iter().flat_map(|a| FACTORS.map(|b| (a, b))).filter(|(a, b)| a.bits() == b.bits());
    let sums = [(S32, S32), (F16, F16), (F16, F32), (F32, F32), (F64, F64)];
    let types = factors.flat_map(move |factors| sums.map(|sums| (factors, sums)));
    let kinds = forms.flat_map(move |form| types.clone().map(move |types| (types, form)));
    let all = kinds.flat_map(|(((a, b), (c, d)), form)| {
        let shapes = (2..=8).flat_map(|log| [(8, false), (16, false), (16, true)].map(|it| (1 << log, it)));
        shapes.map(move |(depth, (rows, sparse))| Product { rows, depth, a, b, c, d, sparse, form })
    });
    all.filter(|product| product.exists())
}

/// The types of the results of `op`.
pub fn results(op: MatrixOp) -> Vec<Type> {
    match op {
        MatrixOp::Multiply(product) => vec![product.d.holder(); product.sizes()[3]],
        MatrixOp::Load(tiles) => vec![Type::I32; tiles.count.into()],
        MatrixOp::Store(_) => Vec::new(),
        MatrixOp::Transpose => vec![Type::I32],
    }
}

/// The products in `kernel` that `sm` computes by a long detour, and the copies that it leaves to one thread.
pub fn slow_on(kernel: &Kernel, sm: u32) -> Vec<String> {
    let ops = kernel.functions().flat_map(|function| function.effects().map(|(_, effect)| function[effect].op));
    let mut slow = BTreeSet::new();
    for op in ops {
        let name = match op {
            Op::Matrix(MatrixOp::Multiply(product)) if product::is_slow(product, sm) => product::name(product),
            Op::Phase(PhaseOp::Fetch) | Op::Async(AsyncOp::WriteBack) if sm < PHASES_INTRODUCED => {
                "cp.async.bulk".into()
            }
            _ => continue,
        };
        slow.insert(name);
    }
    slow.into_iter().collect()
}

impl Operation {
    /// The operation that an intrinsic or a helper is.
    pub fn named(name: &str) -> Option<Self> {
        let short = name.strip_prefix(NVVM).or_else(|| name.strip_prefix(PREFIX))?;
        let is_ours = ["mma.", "ldmatrix.", "stmatrix.", "movmatrix.", "cp."].iter().any(|it| short.starts_with(it));
        is_ours.then(|| OPERATIONS.get(short).copied())?
    }

    /// The name of its intrinsic, or of its helper if LLVM has none.
    pub fn name(self) -> String {
        let prefix = if self.ptx().is_some() { PREFIX } else { NVVM };
        format!("{prefix}{}", self.short_name())
    }

    fn short_name(self) -> String {
        let moved = |verb, Tiles { count, transposed }| {
            format!("{verb}matrix.sync.aligned.m8n8.x{count}{}.b16.p3", if transposed { ".trans" } else { "" })
        };
        match self {
            Self::Matrix(MatrixOp::Multiply(product)) => product::name(product),
            Self::Matrix(MatrixOp::Load(tiles)) => moved("ld", tiles),
            Self::Matrix(MatrixOp::Store(tiles)) => moved("st", tiles),
            Self::Matrix(MatrixOp::Transpose) => "movmatrix.sync.aligned.m8n8.trans.b16".into(),
            Self::Copy(copy, is_partial) => {
                let hint = copy.prefetch.map_or(String::new(), |bytes| format!(".prefetch{bytes}"));
                format!("{}.{}{}{hint}", copy_opcode(copy), copy.bytes, if is_partial { ".s" } else { "" })
            }
            Self::Commit => "cp.async.commit.group".into(),
            Self::Wait => "cp.async.wait.group".into(),
        }
    }

    /// The first GPU for which we write it as one PTX instruction.
    pub fn introduced(self) -> u32 {
        match self {
            Self::Matrix(MatrixOp::Multiply(product)) => product::introduced(product),
            Self::Matrix(MatrixOp::Load(_) | MatrixOp::Transpose) => 75,
            Self::Matrix(MatrixOp::Store(_)) => 90,
            Self::Copy(..) | Self::Commit | Self::Wait => 80,
        }
    }

    /// Its PTX, if LLVM has no intrinsic for it.
    pub fn ptx(self) -> Option<Inline> {
        match self {
            Self::Matrix(MatrixOp::Multiply(product)) => product::ptx(product),
            Self::Matrix(MatrixOp::Transpose) => {
                Some(Inline { text: format!("{} $0, $1;", self.short_name()), constraints: "=r,r,~{memory}".into() })
            }
            Self::Copy(copy @ AsyncCopy { bytes, prefetch: Some(prefetch), .. }, is_partial) => {
                let (operand, constraint) = if is_partial { (", $2", "r,") } else { ("", "") };
                let text = format!("{}.L2::{prefetch}B [$0], [$1], {bytes}{operand};", copy_opcode(copy));
                Some(Inline { text, constraints: format!("l,l,{constraint}~{{memory}}") })
            }
            _ => None,
        }
    }

    /// Whether it has a body. A sparse product has none.
    fn is_portable(self) -> bool {
        !matches!(self, Self::Matrix(MatrixOp::Multiply(Product { sparse: true, .. })))
    }

    /// Its body as the helper `name`.
    pub fn definition(self, name: &str) -> Option<String> {
        self.is_portable().then(|| match self {
            Self::Matrix(MatrixOp::Multiply(product)) => product::definition(name, product),
            Self::Matrix(MatrixOp::Load(tiles)) => moves::load(name, tiles),
            Self::Matrix(MatrixOp::Store(tiles)) => moves::store(name, tiles),
            Self::Matrix(MatrixOp::Transpose) => moves::transpose(name),
            Self::Copy(copy, is_partial) => moves::copy(name, copy.bytes, is_partial),
            // A copy that is not asynchronous is done already.
            Self::Commit => text::Text::new(&[]).finish(name, "void", &[]),
            Self::Wait => text::Text::new(&["i32"]).finish(name, "void", &[]),
        })
    }
}

fn copy_opcode(copy: AsyncCopy) -> &'static str {
    if copy.bypasses { "cp.async.cg.shared.global" } else { "cp.async.ca.shared.global" }
}
