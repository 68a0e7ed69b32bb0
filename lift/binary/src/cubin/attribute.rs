//! The records of `.nv.info` sections, which describe kernels to the driver.
//!
//! The numbers and layouts are read off what `cuobjdump -elf` prints for cubins with known contents.

use std::fmt;

use super::{CooperativeInstruction, IndirectBranch, Kernel, MemberMask, Parameter, Stack};
use crate::{Error, Result, bytes::Bytes};

const MAX_THREADS: u8 = 0x05;
const PARAM_CBANK: u8 = 0x0a;
const REQNTID: u8 = 0x10;
const FRAME_SIZE: u8 = 0x11;
const MIN_STACK_SIZE: u8 = 0x12;
const TEXTURE_BANK: u8 = 0x15;
const SURFACE_BANK: u8 = 0x16;
const KPARAM_INFO: u8 = 0x17;
const CBANK_PARAM_SIZE: u8 = 0x19;
const MAXREG_COUNT: u8 = 0x1b;
const CRS_STACK_SIZE: u8 = 0x1e;
const MAX_STACK_SIZE: u8 = 0x23;
pub(super) const COOP_GROUP_INSTR_OFFSETS: u8 = 0x28;
pub(super) const COOP_GROUP_MASK_REGIDS: u8 = 0x29;
pub(super) const REGCOUNT: u8 = 0x2f;
const INT_WARP_WIDE_INSTR_OFFSETS: u8 = 0x31;
pub(super) const INDIRECT_BRANCH_TARGETS: u8 = 0x34;
const CTA_PER_CLUSTER: u8 = 0x3d;
const EXPLICIT_CLUSTER: u8 = 0x3e;
const MAX_CLUSTER_RANK: u8 = 0x3f;
const KPARAM_INFO_V2: u8 = 0x45;
const NUM_BARRIERS: u8 = 0x4c;

/// Attributes that only repeat what the instructions say, or ask the driver to work round a fault of the old GPU.
const DESCRIPTIVE: &[(u8, &str)] = &[
    (0x01, "padding"),
    (0x04, "use of ctaid.z"),
    (0x0d, "size of the reconvergence stack"),
    (0x0f, "external functions"),
    (0x1c, "exits"),
    (0x1d, "reads of ctaid"),
    (0x21, "explicit caching"),
    (0x25, "loads with a cache modifier"),
    (0x26, "load cache request"),
    (0x27, "system-scope atomics"),
    (0x2a, "hardware workaround"),
    (0x2b, "use of WMMA"),
    (0x2c, "objects from before CUDA 10"),
    (0x2d, "emulated f16 atomics"),
    (0x2e, "registers of emulated 16-bit atomics"),
    (0x30, "hardware workaround"),
    (0x33, "statistics"),
    (0x35, "hardware workaround"),
    (0x36, "hardware workarounds"),
    (0x37, "CUDA version"),
    (0x38, "number of mbarriers"),
    (0x39, "mbarrier instructions"),
    (0x40, "registers of instructions"),
    (0x44, "loads with unused bytes"),
    (0x46, "system calls"),
    (0x47, "system-scope fences"),
    (0x4a, "initial register allocation"),
    (0x4e, "statistics"),
    (0x50, "sparse matrix operations"),
    (0x53, "an error barrier before each exit"),
    (0x55, "annotations"),
    (0x57, "traps of stack canaries"),
    (0x5a, "options for a driver that finishes the code"),
    (0x5f, "version of the instruction set that a driver may finish"),
    (0x66, "source language"),
    (0x6b, "hardware workaround"),
    (0x6c, "instructions of some kinds"),
    (0x6d, "early signals to a dependent launch"),
];

/// Attributes that we can name but do not interpret, although they affect what a launch does.
const UNINTERPRETED: &[(u8, &str)] = &[
    (0x02, "texture slots"),
    (0x03, "jump table relocations"),
    (0x14, "bindless textures"),
    (TEXTURE_BANK, "a bank of texture handles"),
    (SURFACE_BANK, "a bank of surface handles"),
    (0x1f, "launches from the device"),
    (0x20, "launches from the device"),
    (0x32, "shared scratch memory"),
    (0x41, "reserved shared memory"),
    (0x54, "warps that trade registers"),
    (0x5b, "blocks that stand for clusters"),
    (0x62, "control of the launch by its clusters"),
];

/// A record of an `.nv.info` section.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attribute {
    /// The `EIATTR_*` number.
    pub number: u8,
    /// The value, little-endian.
    pub value: Vec<u8>,
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attribute {:#04x}", self.number)?;
        match DESCRIPTIVE.iter().chain(UNINTERPRETED).find(|(number, _)| *number == self.number) {
            Some((_, meaning)) => write!(f, " ({meaning})"),
            None => Ok(()),
        }
    }
}

/// An [`Attribute`] still in the file.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub number: u8,
    pub value: Bytes<'a>,
    /// With its head and padding.
    pub whole: &'a [u8],
}

/// Splits a section into records: a format byte, the number, and two bytes that are the value or its size.
pub(super) fn records(section: &[u8]) -> Result<Vec<Record<'_>>> {
    const WHAT: &str = "a kernel attribute";
    let section = Bytes::new(section, WHAT);
    let (mut records, mut at) = (Vec::new(), 0);
    while at < section.len() {
        let (start, size) = match section.u8(at)? {
            format @ 1..=3 => (2, u64::from(format) - 1),
            4 => (4, section.u16(at + 2)?.into()),
            format => return Err(Error::Corrupt(format!("a kernel attribute has the unknown format {format}"))),
        };
        let (value, end) = (section.part(at + start, size, WHAT)?, at + (start + size).next_multiple_of(4));
        let whole = &section.data[at as usize..end.min(section.len()) as usize];
        records.push(Record { number: section.u8(at + 1)?, value, whole });
        at = end;
    }
    Ok(records)
}

/// What the module's `.nv.info` says of one function symbol.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub registers: Option<u32>,
    pub stack: Stack,
}

impl Record<'_> {
    fn is_descriptive(self) -> bool {
        DESCRIPTIVE.iter().any(|(number, _)| *number == self.number)
    }

    fn to_attribute(self) -> Attribute {
        Attribute { number: self.number, value: self.value.data.to_vec() }
    }

    /// The value as one number, whichever width it was stored in.
    fn scalar(self) -> Result<u32> {
        match self.value.len() {
            1 => self.value.u8(0).map(u32::from),
            2 => self.value.u16(0).map(u32::from),
            _ => self.value.u32(0),
        }
    }

    fn extent(self) -> Result<[u32; 3]> {
        Ok([self.value.u32(0)?, self.value.u32(4)?, self.value.u32(8)?])
    }

    /// Enters a record of the module's section into `usage`, which is indexed by symbol, or into `unknown`.
    pub fn describe_module(self, usage: &mut [Usage], unknown: &mut Vec<Attribute>) -> Result<()> {
        if !matches!(self.number, REGCOUNT | FRAME_SIZE | MIN_STACK_SIZE | MAX_STACK_SIZE) {
            unknown.extend((!self.is_descriptive()).then(|| self.to_attribute()));
            return Ok(());
        }
        let (symbol, value) = (self.value.u32(0)?, self.value.u32(4)?);
        let usage = usage
            .get_mut(symbol as usize)
            .ok_or_else(|| Error::Corrupt(format!("an attribute describes the missing symbol {symbol}")))?;
        match self.number {
            REGCOUNT => usage.registers = Some(value),
            FRAME_SIZE => usage.stack.frame = value,
            MIN_STACK_SIZE => usage.stack.min = Some(value),
            _ => usage.stack.max = Some(value),
        }
        Ok(())
    }
}

/// Fills in what the records of a function's own section say.
pub(super) fn describe(kernel: &mut Kernel, records: &[Record<'_>]) -> Result<()> {
    let (mut parameters, mut cooperative, mut masks) = (Vec::new(), Vec::new(), Vec::new());
    let code = &mut kernel.code;
    for &record in records {
        let value = record.value;
        match record.number {
            MAX_THREADS => kernel.max_threads = Some(record.extent()?),
            REQNTID => kernel.required_threads = Some(record.extent()?),
            CTA_PER_CLUSTER => kernel.cluster = Some(record.extent()?),
            EXPLICIT_CLUSTER => _ = kernel.cluster.get_or_insert_default(),
            MAX_CLUSTER_RANK => kernel.max_cluster_blocks = Some(record.scalar()?),
            MAXREG_COUNT => kernel.max_registers = Some(record.scalar()?),
            PARAM_CBANK => kernel.parameter_base = Some(value.u16(4)?.into()),
            CBANK_PARAM_SIZE => kernel.parameter_size = record.scalar()?,
            KPARAM_INFO | KPARAM_INFO_V2 => {
                let size = if record.number == KPARAM_INFO { value.u32(8)? >> 18 } else { value.u16(8)?.into() };
                parameters.push((value.u16(4)?, Parameter { offset: value.u16(6)?.into(), size }));
            }
            NUM_BARRIERS => code.barriers = record.scalar()?,
            CRS_STACK_SIZE => code.crs_stack_size = record.scalar()?,
            COOP_GROUP_INSTR_OFFSETS => cooperative.extend(value.words()?),
            COOP_GROUP_MASK_REGIDS => masks.extend(value.words()?),
            INT_WARP_WIDE_INSTR_OFFSETS => code.warp_wide_instructions.extend(value.words()?),
            INDIRECT_BRANCH_TARGETS => code.indirect_branches.extend(indirect_branches(value)?),
            // Handles in bank 0 are words like any other.
            TEXTURE_BANK | SURFACE_BANK if value.data.iter().all(|&byte| byte == 0) => {
                code.other_attributes.push(record.to_attribute());
            }
            _ if record.is_descriptive() => code.other_attributes.push(record.to_attribute()),
            _ => code.unknown_attributes.push(record.to_attribute()),
        }
    }
    let mut masks = masks.into_iter().map(|word| match word.to_be_bytes() {
        [5, 0, 0, register] => MemberMask::Register(register),
        _ => MemberMask::Other(word),
    });
    code.cooperative_instructions =
        cooperative.into_iter().map(|offset| CooperativeInstruction { offset, mask: masks.next() }).collect();

    parameters.sort_by_key(|&(ordinal, _)| ordinal);
    for (index, (ordinal, parameter)) in parameters.into_iter().enumerate() {
        let previous = kernel.parameters.last_mut();
        if usize::from(ordinal) != index
            || previous.as_ref().is_some_and(|last| parameter.offset < last.offset + last.size.min(1))
        {
            return Err(Error::Corrupt(format!("the parameters of {:?} have gaps or overlap", kernel.name)));
        }
        // The hand-written kernels of cuBLAS 9.2 give their 2-byte parameters 4 bytes.
        previous.into_iter().for_each(|last| last.size = last.size.min(parameter.offset - last.offset));
        kernel.parameters.push(parameter);
    }
    Ok(())
}

fn indirect_branches(value: Bytes<'_>) -> Result<Vec<IndirectBranch>> {
    let (mut branches, mut at) = (Vec::new(), 0);
    while at < value.len() {
        let targets = value.part(at + 12, 4 * u64::from(value.u32(at + 8)?), "a list of branch targets")?;
        branches.push(IndirectBranch {
            offset: value.u32(at)?,
            is_call: value.u16(at + 4)? == 1,
            targets: targets.words()?,
        });
        at += 12 + targets.len();
    }
    Ok(branches)
}
