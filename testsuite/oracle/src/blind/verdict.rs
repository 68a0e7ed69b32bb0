//! The outcome of a comparison.

use std::fmt;

use crate::machine::{Fault, Launch, Schedule, Writer};
use crate::program::Program;
use crate::syntax::Module;

/// How many of a kernel's PTX instructions ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub reached: usize,
    pub total: usize,
}

impl Coverage {
    pub(super) fn new(program: &Program, coverage: &[u8]) -> Self {
        let reached = program.instructions().filter(|&pc| coverage[pc] != 0).count();
        Self { reached, total: program.instructions().count() }
    }
}

#[derive(Clone, Debug)]
pub struct Comparison {
    pub verdict: Verdict,
    /// The trials that agreed, and the bytes that the reference changed in them.
    pub trials: usize,
    pub bytes: u64,
    pub reference: Coverage,
    pub port: Coverage,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    /// The same bytes in every trial, NaN payloads aside.
    Equal,
    /// The same, but for differences that the error bounds of approximate instructions explain.
    WithinBounds,
    Different(Box<Difference>),
    Inconclusive(String),
}

/// A launch on which the port does not do what the reference does.
#[derive(Clone, Debug)]
pub struct Difference {
    pub trial: usize,
    pub launch: Launch,
    /// The blocks that were run.
    pub blocks: Vec<[u32; 3]>,
    /// The bytes of each parameter.
    pub arguments: Vec<Vec<u8>>,
    /// The port's schedule.
    pub schedule: Schedule,
    pub symptom: Symptom,
}

#[derive(Clone, Debug)]
pub enum Symptom {
    /// The parameters have other offsets or sizes.
    Parameters,
    Fault(Fault),
    /// The first element that differs, of `count` bytes that do. The pairs are the reference's and the port's.
    Bytes {
        address: u64,
        size: usize,
        values: [u64; 2],
        writers: [Option<Writer>; 2],
        count: usize,
    },
}

impl Difference {
    /// The block and thread to look at first.
    pub fn culprit(&self) -> Option<([u32; 3], u32)> {
        match &self.symptom {
            Symptom::Parameters => None,
            Symptom::Fault(fault) => Some((fault.block, fault.thread)),
            Symptom::Bytes { writers: [reference, port], .. } => reference.or(*port).map(|it| (it.block, it.thread)),
        }
    }

    /// Several lines that quote the instructions involved.
    pub fn explain(&self, reference: &Module, port: &Module) -> String {
        let mut lines = vec![self.symptom.to_string()];
        match &self.symptom {
            Symptom::Parameters => return lines.concat(),
            Symptom::Fault(fault) => lines.push(format!("port, line {}: {}", fault.line, port.line(fault.line))),
            Symptom::Bytes { writers, .. } => {
                for ((side, module), writer) in [("reference", reference), ("port", port)].into_iter().zip(writers) {
                    lines.push(writer.map_or(format!("{side}: no store there"), |Writer { line, block, thread }| {
                        format!("{side}, line {line}, block {block:?}, thread {thread}: {}", module.line(line))
                    }));
                }
            }
        }
        let Self { trial, launch: Launch { grid, block, shared }, blocks, schedule, .. } = self;
        lines.push(format!(
            "trial {trial}: grid {grid:?}, block {block:?}, {shared} dynamic shared bytes, blocks {blocks:?}, schedule {schedule}"
        ));
        let word = |bytes: &[u8]| bytes.iter().rev().map(|byte| format!("{byte:02x}")).collect::<String>();
        let argument = |bytes: &Vec<u8>| {
            bytes.chunks(if bytes.len() == 8 { 8 } else { 4 }).map(word).collect::<Vec<_>>().join(" ")
        };
        lines.push(format!("arguments: {}", self.arguments.iter().map(argument).collect::<Vec<_>>().join(", ")));
        lines.join("\n")
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Parameters => write!(f, "the parameters have other offsets or sizes"),
            Self::Fault(fault) => write!(f, "the port faults: {fault}"),
            Self::Bytes { address, size, values: [expected, actual], count, .. } => {
                let width = 2 + 2 * size;
                write!(f, "{count} bytes differ; at {address:#x} the reference has {expected:#0width$x}")?;
                write!(f, " and the port {actual:#0width$x}")
            }
        }
    }
}
