//! What can be said of an instruction without running it.

use recubin_binary::Lines;
use recubin_sass::{Instruction, Modifier, Opcode, Operand, OperandKind};
use serde::{Deserialize, Serialize};

use crate::flow::find_labels;
use crate::program::Program;
use crate::transfer::{Transfer, is_conditional, transfer};

/// An instruction of a kernel, or of a function that it needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// Its offset in its section, as `disasm` prints it.
    pub address: u32,
    /// The function of that section, unless it is the kernel's.
    pub function: Option<String>,
    pub text: String,
    pub opcode: String,
    /// The number of its block. Lanes part and meet only between blocks.
    pub block: u32,
    pub classes: Vec<Class>,
    /// An asynchronous copy has two.
    pub accesses: Vec<Access>,
    /// For a fence, and for an atomic or volatile access.
    pub scope: Option<Scope>,
    pub result: ValueType,
    pub line: Option<Line>,
    /// Known only if a hook is at a gate.
    pub flow: Flow,
}

/// A line of source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub file: String,
    pub number: u32,
}

/// A kind of instruction. One can be of several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    Integer,
    Float,
    Predicated,
    /// A jump, a return, an exit, or a way to a reconvergence point.
    Branch,
    Call,
    /// A branch or a call that some lanes may pass over.
    Conditional,
    Indirect,
    /// An exit, or a jump straight to one.
    Exit,
    Barrier,
    /// A barrier for a given number of threads.
    Counted,
    /// A barrier that does not wait.
    Arrival,
    Fence,
    /// It orders or moves memory in a way that has no [`Access`]: an `mbarrier`, a bulk copy, a cluster's barrier.
    Asynchronous,
    /// A load from shared memory that barriers part from every write to it, and from every atomic or volatile access.
    /// Or a fence for the block right after its barrier. Known only if a hook asks for it.
    Sheltered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub direction: Direction,
    pub space: Space,
    /// In bytes, for each lane.
    pub size: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Load,
    Store,
    Atomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Space {
    Global,
    Shared,
    Local,
    Constant,
    Generic,
}

/// The threads with which an operation is ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Block,
    Device,
}

/// How to read a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ValueType {
    #[default]
    Bits,
    F16x2,
    F32,
    F64,
}

/// How the values of an access are made and used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    /// The loads that its address, and what it stores, may be computed from.
    pub sources: Vec<Source>,
    /// A bit for each word that it loads and that something uses.
    pub used: u8,
    /// It reads one place until that changes.
    pub polls: bool,
    /// What it reads is only a guess, which a compare-and-swap confirms.
    pub guesses: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub site: u32,
    pub is_address: bool,
    /// Earlier turns of a loop count too, as in a sum.
    pub accumulates: bool,
    /// The value may come from another lane's load.
    pub crosses_lanes: bool,
}

impl Site {
    pub fn is(&self, class: Class) -> bool {
        self.classes.contains(&class)
    }

    /// Its address, with its function if that has a section of its own.
    pub fn place(&self) -> String {
        let function = self.function.as_ref().map(|name| format!("{name}+")).unwrap_or_default();
        format!("{function}{:#06x}", self.address)
    }

    /// The same, and its line of source.
    pub fn place_and_line(&self) -> String {
        self.place() + &self.line.as_ref().map(|line| format!(" ({line})")).unwrap_or_default()
    }

    /// Whether the bytes that a lane accesses do not pass through its own registers. Hooks then get zero for its value.
    pub fn hides_value(&self) -> bool {
        [Opcode::LDGSTS, Opcode::LDSM, Opcode::STSM].iter().any(|opcode| opcode.name() == self.opcode)
    }
}

impl std::fmt::Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file.rsplit(['/', '\\']).next().unwrap_or_default(), self.number)
    }
}

impl Space {
    pub fn name(self) -> &'static str {
        ["global", "shared", "local", "constant", "generic"][self as usize]
    }
}

pub fn describe(program: &Program<'_>, lines: &Lines) -> Vec<Site> {
    let labels = find_labels(program);
    let (mut sites, mut block, mut has_ended) = (Vec::new(), 0, false);
    for (index, &is_label) in labels.iter().enumerate() {
        let (instruction, address) = (program.get(index).ok(), program.address(index));
        block += u32::from(index > 0 && (has_ended || is_label || program.routine(index).is_some()));
        has_ended = instruction.is_none_or(|it| ends_block(program, it));
        let section = program.section_at(address);
        let line = lines.find(section.code.section, address - section.base);
        sites.push(Site {
            address: address - section.base,
            function: section.function.map(|(_, function)| function.name.clone()),
            text: program.text(index),
            block,
            line: line.map(|(file, number)| Line { file: file.to_owned(), number }),
            ..instruction.map(|it| classify(program, it)).unwrap_or_default()
        });
    }
    sites
}

fn ends_block(program: &Program<'_>, instruction: &Instruction) -> bool {
    matches!(instruction.opcode, Opcode::BSYNC | Opcode::WARPSYNC | Opcode::ENDCOLLECTIVE)
        || !matches!(transfer(program, instruction), Ok(None | Some(Transfer::Push(..))))
}

fn classify(program: &Program<'_>, instruction: &Instruction) -> Site {
    use {Opcode as O, Transfer as T};
    let (opcode, transfer) = (instruction.opcode, transfer(program, instruction).ok().flatten());
    let is_exit = |target| program.get(target).is_ok_and(|it| it.opcode == O::EXIT && !is_conditional(it));
    let may_part = matches!(
        transfer,
        Some(T::Pop(_) | T::Jump(_) | T::Indirect | T::Exit | T::Call(_) | T::IndirectCall | T::Trap)
    );
    let is_call = matches!(transfer, Some(T::Call(_) | T::IndirectCall));
    let is_count = |operand: &Operand| match operand.kind {
        OperandKind::Register(register) => !register.is_zero(),
        kind => !matches!(kind, OperandKind::Integer(0) | OperandKind::Predicate(_)),
    };
    let float = float_result(instruction);
    let classes = [
        (Class::Integer, INTEGER.contains(&opcode)),
        (Class::Float, float.is_some()),
        (Class::Predicated, !instruction.guard.is_always()),
        (Class::Branch, may_part && !is_call || matches!(transfer, Some(T::Always(_) | T::Stay))),
        (Class::Call, is_call),
        (Class::Conditional, may_part && is_conditional(instruction)),
        (Class::Indirect, matches!(transfer, Some(T::Indirect | T::IndirectCall))),
        (Class::Exit, transfer == Some(T::Exit) || matches!(transfer, Some(T::Jump(target)) if is_exit(target))),
        (Class::Barrier, opcode == O::BAR),
        (Class::Counted, opcode == O::BAR && instruction.operands.get(1).is_some_and(is_count)),
        (Class::Arrival, opcode == O::BAR && instruction.has(Modifier::ARV)),
        (Class::Fence, opcode == O::MEMBAR),
        (Class::Asynchronous, ASYNCHRONOUS.contains(&opcode) || instruction.has(Modifier::ARRIVE)),
    ];
    let accesses = accesses(instruction);
    let has = |modifiers: &[Modifier]| modifiers.iter().any(|&modifier| instruction.has(modifier));
    let is_strong = |access: &Access| {
        access.direction == Direction::Atomic
            || opcode == O::LDSLK
            || has(&[Modifier::STRONG, Modifier::CG, Modifier::CV, Modifier::WT, Modifier::MMIO])
    };
    let scope = if has(&[Modifier::CTA, Modifier::SM]) { Scope::Block } else { Scope::Device };
    Site {
        opcode: opcode.name().to_owned(),
        classes: classes.into_iter().filter_map(|(class, is)| is.then_some(class)).collect(),
        scope: (opcode == O::MEMBAR || accesses.iter().any(is_strong)).then_some(scope),
        accesses,
        result: float.unwrap_or_default(),
        ..Site::default()
    }
}

const ASYNCHRONOUS: &[Opcode] =
    &[Opcode::SYNCS, Opcode::ARRIVES, Opcode::UBLKCP, Opcode::UCGABAR_ARV, Opcode::UCGABAR_WAIT];

#[rustfmt::skip]
const INTEGER: &[Opcode] = {
    use Opcode as O;
    &[
        O::LOP, O::LOP32I, O::LOP3, O::ULOP3, O::SHL, O::SHR, O::SHF, O::USHF, O::BFE, O::BFI, O::BMSK, O::UBMSK,
        O::SGXT, O::USGXT, O::PRMT, O::UPRMT, O::POPC, O::UPOPC, O::FLO, O::UFLO, O::BREV, O::UBREV, O::IADD,
        O::IADD32I, O::IADD3, O::UIADD3, O::ISAD, O::ISUB, O::VIADD, O::UVIADD, O::VIMNMX, O::UVIMNMX, O::VIMNMX3,
        O::VIADDMNMX, O::IMNMX, O::UIMNMX, O::ISCADD, O::ISCADD32I, O::LEA, O::ULEA, O::IABS, O::UIABS, O::XMAD,
        O::IMAD, O::IMAD32I, O::IMUL, O::IMUL32I, O::UIMAD, O::IDP, O::VADD, O::VABSDIFF, O::VMNMX, O::VSET, O::VMAD,
        O::VADD2, O::VABSDIFF2, O::VMNMX2, O::VSET2, O::VADD4, O::VABSDIFF4, O::VMNMX4, O::VSET4, O::ISETP,
        O::UISETP, O::ISET, O::ICMP, O::I2I, O::UI2I, O::I2IP, O::IMMA, O::BMMA, O::VSHL, O::VSHR,
    ]
};

/// The type of the result, if this is an instruction on floats.
fn float_result(instruction: &Instruction) -> Option<ValueType> {
    use {Opcode as O, ValueType::*};
    let formats = [(Modifier::F16, F16x2), (Modifier::F32, F32), (Modifier::F64, F64), (Modifier::BF16, Bits)];
    let named = instruction.modifiers.iter().find_map(|&it| formats.iter().find(|format| format.0 == it));
    let named = |default| named.map_or(default, |format| format.1);
    Some(match instruction.opcode {
        O::MUFU if instruction.has(Modifier::RCP64H) || instruction.has(Modifier::RSQ64H) => Bits,
        O::FADD | O::UFADD | O::FADD32I | O::FMUL | O::UFMUL | O::FMUL32I | O::FFMA | O::UFFMA | O::FFMA32I => F32,
        O::FMNMX | O::FMNMX3 | O::UFMNMX | O::RRO | O::FHADD | O::FHFMA => F32,
        O::DADD | O::DMUL | O::DFMA | O::DMNMX | O::DMMA => F64,
        _ if instruction.has(Modifier::BF16_V2) => Bits,
        O::HADD2 | O::HADD2_32I | O::HMUL2 | O::HMUL2_32I | O::HFMA2 | O::HFMA2_32I | O::HMNMX2 => named(F16x2),
        O::MUFU | O::F2F | O::UF2F | O::FRND | O::UFRND | O::I2F | O::UI2F | O::I2FP | O::UI2FP | O::HMMA | O::QMMA => {
            named(F32)
        }
        // `FSEL` also moves integers, and the halves of doubles.
        O::FSEL | O::UFSEL | O::FCMP | O::FCHK | O::F2FP | O::F2I | O::UF2I | O::F2IP | O::UF2IP => Bits,
        O::FSET | O::UFSET | O::FSETP | O::UFSETP | O::DSET | O::DSETP | O::HSET2 | O::HSETP2 => Bits,
        _ => return None,
    })
}

fn accesses(instruction: &Instruction) -> Vec<Access> {
    use {Direction::*, Modifier as M, Opcode as O, Space::*};
    let sizes: [(&[M], u8); 4] = [
        (&[M::U8, M::S8], 1),
        (&[M::U16, M::S16], 2),
        (&[M::_64, M::U64, M::S64, M::F64, M::F16X4, M::BF16X4, M::F32X2], 8),
        (&[M::_128, M::F16X8, M::BF16X8, M::F32X4], 16),
    ];
    let size = sizes.iter().find(|size| size.0.iter().any(|&it| instruction.has(it))).map_or(4, |size| size.1);
    let is_indexed = |operand: &Operand| matches!(operand.kind, OperandKind::Constant { index: Some(index), .. } if !index.is_zero());
    let (kinds, size): (&[_], _) = match instruction.opcode {
        O::LDG => (&[(Load, Global)], size),
        O::LDS | O::LDSLK => (&[(Load, Shared)], size),
        O::LDL => (&[(Load, Local)], size),
        O::LD => (&[(Load, Generic)], size),
        O::LDC | O::ULDC | O::LDCU if instruction.operands.iter().any(is_indexed) => (&[(Load, Constant)], size),
        O::STG => (&[(Store, Global)], size),
        O::STS => (&[(Store, Shared)], size),
        O::STL => (&[(Store, Local)], size),
        O::ST => (&[(Store, Generic)], size),
        O::ATOMG | O::RED | O::REDG => (&[(Atomic, Global)], size),
        O::ATOMS | O::STSCUL => (&[(Atomic, Shared)], size),
        O::ATOM => (&[(Atomic, Generic)], size),
        O::LDGSTS => (&[(Load, Global), (Store, Shared)], size),
        O::LDSM => (&[(Load, Shared)], 16),
        O::STSM => (&[(Store, Shared)], 16),
        _ => (&[], 0),
    };
    kinds.iter().map(|&(direction, space)| Access { direction, space, size }).collect()
}
