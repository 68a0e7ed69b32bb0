//! Lowers instructions other than memory accesses. Each function returns none for a form that it does not know.

use super::builder::{Builder, padded};
use super::{Arrival, Call, Collective, Op, Reduction, SINK, Slot, ZERO};
use crate::semantics::{self, Opcode, Type, Width, eval};
use crate::syntax::{Instruction, Operand};

impl<'a> Builder<'a> {
    pub fn lower(&mut self, instruction: &'a Instruction<'a>) -> Option<()> {
        let opcode = &mut Opcode::new(instruction.opcode);
        match (opcode.name, &instruction.operands[..]) {
            ("ld" | "ldu" | "st" | "atom" | "red", operands) => self.access(opcode, operands)?,
            ("cvta" | "isspacep", [result, address]) => self.convert_address(opcode, result, address)?,
            ("bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt", operands) => self.control(opcode, operands)?,
            ("bar", [mask]) if opcode.take("warp") && opcode.take("sync") => {
                let mask = Some(self.source(mask, None)?);
                self.emit(Op::Warp { kind: Collective::Sync, mask, results: [SINK; 2], sources: [ZERO; 3] });
            }
            ("barrier", []) if opcode.take("cluster") => self.cluster_barrier(opcode)?,
            ("mapa", [result, sources @ ..]) => self.map_address(result, sources)?,
            ("bar" | "barrier", operands) => self.barrier(opcode, operands)?,
            ("shfl" | "vote" | "match" | "redux", [result, sources @ ..]) => {
                self.collective(opcode, result, sources)?
            }
            ("mma" | "ldmatrix" | "stmatrix" | "movmatrix", operands) => {
                self.matrix(opcode, instruction.opcode, operands)?
            }
            ("tex" | "tld4" | "suld" | "sust", operands) => self.image(opcode, operands)?,
            ("vadd" | "vsub" | "vabsdiff" | "vmin" | "vmax" | "vset" | "vmad" | "vshl" | "vshr", operands) => {
                self.video(opcode, operands)?
            }
            ("mbarrier", operands) => self.phase(opcode, operands)?,
            ("cp", operands) => self.copy(opcode, operands)?,
            ("activemask", [result]) => self.result(result).map(|result| self.emit(Op::ActiveMask { result }))?,
            ("nanosleep", _) => self.emit(Op::Sleep),
            ("membar" | "fence" | "prefetch" | "prefetchu" | "pmevent" | "griddepcontrol", _) => {
                opcode.ignore(|_| true);
                self.emit(Op::Nothing);
            }
            ("mov", [result, Operand::Name("%clock" | "%clock64" | "%globaltimer", 0)]) => {
                self.result(result).map(|result| self.emit(Op::Clock { result }))?;
            }
            ("mov", [result, Operand::List(parts)]) => self.pack(opcode.ty()?, result, parts)?,
            ("mov", [Operand::List(parts), source]) => self.unpack(opcode.ty()?, parts, source)?,
            (_, [result, sources @ ..]) => self.arithmetic(opcode, result, sources)?,
            _ => return None,
        }
        opcode.is_understood().then_some(())
    }

    fn arithmetic(&mut self, opcode: &mut Opcode, result: &Operand<'a>, sources: &[Operand<'a>]) -> Option<()> {
        let has_three_inputs = matches!(opcode.name, "min" | "max") && sources.len() == 3;
        let mut sources: [Slot; 4] = padded(&self.sources(sources, opcode.ty()?.float_bits())?, ZERO);
        if has_three_inputs {
            sources[1] = self.computed(semantics::meaning(&mut opcode.clone())?, &sources[1..3]);
        }
        let [result, second] = self.results(result)?;
        let (carry_in, carry_out) = (matches!(opcode.name, "addc" | "subc" | "madc"), opcode.take("cc"));
        if carry_in {
            sources[3] = self.carry;
        }
        // The other result is computed first, as the main one may overwrite a source.
        let other = match opcode.name {
            _ if carry_out => Some((self.carry, semantics::with_carry(&mut opcode.clone(), true)?)),
            _ if second == SINK => None,
            "setp" => Some((second, semantics::comparison(&mut opcode.clone(), true)?)),
            _ => return None,
        };
        let other = other.map(|(slot, eval)| (slot, self.computed(eval, &sources)));
        let eval =
            if carry_in || carry_out { semantics::with_carry(opcode, false) } else { semantics::meaning(opcode) };
        self.compute(eval?, result, &sources);
        if let Some((slot, value)) = other {
            self.compute(eval!(|a| a), slot, &[value]);
        }
        Some(())
    }

    /// Its first three operands may select a byte or a half, as in `a.b1`.
    fn video(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Option<()> {
        let (mut parts, mut operands) = ([(0, 32); 3], operands.to_vec());
        for (part, operand) in parts.iter_mut().zip(&mut operands) {
            let Operand::Name(name, 0) = operand else { continue };
            let Some((register, selector)) = name.split_once('.') else { continue };
            let bits = if selector.starts_with('b') { 8 } else { 16 };
            (*part, *name) = (
                (
                    selector
                        .get(1..)?
                        .parse()
                        .ok()
                        .filter(|&index| index < 32 / bits)
                        .map(|index: u32| index * bits)?,
                    bits,
                ),
                register,
            );
        }
        let (result, sources) = (self.result(operands.first()?)?, self.sources(&operands[1..], None)?);
        self.compute(semantics::scalar_video(opcode, parts)?, result, &sources);
        Some(())
    }

    /// `d` or `d|p`
    fn results(&mut self, operand: &Operand<'a>) -> Option<[Slot; 2]> {
        match *operand {
            Operand::Pair(first, second) => Some([self.register(first)?, self.register(second)?]),
            _ => Some([self.result(operand)?, SINK]),
        }
    }

    fn pack(&mut self, ty: Type, result: &Operand<'a>, parts: &[Operand<'a>]) -> Option<()> {
        let bits = part_bits(ty, parts)?;
        let mask = Width::new(bits, false).mask;
        let (result, parts) = (self.result(result)?, self.sources(parts, None)?);
        let eval = eval!(|_; a, b, c, d| ((d << bits | c & mask) << bits | b & mask) << bits | a & mask);
        self.compute(eval, result, &parts);
        Some(())
    }

    fn unpack(&mut self, ty: Type, parts: &[Operand<'a>], source: &Operand<'a>) -> Option<()> {
        let (bits, source) = (part_bits(ty, parts)?, self.source(source, None)?);
        for (index, part) in (0..).zip(parts) {
            let (result, shift) = (self.result(part)?, index * bits);
            self.compute(eval!(|a| a >> shift), result, &[source]);
        }
        Some(())
    }

    fn control(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Option<()> {
        opcode.take("uni");
        match (opcode.name, operands) {
            ("bra", [Operand::Name(label, 0)]) => self.emit_branch(Op::Branch { target: 0 }, label),
            ("brx", [index, Operand::Name(table, 0)]) if opcode.take("idx") => {
                let index = self.source(index, None)?;
                self.emit_branch(Op::Switch { index, targets: Vec::new() }, table);
            }
            ("call", [Operand::List(results), target, rest @ ..]) => self.call(results, target, rest)?,
            ("call", [target, rest @ ..]) => self.call(&[], target, rest)?,
            ("ret", []) => self.emit(Op::Return),
            ("exit", []) => self.emit(Op::Exit),
            ("trap" | "brkpt", []) => self.emit(Op::Trap),
            _ => return None,
        }
        Some(())
    }

    fn call(&mut self, results: &[Operand<'a>], target: &Operand<'a>, rest: &[Operand<'a>]) -> Option<()> {
        let arguments = if let [Operand::List(arguments), ..] = rest { &arguments[..] } else { &[] };
        let call = Call {
            target: self.source(target, None)?,
            arguments: arguments.iter().map(|it| self.framed(it)).collect::<Option<_>>()?,
            results: results.iter().map(|it| self.framed(it)).collect::<Option<_>>()?,
        };
        self.emit(Op::Call(Box::new(call)));
        Some(())
    }

    fn barrier(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Option<()> {
        opcode.take("cta");
        let aligned = opcode.take("aligned") || opcode.name == "bar";
        let (arrival, result, source, operands) = match (opcode.take_any(&["sync", "arrive", "red"])?, operands) {
            ("sync", _) => (Arrival::Wait, SINK, ZERO, operands),
            ("arrive", _) => (Arrival::Pass, SINK, ZERO, operands),
            (_, [result, operands @ .., source]) => (
                Arrival::Reduce(opcode.take_with(reduction)?),
                self.result(result)?,
                self.source(source, None)?,
                operands,
            ),
            _ => return None,
        };
        let slots = self.sources(operands, None)?;
        self.emit(Op::Barrier {
            arrival,
            aligned,
            id: *slots.first()?,
            threads: slots.get(1).copied(),
            result,
            source,
        });
        Some(())
    }

    fn collective(&mut self, opcode: &mut Opcode, result: &Operand<'a>, sources: &[Operand<'a>]) -> Option<()> {
        let (name, ty) = (opcode.name, opcode.ty().filter(|ty| !ty.is_float())?);
        let kind = opcode.take_with(|modifier| {
            Some(match (name, modifier) {
                ("shfl", "up") => Collective::ShuffleUp,
                ("shfl", "down") => Collective::ShuffleDown,
                ("shfl", "bfly") => Collective::ShuffleButterfly,
                ("shfl", "idx") => Collective::ShuffleIndex,
                ("vote", "all") => Collective::All,
                ("vote", "any") => Collective::Any,
                ("vote", "uni") => Collective::Uniform,
                ("vote", "ballot") => Collective::Ballot,
                ("match", "any") => Collective::MatchAny(ty),
                ("match", "all") => Collective::MatchAll(ty),
                ("redux", _) => Collective::Reduce(reduction(modifier)?, ty),
                _ => return None,
            })
        })?;
        let (results, mut sources) = (self.results(result)?, self.sources(sources, None)?);
        let mask = if opcode.take("sync") { Some(sources.pop()?) } else { None };
        self.emit(Op::Warp { kind, mask, results, sources: padded(&sources, ZERO) });
        Some(())
    }
}

fn part_bits(ty: Type, parts: &[Operand]) -> Option<u32> {
    (matches!(parts.len(), 2 | 4) && ty.bits >= 16).then(|| ty.bits / parts.len() as u32)
}

fn reduction(name: &str) -> Option<Reduction> {
    Some(match name {
        "add" | "popc" => Reduction::Add,
        "min" => Reduction::Min,
        "max" => Reduction::Max,
        "and" => Reduction::And,
        "or" => Reduction::Or,
        "xor" => Reduction::Xor,
        _ => return None,
    })
}
