//! What one thread did, step by step, and the part of that which led to one store.

use std::fmt::Write;

use rustc_hash::FxHashSet;

use super::{Fault, FaultKind, Machine};
use crate::blind::{Difference, Symptom};
use crate::program::{Op, SINK, Slot, ZERO};
use crate::semantics::Opcode;
use crate::syntax::{Module, Space};

/// One operation that a thread ran.
#[derive(Clone, Debug)]
struct Step {
    line: u32,
    /// The space, address and size of an access, and whether it stores.
    access: Option<(Space, u64, u64, bool)>,
    /// Registers that it reads but that are not shown: its guard and the base of its address.
    controls: [Slot; 2],
    sources: Vec<(Slot, u64)>,
    results: Vec<(Slot, u64)>,
}

/// The steps of one thread.
#[derive(Clone, Debug, Default)]
pub struct Trace(Vec<Step>);

impl Machine<'_> {
    /// The bits of a register that the operation at `pc` can mean; those above are arbitrary.
    fn meaningful(&self, pc: usize, is_result: bool) -> u64 {
        let opcode = Opcode::new(&self.program.origins[pc].opcode);
        let ty = if is_result { opcode.types.first().copied() } else { opcode.ty() };
        match ty.map_or(64, |ty| ty.bits << u32::from(ty.packed)) {
            _ if is_result && opcode.name == "setp" => 1,
            bits if opcode.clone().take("wide") && is_result => u64::MAX >> 64u32.saturating_sub(2 * bits),
            bits => u64::MAX >> (64 - bits),
        }
    }

    pub(super) fn trace_sources(&mut self, pc: usize, registers: &[u64]) {
        let inst = &self.program.code[pc];
        let (access, sources): (_, &[Slot]) = match &inst.op {
            Op::Compute { sources, .. } => (None, sources),
            Op::Load { access, .. } => (Some((access, false)), &[]),
            Op::Store { access, sources } => (Some((access, true)), sources),
            Op::Atomic { access, sources, .. } => (Some((access, true)), sources),
            Op::Warp { sources, .. } => (None, sources),
            Op::Tensor(tensor) => (None, &tensor.sources),
            Op::Barrier { source, .. } => (None, std::slice::from_ref(source)),
            _ => (None, &[]),
        };
        let used = sources.iter().rposition(|&slot| slot != ZERO).map_or(0, |last| last + 1);
        let mask = self.meaningful(pc, false);
        self.trace.0.push(Step {
            line: self.program.origins[pc].line,
            access: access.map(|(it, stores)| {
                let address = registers[it.base as usize].wrapping_add(it.offset);
                let address =
                    if let Space::Global | Space::Generic = it.space { address } else { address & 0xffff_ffff };
                (it.space, address, u64::from(it.size * it.count), stores)
            }),
            controls: [inst.guard, access.map_or(ZERO, |(access, _)| access.base)],
            sources: sources[..used].iter().map(|&slot| (slot, registers[slot as usize] & mask)).collect(),
            results: Vec::new(),
        });
    }

    pub(super) fn trace_results(&mut self, pc: usize, registers: &[u64]) {
        let results = self.program.code[pc].op.results().iter().filter(|&&slot| slot != SINK);
        let mask = self.meaningful(pc, true);
        if let Some(step) = self.trace.0.last_mut() {
            step.results = results.map(|&slot| (slot, registers[slot as usize] & mask)).collect();
        }
    }
}

impl Trace {
    /// The steps whose results flow into the store or the fault of `difference`, through registers and through the
    /// thread's own stores. If the thread makes no such store, the reason lies in its branches and all steps stay.
    pub fn slice(self, difference: &Difference) -> Self {
        let end = match difference.symptom {
            Symptom::Bytes { address, size, .. } => self.0.iter().rposition(|step| {
                matches!(step.access, Some((.., start, length, true)) if start < address + size as u64 && address < start + length)
            }),
            Symptom::Fault(Fault { kind: FaultKind::Stray { .. }, line, .. }) => {
                self.0.iter().position(|step| step.line == line)
            }
            Symptom::Fault(_) => self.0.len().checked_sub(1).filter(|&last| self.0[last].access.is_some()),
            Symptom::Parameters => None,
        };
        let Some(end) = end else { return self };
        let (mut registers, mut bytes) = (FxHashSet::default(), FxHashSet::default());
        let mut kept = Vec::new();
        for step in self.0.into_iter().take(end + 1).rev() {
            let (touched, stores) = step.access.map_or((Vec::new(), false), |(space, address, size, stores)| {
                ((0..size).map(|offset| (space, address.wrapping_add(offset))).collect(), stores)
            });
            let defined = step.results.iter().filter(|(slot, _)| registers.remove(slot)).count()
                + touched.iter().filter(|byte| stores && bytes.remove(*byte)).count();
            if defined > 0 || kept.is_empty() {
                registers.extend(step.sources.iter().map(|&(slot, _)| slot).chain(step.controls));
                bytes.extend(touched.into_iter().filter(|_| !step.results.is_empty()));
                kept.push(step);
            }
        }
        kept.reverse();
        Self(kept)
    }

    /// A line for each step: the instruction from `module`, its results, and after `<-` its address and sources.
    pub fn listing(&self, module: &Module) -> String {
        let lines: Vec<&str> = module.text().lines().collect();
        let hex = |values: &[(Slot, u64)]| values.iter().map(|(_, value)| format!(" {value:x}")).collect::<String>();
        let mut listing = String::new();
        for step in self.0.iter().filter(|step| step.line > 0) {
            let text =
                lines.get(step.line as usize - 1).unwrap_or(&"").split_whitespace().collect::<Vec<_>>().join(" ");
            let address = step.access.map_or(String::new(), |(_, address, ..)| format!(" [{address:x}]"));
            _ = writeln!(listing, "{:6}  {text:52}{} <-{address}{}", step.line, hex(&step.results), hex(&step.sources));
        }
        listing
    }
}
