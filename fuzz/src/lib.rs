//! What the fuzzer does with an input, for each of four targets. A finding is a panic, a hang or a large allocation.

use std::sync::LazyLock;

use recubin_binary::{Arch, Code, Container, Cubin, Kernel, Parameter, Placement, Unpacked, dependencies, fatbin};
use recubin_raise::{Lifter, Options, Reason};
use recubin_sass::listing::{Plain, Source, assemble, editable, graph};
use recubin_sass::{Decoder, Encoder, Instruction};

const EXAMPLE: &[u8] = include_bytes!("../../examples/dot.sm_52.cubin");
/// Larger images are within the limits, but would only slow the fuzzer down.
const LARGEST_IMAGE: u64 = 1 << 22;

static DECODERS: LazyLock<Vec<(u32, Decoder)>> =
    LazyLock::new(|| Decoder::architectures().filter_map(|sm| Some((sm, Decoder::new(sm).ok()?))).collect());
static ENCODERS: LazyLock<Vec<Encoder<'_>>> =
    LazyLock::new(|| DECODERS.iter().map(|(_, decoder)| Encoder::new(decoder)).collect());

fn encoder(sm: u32) -> Option<&'static Encoder<'static>> {
    Some(&ENCODERS[DECODERS.iter().position(|known| known.0 == sm)?])
}

/// An input is a cubin, or else the number of a generation in one byte and then the code of a kernel. In the second
/// form every mutation falls on an instruction.
fn cubin(input: &[u8]) -> Option<Cubin> {
    if input.starts_with(b"\x7fELF") {
        return Cubin::parse(input).ok();
    }
    let (&sm, bytes) = input.split_first()?;
    let code = Code { bytes: bytes.to_vec(), registers: 255, barriers: 16, ..Code::default() };
    let parameters = (0..8).map(|index| Parameter { offset: 8 * index, size: 8 }).collect();
    let (name, parameter_size, shared_size, shared_align) = ("k".into(), 64, 4096, 16);
    let kernel = Kernel { name, code, parameters, parameter_size, shared_size, shared_align, ..Kernel::default() };
    Some(Cubin { arch: Arch::new(sm.into()), kernels: vec![kernel], ..Cubin::parse(EXAMPLE).ok()? })
}

/// Reads a file of any kind down to its cubins, and writes it back with a longer fatbin for each module.
pub fn containers(input: &[u8]) {
    dependencies(input).ok();
    let unpacked = Unpacked::default();
    let Ok(container) = Container::open(input, &unpacked) else { return };
    let mut fatbins = Vec::new();
    for module in &container.modules {
        let mut builder = fatbin::Builder::default();
        for image in module.images.iter().filter(|image| image.size <= LARGEST_IMAGE) {
            image.cubin().ok();
            builder.copy(image);
        }
        fatbins.push(builder.ptx(Arch::new(90), ".version 7.8").finish());
    }
    let Ok(placements) = container.placements() else { return };
    let is_writable = |placement| matches!(placement, Placement::Replaceable | Placement::Unreferenced);
    let changes = placements.into_iter().zip(&fatbins).map(|(place, new)| is_writable(place).then_some(&new[..]));
    container.rewrite(&Vec::from_iter(changes)).ok();
}

/// Prints code in every form. What is decoded must encode to the same instruction.
pub fn decoder(input: &[u8]) {
    let Some((encoder, cubin)) = cubin(input).and_then(|cubin| Some((encoder(cubin.arch.sm)?, cubin))) else { return };
    let decoder = encoder.decoder();
    for (name, code) in cubin.code() {
        for instruction in decoder.decode(&code.bytes).flatten() {
            let word = encoder.encode(&instruction).unwrap_or_else(|error| panic!("{instruction}: {error}"));
            let again = decoder.decode_word(instruction.address, word).map(|again| again.to_string());
            assert_eq!(again, Ok(instruction.to_string()));
        }
        graph(decoder, name, code);
    }
    editable(encoder, &cubin);
    Plain::new(decoder, cubin).write(&mut std::io::sink()).ok();
}

/// Lifts each kernel. With debug assertions the lifter verifies its IR, which must pass.
pub fn lifter(input: &[u8]) {
    let Some(cubin) = cubin(input) else { return };
    let Ok(lifter) = Lifter::new(&cubin, Options::default()) else { return };
    for refusal in cubin.kernels.iter().filter_map(|kernel| lifter.kernel(kernel).err()) {
        assert!(!matches!(refusal.reason, Reason::Bug(_)), "{refusal}");
    }
}

/// An input is a listing, a zero byte, and the cubin that it goes into; or one instruction, for every generation.
pub fn assembler(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    if let Ok(instruction) = text.parse::<Instruction>() {
        ENCODERS.iter().for_each(|encoder| _ = encoder.encode(&instruction));
    }
    let Ok(source) = Source::parse(&text) else { return };
    if let Some(Ok(cubin)) = encoder(source.target.sm).map(|it| assemble(it, &source, parts.next().unwrap_or(EXAMPLE)))
    {
        Cubin::parse(&cubin).ok();
    }
}
