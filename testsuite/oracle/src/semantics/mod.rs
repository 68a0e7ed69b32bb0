//! What each instruction computes from its source registers.
//!
//! A register is a `u64` whose bits above its type are arbitrary: whoever depends on them extends the value first.

mod approximate;
mod bits;
mod compare;
mod convert;
mod float;
mod format;
mod integer;
mod matrix;
mod narrow;
mod opcode;
mod video;

use std::cell::Cell;

pub use compare::comparison;
pub use format::{Format, Round};
pub use integer::with_carry;
pub use matrix::Product;
pub use opcode::{Kind, Opcode, Type, Width};
pub use video::scalar as scalar_video;

use crate::random::mix;

/// A result as a function of up to four sources.
pub type Eval = Box<dyn Fn(&Latitude, u64, u64, u64, u64) -> u64 + Send + Sync>;

/// Boxes a closure over the sources that it names. One that needs the [`Latitude`] names that first, before a `;`.
macro_rules! eval {
    (|$a:pat_param| $body:expr) => { eval!(|_; $a, _, _, _| $body) };
    (|$a:pat_param, $b:pat_param| $body:expr) => { eval!(|_; $a, $b, _, _| $body) };
    (|$a:pat_param, $b:pat_param, $c:pat_param| $body:expr) => { eval!(|_; $a, $b, $c, _| $body) };
    (|$l:tt; $a:pat_param, $b:pat_param, $c:pat_param, $d:pat_param| $body:expr) => {
        Box::new(move |$l: &$crate::semantics::Latitude, $a: u64, $b: u64, $c: u64, $d: u64| -> u64 { $body })
            as $crate::semantics::Eval
    };
}
pub(crate) use eval;

/// The choices that PTX leaves to the machine, made for one run.
#[derive(Debug, Default)]
pub struct Latitude {
    /// Seeds everything undefined: 0 gives zeros, 1 gives ones, anything else random bits.
    pub junk: u64,
    /// NaN results carry an odd payload rather than the hardware's.
    pub odd_nans: bool,
    /// Moves approximate results to the edge of their error bound: 0 not at all, 1 up, 2 down, else either way.
    pub drift: u64,
    /// Set once an approximate instruction has run.
    pub approximated: Cell<bool>,
}

impl Latitude {
    /// An undefined value.
    pub fn junk(&self, salt: u64) -> u64 {
        match self.junk {
            0 => 0,
            1 => u64::MAX,
            seed => mix(seed, salt),
        }
    }
}

/// The meaning of an instruction with one result, or none if the oracle does not know it.
pub fn meaning(opcode: &mut Opcode) -> Option<Eval> {
    let ty = opcode.ty()?;
    match opcode.name {
        "mov" => Some(eval!(|a| a)),
        "selp" => Some(eval!(|a, b, c| if c & 1 != 0 { a } else { b })),
        "slct" => compare::select_by_sign(opcode),
        "set" | "setp" => comparison(opcode, false),
        "cvt" if opcode.types.len() == 1 => narrow::meaning(opcode),
        "cvt" => convert::meaning(opcode),
        name if name.starts_with('v') => video::meaning(opcode),
        "dp4a" | "dp2a" => integer::meaning(opcode, ty),
        _ if opcode.types.len() > 1 => float::mixed_precision(opcode),
        _ if ty.is_float() => float::meaning(opcode, ty),
        _ if ty.packed => {
            let element = integer::meaning(opcode, Type { packed: false, ..ty })?;
            Some(on_both_halves(element, ty.bits))
        }
        _ => bits::meaning(opcode, ty).or_else(|| integer::meaning(opcode, ty)),
    }
}

/// The value that an atomic instruction leaves in memory, from the old value and its operands.
pub fn atomic(opcode: &mut Opcode) -> Option<Eval> {
    let ty = opcode.ty()?;
    let mask = ty.width().mask;
    opcode.take("noftz");
    Some(match opcode.take_any(&["exch", "cas", "inc", "dec", "add", "min", "max", "and", "or", "xor"])? {
        "exch" => eval!(|_, b| b),
        "cas" => eval!(|old, b, c| if old == b & mask { c } else { old }),
        "inc" => eval!(|old, b| if old >= b & mask { 0 } else { old + 1 }),
        "dec" => eval!(|old, b| if old == 0 || old > b & mask { b } else { old - 1 }),
        name => {
            opcode.name = name;
            meaning(opcode)?
        }
    })
}

fn on_both_halves(element: Eval, bits: u32) -> Eval {
    let mask = Width::new(bits, false).mask;
    eval!(|latitude; a, b, c, _| {
        let half = |shift: u32| (element(latitude, a >> shift, b >> shift, c >> shift, 0) & mask) << shift;
        half(0) | half(bits)
    })
}
