//! The listing of `cuobjdump -sass`.
//!
//! Its comments line up after the longest instruction of the cubin, so it is made in two steps: [`Plain::new`] decodes
//! and prints the functions in parallel, and [`Plain::write`] only adds the columns.

use std::io::{self, Write};

use rayon::prelude::*;
use recubin_binary::{Cubin, Suffix};
use recubin_sass_table::Layout;

use crate::text::number::hex_digits;
use crate::{Control, Decoder, Instruction, Opcode, layout};

/// What is printed for a word that the tables do not explain.
pub const UNKNOWN: &str = "UNKNOWN";

/// The columns before an opcode, after its address. The guard is aligned to their right.
const GUARD_WIDTH: usize = 19;
const ADDRESS_WIDTH: usize = "        /*0000*/".len();
const BUFFER_SIZE: usize = 1 << 16;

/// A cubin with the text of its instructions.
pub struct Plain {
    cubin: Cubin,
    layout: Layout,
    functions: Vec<Function>,
}

#[derive(Default)]
struct Function {
    text: String,
    /// For each instruction, the lengths of its guard and of the rest.
    lengths: Vec<(u8, u16)>,
    unknown: usize,
}

impl Function {
    fn new(decoder: &Decoder, code: &[u8]) -> Self {
        let count = code.len() / decoder.instruction_size() as usize;
        let (mut text, mut lengths) = (String::with_capacity(count * 36), Vec::with_capacity(count));
        let (mut instruction, mut unknown) = (Instruction::new(Opcode::NOP), 0);
        for (address, word) in layout::words(decoder.table.layout, code) {
            let start = text.len();
            let mut opcode = start;
            if decoder.decode_into(address, word, &mut instruction).is_some() {
                instruction.guard.print(&mut text);
                opcode = text.len();
                instruction.print_unguarded(&mut text);
                text.push_str(if is_scheduled(&instruction, decoder.table.layout) { " ;" } else { ";" });
            } else {
                text.extend([UNKNOWN, " ;"]);
                unknown += 1;
            }
            lengths.push(((opcode - start) as u8, (text.len() - opcode) as u16));
        }
        Self { text, lengths, unknown }
    }
}

/// nvdisasm leaves a space where it would have printed scheduling fields that are not the defaults.
fn is_scheduled(instruction: &Instruction, layout: Layout) -> bool {
    layout != Layout::Kepler && instruction.control != Control { yields: true, ..Control::default() }
}

impl Plain {
    pub fn new(decoder: &Decoder, cubin: Cubin) -> Self {
        let functions = cubin.code().par_iter().map(|(_, code)| Function::new(decoder, &code.bytes)).collect();
        Self { cubin, layout: decoder.table.layout, functions }
    }

    pub fn cubin(&self) -> &Cubin {
        &self.cubin
    }

    /// How many words the tables do not explain.
    pub fn unknown(&self) -> usize {
        self.functions.iter().map(|function| function.unknown).sum()
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let arch = self.cubin.arch;
        let mut buffer = Vec::with_capacity(BUFFER_SIZE + 1024);
        writeln!(buffer, "\n\tcode for {arch}")?;
        if self.cubin.abi_version >= 8 {
            writeln!(buffer, "\t.target\t{arch}\n")?;
        }
        let longest = self.functions.iter().flat_map(|function| &function.lengths).map(|&(_, length)| length).max();
        let column = ADDRESS_WIDTH + GUARD_WIDTH + usize::from(longest.unwrap_or(0)) + 2;
        let flags = self.header_flags();
        for ((name, code), function) in self.cubin.code().into_iter().zip(&self.functions) {
            writeln!(buffer, "\t\tFunction : {}\n\t.headerflags\t@\"{flags}\"", name.escape_debug())?;
            let (mut text, mut lengths) = (function.text.as_bytes(), function.lengths.iter());
            let size = layout::instruction_size(self.layout);
            for (address, bytes) in (0..).step_by(8).zip(code.bytes.chunks(8)) {
                let line = buffer.len();
                let starts_instruction =
                    address & (size - 1) == 0 && !layout::is_control_word(self.layout, &code.bytes, address);
                if let Some(&(guard, rest)) = starts_instruction.then(|| lengths.next()).flatten() {
                    let digits = (usize::BITS - address.leading_zeros()).div_ceil(4).max(4) as usize;
                    buffer.extend_from_slice(b"        /*");
                    buffer.extend_from_slice(&hex_digits(address as u64)[16 - digits..]);
                    buffer.extend_from_slice(b"*/");
                    buffer.resize(line + ADDRESS_WIDTH + GUARD_WIDTH - usize::from(guard), b' ');
                    let instruction;
                    (instruction, text) = text.split_at(usize::from(guard) + usize::from(rest));
                    buffer.extend_from_slice(instruction);
                }
                buffer.resize(line + column, b' ');
                push_encoding(&mut buffer, bytes);
                if buffer.len() >= BUFFER_SIZE {
                    out.write_all(&buffer)?;
                    buffer.clear();
                }
            }
            buffer.extend_from_slice(b"\t\t..........\n\n\n");
        }
        out.write_all(&buffer)
    }

    fn header_flags(&self) -> String {
        let Cubin { arch, flags, abi_version, .. } = self.cubin;
        let old = abi_version < 8;
        let named = [
            (old && flags & 0x100 != 0, "EF_CUDA_TEXMODE_UNIFIED "),
            (old && flags & 0x200 != 0, "EF_CUDA_TEXMODE_INDEPENDANT "),
            (old && flags & 0x400 != 0, "EF_CUDA_64BIT_ADDRESS "),
            (arch.suffix == Suffix::Specific, "EF_CUDA_ACCELERATORS "),
        ];
        let named: String = named.iter().filter(|(set, _)| *set).map(|&(_, name)| name).collect();
        let source = if old { flags >> 16 & 0xff } else { arch.sm };
        format!("{named}EF_CUDA_SM{} EF_CUDA_VIRTUAL_SM(EF_CUDA_SM{source})", arch.sm)
    }
}

#[inline]
fn push_encoding(buffer: &mut Vec<u8>, bytes: &[u8]) {
    let short = || bytes.iter().rev().fold(0, |half, &byte| half << 8 | u64::from(byte));
    let mut comment = *b"/* 0x0000000000000000 */\n";
    comment[5..21].copy_from_slice(&hex_digits(bytes.try_into().map_or_else(|_| short(), u64::from_le_bytes)));
    buffer.extend_from_slice(&comment);
}
