//! Times the workloads with each metric of the profiler and with the checker, against their plain runs on one device.

use std::time::Duration;

use anyhow::{Result, ensure};
use recubin::binary::Cubin;
use recubin::instrument::check::{Buffer, Checker};
use recubin::instrument::{self, Flavour, Metric, Profiler};
use recubin::{Argument, Device, Launch, Program, Translator};
use recubin_kernels::{self as kernels, Case, workloads};

/// The most launches of a kernel, of which the fastest counts. Fewer are made once they have taken this long.
const RUNS: usize = 15;
const PATIENCE: Duration = Duration::from_secs(1);

/// The shape and the arguments of a case.
pub fn launch_of(case: &Case) -> (Launch, Vec<Argument>) {
    let argument = |argument: &kernels::Argument| match argument {
        kernels::Argument::Value(bytes) => Argument::Value(bytes.clone()),
        kernels::Argument::Buffer(buffer) => Argument::Buffer(buffer.initial.clone()),
    };
    (Launch { grid: case.grid, block: case.block, shared: case.shared }, case.arguments.iter().map(argument).collect())
}

/// A checker that knows the buffers of a case at their `addresses`. All have been written but the one at `output`.
pub fn checker(case: &Case, addresses: &[u64], output: Option<usize>) -> Checker {
    let mut checker = Checker::default();
    for (index, (&address, buffer)) in addresses.iter().zip(case.buffers()).enumerate() {
        let size = buffer.initial.len() as u64;
        checker.allocated(Buffer::new(address, size, format!("buffer{index}")));
        checker.written(address, if output == Some(index) { 0 } else { size });
    }
    checker
}

/// What a launch is made with.
#[derive(Clone, Copy)]
enum Way {
    Plain,
    Profiled(&'static [Metric]),
    Checked,
}

const WAYS: [(&str, Way); 9] = [
    ("plain, ms", Way::Plain),
    ("counts", Way::Profiled(&[])),
    ("branches", Way::Profiled(&[Metric::Branches])),
    ("idle", Way::Profiled(&[Metric::Idle])),
    ("memory", Way::Profiled(&[Metric::Memory])),
    ("work", Way::Profiled(&[Metric::Work])),
    ("trace", Way::Profiled(&[Metric::Trace])),
    ("timing", Way::Profiled(&[Metric::Timing])),
    ("check", Way::Checked),
];

/// One device, and how to time it.
pub struct Costs<'a> {
    pub device: &'a mut dyn Device,
    pub translator: &'a dyn Fn() -> Translator<'static>,
    /// A clock for the whole of a launch, the host's part included. Without one, the time is the device's own.
    pub clock: Option<fn() -> Duration>,
    /// The columns to measure besides the first, or none for all.
    pub only: &'a [String],
}

impl Costs<'_> {
    /// Prints a table in Markdown for the workloads in `cubin`.
    pub fn print(&mut self, cubin: &Cubin) -> Result<()> {
        let is_wanted = |name: &str| self.only.is_empty() || self.only.iter().any(|it| it == name);
        let ways: Vec<_> = WAYS.iter().filter(|(name, way)| matches!(way, Way::Plain) || is_wanted(name)).collect();
        let headings: String = ways.iter().map(|(name, _)| format!(" {name} |")).collect();
        println!("\n| from {} |{headings}\n| --- |{}", cubin.arch, " ---: |".repeat(ways.len()));
        for case in workloads::cases() {
            let mut cubin = cubin.clone();
            cubin.kernels.retain(|kernel| kernel.name == case.kernel);
            let (plain, expected) = self.time(&cubin, &case, Way::Plain)?;
            print!("| `{}` | {:.2} |", case.kernel, plain.as_secs_f64() * 1e3);
            for &&(name, way) in &ways[1..] {
                let (time, results) = self.time(&cubin, &case, way)?;
                ensure!(results == expected, "{} has other results with {name}", case.kernel);
                print!(" {:.2} |", time.div_duration_f64(plain));
            }
            println!();
        }
        Ok(())
    }

    /// The least time, and what the first launch left.
    fn time(&mut self, cubin: &Cubin, case: &Case, way: Way) -> Result<(Duration, Vec<Argument>)> {
        let (flavour, clock, device) = (Flavour::of(self.device), self.clock, &mut *self.device);
        let probes = match way {
            Way::Plain => None,
            Way::Profiled(metrics) => Some(Metric::probes(metrics, &[], flavour)?.into()),
            Way::Checked => Some(Checker::probes(&[], flavour)?.into()),
        };
        let translator = Translator { probes, ..(self.translator)() };
        let (module, program) = match way {
            Way::Plain => (None, Program::translate(device, &translator, cubin)?),
            _ => instrument::load(device, &translator, cubin).map(|(module, program)| (Some(module), program))?,
        };
        let (shape, mut arguments) = launch_of(case);
        let launch = |device: &mut dyn Device, parameters: &[u8], addresses: &[u64]| {
            let (kernel, start) = (&case.kernel, clock.map(|now| now()));
            let time = match (&module, way) {
                (None, _) => device.launch(program.module, kernel, shape, parameters)?,
                (Some(module), Way::Checked) => {
                    checker(case, addresses, None).launch(device, module, kernel, shape, parameters)?.time
                }
                (Some(module), _) => Profiler::default().launch(device, module, kernel, shape, parameters)?,
            };
            Ok(clock.zip(start).map_or(time, |(now, start)| now() - start))
        };
        // The first launch compiles.
        program.with_parameters(device, &case.kernel, &mut arguments, launch)?;
        let least = program.with_parameters(
            device,
            &case.kernel,
            &mut arguments.clone(),
            |device, parameters, addresses| {
                let mut times = Vec::new();
                while times.len() < RUNS && times.iter().sum::<Duration>() < PATIENCE {
                    times.push(launch(device, parameters, addresses)?);
                }
                Ok(times.into_iter().min().unwrap_or_default())
            },
        )?;
        Ok((least, arguments))
    }
}
