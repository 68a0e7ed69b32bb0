//! Builds a [`Cubin`] from the sections and symbols of its ELF file.

use std::collections::BTreeMap;

use goblin::elf::header::{EI_ABIVERSION, EI_CLASS, EI_DATA, ELFCLASS64, ELFDATA2LSB, ET_REL};
use goblin::elf::section_header::{SHF_EXECINSTR, SHT_REL, SHT_RELA};
use goblin::elf::sym::{STB_LOCAL, STB_WEAK, STT_FUNC, STT_OBJECT, STT_SECTION};
use goblin::elf::{Header, SectionHeader};

use super::attribute::{self, Usage};
use super::{
    Bank, Binding, Code, Cubin, Function, Kernel, LineProgram, Relocation, Space, Subroutine, Target, Variable,
};
use crate::elf::{EM_CUDA, Elf, Section, Symbol};
use crate::{Arch, Error, Result, Suffix, bytes::Bytes};

/// Bits of a symbol's `st_other`.
const STO_ENTRY: u8 = 0x10;
const STO_MANAGED: u8 = 0x04;
/// The type that variables have before device linking.
const STT_CUDA_TEXTURE: u8 = 10;
const STT_CUDA_SURFACE: u8 = 12;
const STT_CUDA_OBJECT: u8 = 13;

/// The architecture that an ELF header names.
pub(crate) fn arch_of(header: &Header) -> Result<Arch> {
    let flags = header.e_flags;
    let (sm, specific) = match header.e_ident[EI_ABIVERSION] {
        ..=7 => (flags & 0xff, flags & 0x800 != 0),
        8 => (flags >> 8 & 0xff, flags & 0x8 != 0),
        version => return Err(Error::Unsupported(format!("a cubin of ELF ABI version {version}"))),
    };
    // Before sm_90 the bit means something else: some sm_50 to sm_61 cubins of cuBLAS have it.
    Ok(Arch { sm, suffix: if specific && sm >= 90 { Suffix::Specific } else { Suffix::None } })
}

/// What a section is for. Names decide, since the types differ before and after device linking.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Code,
    ModuleInfo,
    ModuleBank(u8),
    Global,
    Info,
    Bank(u8),
    Shared,
    Relocations,
    Other,
}

impl Role {
    fn of(section: &Section<'_>) -> Self {
        let Some(name) = section.name.strip_prefix(".nv.") else {
            return match section.header.sh_type {
                SHT_REL | SHT_RELA => Self::Relocations,
                _ if section.header.sh_flags & u64::from(SHF_EXECINSTR) != 0 => Self::Code,
                _ => Self::Other,
            };
        };
        let (kind, owner) = name.split_once('.').map_or((name, None), |(kind, owner)| (kind, Some(owner)));
        let bank = kind.strip_prefix("constant").and_then(|number| number.parse().ok());
        match (kind, bank, owner) {
            ("global", ..) => Self::Global,
            ("info", _, None) => Self::ModuleInfo,
            ("info", ..) => Self::Info,
            ("shared", _, Some(_)) => Self::Shared,
            (_, Some(number), None) => Self::ModuleBank(number),
            (_, Some(number), _) => Self::Bank(number),
            _ => Self::Other,
        }
    }
}

struct Reader<'a> {
    elf: Elf<'a>,
    symbols: Vec<Symbol<'a>>,
    /// By section.
    roles: Vec<Role>,
    /// By section: the sections whose `sh_info` names it.
    attached: Vec<Vec<usize>>,
    /// By section: the symbols that it defines.
    defined: Vec<Vec<usize>>,
    /// The place in the list of variables of each symbol that is one.
    variable_of: BTreeMap<usize, usize>,
}

pub(super) fn cubin(bytes: &[u8]) -> Result<Cubin> {
    let elf = Elf::parse(bytes)?;
    let header = elf.header;
    if header.e_machine != EM_CUDA {
        return Err(Error::Corrupt("an ELF file for another processor stands in the place of a cubin".into()));
    }
    if header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB {
        return Err(Error::Unsupported("a cubin with 32-bit addresses".into()));
    }
    let mut cubin = Cubin {
        arch: arch_of(&header)?,
        virtual_sm: super::virtual_sm::place(&elf).map(|place| bytes[place]).filter(|&sm| sm != 0),
        flags: header.e_flags,
        abi_version: header.e_ident[EI_ABIVERSION],
        relocatable: header.e_type == ET_REL,
        kernels: Vec::new(),
        functions: Vec::new(),
        variables: Vec::new(),
        banks: Vec::new(),
        unknown_attributes: Vec::new(),
        lines: LineProgram::default(),
    };
    let reader = Reader::new(elf)?;
    let mut usage = vec![Usage::default(); reader.symbols.len()];
    for (index, section) in reader.elf.sections.iter().enumerate() {
        match reader.roles[index] {
            Role::ModuleInfo => {
                for record in attribute::records(reader.elf.contents(section)?)? {
                    record.describe_module(&mut usage, &mut cubin.unknown_attributes)?;
                }
            }
            Role::ModuleBank(number) => cubin.banks.push(reader.bank(index, number)?),
            Role::Other if section.name == ".debug_line" => {
                cubin.lines = LineProgram::new(reader.elf.contents(section)?, &reader.relocations(index)?);
            }
            _ => {}
        }
    }
    cubin.banks.sort_by_key(|bank| bank.number);
    cubin.variables = reader.variables()?;
    for index in (0..reader.roles.len()).filter(|&index| reader.roles[index] == Role::Code) {
        match reader.function(index, &usage)? {
            (kernel, true) => cubin.kernels.push(kernel),
            (Kernel { name, binding, code, .. }, false) => cubin.functions.push(Function { name, binding, code }),
        }
    }
    Ok(cubin)
}

impl<'a> Reader<'a> {
    fn new(elf: Elf<'a>) -> Result<Self> {
        let symbols = elf.symbols()?;
        let roles: Vec<_> = elf.sections.iter().map(Role::of).collect();
        let mut attached = vec![Vec::new(); roles.len()];
        for (index, section) in elf.sections.iter().enumerate() {
            if matches!(roles[index], Role::Info | Role::Bank(_) | Role::Shared | Role::Relocations) {
                let owner = section.header.sh_info as usize;
                elf.section(owner)?;
                attached[owner].push(index);
            }
        }
        let mut defined = vec![Vec::new(); roles.len()];
        for (index, symbol) in symbols.iter().enumerate() {
            if let Some(section) = symbol.section {
                defined[section].push(index);
            }
        }
        let mut reader = Self { elf, symbols, roles, attached, defined, variable_of: BTreeMap::new() };
        let variables = reader.data_sections().into_iter().flat_map(|(_, section)| reader.objects(section));
        reader.variable_of = variables.enumerate().map(|(place, symbol)| (symbol, place)).collect();
        Ok(reader)
    }

    /// The sections that hold variables, in the order of the list of variables.
    fn data_sections(&self) -> Vec<(Space, usize)> {
        let space = |(index, role): (usize, &Role)| match *role {
            Role::Global => Some((Space::Global, index)),
            Role::ModuleBank(number) => Some((Space::Constant(number), index)),
            _ => None,
        };
        let mut sections: Vec<_> = self.roles.iter().enumerate().filter_map(space).collect();
        sections.sort();
        sections
    }

    fn symbols_in(&self, section: usize, types: &[u8]) -> Vec<usize> {
        let mut symbols = self.defined[section].clone();
        symbols.retain(|&symbol| types.contains(&self.symbols[symbol].entry.st_type()));
        symbols.sort_by_key(|&symbol| self.symbols[symbol].entry.st_value);
        symbols
    }

    fn objects(&self, section: usize) -> Vec<usize> {
        self.symbols_in(section, &[STT_OBJECT, STT_CUDA_OBJECT])
    }

    fn variables(&self) -> Result<Vec<Variable>> {
        let mut variables = Vec::new();
        for (space, index) in self.data_sections() {
            let section = &self.elf.sections[index];
            // Before linking, the section of uninitialised globals has a type of its own but no bytes either.
            let contents = if section.name == ".nv.global" { &[] } else { self.elf.contents(section)? };
            let relocations = self.relocations(index)?;
            for symbol in self.objects(index) {
                let Symbol { name, entry, .. } = &self.symbols[symbol];
                let (offset, size) = (entry.st_value, entry.st_size);
                if offset.checked_add(size).is_none_or(|end| end > section.header.sh_size) {
                    return Err(Error::Corrupt(format!("the variable {name:?} lies outside its section")));
                }
                let initializer = Bytes::new(contents, "").part(offset, size, "").ok().map(|bytes| bytes.data);
                self.elf.charge(initializer.map_or(0, <[u8]>::len))?;
                let position = |at| relocations.partition_point(|relocation| relocation.offset < at);
                let inside = &relocations[position(offset)..position(offset + size)];
                self.elf.charge(inside.iter().map(|relocation| 1 + relocation.symbol.len()).sum())?;
                variables.push(Variable {
                    name: (*name).to_owned(),
                    binding: binding(&self.symbols[symbol]),
                    space,
                    offset,
                    size,
                    align: 1 << (u64::from(alignment(&section.header)?) | offset).trailing_zeros(),
                    initializer: initializer.filter(|bytes| !bytes.is_empty()).map(<[u8]>::to_vec),
                    relocations: inside.iter().map(|r| Relocation { offset: r.offset - offset, ..r.clone() }).collect(),
                    managed: entry.st_other & STO_MANAGED != 0,
                });
            }
        }
        for (ty, space) in [(STT_CUDA_TEXTURE, Space::Texture), (STT_CUDA_SURFACE, Space::Surface)] {
            for symbol in self.symbols.iter().filter(|symbol| symbol.entry.st_type() == ty) {
                self.elf.charge(symbol.name.len())?;
                variables.push(Variable {
                    name: symbol.name.to_owned(),
                    binding: binding(symbol),
                    space,
                    offset: 0,
                    size: 0,
                    align: 1,
                    initializer: None,
                    relocations: Vec::new(),
                    managed: false,
                });
            }
        }
        Ok(variables)
    }

    fn bank(&self, index: usize, number: u8) -> Result<Bank> {
        let section = &self.elf.sections[index];
        let bytes = self.elf.contents(section)?.to_vec();
        Ok(Bank { number, bytes, align: alignment(&section.header)?, relocations: self.relocations(index)? })
    }

    fn relocations(&self, patched: usize) -> Result<Vec<Relocation>> {
        let mut relocations = Vec::new();
        for &table in self.attached[patched].iter().filter(|&&index| self.roles[index] == Role::Relocations) {
            for entry in self.elf.relocations(&self.elf.sections[table])? {
                let symbol = self.symbols.get(entry.r_sym);
                let symbol = symbol.filter(|_| entry.r_offset < self.elf.sections[patched].header.sh_size);
                let symbol = symbol.ok_or_else(|| Error::Corrupt("a relocation has no symbol or no place".into()))?;
                let target = match (self.variable_of.get(&entry.r_sym), symbol.section) {
                    (Some(&place), _) => Target::Variable(place),
                    (_, Some(section)) if self.roles[section] == Role::Code => {
                        Target::Code { section, offset: symbol.entry.st_value }
                    }
                    (_, None) if matches!(symbol.entry.st_type(), STT_FUNC | STT_OBJECT | STT_CUDA_OBJECT) => {
                        Target::External
                    }
                    _ => Target::Other,
                };
                let name = match symbol.section {
                    Some(section) if symbol.entry.st_type() == STT_SECTION => self.elf.sections[section].name,
                    _ => symbol.name,
                };
                self.elf.charge(name.len())?;
                relocations.push(Relocation {
                    offset: entry.r_offset,
                    number: entry.r_type,
                    symbol: name.to_owned(),
                    target,
                    addend: entry.r_addend,
                });
            }
        }
        relocations.sort_by_key(|relocation| relocation.offset);
        Ok(relocations)
    }

    /// Reads a section of code as if it were a kernel, and says whether it is one.
    fn function(&self, index: usize, usage: &[Usage]) -> Result<(Kernel, bool)> {
        let section = &self.elf.sections[index];
        let functions = self.symbols_in(index, &[STT_FUNC]);
        // `sh_info` is the function's symbol, under the register count; `sh_flags` has the barriers from bit 20.
        let own = (section.header.sh_info & 0xff_ffff) as usize;
        if !functions.contains(&own) {
            return Err(Error::Corrupt(format!("the section {:?} has no function symbol", section.name)));
        }
        let subroutine = |symbol: usize| {
            let Symbol { name, entry, .. } = &self.symbols[symbol];
            if entry.st_value > section.header.sh_size {
                return Err(Error::Corrupt(format!("the function {name:?} lies outside its section")));
            }
            let (offset, size) = (narrow(entry.st_value)?, narrow(entry.st_size)?);
            Ok(Subroutine { name: (*name).to_owned(), offset, size, stack: usage[symbol].stack })
        };
        let code = Code {
            section: index,
            bytes: self.elf.contents(section)?.to_vec(),
            symbols: functions.into_iter().filter(|&symbol| symbol != own).map(subroutine).collect::<Result<_>>()?,
            relocations: self.relocations(index)?,
            registers: usage[own].registers.unwrap_or(section.header.sh_info >> 24),
            barriers: (section.header.sh_flags >> 20 & 0x7f) as u32,
            stack: usage[own].stack,
            ..Code::default()
        };
        let symbol = &self.symbols[own];
        let name = symbol.name.to_owned();
        let mut kernel = Kernel { name, binding: binding(symbol), code, shared_align: 1, ..Kernel::default() };
        let mut records = Vec::new();
        for &attached in &self.attached[index] {
            let section = &self.elf.sections[attached];
            match self.roles[attached] {
                Role::Info => records.extend(attribute::records(self.elf.contents(section)?)?),
                Role::Bank(number) => kernel.code.banks.push(self.bank(attached, number)?),
                Role::Shared => {
                    kernel.shared_size = narrow(section.header.sh_size)?;
                    kernel.shared_align = alignment(&section.header)?;
                }
                _ => {}
            }
        }
        kernel.code.banks.sort_by_key(|bank| bank.number);
        attribute::describe(&mut kernel, &records)?;
        Ok((kernel, symbol.entry.st_other & STO_ENTRY != 0))
    }
}

fn binding(symbol: &Symbol<'_>) -> Binding {
    match symbol.entry.st_bind() {
        STB_LOCAL => Binding::Local,
        STB_WEAK => Binding::Weak,
        _ => Binding::Global,
    }
}

fn narrow(size: u64) -> Result<u32> {
    u32::try_from(size).map_err(|_| Error::Corrupt(format!("the size {size:#x} is beyond any GPU")))
}

fn alignment(section: &SectionHeader) -> Result<u32> {
    match narrow(section.sh_addralign.max(1))? {
        align if align.is_power_of_two() => Ok(align),
        align => Err(Error::Corrupt(format!("a section's alignment is {align}"))),
    }
}
