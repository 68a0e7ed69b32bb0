//! Compares one kernel under the user's launch. Each side runs on the GPU if that can take its machine code as it is.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use recubin::{Argument, Cpu, CpuOptions, Device, Launch};

use super::side::Port;
use super::{Args, Finding, Judgement, Results, Status};
use crate::commands::argument::Description;
use crate::commands::input::{Contents, Input};
use crate::commands::launch::{is_kernels_fault, is_native, load, only_kernel, read_for};
use crate::commands::work::Module;

type Outcome = recubin::Result<Vec<Argument>>;

pub fn compare(args: &Args, shape: Launch) -> Result<Results> {
    let (translator, mut device, contents) =
        (args.passes.translator()?, args.launch.open_device()?, args.original.read()?);
    let original = read_for(device.arch(), &args.original, &contents, &translator)?;
    let (module, name) = only_kernel(&original, &args.original)?;
    let port = Port::read(args, device.arch())?;
    let picked = Input { file: port.input.file.clone(), from: port.input.from, kernels: vec![name.to_owned()] };
    let ported = read_for(device.arch(), &picked, &port.contents, &translator)?;
    let (arguments, descriptions) = args.launch.arguments()?;

    let mut run = |module: &Module, contents: &Contents, times| -> Result<(Vec<Outcome>, String)> {
        let mut cpu = Cpu::new(CpuOptions { output: Arc::new(Mutex::new(std::io::sink())), ..args.launch.cpu() });
        let (basis, device): (_, &mut dyn Device) = match is_native(module, &*device) {
            true => (format!("hardware, {}", device.name()), &mut *device),
            false => ("our own lifting, run on the CPU".into(), &mut cpu),
        };
        let (program, mut outcomes) = (load(device, &translator, module, contents)?, Vec::new());
        for _ in 0..times {
            let mut results = arguments.clone();
            match program.launch(device, name, shape, &mut results) {
                Err(error) if !is_kernels_fault(&error) => return Err(error.into()),
                Err(error) => return Ok((vec![Err(error)], basis)),
                Ok(_) => outcomes.push(Ok(results)),
            }
        }
        Ok((outcomes, basis))
    };
    let (expected, first) = run(module, &contents, 2)?;
    // After a fault a GPU runs nothing more.
    let times = expected[0].is_ok().into();
    let (found, second) = run(only_kernel(&ported, &picked)?.0, &port.contents, times)?;
    let basis = match first == second {
        true => format!("{first}, for both sides{}", port.caveat()),
        false => format!("{first}, for the original, and on {second}, for the port{}", port.caveat()),
    };
    let finding = Finding::new(name, module.number, judge(&expected, &found, &descriptions));
    Ok(Results { format: 1, basis, kernels: vec![finding] })
}

fn judge(expected: &[Outcome], found: &[Outcome], descriptions: &[Description]) -> Judgement {
    use recubin::{Error, runtime::Error::Compile};
    let is_refusal = |error: &Error| matches!(error, Error::Refused { .. } | Error::Device(Compile(_)));
    match (expected, found) {
        ([Ok(first), Ok(second)], [Ok(found)]) => {
            match (difference(first, found, descriptions), difference(first, second, descriptions)) {
                (None, _) => {
                    let sizes = first.iter().filter(|it| matches!(it, Argument::Buffer(_))).map(|it| it.bytes().len());
                    (Status::Equal, format!("{} bytes in buffers", sizes.sum::<usize>()), false)
                }
                (Some(_), Some(_)) => {
                    (Status::Inconclusive, "two runs of the original differ from each other".into(), false)
                }
                (Some(difference), None) => (Status::Different, difference, false),
            }
        }
        (_, [Err(error)]) if is_refusal(error) => {
            (Status::Inconclusive, format!("the port does not run: {error}"), true)
        }
        (_, [Err(error)]) => (Status::Different, format!("only the port fails: {error}"), false),
        _ => {
            let errors = expected.iter().filter_map(|outcome| outcome.as_ref().err());
            (Status::Inconclusive, errors.map(|error| format!("the original fails: {error}")).collect(), true)
        }
    }
}

/// The first element that differs. In arrays of floats all NaNs are alike.
fn difference(original: &[Argument], ported: &[Argument], descriptions: &[Description]) -> Option<String> {
    original.iter().zip(ported).zip(descriptions).find_map(|((original, ported), Description { text, element, .. })| {
        let (size, is_float) = element.unwrap_or((1, false));
        let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let infinity =
            [(2, 0x7c00), (4, 0x7f80_0000), (8, 0x7ff << 52)].into_iter().find(|it| is_float && it.0 == size);
        let is_nan = |bits: u64| infinity.is_some_and(|(_, infinity)| bits & !(1 << (8 * size - 1)) > infinity);
        let pairs = original.bytes().chunks(size).map(bits).zip(ported.bytes().chunks(size).map(bits));
        let (index, (a, b)) = pairs.enumerate().find(|&(_, (a, b))| a != b && !(is_nan(a) && is_nan(b)))?;
        let show = |bits: u64| match (is_float, size) {
            (true, 4) => format!("{bits:#x} ({:?})", f32::from_bits(bits as u32)),
            (true, 8) => format!("{bits:#x} ({:?})", f64::from_bits(bits)),
            _ => format!("{bits:#x}"),
        };
        Some(format!(
            "at byte {:#x} (element {index}) of {text} the original leaves {}, the port {}",
            index * size,
            show(a),
            show(b)
        ))
    })
}
