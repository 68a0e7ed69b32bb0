//! Puts new code into a cubin, and moves along everything that points into the old code.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use goblin::elf::section_header::{SHT_NOBITS, SHT_REL, SHT_RELA, SHT_SYMTAB};

use super::attribute::{self, COOP_GROUP_INSTR_OFFSETS, COOP_GROUP_MASK_REGIDS, INDIRECT_BRANCH_TARGETS, REGCOUNT};
use crate::elf::{Elf, Section, Symbol};
use crate::{Cubin, Error, Result, bytes::Bytes};

const EXIT_INSTR_OFFSETS: u8 = 0x1c;
/// Attributes that list instructions: the number, the words in an entry, and which of them is the address.
const INSTRUCTION_LISTS: [(u8, usize, usize); 12] = [
    (0x1d, 1, 0),
    (0x25, 1, 0),
    (0x27, 1, 0),
    (COOP_GROUP_INSTR_OFFSETS, 1, 0),
    (0x2d, 1, 0),
    (0x2e, 2, 0),
    (0x31, 1, 0),
    (0x39, 4, 0),
    (0x44, 2, 0),
    (0x46, 1, 0),
    (0x47, 1, 0),
    (0x55, 2, 1),
];
/// A section grows by a multiple of this, so that those after it keep their alignment.
const GROWTH: usize = 4096;
/// The sizes of ELF's records.
const SYMBOL: usize = 24;
const SECTION_HEADER: usize = 64;
const PROGRAM_HEADER: usize = 56;

/// New contents for a section of code, and where its old parts went.
#[derive(Clone, Debug, Default)]
pub struct CodeEdit {
    /// As [`Code::section`](crate::Code::section).
    pub section: usize,
    /// The new instructions.
    pub bytes: Vec<u8>,
    /// By old address, the instructions that remain: the new address of a branch to each, and its own. The two differ
    /// where a control word lies between.
    pub instructions: BTreeMap<u32, (u32, u32)>,
    /// By old address, places that are to be somewhere else than at the first remaining instruction from there on.
    pub places: BTreeMap<u32, u32>,
    /// The new addresses of all `EXIT` instructions.
    pub exits: Vec<u32>,
    /// Lists of old places that a constant bank holds for an indirect branch.
    pub jump_tables: Vec<Vec<u32>>,
    /// A new number of registers for each thread.
    pub registers: Option<u32>,
}

impl CodeEdit {
    /// Whether an instruction or a place has another address than before.
    pub fn moves_code(&self) -> bool {
        self.instructions.iter().any(|(old, (_, new))| old != new) || self.places.iter().any(|(old, new)| old != new)
    }

    fn instruction(&self, old: u32) -> Option<u32> {
        self.instructions.get(&old).map(|&(_, address)| address)
    }

    fn place(&self, old: u64) -> u32 {
        let old = u32::try_from(old).unwrap_or(u32::MAX);
        let next = self.instructions.range(old..).next().map(|(_, &(place, _))| place);
        // A section's own function starts at its start, whatever was put before its first instruction.
        if old == 0 { 0 } else { self.places.get(&old).copied().or(next).unwrap_or(self.bytes.len() as u32) }
    }
}

/// The cubin with its edits. Symbols, relocations, jump tables and the addresses in `.nv.info` follow the code; debug
/// information does not. Without any change the result is the same file.
pub fn replace_code(cubin: &[u8], edits: &[CodeEdit]) -> Result<Vec<u8>> {
    let described = Cubin::parse(cubin)?;
    let elf = Elf::parse(cubin)?;
    let mut writer = Writer { symbols: elf.symbols()?, elf, edits: HashMap::new(), contents: BTreeMap::new() };
    let (mut file, mut registers) = (cubin.to_vec(), HashMap::new());
    let code: HashMap<_, _> = described.code().into_iter().map(|(_, code)| (code.section, code)).collect();
    for edit in edits {
        let code =
            code.get(&edit.section).ok_or_else(|| Error::Corrupt(format!("section {} holds no code", edit.section)))?;
        if edit.bytes != code.bytes {
            writer.edits.insert(edit.section, edit);
            writer.contents.insert(edit.section, edit.bytes.clone());
        }
        if let Some(count) = edit.registers.filter(|&count| count != code.registers) {
            // `sh_info` is the function's symbol, under a register count that newer cubins leave at zero.
            let info = writer.elf.sections[edit.section].header.sh_info;
            registers.insert(info & 0xff_ffff, count);
            file[writer.section_header(edit.section) + 47] = if info >> 24 == 0 { 0 } else { count as u8 };
        }
    }
    for index in 0..writer.elf.sections.len() {
        let section = &writer.elf.sections[index];
        let edit = writer.edits.get(&(section.header.sh_info as usize)).copied();
        let contents = match (section.header.sh_type, edit) {
            (SHT_SYMTAB, _) => writer.symbol_table(section)?,
            (SHT_REL | SHT_RELA, _) => writer.relocations(section, edit)?,
            _ if section.name == ".nv.info" => register_counts(writer.elf.contents(section)?, &registers)?,
            (_, Some(edit)) if section.name.starts_with(".nv.info.") => {
                attributes(writer.elf.contents(section)?, edit)?
            }
            _ => continue,
        };
        writer.contents.insert(index, contents);
    }
    for edit in edits.iter().filter(|edit| edit.moves_code()) {
        writer.jump_tables(edit)?;
    }
    writer.splice(file)
}

struct Writer<'a> {
    elf: Elf<'a>,
    symbols: Vec<Symbol<'a>>,
    /// By section, the edits that change something.
    edits: HashMap<usize, &'a CodeEdit>,
    /// By section, new contents.
    contents: BTreeMap<usize, Vec<u8>>,
}

impl Writer<'_> {
    fn section_header(&self, index: usize) -> usize {
        self.elf.header.e_shoff as usize + index * SECTION_HEADER
    }

    fn edit_of(&self, symbol: &Symbol<'_>) -> Option<&CodeEdit> {
        self.edits.get(&symbol.section?).copied()
    }

    fn symbol_table(&self, section: &Section<'_>) -> Result<Vec<u8>> {
        let mut table = self.elf.contents(section)?.to_vec();
        for (record, symbol) in table.as_chunks_mut::<SYMBOL>().0.iter_mut().zip(&self.symbols) {
            let Some((edit, section)) = self.edit_of(symbol).zip(symbol.section) else { continue };
            let (start, end) =
                (edit.place(symbol.entry.st_value), symbol.entry.st_value.saturating_add(symbol.entry.st_size));
            let end = if end >= self.elf.sections[section].header.sh_size {
                edit.bytes.len() as u32
            } else {
                edit.place(end)
            };
            set(record, 8, start.into());
            set(record, 16, if symbol.entry.st_size == 0 { 0 } else { end.saturating_sub(start).into() });
        }
        Ok(table)
    }

    /// `patched` is the edit of the section that the relocations apply to. Those of removed instructions go.
    fn relocations(&self, section: &Section<'_>, patched: Option<&CodeEdit>) -> Result<Vec<u8>> {
        let mut table = Vec::new();
        for entry in self.elf.relocations(section)? {
            let moved = |edit: &CodeEdit| edit.instruction(u32::try_from(entry.r_offset).ok()?).map(u64::from);
            let Some(offset) = patched.map_or(Some(entry.r_offset), moved) else { continue };
            let addend = entry.r_addend.map(|addend| {
                let Some(symbol) = self.symbols.get(entry.r_sym) else { return addend };
                let (start, place) = (symbol.entry.st_value, symbol.entry.st_value.wrapping_add_signed(addend));
                self.edit_of(symbol).map_or(addend, |edit| i64::from(edit.place(place)) - i64::from(edit.place(start)))
            });
            let fields = [offset, (entry.r_sym as u64) << 32 | u64::from(entry.r_type)];
            table.extend(fields.into_iter().chain(addend.map(i64::cast_unsigned)).flat_map(u64::to_le_bytes));
        }
        Ok(table)
    }

    /// No relocation marks a jump table, so it is found by its contents, in a bank that only this function has.
    fn jump_tables(&mut self, edit: &CodeEdit) -> Result<()> {
        let is_bank = |section: &Section<'_>| {
            section.name.starts_with(".nv.constant") && !section.name.starts_with(".nv.constant0")
        };
        for table in &edit.jump_tables {
            let old: Vec<u8> = table.iter().flat_map(|place| place.to_le_bytes()).collect();
            let new: Vec<u8> = table.iter().flat_map(|&place| edit.place(place.into()).to_le_bytes()).collect();
            let mut found = old == new;
            for (index, section) in self.elf.sections.iter().enumerate().filter(|(_, section)| is_bank(section)) {
                // A bank of the whole module has no owner.
                if ![0, edit.section].contains(&(section.header.sh_info as usize)) || section.name == ".nv.constant3" {
                    continue;
                }
                let bank = self.elf.contents(section)?;
                let starts: Vec<_> = (0..bank.len()).step_by(4).filter(|&at| bank[at..].starts_with(&old)).collect();
                if section.header.sh_info == 0 && starts.len() > 1 && old != new {
                    return Err(Error::Unsupported(
                        "moving code whose jump table equals that of another function".into(),
                    ));
                }
                for at in starts {
                    self.contents.entry(index).or_insert_with(|| bank.to_vec())[at..][..new.len()]
                        .copy_from_slice(&new);
                    found = true;
                }
            }
            if !found {
                return Err(Error::Unsupported("moving code whose jump table is in no constant bank".into()));
            }
        }
        Ok(())
    }

    /// Puts the new contents in place of the old, and shifts what lies after those that grew.
    fn splice(&self, mut file: Vec<u8>) -> Result<Vec<u8>> {
        let header = &self.elf.header;
        let mut regions: Vec<(Range<usize>, &[u8])> = Vec::new();
        for (&index, contents) in &self.contents {
            let section = &self.elf.sections[index].header;
            set(&mut file, self.section_header(index) + 32, contents.len() as u64);
            regions.extend(section.file_range().map(|range| (range, contents.as_slice())));
        }
        regions.sort_by_key(|(range, _)| (range.start, range.end));
        let growth = |(range, contents): &(Range<usize>, &[u8])| {
            contents.len().saturating_sub(range.len()).next_multiple_of(GROWTH)
        };
        let grown: Vec<_> = regions
            .iter()
            .map(|region| (region.0.end as u64, growth(region) as u64))
            .filter(|&(_, by)| by != 0)
            .collect();
        let shifted = |offset: u64| {
            grown.iter().filter(|&&(end, _)| end <= offset).fold(offset, |offset, &(_, by)| offset.saturating_add(by))
        };
        for (index, section) in self.elf.sections.iter().enumerate() {
            let stored = section.header.sh_type != SHT_NOBITS || section.header.sh_offset != 0;
            set(&mut file, self.section_header(index) + 24, if stored { shifted(section.header.sh_offset) } else { 0 });
        }
        for index in 0..usize::from(header.e_phnum) {
            let at = header.e_phoff as usize + index * PROGRAM_HEADER;
            let record = Bytes::new(&file, "").part(at as u64, PROGRAM_HEADER as u64, "the program header table")?;
            let (offset, stored, loaded) = (record.u64(8)?, record.u64(32)?, record.u64(40)?);
            let more = shifted(offset.saturating_add(stored)).saturating_sub(shifted(offset)).saturating_sub(stored);
            for (field, value) in
                [(8, shifted(offset)), (32, stored.saturating_add(more)), (40, loaded.saturating_add(more))]
            {
                set(&mut file, at + field, value);
            }
        }
        set(&mut file, 32, shifted(header.e_phoff));
        set(&mut file, 40, shifted(header.e_shoff));
        let (mut out, mut copied) = (Vec::with_capacity(file.len()), 0);
        for region @ (range, contents) in regions.iter().filter(|(range, _)| !range.is_empty()) {
            out.extend_from_slice(
                file.get(copied..range.start).ok_or_else(|| Error::Corrupt("two sections overlap".into()))?,
            );
            out.extend_from_slice(contents);
            out.resize(out.len() + range.len() + growth(region) - contents.len(), 0);
            copied = range.end;
        }
        out.extend_from_slice(&file[copied..]);
        Ok(out)
    }
}

fn set(bytes: &mut [u8], at: usize, value: u64) {
    bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
}

/// Rebuilds an `.nv.info` section. `change` sees the words of each record that has some, and may leave none.
fn rewritten(section: &[u8], mut change: impl FnMut(u8, Vec<u32>) -> Vec<u32>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for record in attribute::records(section)? {
        let Some(words) = record.value.words().ok().filter(|words| !words.is_empty()) else {
            out.extend_from_slice(record.whole);
            continue;
        };
        let value: Vec<u8> = change(record.number, words).into_iter().flat_map(u32::to_le_bytes).collect();
        let size =
            u16::try_from(value.len()).map_err(|_| Error::Unsupported("a function with so many exits".into()))?;
        if size != 0 {
            out.extend([&record.whole[..2], &size.to_le_bytes(), &value].concat());
        }
    }
    Ok(out)
}

/// `registers` is by symbol.
fn register_counts(section: &[u8], registers: &HashMap<u32, u32>) -> Result<Vec<u8>> {
    rewritten(section, |number, words| match words[..] {
        [symbol, count] if number == REGCOUNT => vec![symbol, registers.get(&symbol).copied().unwrap_or(count)],
        _ => words,
    })
}

fn attributes(section: &[u8], edit: &CodeEdit) -> Result<Vec<u8>> {
    let records = attribute::records(section)?;
    let cooperative =
        records.iter().find(|record| record.number == COOP_GROUP_INSTR_OFFSETS).map(|record| record.value.words());
    let cooperative = cooperative.transpose()?.unwrap_or_default();
    rewritten(section, |number, words| match (number, INSTRUCTION_LISTS.iter().find(|list| list.0 == number)) {
        (EXIT_INSTR_OFFSETS, _) => edit.exits.clone(),
        (COOP_GROUP_MASK_REGIDS, _) => {
            let remains = |index: usize| cooperative.get(index).is_none_or(|&old| edit.instruction(old).is_some());
            words.into_iter().enumerate().filter(|&(index, _)| remains(index)).map(|(_, mask)| mask).collect()
        }
        (INDIRECT_BRANCH_TARGETS, _) => {
            let (mut rest, mut moved) = (words.as_slice(), Vec::new());
            while let &[branch, kind, count, ref after @ ..] = rest {
                let targets;
                (targets, rest) = after.split_at(after.len().min(count as usize));
                if let Some(branch) = edit.instruction(branch) {
                    moved.extend(
                        [branch, kind, count].into_iter().chain(targets.iter().map(|&to| edit.place(to.into()))),
                    );
                }
            }
            moved
        }
        (_, Some(&(_, stride, at))) if words.len().is_multiple_of(stride) => {
            let moved =
                |entry: &[u32]| Some([&entry[..at], &[edit.instruction(entry[at])?], &entry[at + 1..]].concat());
            words.chunks(stride).filter_map(moved).flatten().collect()
        }
        _ => words,
    })
}
