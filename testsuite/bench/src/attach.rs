//! What attaching costs a program, and how well `libprof` predicts.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use crate::Bench;
use crate::measure::{Timing, by_turns, once};

const REFERENCE: &str = "/usr/lib/x86_64-linux-gnu/blas";
const OPENBLAS: &str = "/usr/lib/x86_64-linux-gnu/openblas-serial";
/// Each with its size, and the sizes on which the model is calibrated.
const SOLVERS: [(&str, u32, &str); 3] =
    [("network", 320, "240 400"), ("gradients", 300, "250 350"), ("cholesky", 900, "750 1050")];

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

impl Bench {
    fn compile(&self, name: &str, source: &str, libraries: &str) -> Result<()> {
        fs::write(self.directory.path().join("source.c"), source)?;
        let built = self.command("cc".as_ref(), &format!("-O2 source.c -o {name} {libraries}")).status();
        ensure!(built.context("cannot run cc")?.success(), "{name} does not compile");
        Ok(())
    }

    /// A command line in which `recubin` stands for the program that is timed.
    fn line(&self, line: &str) -> Command {
        let mut words = line.split(' ').map(|word| if word == "recubin" { &self.recubin } else { Path::new(word) });
        let mut command = Command::new(words.next().unwrap_or(&self.recubin));
        command.args(words).current_dir(&self.directory);
        command
    }

    fn times<const N: usize>(&self, lines: [String; N]) -> Result<[Timing; N]> {
        by_turns(lines.map(|line| self.line(&line)), self.args.runs)
    }

    /// The wall and the CPU seconds for each of `count` further steps, in a command line with `{}` for their number.
    fn each(&self, line: &str, count: u32) -> Result<[f64; 2]> {
        let [one, many] = self.times([1, count + 1].map(|count| line.replace("{}", &count.to_string())))?;
        Ok([many.wall.saturating_sub(one.wall), many.cpu.saturating_sub(one.cpu)]
            .map(|it| it.as_secs_f64() / f64::from(count)))
    }

    pub fn exec(&self) -> Result<()> {
        self.compile("launches", include_str!("../peers/launches.c"), "-ldl")?;
        fs::write(self.directory.path().join("old.cubin"), include_bytes!("../../../examples/dot.sm_52.cubin"))?;
        once(&mut self.line("recubin port old.cubin --to sm_90 -o new.cubin"))?;
        let native = "recubin exec --act-as sm_90 ./launches new.cubin";
        let attached =
            |options| format!("recubin exec --act-as sm_90 recubin exec --device gpu {options}./launches old.cubin");

        println!(
            "\n### A program of one second\n\n| program | alone, s | attached, s | more | more CPU, ms |\n| --- | ---: | ---: | ---: | ---: |"
        );
        let pairs = [
            ("without CUDA", ["sleep 1".into(), "recubin exec sleep 1".into()]),
            ("ported for the GPU, from the cache", [format!("{native} 1000 950"), attached("") + " 1000 950"]),
        ];
        for (name, lines) in pairs {
            let [alone, with] = self.times(lines)?;
            let (more, cpu) =
                (100.0 * (with.wall.div_duration_f64(alone.wall) - 1.0), with.cpu.saturating_sub(alone.cpu));
            let [alone, with, cpu] = [alone.wall, with.wall, 1000 * cpu].map(|time| time.as_secs_f64());
            println!("| {name} | {alone:.3} | {with:.3} | {more:.1}% | {cpu:.0} |");
        }

        println!("\n### One launch of one warp\n\n| path | wall, µs | CPU, µs |\n| --- | ---: | ---: |");
        let paths = [
            ("the CPU device", native.to_owned(), 20_000),
            ("the path for GPUs over it", attached(""), 20_000),
            ("the same with a report", attached("--json run.json "), 5000),
            ("the same with `--profile`", attached("--profile --metrics counts "), 200),
        ];
        for (name, line, count) in paths {
            let [wall, cpu] = self.each(&format!("{line} {{}} 0"), count)?.map(|seconds| 1e6 * seconds);
            println!("| {name} | {wall:.1} | {cpu:.1} |");
        }
        Ok(())
    }

    pub fn libprof(&self) -> Result<()> {
        self.compile("calls", include_str!("../peers/calls.c"), "-l:libz.so.1")?;
        println!("\n### One recorded call\n\n| command | wall, ns | CPU, ns |\n| --- | ---: | ---: |");
        let tracers = [
            ("env", 5_000_000),
            ("recubin libprof --spec zlib --no-counters", 2_000_000),
            ("uftrace record --force", 2_000_000),
            ("ltrace -c", 10_000),
        ];
        for (tracer, count) in tracers {
            let [wall, cpu] = self.each(&format!("{tracer} ./calls {{}}"), count)?.map(|seconds| 1e9 * seconds);
            println!("| `{tracer}` | {wall:.0} | {cpu:.0} |");
        }
        Ok(())
    }

    /// Profiles on the reference BLAS, takes OpenBLAS for the accelerator, and holds the prediction against real runs.
    pub fn prediction(&self) -> Result<()> {
        self.compile("solvers", include_str!("../peers/solvers.c"), "-l:libblas.so.3 -lm")?;
        println!(
            "\n### Predicted speed-ups\n\n| program | predicted | measured | error | spread of the runs |\n| --- | ---: | ---: | ---: | ---: |"
        );
        let run =
            |blas, line: String| once(self.line(&line).env("LD_LIBRARY_PATH", blas)).map(|it| it.wall.as_secs_f64());
        // With no size the program does nothing but load its library.
        let idle = |blas| self.line(&format!("env LD_LIBRARY_PATH={blas} ./solvers idle"));
        let [reference, openblas] = by_turns([idle(REFERENCE), idle(OPENBLAS)], self.args.runs)?;
        let (startup, model) =
            (openblas.wall.saturating_sub(reference.wall).as_secs_f64(), self.directory.path().join("model.toml"));
        for (name, size, others) in SOLVERS {
            let (mut predicted, mut measured) = (Vec::new(), Vec::new());
            for _ in 0..self.args.runs {
                let profile = "recubin libprof --spec blas --no-counters";
                run(OPENBLAS, format!("{profile} --save-model model.toml ./solvers {name} {others}"))?;
                fs::write(&model, format!("startup = {startup}\n{}", fs::read_to_string(&model)?))?;
                run(REFERENCE, format!("{profile} --model model.toml --json calls.json ./solvers {name} {size}"))?;
                let report: serde_json::Value =
                    serde_json::from_slice(&fs::read(self.directory.path().join("calls.json"))?)?;
                predicted.push(report["estimate"]["speedup_all"].as_f64().context("there is no estimate")?);
                let [slow, fast] = [REFERENCE, OPENBLAS].map(|blas| run(blas, format!("./solvers {name} {size}")));
                measured.push(slow? / fast?);
            }
            let range =
                measured.iter().fold(f64::MIN, |a, &b| a.max(b)) - measured.iter().fold(f64::MAX, |a, &b| a.min(b));
            let (predicted, measured) = (median(predicted), median(measured));
            let [error, spread] = [predicted - measured, range].map(|difference| 100.0 * difference / measured);
            println!("| {name} | {predicted:.2}x | {measured:.2}x | {error:+.1}% | {spread:.1}% |");
        }
        Ok(())
    }
}
