//! Asks nvdisasm what words mean, many at a time.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Output};

use recubin_sass::layout;
use recubin_sass::table::Layout;

/// Words in one run, which bounds nvdisasm's memory.
const BATCH: usize = 120_000;
/// The address of the first word, high enough for backward branches to have a target.
const BASE: u32 = 0x100_0000;

/// nvdisasm could not be run, or failed for another reason than an illegal word.
#[derive(Debug, thiserror::Error)]
pub enum NvdisasmError {
    #[error("cannot run {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("nvdisasm failed on sm_{sm}: {message}")]
    Failed { sm: u32, message: String },
}

/// What nvdisasm printed for a word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// Where the word was put, which branch targets depend on.
    pub address: u32,
    /// From the guard to the last operand.
    pub text: String,
}

impl Reading {
    /// Whether every field has a value with a name.
    pub fn is_valid(&self) -> bool {
        !self.text.contains("INVALID") && !self.text.contains('?')
    }
}

/// An nvdisasm, set to one architecture.
pub struct Nvdisasm {
    pub path: PathBuf,
    pub sm: u32,
    pub layout: Layout,
}

impl Nvdisasm {
    /// What each word reads as, or `None` where it is illegal.
    pub fn read(&self, words: &[u128]) -> Result<Vec<Option<Reading>>, NvdisasmError> {
        let mut readings = vec![None; words.len()];
        // Kepler's control words are among the encodings, and in the place of an instruction they stop nvdisasm.
        let is_control = |word: u128| self.layout == Layout::Kepler && word & 3 == 0 && word as u64 >> 59 == 1;
        for (words, readings) in words.chunks(BATCH).zip(readings.chunks_mut(BATCH)) {
            self.read_batch(words, (0..words.len()).filter(|&index| !is_control(words[index])).collect(), readings)?;
        }
        Ok(readings)
    }

    /// Reads the words of many questions in one run.
    pub(crate) fn answer(&self, questions: &[Vec<u128>]) -> Result<Vec<Vec<Option<Reading>>>, NvdisasmError> {
        let mut readings = self.read(&questions.concat())?.into_iter();
        Ok(questions.iter().map(|words| readings.by_ref().take(words.len()).collect()).collect())
    }

    /// One illegal word makes nvdisasm print only the addresses of illegal words, so those go and it runs again.
    fn read_batch(
        &self,
        words: &[u128],
        mut pending: Vec<usize>,
        readings: &mut [Option<Reading>],
    ) -> Result<(), NvdisasmError> {
        while !pending.is_empty() {
            let words_left: Vec<_> = pending.iter().map(|&index| words[index]).collect();
            let addresses = layout::addresses(self.layout, &words_left);
            let (address, output) = (|position: usize| BASE + addresses[position], self.run(words_left));
            let output = output.map_err(|source| NvdisasmError::Io { path: self.path.clone(), source })?;
            if output.status.success() {
                let listing = String::from_utf8_lossy(&output.stdout);
                let mut lines = listing.lines().filter_map(reading).peekable();
                for (position, &index) in pending.iter().enumerate() {
                    while lines.next_if(|line| line.address < address(position)).is_some() {}
                    readings[index] = lines.next_if(|line| line.address == address(position));
                }
                break;
            }
            let errors = String::from_utf8_lossy(&output.stderr);
            let places = errors.lines().filter_map(|line| line.rsplit_once("at address 0x"));
            let illegal: HashSet<u32> =
                places.filter_map(|(_, hex)| u32::from_str_radix(hex.trim(), 16).ok()).collect();
            let (before, mut positions) = (pending.len(), 0..);
            pending.retain(|_| positions.next().is_some_and(|position| !illegal.contains(&address(position))));
            if pending.len() == before
                && ["Illegal instruction", "Unaligned instruction"].iter().any(|text| errors.contains(text))
            {
                // A few words are rejected without their address, and only bisection finds them.
                for half in pending.chunks(before.div_ceil(2)).filter(|_| before > 1) {
                    self.read_batch(words, half.to_vec(), readings)?;
                }
                break;
            } else if pending.len() == before {
                let message = errors.lines().next().map_or_else(|| output.status.to_string(), String::from);
                return Err(NvdisasmError::Failed { sm: self.sm, message });
            }
        }
        Ok(())
    }

    fn run(&self, mut words: Vec<u128>) -> io::Result<Output> {
        words.resize(words.len().next_multiple_of(layout::group_length(self.layout)), layout::padding(self.layout));
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&layout::pack(self.layout, &words))?;
        // The suffix unlocks the instructions that only this very architecture has.
        let architecture = format!("SM{}{}", self.sm, if self.sm >= 90 { "a" } else { "" });
        let options = [
            "--no-dataflow",
            "--no-vliw",
            "--print-raw",
            "--base-address",
            &BASE.to_string(),
            "--binary",
            &architecture,
        ];
        Command::new(&self.path).args(options).arg(file.path()).output()
    }
}

/// Reads `/*0010*/ MOV R0, R1 ;`.
fn reading(line: &str) -> Option<Reading> {
    let (address, text) = line.trim_start().strip_prefix("/*")?.split_once("*/")?;
    let text = text.trim().strip_suffix(';')?.trim_end().into();
    Some(Reading { address: u32::from_str_radix(address, 16).ok()?, text })
}
