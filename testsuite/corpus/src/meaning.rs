//! The parts that use the oracle. The launches for a kernel are found once, and serve for every generation.

use anyhow::{Context, Result};
use rayon::prelude::*;
use recubin_binary::Arch;
use recubin_oracle::{Comparison, Module, Program, Reference, Rng, Verdict, hash_text, mix, mutate};

use crate::case::Case;
use crate::library::{Library, sample};
use crate::ptxas::{Level, Ptxas};
use crate::recubin::Product;
use crate::tally::{Outcome, Row, Tallies};
use crate::{Part, Run};

/// The most kernels that go through ptxas and recubin at once.
const BATCH: usize = 24;

/// Shipped code that is known to come from other source than its library's PTX: a part of the kernels' names, and the
/// last generation for which that holds. The part `compiled` still checks these kernels.
const OTHER_SOURCE: [(&str, u32); 4] = [
    // curand_kernel.h has this generator in doubles unless `__CUDA_ARCH__ > 600`, and then in integers.
    ("curandStateMRG32k3a", 60),
    // These have a block size for each generation built in, as the factor of `%ctaid.x` shows.
    ("gen_sequenced_Philox_polluted", u32::MAX),
    ("curand_distribution_t", u32::MAX),
    // nvJPEG's PTX tests `r + (~t << s) < 0` where its older code has `r < (t + 1) << s`, and blind shifts overflow.
    ("dcPrefixSum", 90),
];

/// A sampled kernel.
struct Subject<'a> {
    name: &'a str,
    /// The kernel alone, so that line numbers are those of a saved case.
    text: Module,
    reference: Reference,
}

/// Sampled kernels of one module.
struct Batch<'a> {
    run: &'a Run,
    library: &'a Library<'a>,
    module: usize,
    ptx: &'a Module,
}

pub fn run(run: &Run, library: &Library) -> Result<Tallies> {
    if run.parts.iter().all(|part| matches!(part, Part::Lift | Part::Port | Part::Quality)) {
        return Ok(Tallies::default());
    }
    let texts = library.each_module(|module| library.ptx(module))?;
    let names = |ptx: &Option<Module>| ptx.iter().flat_map(Module::kernels).map(str::to_owned).collect();
    let mut modules: Vec<Vec<String>> = texts.iter().map(names).collect();
    sample(run, Some(run.sample_size()), &mut modules);
    let mut batches = Vec::new();
    for (module, (ptx, kernels)) in texts.iter().zip(&modules).enumerate() {
        let Some(ptx) = ptx else { continue };
        batches.extend(kernels.chunks(BATCH).map(|kernels| (Batch { run, library, module, ptx }, kernels)));
    }
    batches.par_iter().with_max_len(1).map(|(batch, kernels)| batch.all_parts(kernels)).collect()
}

/// The trials that a run with `seed` uses for a kernel.
pub fn reference(text: &Module, kernel: &str, seed: u64) -> Result<Reference> {
    Ok(Reference::new(Program::load(text, kernel)?, mix(seed, hash_text(kernel))))
}

impl<'a> Batch<'a> {
    fn all_parts(&self, kernels: &'a [String]) -> Result<Tallies> {
        let subject = |name: &'a String| {
            let text = Module::parse(&self.ptx.extract(&[name], self.ptx.target())?)?;
            let reference = reference(&text, name, self.run.seed).with_context(|| name.clone())?;
            Ok(Subject { name, text, reference })
        };
        let subjects = kernels.par_iter().map(subject).collect::<Result<Vec<_>>>()?;
        let subjects: Vec<&Subject> = subjects.iter().collect();
        let run = self.run;
        let generation = |&from: &Arch| {
            let mut tallies = Tallies::default();
            if run.has(Part::Compiled) || run.has(Part::Mutation) {
                tallies.absorb(self.compiled(from, &subjects)?);
            }
            if run.has(Part::Shipped) {
                tallies.absorb(self.shipped(from, &subjects)?);
            }
            Ok(tallies)
        };
        let mut tallies: Tallies = run.from.par_iter().map(generation).collect::<Result<_>>()?;
        if run.has(Part::Oracle) {
            let mut row = self.row(Part::Oracle, None);
            for Subject { name, reference, .. } in subjects {
                row.count_comparison(name, &reference.compare(reference.program(), run.source(self.ptx.target())));
            }
            tallies.absorb(row.into());
        }
        Ok(tallies)
    }

    fn row(&self, part: Part, from: Option<Arch>) -> Row {
        Row::new(self.run, part, self.library, from)
    }

    fn compiler(&self, from: Arch) -> Option<(Ptxas, Level)> {
        let able: Vec<_> = self.run.ptxas.iter().filter(|it| it.can_compile(self.ptx.version(), from)).collect();
        let mut turns = Rng::new(mix(mix(self.run.seed, self.module as u64), from.sm.into()));
        Some((**able.get(turns.index(able.len()))?, turns.pick(&self.run.ptxas_level)))
    }

    fn compiled(&self, from: Arch, subjects: &[&Subject]) -> Result<Tallies> {
        let names: Vec<&str> = subjects.iter().map(|subject| subject.name).collect();
        let text = self.ptx.extract(&names, from.sm)?;
        let Some((ptxas, level)) = self.compiler(from) else { return Ok(Tallies::default()) };
        match (ptxas.compile_at(&text, from, level)?, subjects) {
            (Ok(cubin), _) => self.port_and_compare(Part::Compiled, from, &cubin, subjects),
            (Err(reason), [subject]) => {
                let mut row = self.row(Part::Compiled, Some(from));
                row.count(subject.name, Outcome::LeftOut(reason));
                Ok(row.into())
            }
            // Some kernel uses what this generation lacks.
            (Err(_), _) => subjects.chunks(subjects.len().div_ceil(2)).map(|half| self.compiled(from, half)).collect(),
        }
    }

    fn shipped(&self, from: Arch, subjects: &[&Subject]) -> Result<Tallies> {
        let Some((bytes, cubin)) = self.library.cubin(self.module, from)? else { return Ok(Tallies::default()) };
        let (mut row, mut comparable) = (self.row(Part::Shipped, Some(from)), Vec::new());
        for &subject in subjects {
            if cubin.kernel(subject.name).is_none() {
                row.count(subject.name, Outcome::LeftOut("it is not shipped for this generation".to_owned()));
            } else if OTHER_SOURCE.iter().any(|&(part, last)| subject.name.contains(part) && from.sm <= last) {
                row.count(subject.name, Outcome::LeftOut("it was compiled from other source".to_owned()));
            } else if subject.reference.program().may_fuse() {
                row.count(subject.name, Outcome::LeftOut("ptxas may have fused a multiply and an add".to_owned()));
            } else {
                comparable.push(subject);
            }
        }
        let mut tallies = Tallies::from(row);
        if !comparable.is_empty() {
            tallies.absorb(self.port_and_compare(Part::Shipped, from, &bytes, &comparable)?);
        }
        Ok(tallies)
    }

    fn port_and_compare(&self, part: Part, from: Arch, cubin: &[u8], subjects: &[&Subject]) -> Result<Tallies> {
        let (run, source) = (self.run, self.run.source(from.sm));
        let names: Vec<&str> = subjects.iter().map(|subject| subject.name).collect();
        let to = run.target(self.module, from);
        let ported = run.recubin.run(cubin, &names, Product::Ptx(to))?.and_then(|output| {
            let ptx = Module::parse(&String::from_utf8_lossy(&output.bytes));
            Ok((ptx.map_err(|error| format!("the oracle cannot read the output: {error}"))?, output))
        });
        let (mut row, mut mutants) = (self.row(part, Some(from)), self.row(Part::Mutation, Some(from)));
        for &&Subject { name, ref text, ref reference } in subjects {
            let ptx = match ported.as_ref().map(|(ptx, output)| (ptx, output.refusal(name))) {
                Ok((ptx, None)) => ptx,
                Ok((_, Some(reason))) => {
                    row.count(name, Outcome::of_refusal(reason));
                    continue;
                }
                Err(error) => {
                    row.count(name, Outcome::Failed(error.clone()));
                    continue;
                }
            };
            let comparison = reference.compare(&Program::load(ptx, name)?, source);
            row.count_comparison(name, &comparison);
            if let Comparison { verdict: Verdict::Different(difference), .. } = &comparison {
                let case = Case::new(name, from, to, run.seed, source);
                let label = format!("{}-{}-{from}", self.library.name, row.part_name());
                let directory = case.save(&run.out, &label, text, cubin, &ptx.extract(&[name], to.sm)?)?;
                let replay = ["cargo xtask corpus replay".to_owned(), directory.display().to_string()];
                let replay: Vec<_> = replay.into_iter().chain(run.recubin.options()).collect();
                say!("{label}: {name}\n  {}\n  {}", difference.symptom, replay.join(" "));
            } else if part == Part::Compiled && run.has(Part::Mutation) {
                let rng = &mut Rng::new(mix(run.seed ^ u64::from(from.sm) << 32, hash_text(name)));
                for mutant in mutate(reference, ptx, name, source, run.mutants, rng)? {
                    mutants.count(name, Outcome::of_mutant(&mutant));
                }
            }
        }
        Ok([row.into(), mutants.into()].into_iter().collect())
    }
}
