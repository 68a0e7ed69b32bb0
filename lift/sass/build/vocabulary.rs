//! Turns the vocabulary into the constants and name lists of `Opcode`, `Modifier` and `SpecialRegister`.

use recubin_sass_table::NameKind;

/// Each section of the vocabulary, with the type that it fills.
const SECTIONS: [(&str, NameKind); 3] = [
    ("[opcodes]", NameKind::Opcode),
    ("[modifiers]", NameKind::Modifier),
    ("[special-registers]", NameKind::SpecialRegister),
];

/// The names of each kind, in the order of their numbers.
#[derive(Default)]
pub struct Vocabulary([Vec<String>; 3]);

impl Vocabulary {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut vocabulary = Self::default();
        let mut section = None;
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match (SECTIONS.iter().position(|(heading, _)| *heading == line), section) {
                (Some(next), _) => section = Some(next),
                (None, Some(section)) => {
                    for name in line.split_whitespace() {
                        vocabulary.intern(SECTIONS[section].1, name);
                    }
                }
                (None, None) if line == "version 1" => {}
                (None, None) => return Err(format!("vocabulary: `{line}` comes before the first section")),
            }
        }
        Ok(vocabulary)
    }

    pub fn intern(&mut self, kind: NameKind, name: &str) -> u16 {
        let names = &mut self.0[kind as usize];
        let index = names.iter().position(|known| known == name).unwrap_or(names.len());
        if index == names.len() {
            names.push(name.into());
        }
        index as u16
    }

    pub fn to_rust(&self) -> String {
        let mut rust = String::new();
        for (names, (_, kind)) in self.0.iter().zip(SECTIONS) {
            rust += &format!("impl {kind:?} {{\n    const NAMES: &[&str] = &{names:?};\n");
            for (index, name) in names.iter().enumerate() {
                rust += &format!("    /// `{name}`\n    pub const {}: Self = Self({index});\n", constant_name(name));
            }
            rust += "}\n";
        }
        rust
    }
}

fn constant_name(name: &str) -> String {
    let name = if name == "SRZ" { "Z" } else { name.strip_prefix("SR_").unwrap_or(name) };
    let prefix = if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    format!("{prefix}{}", name.to_ascii_uppercase().replace('.', "_"))
}
