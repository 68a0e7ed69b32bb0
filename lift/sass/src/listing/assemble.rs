//! Assembles an editable listing into the cubin that it came from.

use std::collections::{BTreeMap, HashMap, HashSet};

use rayon::prelude::*;
use recubin_binary::{Code, CodeEdit, Cubin};

use super::fields::{Fields, number};
use super::source::{Function, Line, Source, SourceError, directive, key};
use crate::{EncodeError, Encoder, Instruction, Opcode, OperandKind, Register, layout};

/// A section that changes its size is filled with `NOP` to a multiple of this, as ptxas does.
const SECTION_ALIGNMENT: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum AssembleError {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Cubin(#[from] recubin_binary::Error),
}

/// The cubin in `original`, with the functions of `source` in place of its own.
pub fn assemble(encoder: &Encoder, source: &Source, original: &[u8]) -> Result<Vec<u8>, AssembleError> {
    let cubin = Cubin::parse(original)?;
    let mut by_key = HashMap::<_, Vec<_>>::new();
    cubin.code().into_iter().for_each(|(name, code)| by_key.entry(key(name)).or_default().push((name, code)));
    let (mut jobs, mut sections) = (Vec::new(), HashSet::new());
    for function in &source.functions {
        // Letter case counts only where two names differ in nothing else.
        let alike = by_key.get(&function.name.to_ascii_lowercase()).map_or(&[][..], Vec::as_slice);
        let mut named =
            alike.iter().filter(|(name, _)| alike.len() == 1 || name.escape_default().eq(function.name.chars()));
        let code = named.find(|(_, code)| sections.insert(code.section));
        let (_, code) =
            code.ok_or_else(|| source.error(function.name, "expected a function of the cubin, listed only once"))?;
        jobs.push((function, *code));
    }
    let edits: Vec<_> =
        jobs.par_iter().map(|&(function, code)| Assembler { encoder, source, function }.edit(code)).collect();
    Ok(recubin_binary::replace_code(original, &edits.into_iter().collect::<Result<Vec<_>, _>>()?)?)
}

struct Assembler<'a> {
    encoder: &'a Encoder<'a>,
    source: &'a Source<'a>,
    function: &'a Function<'a>,
}

/// A line before its labels are known.
enum Statement {
    Word(u128),
    Instruction(Fields),
}

impl Assembler<'_> {
    fn edit(&self, code: &Code) -> Result<CodeEdit, SourceError> {
        let Function { lines, labels, registers, name } = self.function;
        let layout = self.encoder.decoder().table().layout;
        let size = layout::instruction_size(layout) as u32;
        let statements = lines.iter().map(|line| self.statement(line)).collect::<Result<Vec<_>, _>>()?;
        let schedule = |statement: &Statement| match *statement {
            Statement::Word(word) => word,
            Statement::Instruction(fields) => layout::control_bits(layout, fields.control),
        };
        let mut words: Vec<_> = statements.iter().map(schedule).collect();
        let addresses = layout::addresses(layout, &words);
        // The place of a line is the end of the one before it: its control word, if it has one.
        let place = |index: usize| index.checked_sub(1).map_or(0, |before| addresses[before] + size);
        let mut edit = CodeEdit { section: code.section, registers: *registers, ..CodeEdit::default() };
        let mut places = HashMap::new();
        for &(label, index) in labels {
            let label_in_lower_case = label.to_ascii_lowercase();
            let original =
                label_in_lower_case.strip_prefix("l_").and_then(|digits| u32::from_str_radix(digits, 16).ok());
            edit.places.extend(
                original.filter(|&at| super::label(at).eq_ignore_ascii_case(label)).map(|at| (at, place(index))),
            );
            if places.insert(label_in_lower_case, place(index)).is_some() {
                return Err(self.source.error(label, "expected a label that is not yet defined"));
            }
        }
        let mut indirect = BTreeMap::new();
        // From sm_90 a warp can trade registers with others as it runs.
        let reallocates = lines.iter().any(|line| line.text.to_ascii_uppercase().contains(Opcode::USETMAXREG.name()));
        for (index, (line, statement)) in lines.iter().zip(&statements).enumerate() {
            let address = addresses[index];
            if let Some((origin, comment)) = line.origin
                && edit.instructions.insert(origin, (place(index), address)).is_some()
            {
                return Err(self
                    .source
                    .error(comment, "expected an address that no other line has; a new instruction needs none"));
            }
            if let Statement::Instruction(fields) = *statement {
                let instruction = self.instruction(line.text, address, fields, &places)?;
                if !reallocates {
                    self.check_registers(line.text, &instruction, code)?;
                }
                words[index] = self.word(line, &instruction, fields.flip)?;
                edit.exits.extend((instruction.opcode == Opcode::EXIT).then_some(address));
                indirect.extend(line.origin.filter(|_| instruction.is_indirect_branch()));
            }
        }
        let mut end = place(words.len()) as usize;
        if words.is_empty() {
            return Err(self.source.error(name, "expected instructions in this function"));
        }
        while end != code.bytes.len() && !end.is_multiple_of(SECTION_ALIGNMENT) {
            words.push(layout::padding(layout));
            end = layout::addresses(layout, &words).last().map_or(0, |last| (last + size) as usize);
        }
        edit.bytes = layout::pack(layout, &words);
        for (origin, comment) in indirect {
            let listed = code.indirect_branches.iter().find(|branch| branch.offset == origin);
            if listed.is_none() && edit.moves_code() {
                return Err(self
                    .source
                    .error(comment, "code cannot move here: the cubin does not list this branch's targets"));
            }
            edit.jump_tables
                .extend(listed.filter(|branch| !branch.targets.is_empty()).map(|branch| branch.targets.clone()));
        }
        Ok(edit)
    }

    fn statement(&self, line: &Line) -> Result<Statement, SourceError> {
        if let Some(digits) = directive(line.text, ".word") {
            return number(digits)
                .map(Statement::Word)
                .ok_or_else(|| self.source.error(digits, "expected a number of at most 128 bits"));
        }
        let fields = Fields::parse(line.fields, self.encoder.decoder().table().layout);
        fields
            .map(Statement::Instruction)
            .map_err(|(part, expected)| self.source.error(part, format!("expected {expected}")))
    }

    /// Parses an instruction, whose last operand may be a label.
    fn instruction(
        &self,
        text: &str,
        address: u32,
        fields: Fields,
        places: &HashMap<String, u32>,
    ) -> Result<Instruction, SourceError> {
        let (head, label) = text.split_once('`').map_or((text, None), |(head, label)| (head, Some(label)));
        let parsed = if label.is_some() { format!("{head} 0x0").parse::<Instruction>() } else { head.parse() };
        let parsed = parsed.map_err(|error| {
            let at = head.char_indices().nth(error.column - 1).map_or(head.len(), |(at, _)| at);
            self.source.error(&text[at..], format!("expected {}", error.expected))
        })?;
        let mut instruction = Instruction { address, control: fields.control, hidden: fields.hidden, ..parsed };
        if let Some(label) = label {
            let name = label.strip_prefix('(').and_then(|label| label.strip_suffix(')'));
            let name = name
                .ok_or_else(|| self.source.error(label, "expected a label in parentheses, as the last operand"))?
                .trim();
            let place = places
                .get(&name.to_ascii_lowercase())
                .ok_or_else(|| self.source.error(name, "expected a label of this function"))?;
            let from =
                if instruction.is_indirect_branch() { address + self.encoder.decoder().instruction_size() } else { 0 };
            instruction.operands.pop();
            instruction.operands.push(OperandKind::Integer(i64::from(*place) - i64::from(from)).into());
        }
        Ok(instruction)
    }

    /// A GPU faults on a register that the kernel was not given. A device function may leave its count to the linker.
    fn check_registers(&self, text: &str, instruction: &Instruction, code: &Code) -> Result<(), SourceError> {
        let count = self.function.registers.unwrap_or(code.registers);
        let is_beyond = |operand: &crate::Operand| match operand.kind {
            OperandKind::Register(Register::R(number))
            | OperandKind::Memory(crate::Address { base: Register::R(number), .. }) => {
                number != u8::MAX && u32::from(number) >= count
            }
            _ => false,
        };
        match instruction.operands.iter().position(is_beyond).filter(|_| code.registers != 0) {
            Some(index) => Err(self.source.error(
                operand_text(text, index),
                format!("expected a register below R{count}, or a larger `.registers`"),
            )),
            None => Ok(()),
        }
    }

    fn word(&self, line: &Line, instruction: &Instruction, flip: u128) -> Result<u128, SourceError> {
        let word = self.encoder.encode(instruction).map_err(|error| {
            let part =
                if let EncodeError::Operand { index, .. } = error { operand_text(line.text, index) } else { line.text };
            self.source.error(part, error.to_string())
        })?;
        let text = |word| {
            self.encoder.decoder().decode_word(instruction.address, word).ok().map(|decoded| decoded.to_string())
        };
        if flip != 0 && text(word ^ flip) != text(word) {
            return Err(self.source.error(
                line.fields.trim_start(),
                "expected a `flip=` that leaves the instruction as written, or none",
            ));
        }
        Ok(word ^ flip)
    }
}

/// The text from an operand on, or its end if there are fewer.
fn operand_text(text: &str, index: usize) -> &str {
    fn after_word(text: &str) -> &str {
        text.trim_start_matches(|c: char| !c.is_whitespace()).trim_start()
    }
    let operands = after_word(if text.starts_with('@') { after_word(text) } else { text });
    operands.splitn(index + 1, ',').nth(index).map_or(&text[text.len()..], str::trim_start)
}
