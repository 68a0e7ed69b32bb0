//! The IR as text, for people.

use std::fmt::{self, Debug, Display, Formatter};

use crate::{Function, Kernel, Op, Outcomes, Schedule, Terminator, Type, Value};

impl Debug for Outcomes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(["Never", "Lt", "Eq", "Le", "Gt", "Ne", "Ge", "Ordered"][usize::from(self.0 & 7)])?;
        f.write_str(if self.contains(Self::UNORDERED) { "OrNan" } else { "" })
    }
}

/// Values as operands, with constants in place.
struct Operands<'a>(&'a Function, &'a [Value]);

impl Display for Operands<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, &value) in self.1.iter().enumerate() {
            f.write_str(if index == 0 { " " } else { ", " })?;
            match (self.0.constant(value), self.0[value].ty) {
                (Some(bits), Type::F32) => write!(f, "{:?}", f32::from_bits(bits as u32))?,
                (Some(bits), Type::F64) => write!(f, "{:?}", f64::from_bits(bits))?,
                (Some(bits), _) => write!(f, "{bits:#x}")?,
                (None, _) => write!(f, "{value}")?,
            }
        }
        Ok(())
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "function {:?} {:?} -> {:?}", self.name, self.arguments, self.results)?;
        let schedule = Schedule::new(self);
        for &block in schedule.cfg.blocks() {
            writeln!(f, "{block}: from {:?}", self[block].predecessors)?;
            for &value in schedule.values(block) {
                let node = &self[value];
                if matches!(node.op, Op::Const(_)) {
                    continue;
                }
                write!(f, "  /*{:04x}*/ {value}", node.origin)?;
                if node.op.is_effect() {
                    let (guard, args) = node.args.split_at(1);
                    write!(f, " = {:?}{}", node.op, Operands(self, args))?;
                    if self.constant(guard[0]) != Some(1) {
                        write!(f, " if{}", Operands(self, guard))?;
                    }
                    writeln!(f)?;
                } else {
                    writeln!(f, ": {:?} = {:?}{}", node.ty, node.op, Operands(self, &node.args))?;
                }
            }
            let terminator = &self[block].terminator;
            let args = Operands(self, terminator.args());
            match terminator {
                Terminator::Jump(target) => writeln!(f, "  jump {target}"),
                Terminator::Branch(_, targets) => writeln!(f, "  branch{args} {targets:?}"),
                Terminator::Switch(_, keys, targets) => writeln!(f, "  switch{args} {keys:x?} {targets:?}"),
                Terminator::Return(_) => writeln!(f, "  return{args}"),
                Terminator::Exit => writeln!(f, "  exit"),
                Terminator::Unreachable => writeln!(f, "  unreachable"),
            }?;
        }
        Ok(())
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "kernel {:?}: {} bytes shared, {} bytes of stack", self.name(), self.shared.size, self.stack_size)?;
        self.functions().try_for_each(|function| writeln!(f, "{function}"))
    }
}
