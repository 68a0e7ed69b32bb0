//! The lines of source that code came from, which a cubin has if it was built with `-lineinfo` or `-G`.

use std::collections::BTreeMap;

use gimli::{DebugLine, DebugLineOffset, LittleEndian};

use super::{Relocation, Target};

/// A sequence's addresses get the number of their section above these bits.
const OFFSET_BITS: u32 = 32;

/// A cubin's `.debug_line` section, which is read only when it is asked for.
#[derive(Clone, Debug, Default, Hash)]
pub struct LineProgram(Vec<u8>);

/// The source line of each instruction.
#[derive(Default)]
pub struct Lines {
    files: Vec<String>,
    /// From each address on: the index of the file and the line, or nothing.
    rows: BTreeMap<u64, Option<(usize, u32)>>,
}

impl LineProgram {
    pub(super) fn new(contents: &[u8], relocations: &[Relocation]) -> Self {
        let mut bytes = contents.to_vec();
        for relocation in relocations {
            let place = bytes.get_mut(relocation.offset as usize..).and_then(<[u8]>::first_chunk_mut);
            if let (Target::Code { section, offset }, Some(place)) = (relocation.target, place) {
                let addend = relocation.addend.unwrap_or(i64::from_le_bytes(*place));
                *place =
                    ((section as u64) << OFFSET_BITS).wrapping_add(offset).wrapping_add_signed(addend).to_le_bytes();
            }
        }
        Self(bytes)
    }

    /// Reads the program. Lines are only a help, so a damaged one gives those before the damage.
    pub fn by_section(&self) -> Lines {
        let (mut lines, mut offset) = (Lines::default(), 0);
        while let Ok(size) = lines.read_unit(&self.0, offset) {
            offset += size;
        }
        lines
    }
}

impl Lines {
    /// Returns the size of the unit.
    fn read_unit(&mut self, bytes: &[u8], offset: usize) -> gimli::Result<usize> {
        let program = DebugLine::new(bytes, LittleEndian).program(DebugLineOffset(offset), 8, None, None)?;
        let header = program.header();
        let size = header.unit_length() + usize::from(header.format().initial_length_size());
        let text = |value| match value {
            gimli::AttributeValue::String(text) => gimli::EndianSlice::to_string_lossy(&text).into_owned(),
            _ => String::new(),
        };
        let (mut rows, mut known) = (program.rows(), BTreeMap::new());
        while let Some((header, row)) = rows.next_row()? {
            let Some((file, line)) = row.file(header).zip(row.line()).filter(|_| !row.end_sequence()) else {
                self.rows.entry(row.address()).or_insert(None);
                continue;
            };
            let index = *known.entry(row.file_index()).or_insert_with(|| {
                let directory = std::path::PathBuf::from(file.directory(header).map(text).unwrap_or_default());
                self.files.push(directory.join(text(file.path_name())).to_string_lossy().into_owned());
                self.files.len() - 1
            });
            self.rows.insert(row.address(), Some((index, line.get() as u32)));
        }
        Ok(size)
    }

    /// The file and the line of the instruction at `offset` in a section of code.
    pub fn find(&self, section: usize, offset: u32) -> Option<(&str, u32)> {
        let start = (section as u64) << OFFSET_BITS;
        let (file, line) = (*self.rows.range(start..=start + u64::from(offset)).next_back()?.1)?;
        Some((&self.files[file], line))
    }
}
