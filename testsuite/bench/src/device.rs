//! Times the CPU device beside the same source built by clang, and beside OpenCL twins on PoCL.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use npyz::WriterBuilder;
use recubin_kernels::{Argument, Case, Toolkit, workloads};

use crate::Bench;

/// Launches in one process, of which the median counts.
const LAUNCHES: u32 = 15;

impl Bench {
    pub fn device(&self) -> Result<()> {
        ["nvrtc-12.9", "ptxas-12.9"].into_iter().try_for_each(|tool| recubin_toolchain::install(tool).map(drop))?;
        let path = |name: &str| self.directory.path().join(name);
        fs::write(path("workloads.cu"), workloads::SOURCE)?;
        fs::write(path("peer.cpp"), include_str!("../peers/peer.cpp"))?;
        fs::write(path("twins.cl"), include_str!("../peers/twins.cl"))?;
        // The cubins are compiled without fusing too, so that the results can be compared.
        let mut build =
            self.command(Path::new("clang++-22"), "-std=c++20 -O2 -ffp-contract=off peer.cpp -o peer -lOpenCL");
        ensure!(
            build.status().is_ok_and(|it| it.success()),
            "this needs clang-22, ocl-icd-opencl-dev and pocl-opencl-icd"
        );

        let sources: String = self.args.from.iter().map(|arch| format!(" from {arch}, ms | ratio |")).collect();
        println!("\n### The CPU device\n\n| kernel | peer | peer, ms |{sources}");
        println!("| --- | --- | ---: |{}", " ---: | ---: |".repeat(self.args.from.len()));
        for case in workloads::cases() {
            let (peer, expected) = self.time_peer(&case)?;
            let name = if workloads::COOPERATIVE.contains(&&*case.kernel) { "PoCL" } else { "`clang-22 -O2`" };
            print!("| `{}` | {name} | {peer:.2} |", case.kernel);
            for arch in &self.args.from {
                fs::copy(
                    Toolkit::NEW.cubin(&Toolkit::NEW.ptx(workloads::SOURCE, arch.sm)?, arch.sm)?,
                    path("in.cubin"),
                )?;
                let (time, results) = self.time_device(&case)?;
                let agree = results.iter().zip(&expected).all(|(file, bytes)| file.ends_with(bytes));
                ensure!(agree, "{} from {arch} and its peer have different results", case.kernel);
                print!(" {time:.2} | {:.2} |", time / peer);
            }
            println!();
        }
        Ok(())
    }

    fn time_peer(&self, case: &Case) -> Result<(f64, Vec<Vec<u8>>)> {
        let Case { kernel, grid: [x, y, _], block: [width, height, _], .. } = case;
        let mut command = self.command(
            &self.directory.path().join("peer"),
            &format!("{kernel} {} {LAUNCHES} {x} {y} {width} {height}", self.cores),
        );
        for (index, argument) in case.arguments.iter().enumerate() {
            command.arg(match argument {
                Argument::Value(bytes) => u32::from_le_bytes(bytes[..].try_into()?).to_string(),
                Argument::Buffer(_) => format!("buffer{index}"),
            });
        }
        self.time(command.env("POCL_MAX_PTHREAD_COUNT", self.cores.to_string()), case, |bytes| Ok(bytes.to_vec()))
    }

    fn time_device(&self, case: &Case) -> Result<(f64, Vec<Vec<u8>>)> {
        let Case { kernel, grid: [x, y, _], block: [width, height, _], .. } = case;
        let launch = format!("--kernel {kernel} --grid {x},{y} --block {width},{height}");
        let mut command = self
            .command(&self.recubin, &format!("run in.cubin {launch} --device cpu --time {LAUNCHES} -j{}", self.cores));
        for (index, argument) in case.arguments.iter().enumerate() {
            command.arg(match argument {
                Argument::Value(bytes) => format!("u32:{}", u32::from_le_bytes(bytes[..].try_into()?)),
                Argument::Buffer(_) => format!("inout:buffer{index}"),
            });
        }
        self.time(&mut command, case, |bytes| {
            let header = npyz::WriteOptions::new_header_only().dtype(npyz::DType::new_scalar("|u1".parse()?));
            Ok([&header.shape(&[bytes.len() as u64]).writer(Vec::new()).write_header_only()?, bytes].concat())
        })
    }

    /// The least of the times that a command prints, and the files that it leaves.
    fn time(
        &self,
        command: &mut Command,
        case: &Case,
        encode: impl Fn(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<(f64, Vec<Vec<u8>>)> {
        let buffers = case.arguments.iter().enumerate().filter(|(_, it)| matches!(it, Argument::Buffer(_)));
        let files: Vec<_> = buffers.map(|(index, _)| self.directory.path().join(format!("buffer{index}"))).collect();
        let mut least = f64::INFINITY;
        for _ in 0..self.args.runs.max(1) {
            files
                .iter()
                .zip(case.buffers())
                .try_for_each(|(file, buffer)| anyhow::Ok(fs::write(file, encode(&buffer.initial)?)?))?;
            let printed = String::from_utf8(command.output()?.stderr)?;
            let time = printed.lines().find_map(|line| line.split_once(" ms")?.0.parse().ok());
            least = least.min(time.with_context(|| format!("{command:?} failed:\n{printed}"))?);
        }
        Ok((least, files.iter().map(fs::read).collect::<Result<_, _>>()?))
    }
}
