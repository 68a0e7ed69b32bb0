//! The decoder and the assembler on our own kernels, with CUDA 13's tools as judges from sm_75 on.

use std::collections::HashMap;
use std::io::Write;
use std::process::Command;

use recubin_binary::Cubin;
use recubin_kernels::{Toolkit, instructions::groups, suites};
use recubin_sass::listing::{Plain, Source, assemble, editable};
use recubin_sass::{Decoder, Encoder, Instruction};
use recubin_sass_learn::Mutator;
use recubin_toolchain::locate;

const GENERATIONS: [u32; 9] = [35, 50, 61, 70, 75, 86, 90, 100, 120];

/// Calls to the driver's functions need relocations, and one of those names a place in the caller.
const PRINTS: &str = r#"extern "C" __global__ void prints(int* x) { if (*x) printf("%d", *x); x[1] = 2; }"#;

fn compile(source: &str, sm: u32) -> Vec<u8> {
    let toolkit = if sm < 50 { Toolkit::OLD } else { Toolkit::NEW };
    std::fs::read(toolkit.cubin(&toolkit.ptx(source, sm).unwrap(), sm).unwrap()).unwrap()
}

fn suite(name: &str, sm: u32) -> Vec<u8> {
    compile(suites().iter().find(|suite| suite.name == name).unwrap().source, sm)
}

fn cubins(sm: u32) -> Vec<Vec<u8>> {
    let mut cubins = Vec::from(["control", "memory", "warp"].map(|name| suite(name, sm)));
    cubins.push(compile(PRINTS, sm));
    if [61, 90].contains(&sm) {
        cubins.extend(
            groups().iter().map(|group| std::fs::read(Toolkit::NEW.cubin(&group.ptx(sm), sm).unwrap()).unwrap()),
        );
    }
    cubins
}

fn run(tool: &str, option: &str, cubin: &[u8]) -> String {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(cubin).unwrap();
    let mut command = Command::new(locate(tool).unwrap());
    command.arg(option).arg(file.path()).env("PATH", locate("nvdisasm-13").unwrap().parent().unwrap());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_same_lines(ours: impl Iterator<Item = String>, theirs: impl Iterator<Item = String>) {
    let (ours, theirs): (Vec<_>, Vec<_>) = (ours.collect(), theirs.collect());
    assert_eq!(ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs), None);
    assert!(ours.len() == theirs.len() && ours.len() > 10);
}

#[test]
fn listings_equal_those_of_cuobjdump() {
    for sm in GENERATIONS.into_iter().filter(|&sm| sm >= 75) {
        for cubin in cubins(sm) {
            let mut ours = Vec::new();
            Plain::new(&Decoder::new(sm).unwrap(), Cubin::parse(&cubin).unwrap()).write(&mut ours).unwrap();
            let (ours, theirs) = (String::from_utf8(ours).unwrap(), run("cuobjdump-13", "-sass", &cubin));
            let code = |line: &str| (line.contains("/*") || line.contains("Function")).then(|| line.replace(' ', ""));
            assert_same_lines(ours.lines().filter_map(code), theirs.lines().filter_map(code));
        }
    }
}

#[test]
fn listings_assemble_into_the_same_cubin() {
    for sm in GENERATIONS {
        let decoder = Decoder::new(sm).unwrap();
        let encoder = Encoder::new(&decoder);
        for cubin in cubins(sm) {
            let (listing, unknown) = editable(&encoder, &Cubin::parse(&cubin).unwrap());
            assert_eq!(unknown, 0, "sm_{sm}: {:?}", listing.lines().find(|line| line.contains(".word")));
            let messy = listing.to_lowercase().replace(' ', "\t").replace('\n', " \r\n\r\n");
            for text in [listing, messy] {
                assert!(assemble(&encoder, &Source::parse(&text).unwrap(), &cubin).unwrap() == cubin, "sm_{sm}");
            }
        }
    }
}

/// The lines of a listing but for `NOP`, with each label replaced by the number of the line that it stands before.
fn without_addresses(listing: &str) -> Vec<String> {
    let (mut lines, mut labels) = (Vec::new(), HashMap::new());
    for text in listing.lines().map(|line| line.split_once("*/").map_or(line, |(_, text)| text).trim()) {
        if let Some(label) = text.strip_suffix(':').and_then(|text| text.strip_prefix(".L_x_")) {
            labels.insert(label, lines.len().to_string());
        } else if !text.starts_with("NOP") {
            lines.push(text);
        }
    }
    let resolved = |line: &str| {
        // Return addresses and the displacements of indirect branches are printed as plain numbers.
        let is_address = |word: &str| word.contains("0x") && (line.contains("MOV") || line.contains("BRX"));
        let line: String = line.split_whitespace().filter(|word| !is_address(word)).collect();
        let words = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.map(|word| word.strip_prefix("L_x_").map_or(word, |label| &labels[label])).collect::<Vec<_>>().join(" ")
    };
    lines.into_iter().map(resolved).collect()
}

/// nvdisasm finds labels through branches, symbols, relocations and attributes, so it shows whether those followed.
#[test]
fn nvdisasm_finds_the_same_labels_in_code_that_moved() {
    for sm in [86, 120] {
        let decoder = Decoder::new(sm).unwrap();
        let encoder = Encoder::new(&decoder);
        for cubin in [suite("control", sm), suite("warp", sm), compile(PRINTS, sm)] {
            let (listing, _) = editable(&encoder, &Cubin::parse(&cubin).unwrap());
            let spread = listing.replace("\n    /*", "\n    NOP\n    /*");
            let moved = assemble(&encoder, &Source::parse(&spread).unwrap(), &cubin).unwrap();
            assert!(moved.len() > cubin.len());
            let [moved, original] =
                [&moved, &cubin].map(|cubin| without_addresses(&run("nvdisasm-13", "--print-code", cubin)));
            assert_same_lines(moved.into_iter(), original.into_iter());
        }
    }
}

#[test]
fn every_form_survives_printing_and_assembling() {
    for sm in GENERATIONS {
        let decoder = Decoder::new(sm).unwrap();
        let (encoder, mut mutator) = (Encoder::new(&decoder), Mutator::new(&decoder, |_| true, sm.into()));
        for decoded in (0..10_000).filter_map(|_| decoder.decode_word(1 << 24, mutator.word()).ok()) {
            let (text, Instruction { address, control, hidden, .. }) = (decoded.to_string(), decoded);
            let parsed = text.parse().unwrap_or_else(|error| panic!("sm_{sm}: {text}: {error}"));
            let word = encoder.encode(&Instruction { address, control, hidden, ..parsed });
            let word = word.unwrap_or_else(|error| panic!("sm_{sm}: {text}: {error}"));
            assert_eq!(decoder.decode_word(address, word).unwrap().to_string(), text, "sm_{sm}");
        }
    }
}
