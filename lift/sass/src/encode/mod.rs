//! Encodes instructions by the same tables that decode them.

mod operand;

use std::collections::BTreeSet;

use recubin_sass_table::{Choice, Field, Form, GuardRule, SCHEDULE, Table};
use rustc_hash::FxHashMap;

use crate::{Decoder, Guard, Instruction, Modifier, Opcode, Predicate, layout};

/// Why no form fits an instruction. Later variants got further.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    #[error("expected an opcode that this architecture has")]
    Opcode,
    #[error("expected modifiers that {0} has on this architecture, in the order in which it is printed")]
    Modifiers(Opcode),
    #[error("expected {}", expected.iter().copied().collect::<Vec<_>>().join(", or "))]
    Operand {
        /// Counted from 0; past the last operand if one is missing.
        index: usize,
        expected: BTreeSet<&'static str>,
    },
    #[error("expected {0}")]
    Other(&'static str),
}

impl EncodeError {
    fn progress(&self) -> usize {
        match self {
            Self::Opcode => 0,
            Self::Modifiers(_) => 1,
            Self::Operand { index, .. } => 2 + index,
            Self::Other(_) => usize::MAX,
        }
    }
}

/// Why one form does not fit.
enum Miss {
    Modifiers,
    Operand(usize, &'static str),
    Other(&'static str),
}

/// A word in the making: the bits that have been decided, and their values.
#[derive(Clone, Copy)]
struct Bits {
    mask: u128,
    value: u128,
}

impl Bits {
    fn with(self, mask: u128, value: u128) -> Option<Self> {
        ((self.value ^ value) & self.mask & mask == 0)
            .then_some(Self { mask: self.mask | mask, value: self.value | value })
    }

    fn with_field(self, field: Field, value: i64) -> Option<Self> {
        self.with(field.mask(), field.put(value)?)
    }

    /// Tries each way in which `choices` spell `names`, until `finish` accepts one.
    fn with_names<T>(
        self,
        table: &Table,
        mut choices: impl Iterator<Item = Choice> + Clone,
        names: &[u16],
        finish: &mut impl FnMut(Self) -> Option<T>,
    ) -> Option<T> {
        let Some(Choice(field, first)) = choices.next() else { return names.is_empty().then(|| finish(self))? };
        let entries = &table.entries[first as usize..][..1 << field.width()];
        (0..).zip(entries).find_map(|(value, entry)| {
            let rest = names.strip_prefix(entry.names()?)?;
            self.with_field(field, value)?.with_names(table, choices.clone(), rest, finish)
        })
    }
}

/// The encoder of one architecture.
pub struct Encoder<'a> {
    decoder: &'a Decoder,
    /// Each with the classes of its operands, which rule most forms out at once.
    forms: FxHashMap<Opcode, Vec<(u64, &'a Table, &'a Form)>>,
}

impl<'a> Encoder<'a> {
    pub fn new(decoder: &'a Decoder) -> Self {
        let mut forms = FxHashMap::<_, Vec<_>>::default();
        for decoder in std::iter::successors(Some(decoder), |decoder| decoder.base.as_deref()) {
            for (form, opcode) in decoder.forms().filter_map(|form| Some((form, Opcode::of(form)?))) {
                let table = decoder.table();
                let rules = table.lists[form.operands.range()].iter().map(|&rule| &table.operands[usize::from(rule)]);
                forms.entry(opcode).or_default().push((signature(rules.map(operand::class_of_rule)), table, form));
            }
        }
        Self { decoder, forms }
    }

    pub fn decoder(&self) -> &'a Decoder {
        self.decoder
    }

    /// The word for an instruction at its address, laid out like [`UnknownWord::bits`](crate::UnknownWord::bits).
    ///
    /// The word may be printed by an alias: `IMAD R0, RZ, RZ, R1` comes back as `IMAD.MOV`.
    pub fn encode(&self, instruction: &Instruction) -> Result<u128, EncodeError> {
        let forms = self.forms.get(&instruction.opcode).ok_or(EncodeError::Opcode)?;
        let classes = signature(instruction.operands.iter().map(operand::class));
        let mut fitting = forms.iter().filter(|&&(signature, ..)| signature == classes);
        if let Some(word) = fitting.find_map(|&(_, table, form)| self.fit(table, form, instruction).ok()) {
            return Ok(word);
        }
        let mut error = EncodeError::Opcode;
        for miss in forms.iter().filter_map(|&(_, table, form)| self.fit(table, form, instruction).err()) {
            let found = match miss {
                Miss::Modifiers => EncodeError::Modifiers(instruction.opcode),
                Miss::Operand(index, expected) => EncodeError::Operand { index, expected: [expected].into() },
                Miss::Other(expected) => EncodeError::Other(expected),
            };
            match (&mut error, found) {
                (error, found) if found.progress() > error.progress() => *error = found,
                (EncodeError::Operand { index, expected }, EncodeError::Operand { index: other, expected: more })
                    if *index == other =>
                {
                    expected.extend(more);
                }
                _ => {}
            }
        }
        Err(error)
    }

    fn fit(&self, table: &Table, form: &Form, instruction: &Instruction) -> Result<u128, Miss> {
        let choices = table.lists[form.modifiers.range()].iter().map(|&choice| table.choices[usize::from(choice)]);
        let mut miss = Miss::Modifiers;
        let mut finish = |bits| self.finish(table, form, instruction, bits).map_err(|found| miss = found).ok();
        let bits = Bits { mask: form.mask, value: form.value };
        bits.with_names(table, choices, &numbers(&instruction.modifiers), &mut finish).ok_or(miss)
    }

    /// Adds all but the modifiers.
    fn finish(&self, table: &Table, form: &Form, instruction: &Instruction, mut bits: Bits) -> Result<u128, Miss> {
        let rules = &table.lists[form.operands.range()];
        let next = i64::from(instruction.address) + i64::from(self.decoder.instruction_size());
        for (index, rule) in rules.iter().map(|&rule| &table.operands[usize::from(rule)]).enumerate() {
            let encoded =
                instruction.operands.get(index).and_then(|operand| operand::encode(table, rule, operand, next, bits));
            bits = encoded
                .ok_or_else(|| Miss::Operand(index, operand::describe(rule, instruction.operands.get(index))))?;
        }
        if instruction.operands.len() > rules.len() {
            return Err(Miss::Operand(rules.len(), "no more operands"));
        }
        let bits =
            guard(form.guard, instruction.guard, bits).ok_or(Miss::Other("a guard that the instruction can have"))?;
        let bits = scatter(instruction.hidden, form.hidden).and_then(|hidden| bits.with(form.hidden, hidden));
        let bits = bits.ok_or(Miss::Other("`hidden` bits that the instruction has"))?;
        let bits = bits.with(SCHEDULE.mask(), layout::control_bits(table.layout, instruction.control));
        let word = bits.ok_or(Miss::Other("only the scoreboards that the instruction can set"))?.value;
        layout::control(table.layout, word)
            .ok_or(Miss::Other("either `yield` and no `.reuse`, or no `yield` and a stall of 1 to 11"))?;
        let one_hot = form.one_hot == Field::EMPTY || form.one_hot.get(word).count_ones() == 1;
        let decoded = self.decoder.decode_word(instruction.address, word).ok();
        let legal = one_hot && decoded.is_some_and(|decoded| decoded.opcode == instruction.opcode);
        legal.then_some(word).ok_or(Miss::Other("operands that are legal together"))
    }
}

fn signature(classes: impl Iterator<Item = u8>) -> u64 {
    classes.fold(1, |signature, class| signature << 3 | u64::from(class))
}

fn numbers(names: &[Modifier]) -> smallvec::SmallVec<u16, 8> {
    names.iter().map(|name| name.0).collect()
}

fn guard(rule: Option<GuardRule>, guard: Guard, bits: Bits) -> Option<Bits> {
    let Some(GuardRule(at, uniform)) = rule else { return guard.is_always().then_some(bits) };
    let (Predicate::P(number) | Predicate::Uniform(number)) = guard.predicate;
    let fits = guard.is_always() || uniform == matches!(guard.predicate, Predicate::Uniform(_));
    bits.with(15 << at, u128::from(number | u8::from(guard.negated) << 3) << at).filter(|_| fits)
}

/// Spreads the bits of `packed` over those of `mask`, unless they are too many.
fn scatter(mut packed: u32, mut mask: u128) -> Option<u128> {
    let mut word = 0;
    while packed != 0 && mask != 0 {
        word |= mask.isolate_lowest_one() * u128::from(packed & 1);
        (packed, mask) = (packed >> 1, mask & (mask - 1));
    }
    (packed == 0).then_some(word)
}
