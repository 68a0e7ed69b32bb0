//! Textures and surfaces, as global memory at an address that is a hash of everything that selects the data.
//!
//! Nothing is filtered or clamped. Two kernels read the same if and only if they ask the same of the texture unit.

use super::builder::{Builder, padded};
use super::{Access, Op, SINK, Slot, ZERO};
use crate::random::{hash_text, mix};
use crate::semantics::{Opcode, Width, eval};
use crate::syntax::{Operand, Space};

/// Images lie apart from buffers, variables and windows, in rows of this many bytes.
const IMAGES: u64 = 0x2000_0000_0000;
const ROW: u64 = 1 << 12;

impl<'a> Builder<'a> {
    /// `tex`, `tld4`, `suld.b` and `sust.b`
    pub fn image(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Option<()> {
        let (data, place, rest) = match (opcode.name, operands) {
            ("sust", [place, data]) => (data, place, &[][..]),
            (_, [data, place, rest @ ..]) => (data, place, rest),
            _ => return None,
        };
        let data = if let Operand::List(data) = data { &data[..] } else { std::slice::from_ref(data) };
        let Operand::Image(handle, coordinates) = place else { return None };
        let shapes = [("1d", 1), ("2d", 2), ("a1d", 2), ("3d", 3), ("a2d", 3)];
        let (mut shape, count) = opcode.take_with(|modifier| shapes.into_iter().find(|it| it.0 == modifier))?;
        let (ty, is_surface) = (opcode.ty()?, opcode.name.starts_with("su"));
        let mut words = self.sources(coordinates.get(..count)?, ty.float_bits())?;
        if shape.starts_with('a') {
            let layer = words.remove(0);
            let last = if is_surface { u32::MAX } else { 0xffff };
            words.push(self.computed(eval!(|layer| (layer as u32).min(last).into()), &[layer]));
        }
        // The hardware filters a row as an image of two dimensions.
        if let (true, "1d" | "a1d") = (ty.is_float(), shape) {
            shape = if shape == "1d" { "2d" } else { "a2d" };
            words.insert(1, ZERO);
        }
        let offset = if is_surface { words.remove(0) } else { ZERO };
        let mode = opcode.take_any(if is_surface { &["trap", "clamp", "zero"] } else { &["r", "g", "b", "a"] });
        words.push(self.level(opcode, rest)?);
        words.push(self.source(&Operand::Name(handle, 0), None)?);
        let seed = self.constant(hash_text(&format!("{shape} {mode:?} {}", ty.is_float())));
        let mut hash = seed;
        for word in words {
            hash = self.computed(eval!(|hash, word| mix(hash, word & 0xffff_ffff)), &[hash, word]);
        }
        let base = self.computed(eval!(|hash, offset| IMAGES + (hash >> 31) * ROW + offset % ROW), &[hash, offset]);

        opcode.ignore(|modifier| matches!(modifier, "v2" | "v4" | "base") || is_surface && modifier == "b");
        let size = if is_surface { ty.bytes() } else { Some(opcode.types[0].bytes()).filter(|&size| size == 4)? };
        let count = Some(data.len() as u8).filter(|count| matches!(count, 1 | 2 | 4))?;
        let access = Access { space: Space::Global, base, offset: 0, size: size as u8, count, polls: false };
        let op = if opcode.name == "sust" {
            Op::Store { access, sources: padded(&self.sources(data, None)?, ZERO) }
        } else {
            let results: Option<Vec<Slot>> = data.iter().map(|result| self.result(result)).collect();
            Op::Load { access, width: Width::new(size * 8, false), results: padded(&results?, SINK) }
        };
        self.emit(op);
        Some(())
    }

    /// The level of detail. Where none is named it is the one that ptxas puts in from sm_70 to sm_90.
    fn level(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Option<Slot> {
        let ty = opcode.ty()?;
        match (opcode.take("level"), operands) {
            (true, [level]) => self.source(level, ty.float_bits()),
            (false, []) if ty.is_float() => Some(self.constant((-32.0_f32).to_bits().into())),
            (false, []) => Some(ZERO),
            _ => None,
        }
    }
}
