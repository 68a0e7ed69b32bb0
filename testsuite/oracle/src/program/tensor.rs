//! Lowers the instructions of tensor cores, and the copies that feed them.

use super::builder::Builder;
use super::{Access, Op, Slot};
use crate::semantics::{Opcode, Product};
use crate::syntax::{Operand, Space};

/// An operation with more operands than others have.
pub struct Tensor {
    pub kind: Kind,
    pub sources: Vec<Slot>,
    pub results: Vec<Slot>,
}

pub enum Kind {
    Multiply(Product),
    /// `ldmatrix`, or `stmatrix` if it has sources. The access is to one row.
    Move {
        row: Access,
        transposed: bool,
    },
    Transpose,
    /// `cp.async`. Its source is the number of bytes to read.
    Copy {
        to: Access,
        from: Access,
    },
    /// `cp.async.bulk`. Its source is the number of bytes.
    Bulk {
        to: Access,
        from: Access,
    },
    Commit,
    /// Its source is the number of groups that may remain.
    Wait,
}

impl Kind {
    /// Whether the whole warp takes part.
    pub fn is_aligned(&self) -> bool {
        matches!(self, Self::Multiply(_) | Self::Move { .. } | Self::Transpose)
    }
}

fn listed<'o, 'a>(operand: &'o Operand<'a>) -> &'o [Operand<'a>] {
    if let Operand::List(elements) = operand { elements } else { std::slice::from_ref(operand) }
}

impl<'a> Builder<'a> {
    pub fn tensor(&mut self, kind: Kind, sources: Vec<Slot>, results: Vec<Slot>) {
        self.emit(Op::Tensor(Box::new(Tensor { kind, sources, results })));
    }

    /// `mma`, `ldmatrix`, `stmatrix` and `movmatrix`
    pub fn matrix(&mut self, opcode: &mut Opcode, text: &str, operands: &[Operand<'a>]) -> Option<()> {
        (opcode.take("sync") && opcode.take("aligned")).then_some(())?;
        let (kind, results, sources): (_, &[_], &[_]) = if opcode.name == "mma" {
            opcode.ignore(|_| true);
            (Kind::Multiply(Product::parse(text)?), listed(operands.first()?), &operands[1..])
        } else {
            (opcode.take("m8n8") && opcode.ty()?.bits == 16).then_some(())?;
            let (transposed, count) = (opcode.take("trans"), opcode.take_any(&["x1", "x2", "x4"]));
            let [first, second] = operands else { return None };
            let mut moved = |address| Some(Kind::Move { row: self.block_of(opcode, address, 16)?, transposed });
            match text.split_once('.')?.0 {
                "ldmatrix" => (count.and(moved(second))?, listed(first), &[]),
                "stmatrix" => (count.and(moved(first))?, &[], &operands[1..]),
                _ => (transposed.then_some(Kind::Transpose)?, listed(first), &operands[1..]),
            }
        };
        let results: Vec<_> = results.iter().map(|it| self.result(it)).collect::<Option<_>>()?;
        let sources: Vec<_> = sources.iter().flat_map(listed).map(|it| self.source(it, None)).collect::<Option<_>>()?;
        let fits = !matches!(&kind, Kind::Multiply(product) if product.operands() != (sources.len(), results.len()));
        fits.then(|| self.tensor(kind, sources, results))
    }

    /// An access to so many `bytes`, which are aligned to their number, one at a time.
    pub fn block_of(&mut self, opcode: &mut Opcode, address: &Operand<'a>, bytes: u8) -> Option<Access> {
        self.address(opcode, address, 1).map(|access| Access { count: bytes, ..access })
    }

    /// `cp.async`
    pub fn copy(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Option<()> {
        opcode.take("async").then_some(())?;
        if opcode.take("bulk") {
            return self.bulk_copy(opcode, operands);
        } else if opcode.take("mbarrier") {
            return self.arrive_after_copies(opcode, operands.first()?);
        }
        match (opcode.take_any(&["commit_group", "wait_group", "wait_all"]), operands) {
            (Some("commit_group"), []) => self.tensor(Kind::Commit, Vec::new(), Vec::new()),
            (Some("wait_group"), [groups]) => {
                self.source(groups, None).map(|groups| self.tensor(Kind::Wait, vec![groups], Vec::new()))?;
            }
            (Some("wait_all"), []) => {
                self.tensor(Kind::Commit, Vec::new(), Vec::new());
                self.tensor(Kind::Wait, vec![super::ZERO], Vec::new());
            }
            (None, [to, from, size @ Operand::Literal(bytes), rest @ ..]) => {
                let bytes = u8::try_from(bytes.bits(None)).ok().filter(|bytes| [4, 8, 16].contains(bytes))?;
                let (to, from) = (self.block_of(opcode, to, bytes)?, self.block_of(opcode, from, bytes)?);
                (to.space == Space::Shared && from.space == Space::Global).then_some(())?;
                // The form with a predicate here is not known, and only the register's name gives it away.
                let is_predicate = matches!(rest, [Operand::Name(name, _), ..] if name.starts_with("%p"));
                let present = self.source(rest.first().unwrap_or(size), None).filter(|_| !is_predicate)?;
                self.tensor(Kind::Copy { to, from }, vec![present], Vec::new());
            }
            _ => return None,
        }
        Some(())
    }
}
