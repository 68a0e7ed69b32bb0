//! Turns the items of one way through a row into a form, sharing what forms have in common.

use std::collections::HashMap;
use std::hash::Hash;

use crate::item::{Flag, Item, Names};
use crate::{
    AddressRule, AddressWidth, Choice, Entry, Field, Form, Interner, NO_BIT, NameKind, OperandRule, SCHEDULE, Source,
    Span,
};

/// One way through the alternatives of a row, with the conditions met on the way.
#[derive(Clone)]
pub(crate) struct Path<'a> {
    pub mask: u128,
    pub value: u128,
    pub architectures: u32,
    pub items: Vec<&'a Item>,
}

/// Sequences stored end to end, each only once.
pub(crate) struct Pool<T> {
    pub items: Vec<T>,
    starts: HashMap<Vec<T>, u32>,
}

impl<T: Clone + Eq + Hash> Pool<T> {
    fn new() -> Self {
        Self { items: Vec::new(), starts: HashMap::new() }
    }

    fn add(&mut self, sequence: &[T]) -> u32 {
        if let Some(&start) = self.starts.get(sequence) {
            return start;
        }
        let start = self.items.len() as u32;
        self.items.extend_from_slice(sequence);
        self.starts.insert(sequence.to_vec(), start);
        start
    }

    fn add_one(&mut self, item: T) -> Result<u16, String> {
        u16::try_from(self.add(&[item])).map_err(|_| "the table is too large".into())
    }
}

pub(crate) struct Lowering<'a, 'b> {
    pub lists: Pool<u16>,
    pub choices: Pool<Choice>,
    pub operands: Pool<OperandRule>,
    pub entries: Pool<Entry>,
    known_entries: HashMap<Vec<String>, u32>,
    intern: &'a mut Interner<'b>,
}

impl<'a, 'b> Lowering<'a, 'b> {
    pub fn new(intern: &'a mut Interner<'b>) -> Self {
        let (lists, choices, operands, mut entries) = (Pool::new(), Pool::new(), Pool::new(), Pool::new());
        // `Choice::NOTHING` points here.
        entries.add(&[Entry([0; 4], 0)]);
        Self { lists, choices, operands, entries, known_entries: HashMap::new(), intern }
    }

    pub fn form(&mut self, path: &Path) -> Result<Form, String> {
        let mut form = Form {
            mask: path.mask,
            value: path.value,
            architectures: path.architectures,
            opcode: None,
            one_hot: Field::EMPTY,
            hidden: 0,
            guard: None,
            modifiers: Span(0, 0),
            operands: Span(0, 0),
        };
        let (mut modifiers, mut operands) = (Vec::new(), Vec::<OperandRule>::new());
        let mut items = path.items.iter().copied();
        while let Some(item) = items.next() {
            match (item, operands.last_mut()) {
                (Item::OneHot(field), _) => form.one_hot = *field,
                (Item::Hidden(field), _) => form.hidden |= field.mask(),
                (Item::Guard(guard), _) => form.guard = Some(*guard),
                (Item::Words(names), _) if form.opcode.is_none() => {
                    form.opcode = Some((self.intern)(NameKind::Opcode, opcode_name(names)?));
                }
                (Item::Modifiers(names), _) => {
                    let choice = self.choice(names, NameKind::Modifier)?;
                    modifiers.push(self.choices.add_one(choice)?);
                }
                (Item::Words(names), _) => operands.push(self.word(names)?),
                (Item::Operand(source), _) => operands.push(plain(*source)),
                (Item::Open(space), _) => operands.push(plain(bracket(space, &mut items, self.intern)?)),
                (Item::Flag(flag, bit), Some(operand)) => *flag_of(operand, *flag) = *bit,
                (Item::Suffixes(names), Some(operand)) => {
                    let free = operand.suffixes.iter_mut().find(|choice| **choice == Choice::NOTHING);
                    *free.ok_or("an operand has more than two suffixes")? = self.choice(names, NameKind::Modifier)?;
                }
                (Item::Illegal | Item::Background(_), _) => {}
                _ => return Err("a decoration or a bracket is out of place".into()),
            }
        }
        form.opcode.ok_or("the row has no opcode")?;
        let operands = operands.into_iter().map(|rule| self.operands.add_one(rule)).collect::<Result<Vec<_>, _>>()?;
        (form.modifiers, form.operands) = (self.span(&modifiers)?, self.span(&operands)?);

        let printed = path.items.iter().fold(SCHEDULE.mask(), |bits, item| bits | claimed_bits(item));
        form.hidden &= !printed & !path.mask;
        let free = (printed | form.hidden) & !(1 << NO_BIT);
        for item in &path.items {
            match item {
                Item::Background(bits) => form.value |= bits & !free & !path.mask,
                Item::Illegal => form.opcode = None,
                _ => {}
            }
        }
        form.mask |= !free;
        Ok(form)
    }

    fn span(&mut self, list: &[u16]) -> Result<Span, String> {
        Ok(Span(self.lists.add(list), u8::try_from(list.len()).map_err(|_| "the row is too long")?))
    }

    fn word(&mut self, names: &Names) -> Result<OperandRule, String> {
        if names.entries.iter().any(|entry| entry.starts_with("SR")) {
            Ok(plain(Source::Special(self.choice(names, NameKind::SpecialRegister)?)))
        } else {
            Ok(plain(Source::Word(self.choice(names, NameKind::Modifier)?)))
        }
    }

    fn choice(&mut self, names: &Names, kind: NameKind) -> Result<Choice, String> {
        let cached = kind == NameKind::Modifier;
        if let Some(&first) = self.known_entries.get(&names.entries).filter(|_| cached) {
            return Ok(Choice(names.field, first));
        }
        let entries = names.entries.iter().map(|text| self.entry(text, kind)).collect::<Result<Vec<_>, _>>()?;
        let first = self.entries.add(&entries);
        if cached {
            self.known_entries.insert(names.entries.clone(), first);
        }
        Ok(Choice(names.field, first))
    }

    fn entry(&mut self, text: &str, kind: NameKind) -> Result<Entry, String> {
        if text == "?" {
            return Ok(Entry::ILLEGAL);
        }
        let mut entry = Entry([0; 4], 0);
        // The dot of `SR_TID.X` is part of the name.
        for name in text.split(|c| c == '.' && kind == NameKind::Modifier).filter(|&name| name != "-") {
            *entry.0.get_mut(usize::from(entry.1)).ok_or_else(|| format!("`{text}` has more than four names"))? =
                (self.intern)(kind, name);
            entry.1 += 1;
        }
        Ok(entry)
    }
}

fn opcode_name(names: &Names) -> Result<&str, String> {
    match names.entries.as_slice() {
        [name] if !name.contains('.') => Ok(name),
        _ => Err("the opcode must be one name, with a space before its modifiers".into()),
    }
}

fn plain(source: Source) -> OperandRule {
    let suffixes = [Choice::NOTHING; 2];
    OperandRule { source, negate: NO_BIT, absolute: NO_BIT, invert: NO_BIT, reuse: NO_BIT, suffixes }
}

fn flag_of(operand: &mut OperandRule, flag: Flag) -> &mut u8 {
    match flag {
        Flag::Negate => &mut operand.negate,
        Flag::Absolute => &mut operand.absolute,
        Flag::Invert => &mut operand.invert,
        Flag::Reuse => &mut operand.reuse,
    }
}

/// Reads the items up to the closing bracket.
fn bracket<'a>(
    space: &str,
    items: &mut impl Iterator<Item = &'a Item>,
    intern: &mut Interner,
) -> Result<Source, String> {
    let mut selector = None;
    let mut address = AddressRule {
        base: None,
        width: AddressWidth::Unspecified,
        scale: Field::EMPTY,
        uniform: None,
        descriptor: None,
        offset: Field::EMPTY,
    };
    let mut last = None;
    for item in items.take_while(|item| !matches!(item, Item::Close)) {
        match item {
            Item::Reopen => (selector, address.uniform, address.offset) = (last, None, Field::EMPTY),
            Item::Operand(Source::Register(rule)) if rule.uniform => address.uniform = Some(*rule),
            Item::Operand(Source::Register(rule)) => address.base = Some(*rule),
            Item::Operand(Source::Integer(field)) => address.offset = *field,
            Item::Scale(field) => address.scale = *field,
            Item::Suffixes(names) if names.entries == ["64"] => address.width = AddressWidth::U64,
            Item::Suffixes(names) if names.entries == ["U32"] => address.width = AddressWidth::U32,
            Item::Background(_) | Item::Illegal => {}
            _ => return Err(format!("an item cannot be part of `{space}[...]`")),
        }
        if let Item::Operand(source) = item {
            last = Some(*source);
        }
    }
    let (index, offset) = (address.base.or(address.uniform), address.offset);
    match (space, selector, index) {
        ("", None, _) => Ok(Source::Memory(address)),
        (_, None, Some(register)) => Ok(Source::Handle { space: intern(NameKind::Modifier, space), register, offset }),
        ("desc", Some(Source::Register(rule)), _) => {
            Ok(Source::Memory(AddressRule { descriptor: Some(rule), ..address }))
        }
        ("c", Some(Source::Integer(bank)), _) => Ok(Source::Constant { bank, index, offset }),
        ("cx", Some(Source::Register(handle)), _) => Ok(Source::BoundConstant { handle, index, offset }),
        _ => Err(format!("`{space}[...]` is not an operand")),
    }
}

/// The bits that an item prints.
fn claimed_bits(item: &Item) -> u128 {
    match item {
        Item::Scale(field) => field.mask(),
        Item::Modifiers(names) | Item::Suffixes(names) | Item::Words(names) => names.field.mask(),
        Item::Guard(guard) => 15 << guard.0,
        Item::Flag(_, bit) => 1 << bit,
        Item::Operand(Source::Register(rule)) => rule.field().mask(),
        Item::Operand(
            Source::Predicate { field, .. }
            | Source::Barrier(field)
            | Source::Integer(field)
            | Source::Float(field, _)
            | Source::Target(field)
            | Source::Scoreboards(field),
        ) => field.mask(),
        _ => 0,
    }
}
