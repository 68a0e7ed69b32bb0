//! Translates machine code in batches of kernels, and halves a batch that fails until the kernel to blame stands alone.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rayon::prelude::*;
use recubin_binary::{self as binary, Cubin};
use recubin_ir as ir;
use recubin_llvm::emit::{EmitOptions, Emitter};
use recubin_llvm::{Error, Job, Product, Session, Target};
use recubin_raise::{Lifter, Options, marks::Site};

use super::{Goal, KernelStatus, Refusal, Translation, Translator};
use crate::Result;

/// The machine code in a batch, in bytes: some tenths of a second in LLVM, against a millisecond to set a batch up.
const BATCH_SIZE: usize = 48 << 10;

/// A kernel on its way: lifted, or replaced by a stub.
struct Unit<'a> {
    source: &'a binary::Kernel,
    kernel: ir::Kernel,
    sites: Vec<Site>,
    refusal: Option<Refusal>,
}

impl<'a> Unit<'a> {
    fn refused(source: &'a binary::Kernel, refusal: Refusal) -> Self {
        Self { source, kernel: recubin_raise::stub(source), sites: Vec::new(), refusal: Some(refusal) }
    }

    fn refuse(&mut self, cause: impl ToString) {
        *self = Self::refused(self.source, Refusal::new(cause));
    }

    fn into_status(self, target: Option<Target>) -> KernelStatus {
        let slow = target.map_or_else(Vec::new, |target| recubin_llvm::slow_on(&self.kernel, target.arch().sm));
        KernelStatus { name: self.source.name.clone(), refusal: self.refusal, slow, sites: self.sites }
    }
}

type MaybeLifter<'a> = Result<Lifter<'a>, recubin_raise::Error>;

fn lifter<'a>(translator: &Translator<'_>, cubin: &'a Cubin) -> MaybeLifter<'a> {
    Lifter::new(cubin, Options { recovery: translator.recovery })
}

fn lift<'a>(translator: &Translator<'_>, lifter: &MaybeLifter<'_>, kernels: &'a [binary::Kernel]) -> Vec<Unit<'a>> {
    let lift = |source| {
        let lifter = lifter.as_ref().map_err(Refusal::new)?;
        let lift = || match &translator.probes {
            Some(probes) => lifter.marked_kernel(source, probes.hooks()),
            None => lifter.kernel(source).map(|kernel| (kernel, Vec::new())),
        };
        Ok(contain(lift).map_err(Refusal::new)??)
    };
    let unit = |source| match lift(source) {
        Ok((kernel, sites)) => Unit { source, kernel, sites, refusal: None },
        Err(refusal) => Unit::refused(source, refusal),
    };
    kernels.par_iter().map(unit).collect()
}

/// Turns a panic into the rejection of the code that caused it.
fn contain<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        Error::Rejected(format!(
            "internal error: {}",
            message.and_then(|text| text.lines().next()).unwrap_or("a panic")
        ))
    })
}

pub fn print(translator: &Translator<'_>, cubin: &Cubin) -> Translation<String> {
    let units = lift(translator, &lifter(translator, cubin), &cubin.kernels);
    let output = units.par_iter().map(|unit| unit.kernel.to_string()).collect();
    translator.advance(super::weight(&cubin.kernels));
    Translation { output, kernels: units.into_iter().map(|unit| unit.into_status(None)).collect() }
}

pub fn check(translator: &Translator<'_>, cubin: &Cubin) -> Vec<KernelStatus> {
    let lifter = lifter(translator, cubin);
    let check = |kernel| lift(translator, &lifter, kernel).into_iter().map(|unit| unit.into_status(None));
    cubin.kernels.par_chunks(1).flat_map_iter(check).collect()
}

/// The parts of the translated module. The first defines the variables.
pub fn translate(translator: &Translator<'_>, cubin: &Cubin, goal: Goal<'_>) -> Result<Translation<Vec<Vec<u8>>>> {
    let parameter_size = cubin.kernels.iter().map(|kernel| kernel.parameter_size).max().unwrap_or(0);
    let goal = Goal { target: goal.target.with_parameter_size(parameter_size), ..goal };
    let (lifter, variables) = (lifter(translator, cubin), recubin_raise::variables(cubin).unwrap_or_default());
    let compiler = Compiler { translator, variables: &variables, goal };
    // A user's pass may count on seeing the whole module. With no pass at all, linking would be most of the work.
    let whole = translator.passes.is_custom() || compiler.only_emits();
    let batches = batches(&cubin.kernels, if whole { usize::MAX } else { BATCH_SIZE });
    let translate = |(index, batch)| {
        let mut units = lift(translator, &lifter, batch);
        let parts = compiler.bisect(&mut units, index == 0)?;
        if goal.judge.is_none() {
            translator.advance(super::weight(batch));
        }
        let target = (goal.product == Product::Ptx).then_some(goal.target);
        Ok((parts, units.into_iter().map(|unit| unit.into_status(target)).collect::<Vec<_>>()))
    };
    let done: Vec<Result<_>> = batches.into_par_iter().with_max_len(1).enumerate().map(translate).collect();
    let mut translation = Translation { output: Vec::new(), kernels: Vec::new() };
    for batch in done {
        let (parts, kernels) = batch?;
        translation.output.extend(parts);
        translation.kernels.extend(kernels);
    }
    Ok(translation)
}

/// At least one run of kernels, each as short as it can be with `size` bytes of code.
fn batches(kernels: &[binary::Kernel], size: usize) -> Vec<&[binary::Kernel]> {
    let (mut batches, mut start, mut filled) = (Vec::new(), 0, 0);
    for (index, kernel) in kernels.iter().enumerate() {
        if filled >= size {
            batches.push(&kernels[start..index]);
            (start, filled) = (index, 0);
        }
        filled += kernel.code.bytes.len();
    }
    batches.push(&kernels[start..]);
    batches
}

struct Compiler<'a> {
    translator: &'a Translator<'a>,
    variables: &'a [ir::Variable],
    goal: Goal<'a>,
}

impl Compiler<'_> {
    fn only_emits(&self) -> bool {
        self.goal.product == Product::Bitcode && self.translator.passes.is_empty()
    }

    fn bisect(&self, units: &mut [Unit<'_>], defines_variables: bool) -> Result<Vec<Vec<u8>>, Error> {
        let cause = match self.compile(units, defines_variables) {
            Err(Error::Rejected(cause)) => cause,
            other => return other.map(|part| vec![part]),
        };
        match units {
            [] => Err(Error::Setup(cause)),
            // Not even its stub gets through, as with a name that PTX cannot spell.
            [Unit { refusal: Some(_), .. }] => self.bisect(&mut [], defines_variables),
            [unit] => {
                unit.refuse(cause);
                self.bisect(units, defines_variables)
            }
            _ => {
                let (first, second) = units.split_at_mut(units.len() / 2);
                Ok([self.bisect(first, defines_variables)?, self.bisect(second, false)?].concat())
            }
        }
    }

    fn compile(&self, units: &mut [Unit<'_>], defines_variables: bool) -> Result<Vec<u8>, Error> {
        let Goal { target, product, judge } = self.goal;
        let options = EmitOptions {
            // ptxas judges a part as a whole program. Joining keeps the first definition.
            define_variables: defines_variables || judge.is_some(),
            locations: product == Product::Bitcode || self.translator.passes.is_custom(),
        };
        let bitcode = contain(|| self.emit(units, options))??;
        if self.only_emits() {
            return Ok(bitcode);
        }
        let job = Job::new(target, self.translator.passes.clone(), product);
        self.goal.judge(self.translator.backend.run(&job, &bitcode)?)
    }

    fn emit(&self, units: &mut [Unit<'_>], options: EmitOptions) -> Result<Vec<u8>, Error> {
        let session = Session::default();
        let mut emitter = Emitter::new(session.context(), "recubin", self.variables, options);
        for unit in units {
            if let Err(error) = emitter.kernel(&unit.kernel) {
                unit.refuse(error);
                emitter.kernel(&unit.kernel).map_err(|error| Error::Rejected(error.to_string()))?;
            }
        }
        Ok(recubin_llvm::bitcode(&match &self.translator.probes {
            Some(probes) => probes.weave(&session, emitter.finish()?, self.goal.target)?,
            None => emitter.finish()?,
        }))
    }
}
