//! Lowers loads, stores, atomics and conversions between address spaces.

use super::builder::{Builder, Place, padded};
use super::layout::{resolve, window};
use super::{Access, Op, SINK, ZERO};
use crate::semantics::{self, Kind, Opcode, Width, eval};
use crate::syntax::{Operand, Space};

const ORDERINGS: [&str; 5] = ["volatile", "relaxed", "acquire", "release", "acq_rel"];
const SCOPES_AND_HINTS: [&str; 14] =
    ["cta", "cluster", "gpu", "sys", "weak", "mmio", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"];

impl<'a> Builder<'a> {
    pub fn access(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Option<()> {
        let ty = opcode.ty().filter(|ty| ty.kind != Kind::Predicate)?;
        let float_bits = ty.float_bits();
        match (opcode.name, operands) {
            ("ld" | "ldu", [results, address, ..]) => {
                let access = self.address(opcode, address, ty.bytes())?;
                let results: Option<Vec<_>> = elements(results, access)?.iter().map(|it| self.result(it)).collect();
                let width = Width::new(ty.bytes() * 8, ty.is_signed());
                self.emit(Op::Load { access, width, results: padded(&results?, SINK) });
            }
            ("st", [address, sources, ..]) => {
                let access = self.address(opcode, address, ty.bytes())?;
                let sources = padded(&self.sources(elements(sources, access)?, float_bits)?, ZERO);
                self.emit(Op::Store { access, sources });
            }
            ("atom" | "red", [first, rest @ ..]) => {
                let (results, rest) = if opcode.name == "atom" { (Some(first), rest) } else { (None, operands) };
                let whole = self.address(opcode, rest.first()?, ty.bytes())?;
                // Each element of a vector is an operation of its own.
                let plain = opcode.clone();
                for index in 0..usize::from(whole.count) {
                    *opcode = plain.clone();
                    let offset = whole.offset.wrapping_add(index as u64 * u64::from(whole.size));
                    let access = Access { offset, count: 1, ..whole };
                    let result = results.map_or(Some(SINK), |it| self.result(&elements(it, whole)?[index]))?;
                    let sources: Option<Vec<_>> =
                        rest[1..].iter().map(|it| self.source(&elements(it, whole)?[index], float_bits)).collect();
                    // Single-precision addition flushes subnormals in global memory, but not in shared memory.
                    let eval = if float_bits == Some(32) && access.space != Space::Shared && opcode.take("add") {
                        semantics::meaning(&mut Opcode::new("add.ftz.f32"))
                    } else {
                        semantics::atomic(opcode)
                    }?;
                    self.emit(Op::Atomic { access, eval, result, sources: padded(&sources?, ZERO) });
                }
            }
            _ => return None,
        }
        Some(())
    }

    pub fn address(&mut self, opcode: &mut Opcode, operand: &Operand<'a>, size: u32) -> Option<Access> {
        let &Operand::Address(base, offset) = operand else { return None };
        let place = match base {
            Some(name) => self.place(name)?,
            None => Place { space: Space::Generic, base: ZERO, offset: 0 },
        };
        let space = match (self.space(opcode), place.space) {
            (named, Space::Generic) => named,
            (_, of_variable) => of_variable,
        };
        let count = opcode.take_with(|modifier| modifier.strip_prefix('v')?.parse().ok()).unwrap_or(1);
        let polls = opcode.take_any(&ORDERINGS).is_some();
        opcode.ignore(|it| SCOPES_AND_HINTS.contains(&it) || it.starts_with("L1::") || it.starts_with("L2::"));
        let offset = place.offset.wrapping_add(offset);
        matches!(count, 1 | 2 | 4).then_some(Access { space, base: place.base, offset, size: size as u8, count, polls })
    }

    /// The space that an opcode names. A device function's parameters are in its frame.
    fn space(&self, opcode: &mut Opcode) -> Space {
        match opcode.take_with(Space::from_name) {
            Some(Space::Param) if !self.is_kernel => Space::Local,
            space => space.unwrap_or(Space::Generic),
        }
    }

    /// `cvta` and `isspacep`
    pub fn convert_address(&mut self, opcode: &mut Opcode, result: &Operand<'a>, address: &Operand<'a>) -> Option<()> {
        let space = self.space(opcode);
        let (name, base) = (opcode.name, window(space));
        let eval = match name {
            "isspacep" => eval!(|a| (resolve(a).0 == space).into()),
            _ if opcode.take("to") => eval!(|a| a.wrapping_sub(base)),
            _ if space == Space::Global => eval!(|a| a),
            _ => eval!(|a| base + (a & 0xffff_ffff)),
        };
        let (result, address) = (self.result(result)?, self.source(address, None)?);
        self.compute(eval, result, &[address]);
        Some(())
    }
}

fn elements<'o, 'a>(operand: &'o Operand<'a>, access: Access) -> Option<&'o [Operand<'a>]> {
    let elements = if let Operand::List(elements) = operand { elements } else { std::slice::from_ref(operand) };
    (elements.len() == usize::from(access.count)).then_some(elements)
}
