//! The comparisons, and their tables in Markdown.

use std::time::Duration;

use anyhow::{Context, Result};
use recubin::binary::Cubin;
use recubin::{Argument, Cpu, Device, Program, Translator, runs_on};
use recubin_costs::Costs;
use recubin_kernels::Case;
use recubin_kernels::instructions::Group;

use crate::bundle::{Bundle, COST_GENERATIONS, File};
use crate::programs::{self, Programs};

/// Timed launches, after the one that is compared.
const RUNS: usize = 5;

type Buffers = Vec<Vec<u8>>;

pub struct Suite<'a> {
    pub device: Box<dyn Device>,
    pub translator: Translator<'a>,
    pub bundle: Bundle,
    pub programs: Programs,
    pub failures: usize,
}

/// A module that is known to be right, since NVIDIA's tools alone made it.
struct Reference {
    program: Program,
    /// The generation that its source was compiled for.
    sm: u32,
}

impl Suite<'_> {
    /// Returns the number of failures.
    pub fn run(mut self) -> Result<usize> {
        let caveat =
            if self.device.arch().is_none() { ", as a rehearsal that says nothing about hardware" } else { "" };
        println!(
            "On {}{caveat}. Ratios are a port's time over that of the source compiled for the device.",
            self.device.name()
        );
        for file in self.bundle.files() {
            // The CPU device has no clusters.
            if file.name != "cluster" || self.device.arch().is_some() {
                self.file(&file)?;
            }
        }
        println!(
            "\n| instructions | from | forms | port differs | CPU device differs |\n| --- | --- | ---: | ---: | ---: |"
        );
        for (group, sm) in self.bundle.groups() {
            self.group(&group, sm)?;
        }
        if self.bundle.wants(programs::NAME) {
            for failure in self.programs.run()? {
                eprintln!("FAILED {failure}");
                self.failures += 1;
            }
        }
        for sm in COST_GENERATIONS.into_iter().filter(|_| self.bundle.wants("costs")) {
            let cubin = Cubin::parse(&self.bundle.read("costs", sm, "cubin")?)?;
            Costs { device: &mut *self.device, translator: &Translator::default, clock: None, only: &[] }
                .print(&cubin)?;
        }
        if self.bundle.wants("bugs") {
            self.failures += crate::bugs::compare(&self.bundle, self.device.arch().is_none())?;
        }
        println!("\n{} failures.", self.failures);
        Ok(self.failures)
    }

    /// The original if the device can run it, and otherwise what the driver makes of `ptx`, which has the same kernels.
    fn reference(&mut self, cubin: &[u8], ptx: &[u8]) -> Result<Reference> {
        let (parsed, device) = (Cubin::parse(cubin)?, &mut *self.device);
        let program = match device.arch() {
            Some(gpu) if runs_on(parsed.arch, gpu) => Program::native(device, cubin)?,
            Some(_) => Program::described(device.load(ptx)?, &parsed),
            None => Program::translate(device, &self.translator, &parsed)?,
        };
        Ok(Reference { program, sm: parsed.arch.sm })
    }

    fn fail(&mut self, what: &str, sm: u32, why: &str) {
        eprintln!("FAILED {what} from sm_{sm}: {why}");
        self.failures += 1;
    }

    fn file(&mut self, file: &File) -> Result<()> {
        let newest = self.device.arch().map_or(u32::MAX, |gpu| gpu.sm);
        let generations: Vec<_> = file.generations.iter().copied().filter(|&sm| sm <= newest).collect();
        let Some(&nearest) = generations.last() else { return Ok(()) };
        let reference = self.reference(
            &self.bundle.read(file.name, nearest, "cubin")?,
            &self.bundle.read(file.name, nearest, "ptx")?,
        )?;
        let mut rows = std::collections::BTreeMap::<String, Vec<String>>::new();
        for (column, &sm) in generations.iter().enumerate() {
            let cubin = Cubin::parse(&self.bundle.read(file.name, sm, "cubin")?)?;
            let port = Program::translate(&mut *self.device, &self.translator, &cubin)
                .with_context(|| format!("{} from sm_{sm}", file.name))?;
            for case in (file.cases)(sm) {
                // Only the machine code keeps lanes together, so a recompile of such a source proves nothing.
                let has_twin = case.generations.contains(&reference.sm) && !case.needs_lockstep;
                let outcome = self.case(&case, file.has_answers, &port, has_twin.then_some(&reference.program));
                rows.entry(case.kernel.clone()).or_insert_with(|| vec!["".into(); generations.len()])[column] =
                    match outcome {
                        Ok(ratio) => ratio.map_or("right".into(), |ratio| format!("{ratio:.2}")),
                        Err(why) => {
                            self.fail(&case.kernel, sm, &why);
                            "FAILED".into()
                        }
                    };
            }
        }
        let heads: String = generations.iter().map(|sm| format!(" sm_{sm} |")).collect();
        println!("\n| {}.cu |{heads}\n| --- |{}", file.name, " ---: |".repeat(generations.len()));
        rows.iter().for_each(|(kernel, cells)| println!("| {kernel} | {} |", cells.join(" | ")));
        Ok(())
    }

    /// The ratio of the times, if there is a twin.
    fn case(
        &mut self,
        case: &Case,
        has_answers: bool,
        port: &Program,
        twin: Option<&Program>,
    ) -> Result<Option<f64>, String> {
        let (found, time) = launch(&mut *self.device, port, case, RUNS)?;
        if has_answers {
            case.check(&found)?;
        }
        let Some(twin) = twin else { return Ok(None) };
        let (expected, native) =
            launch(&mut *self.device, twin, case, RUNS).map_err(|why| format!("its twin: {why}"))?;
        case.clone().expecting(expected).check(&found).map_err(|why| format!("against its twin: {why}"))?;
        Ok(Some(time.div_duration_f64(native)))
    }

    fn group(&mut self, group: &Group, sm: u32) -> Result<()> {
        if self.device.arch().is_some_and(|gpu| gpu.sm < sm) {
            return Ok(());
        }
        let bytes = self.bundle.read(group.name, sm, "group.cubin")?;
        let (cubin, reference, mut cpu) =
            (Cubin::parse(&bytes)?, self.reference(&bytes, group.ptx(sm).as_bytes())?, Cpu::default());
        let port = Program::translate(&mut *self.device, &self.translator, &cubin)?;
        let lifted = Program::translate(&mut cpu, &self.translator, &cubin)?;
        let mut differences = [0, 0];
        for form in group.forms(sm) {
            let case = form.launch();
            let expected = launch(&mut *self.device, &reference.program, &case, 0);
            let found = [launch(&mut *self.device, &port, &case, 0), launch(&mut cpu, &lifted, &case, 0)];
            for ((found, side), count) in found.into_iter().zip(["its port", "the CPU device"]).zip(&mut differences) {
                let compared = expected.clone().and_then(|expected| form.compare(&expected.0[1], &found?.0[1]));
                if let Err(why) = compared {
                    self.fail(&format!("`{}`", form.text), sm, &format!("{side}: {why}"));
                    *count += 1;
                }
            }
        }
        println!(
            "| {} | sm_{sm} | {} | {} | {} |",
            group.name,
            group.forms(sm).count(),
            differences[0],
            differences[1]
        );
        Ok(())
    }
}

/// What a launch leaves in its buffers, and the median time of so many more.
fn launch(device: &mut dyn Device, program: &Program, case: &Case, runs: usize) -> Result<(Buffers, Duration), String> {
    let mut once = || {
        let (shape, mut arguments) = recubin_costs::launch_of(case);
        let time = program.launch(device, &case.kernel, shape, &mut arguments).map_err(|error| error.to_string())?;
        let buffers =
            arguments.into_iter().filter_map(|it| if let Argument::Buffer(bytes) = it { Some(bytes) } else { None });
        Ok::<_, String>((buffers.collect(), time))
    };
    let (buffers, _) = once()?;
    let mut times = (0..runs).map(|_| Ok(once()?.1)).collect::<Result<Vec<_>, String>>()?;
    times.sort();
    Ok((buffers, times.get(runs / 2).copied().unwrap_or_default()))
}
