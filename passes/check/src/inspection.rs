//! Assertions and watches: an expression on the registers at a place, which an interrupt shows the host.

use recubin_probe::marks::Site;
use recubin_probe::{Header, Probe};
use recubin_runtime::Message;
use serde::{Deserialize, Serialize};

use crate::expression::{Expression, MAX_REGISTERS};
use crate::{Error, Result, Watch};

/// A watch keeps at most this many values, evenly spread.
const MAX_SAMPLES: usize = 1 << 16;

/// An expression that is evaluated whenever a thread comes to an instruction, before that runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspection {
    /// As the user wrote it.
    text: String,
    address: u32,
    /// Whether the value must be true. Otherwise it is collected.
    is_assertion: bool,
}

impl Inspection {
    /// Reads `0x90: R2 < 10` or `kernel.cu:12: R4.f32`. A line stands for its first instruction among `sites`.
    pub fn new(text: &str, is_assertion: bool, sites: &[Site]) -> Result<Self> {
        let read = || {
            let (place, expression) =
                text.rsplit_once(':').ok_or("write a place, a colon and an expression, as in 0x90:R2<10")?;
            Expression::parse(expression)?;
            let mut own = sites.iter().filter(|site| site.function.is_none());
            let site = match place.trim().to_ascii_lowercase().strip_prefix("0x").filter(|_| !place.contains(':')) {
                Some(digits) => own.find(|site| u32::from_str_radix(digits, 16) == Ok(site.address)),
                None if sites.iter().all(|site| site.line.is_none()) => {
                    return Err("the cubin has no source lines; give an address, or build it with -lineinfo".into());
                }
                None => {
                    let (file, number) = place.trim().rsplit_once(':').unwrap_or(("", place.trim()));
                    let is_line = |line: &recubin_probe::marks::Line| {
                        std::path::Path::new(&line.file).ends_with(file) && number.trim().parse() == Ok(line.number)
                    };
                    own.find(|site| site.line.as_ref().is_some_and(is_line))
                }
            };
            site.map(|site| site.address).ok_or(format!("the kernel has no instruction at {}", place.trim()))
        };
        let address = read().map_err(|problem: String| Error::Usage(format!("{text:?}: {problem}")))?;
        Ok(Self { text: text.trim().to_owned(), address, is_assertion })
    }

    fn expression(&self) -> Option<Expression> {
        Expression::parse(self.text.rsplit_once(':')?.1).ok()
    }

    /// Its probe, whose interrupt is `inspect` and then `index`.
    pub(crate) fn probe(&self, index: usize) -> Result<Probe> {
        let registers = self.expression().map(|it| it.registers).unwrap_or_default();
        let (place, interrupt) = (format!("issue({:#x})", self.address), format!("interrupt(inspect{index})"));
        let mut names = vec![("issue()", &*place), ("interrupt(inspect)", &interrupt)];
        names.extend(
            ["a", "b", "c", "d", "e", "f"].into_iter().zip(registers.iter().map(String::as_str).chain([""; 6])),
        );
        Ok(Probe::new(&self.text, include_bytes!("../probes/inspect.bc")).renamed(&names)?)
    }
}

/// An inspection while it runs.
pub(crate) struct Inspector {
    expression: Option<Expression>,
    pub is_assertion: bool,
    pub watch: Watch,
}

impl Inspector {
    pub fn new(inspection: &Inspection) -> Self {
        let (text, samples) = (inspection.text.clone(), Vec::new());
        let watch = Watch { text, count: 0, nans: 0, least: None, greatest: None, stride: 1, samples };
        Self { expression: inspection.expression(), is_assertion: inspection.is_assertion, watch }
    }

    /// Takes the registers of a thread in a block of `threads`, and says what is wrong if an assertion fails.
    pub fn inspect(&mut self, &[header, ref pairs @ ..]: &Message, threads: u64) -> Option<String> {
        let (header, expression) = (Header(header), self.expression.as_ref()?);
        let registers: [u32; MAX_REGISTERS] =
            std::array::from_fn(|index| (pairs[index / 2] >> (index % 2 * 32)) as u32);
        let value = expression.evaluate(registers, header.block(), header.thread());
        if self.is_assertion {
            let held = expression.registers.iter().zip(registers).map(|(name, bits)| format!(", {name} = {bits:#x}"));
            return (!value.holds()).then(|| format!("{} is false{}", self.watch.text, held.collect::<String>()));
        }
        let (watch, value) = (&mut self.watch, value.float());
        if value.is_nan() {
            watch.nans += 1;
        } else {
            watch.least = Some(watch.least.map_or(value, |least| least.min(value)));
            watch.greatest = Some(watch.greatest.map_or(value, |greatest| greatest.max(value)));
        }
        if watch.samples.len() == MAX_SAMPLES {
            (watch.samples, watch.stride) = (watch.samples.iter().copied().step_by(2).collect(), 2 * watch.stride);
        }
        if watch.count.is_multiple_of(watch.stride) {
            watch.samples.push((u64::from(header.block()) * threads + u64::from(header.thread()), value));
        }
        watch.count += 1;
        None
    }
}
