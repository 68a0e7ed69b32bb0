//! One learned form, and its text in the language of the tables.

use recubin_sass::table::{Layout, SCHEDULE};
use recubin_sass::{AddressWidth, Opcode};

use crate::names::Group;
use crate::parts::{GUARD, Role, Shape};
use crate::survey::{Number, Survey, bits_of, field_text};

#[derive(Clone)]
pub(crate) struct Draft {
    pub opcode: Opcode,
    /// The word that it was derived from.
    pub word: u128,
    /// The bits that a word must share with `word`.
    pub fixed: u128,
    /// Those of the fixed bits that are part of a field.
    pub pinned: u128,
    /// Those of the fixed bits that nvdisasm ignores.
    pub silent: u128,
    /// The bits of each number, with the values that an alias or an elision may hang on.
    pub specials: Vec<(u128, Vec<u128>)>,
    /// The bits of each field of names, with its legal values.
    pub choices: Vec<(u128, Vec<u128>)>,
    /// Whether it marks its words as illegal.
    pub refuses: bool,
    /// Its modifiers and operands.
    items: String,
}

impl Draft {
    pub fn new(survey: &Survey, groups: &[Group], pinned: u128, loose: u128) -> Option<Self> {
        let mut writer = Writer { survey, items: Vec::new(), claimed: 0, specials: Vec::new() };
        writer.bit(if survey.uniform_guard { "uguard" } else { "guard" }, &survey.numbers[&GUARD], 4)?;
        let (modifiers, mut written) = (&survey.parts.names[0], 0);
        for group in groups.iter().filter(|group| group.slot == 0) {
            writer.items.extend(modifiers[written..group.range.start].iter().map(|name| format!(".{name}")));
            writer.items.push(format!(".{}", group.text()));
            written = group.range.end;
        }
        writer.items.extend(modifiers[written..].iter().map(|name| format!(".{name}")));
        for (index, &shape) in survey.parts.shapes.iter().enumerate() {
            writer.operand(index, shape, groups.iter().find(|group| group.slot == index + 1))?;
        }
        let hidden = survey.silent & loose;
        writer.items.extend(
            bits_of(hidden)
                .chunk_by(|a, b| a + 1 == *b && !b.is_multiple_of(64))
                .map(|run| format!("hidden@{}", field_text(run))),
        );
        let free = groups.iter().fold(writer.claimed | hidden | SCHEDULE.mask(), |bits, group| bits | group.mask);
        let pinned = pinned | survey.unused_scoreboards;
        Some(Self {
            opcode: survey.parts.opcode,
            word: survey.word,
            fixed: !free | pinned,
            pinned,
            silent: survey.silent & !hidden,
            specials: writer.specials,
            choices: groups.iter().map(|group| (group.mask, group.legal_values())).collect(),
            refuses: false,
            items: writer.items.join(" ").replace("[ ", "[").replace(" ]", "]"),
        })
    }

    /// The same form, but refusing the words that share the `pinned` bits with `word`.
    pub fn refusing(&self, word: u128, pinned: u128) -> Self {
        Self { word, fixed: self.fixed | pinned, pinned: self.pinned | pinned, refuses: true, ..self.clone() }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        (self.word ^ other.word) & self.fixed & other.fixed == 0
    }

    /// Bits that the text does not mention are zero, so only the key and the pinned bits need their zeros written.
    pub fn text(&self, layout: Layout) -> String {
        let mut words = vec![self.opcode.to_string()];
        let key = layout.key().mask() & self.fixed;
        for mask in [key, self.pinned & !key, self.word & self.fixed & !self.pinned & !key] {
            for run in
                bits_of(mask).chunk_by(|a, b| a + 1 == *b && !b.is_multiple_of(64)).flat_map(|run| run.chunks(32))
            {
                let value = self.word >> run[0] & ((1 << run.len()) - 1);
                words.push(format!(
                    "{}={}",
                    field_text(run),
                    if value < 256 { value.to_string() } else { format!("{value:#x}") }
                ));
            }
        }
        words.extend(self.refuses.then(|| "?".to_owned()));
        words.push(self.items.clone());
        words.join(" ")
    }
}

struct Writer<'a> {
    survey: &'a Survey,
    items: Vec<String>,
    claimed: u128,
    specials: Vec<(u128, Vec<u128>)>,
}

impl Writer<'_> {
    fn operand(&mut self, index: usize, shape: Shape, group: Option<&Group>) -> Option<()> {
        let survey = self.survey;
        let number = |role| &survey.numbers[&(index, role)];
        let (register, integer) = (|| number(Role::Register), || number(Role::Integer));
        match shape {
            Shape::Register { uniform } => self.register(register(), uniform)?,
            Shape::Predicate { uniform } => {
                self.narrow(if uniform { "UP" } else { "P" }, number(Role::Predicate), 3)?
            }
            Shape::Barrier => self.narrow("B", number(Role::Selector), 4)?,
            Shape::Scoreboards => self.narrow("scoreboards", number(Role::Selector), 6)?,
            Shape::Integer => self.integer(integer())?,
            Shape::Float => {
                let float = number(Role::Float);
                self.field(&format!("{:?}", float.format?).to_lowercase(), float)?;
            }
            Shape::Name => {}
            Shape::Constant { bound, uniform } => {
                self.items.push(if bound { "cx[" } else { "c[" }.into());
                if bound {
                    self.register(number(Role::Descriptor), true)
                } else {
                    self.integer(number(Role::Selector))
                }?;
                self.items.push("][".into());
                self.base(register(), uniform)?;
            }
            Shape::Handle { space, uniform } => {
                self.items.push(format!("{space}[").to_lowercase());
                self.register(register(), uniform)?;
            }
            Shape::Memory { width, uniform, described } => {
                if described {
                    self.items.push("desc[".into());
                    self.register(number(Role::Descriptor), true)?;
                }
                self.items.push(if described { "][" } else { "[" }.into());
                self.base(register(), false)?;
                match width {
                    AddressWidth::Unspecified => {}
                    AddressWidth::U64 => self.items.push(":64".into()),
                    AddressWidth::U32 => self.items.push(":U32".into()),
                }
                self.optional(number(Role::Scale), |writer, scale| writer.narrow("scale", scale, 2))?;
                if uniform {
                    self.register(number(Role::Uniform), true)?;
                }
            }
        }
        if matches!(shape, Shape::Constant { .. } | Shape::Handle { .. } | Shape::Memory { .. }) {
            self.optional(integer(), Self::integer)?;
            self.items.push("]".into());
        }
        let (names, sigil) = (&survey.parts.names[index + 1], if shape == Shape::Name { "" } else { ":" });
        let names = group.map(Group::text).or_else(|| (!names.is_empty()).then(|| format!("{{{}}}", names.join("."))));
        self.items.extend(names.map(|names| format!("{sigil}{names}")));
        for (role, name) in
            [(Role::Negate, "neg"), (Role::Absolute, "abs"), (Role::Invert, "not"), (Role::Reuse, "reuse")]
        {
            self.bit(name, number(role), 1)?;
        }
        Some(())
    }

    /// Leaves out a number that no bit changes, which the text can only stand for if it is zero.
    fn optional(&mut self, number: &Number, write: impl FnOnce(&mut Self, &Number) -> Option<()>) -> Option<()> {
        if number.bits.is_empty() { (number.value == 0).then_some(()) } else { write(self, number) }
    }

    fn base(&mut self, number: &Number, uniform: bool) -> Option<()> {
        if number.bits.is_empty() && number.value == 255 && !uniform {
            Some(())
        } else {
            self.register(number, uniform)
        }
    }

    /// A guard or a flag, which is written as its first bit.
    fn bit(&mut self, name: &str, number: &Number, width: u32) -> Option<()> {
        let Some(&(at, _)) = number.bits.first() else { return (width > 1 || number.value == 0).then_some(()) };
        let plain = number.mask() == ((1 << width) - 1) << at && !number.field(self.survey.word)?.contains(['!', '+']);
        self.items.push(format!("{name}@{at}"));
        self.claimed |= number.mask();
        (plain && at + width < 128).then_some(())
    }

    fn register(&mut self, number: &Number, uniform: bool) -> Option<()> {
        let field =
            number.field(self.survey.word).filter(|field| field.contains(':') && !field.contains(['!', '+', '<']))?;
        self.push(if uniform { "UR" } else { "R" }, field.trim_end_matches(":8"), number, vec![number.mask()]);
        Some(())
    }

    fn narrow(&mut self, name: &str, number: &Number, width: usize) -> Option<()> {
        let field =
            number.field(self.survey.word).filter(|field| number.bits.len() <= width && !field.contains('<'))?;
        let field = if number.bits.len() == 1 { format!("{field}:1") } else { field };
        self.push(name, &field, number, vec![number.mask(), 0]);
        Some(())
    }

    fn integer(&mut self, number: &Number) -> Option<()> {
        self.field(
            if number.relative {
                "target"
            } else if number.is_signed() {
                "s"
            } else {
                "u"
            },
            number,
        )
    }

    fn field(&mut self, name: &str, number: &Number) -> Option<()> {
        let field =
            number.field(self.survey.word).filter(|field| field.parse::<recubin_sass::table::Field>().is_ok())?;
        let powers =
            number.bits.iter().map(|&(bit, _)| 1 << bit).filter(|_| number.format.is_none() && !number.relative);
        self.push(name, &field, number, [number.mask(), 0].into_iter().chain(powers).collect());
        Some(())
    }

    fn push(&mut self, name: &str, field: &str, number: &Number, specials: Vec<u128>) {
        self.items.push(format!("{name}@{field}"));
        self.claimed |= number.mask();
        self.specials.push((number.mask(), specials));
    }
}
