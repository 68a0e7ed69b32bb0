//! Compares two kernels on the CPU without being told how to launch them.
//!
//! Memory has no bounds, and parameters are drawn by the way that the original uses them. A launch counts if the
//! original finishes it, changes memory, and does the same with its threads in reverse order and other junk in shared
//! and local memory. The other kernel must then leave the same bytes.

mod memory;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{fmt, sync::Mutex};

use fastrand::Rng;

use self::memory::{PAGE_SIZE, Unbounded, Written, initial};
use self::trial::{REGION_BITS, Trial};
use crate::cpu::{Patience, Settings, heap::Heap, memory::Buffers, module::Module};
use crate::{Fault, FaultKind, Launch, Result};

/// The launches that are drawn for a kernel: at least, and while too few of them have counted.
const DRAWS: [usize; 2] = [48, 240];
/// The launches that are enough, unless one reaches a new access.
const ENOUGH: usize = 16;
/// How long a block of the original may run.
const TICKS: u32 = 4;

/// What a comparison found.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Every launch left the same bytes, apart from the payloads of NaNs.
    Equal {
        /// How many were compared.
        launches: usize,
        /// The bytes that they changed.
        bytes: usize,
    },
    /// A launch had different outcomes.
    Different {
        /// Its shape.
        launch: Launch,
        /// The first difference.
        difference: Difference,
    },
    /// Why nothing can be said.
    Inconclusive(String),
}

/// How two runs of a launch differ.
#[derive(Clone, Debug, PartialEq)]
pub enum Difference {
    /// The first word of memory that differs.
    Memory {
        /// Where it is, for people: an offset from a parameter or a variable.
        place: String,
        /// Its device address.
        address: u64,
        /// What the original left.
        original: u32,
        /// What the other left.
        ported: u32,
    },
    /// They printed different text.
    Printed,
    /// Only the original finished.
    Fault(String),
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory { place, address, original, ported } => {
                write!(f, "at {address:#x} ({place}) the original leaves {original:#010x}, the port {ported:#010x}")
            }
            Self::Printed => f.write_str("they print different text"),
            Self::Fault(fault) => write!(f, "only the port fails: {fault}"),
        }
    }
}

/// One of the two kernels.
struct Subject<'a> {
    kernel: &'a str,
    module: Module,
    variables: Buffers,
}

/// What a launch did.
struct Outcome {
    fault: Option<Box<Fault>>,
    reached: Vec<bool>,
    /// By address: the pages that were stored to, and those of the variables that changed.
    pages: BTreeMap<u64, Written>,
    printed: Vec<u8>,
}

/// How far two outcomes agree.
enum Agreement {
    Exact,
    /// Floats differ by no more than approximate instructions allow.
    Close,
    None {
        address: u64,
        values: [u32; 2],
    },
}

/// Compares the kernels of one name in two modules of LLVM IR. The same seed gives the same launches.
pub fn compare(original: &[u8], ported: &[u8], kernel: &str, seed: u64) -> Result<Verdict> {
    let (mut original, mut ported) = (Subject::new(original, kernel)?, Subject::new(ported, kernel)?);
    let layout = original.module.kernel(kernel)?.layout().clone();
    let (mut rng, mut best, mut covered) =
        (Rng::with_seed(seed), None::<(usize, Trial)>, vec![false; layout.sites.len()]);
    let (mut launches, mut bytes, mut is_close, mut obstacle) = (0, 0, false, "no launch changed memory".to_owned());
    for draw in 0..DRAWS[1] {
        if draw >= DRAWS[0] && launches >= ENOUGH {
            break;
        }
        let parent = best.as_ref().filter(|_| draw >= 8 && rng.u32(..3) > 0);
        let trial = parent.map_or_else(
            || Trial::draw(&layout, &mut Rng::with_seed(seed ^ (draw as u64) << 32)),
            |it| it.1.vary(&layout, &mut rng),
        );
        let parameters = trial.parameters(&layout);
        let expected = original.run(&trial, &parameters, false, TICKS)?;
        let (changed, reach) = (expected.changed_bytes(&trial), expected.reached.iter().filter(|&&it| it).count());
        let is_news = covered.iter().zip(&expected.reached).any(|(&before, &now)| now && !before);
        let mut counts = expected.fault.is_none() && (changed > 0 || !expected.printed.is_empty());
        if let Some(fault) = &expected.fault {
            obstacle = format!("no launch was found that the original finishes; the last ended in: {}", fault.kind);
        }
        if counts && (is_news || launches < 2 * ENOUGH) {
            let again = original.run(&trial, &parameters, true, TICKS)?;
            counts = again.fault.is_none() && again.pages == expected.pages;
            if counts {
                let found =
                    ported.run(&trial, &parameters, draw % 2 == 1 && expected.printed.is_empty(), 16 * TICKS)?;
                let difference = match (&found.fault, expected.compare(&found, &trial, layout.approximates)) {
                    (Some(fault), _) if fault.kind == FaultKind::Timeout => {
                        return Ok(Verdict::Inconclusive("the port runs far longer than the original".into()));
                    }
                    (Some(fault), _) => Some(Difference::Fault(fault.to_string())),
                    (_, Agreement::None { address, values }) => Some(original.describe(address, values, &trial)),
                    (_, agreement) => {
                        is_close |= matches!(agreement, Agreement::Close);
                        (expected.printed != found.printed).then_some(Difference::Printed)
                    }
                };
                if let Some(difference) = difference {
                    return Ok(Verdict::Different { launch: trial.launch, difference });
                }
                covered.iter_mut().zip(&expected.reached).for_each(|(before, now)| *before |= now);
                (launches, bytes) = (launches + 1, bytes + changed);
            } else {
                obstacle =
                    "the original's result depends on the order of its threads, or on memory never written".into();
            }
        }
        let score = reach + usize::from(counts) * layout.sites.len();
        if best.as_ref().is_none_or(|best| score >= best.0 || counts && is_news) {
            best = Some((score, trial));
        }
    }
    Ok(match (launches, is_close) {
        (0, _) => Verdict::Inconclusive(obstacle),
        (_, true) => Verdict::Inconclusive("floats differ, but no more than approximate instructions may".into()),
        (_, false) => Verdict::Equal { launches, bytes },
    })
}

impl<'a> Subject<'a> {
    fn new(ir: &[u8], kernel: &'a str) -> Result<Self> {
        // Both modules must have a variable at one address, whatever others they have.
        let place = |name: Option<&str>| {
            Some((1 << 25 | BuildHasherDefault::<DefaultHasher>::new().hash_one(name) >> 39) << REGION_BITS)
        };
        let mut variables = Buffers::default();
        Ok(Self { kernel, module: Module::load(ir, &mut variables, place)?, variables })
    }

    /// Gives the variables their initial values. Constants without one are the host's to fill, so they get noise.
    fn reset(&mut self, seed: u64) -> Result<Vec<Vec<u8>>> {
        for (variable, address) in self.module.variables() {
            let bytes = self.variables.bytes_mut(address, variable.size as usize)?;
            bytes.fill(0);
            if variable.is_constant_bank && variable.bytes.is_empty() {
                let pages = (address..).step_by(PAGE_SIZE).zip(bytes.chunks_mut(PAGE_SIZE));
                pages.for_each(|(start, bytes)| bytes.copy_from_slice(&initial(seed, start)[..bytes.len()]));
            }
        }
        self.module.initialise(&mut self.variables)?;
        self.module
            .variables()
            .map(|(it, address)| Ok(self.variables.bytes(address, it.size as usize)?.to_vec()))
            .collect()
    }

    fn run(&mut self, trial: &Trial, parameters: &[u8], reverse: bool, ticks: u32) -> Result<Outcome> {
        let before = self.reset(trial.seed)?;
        let (memory, output) = (Unbounded::new(&self.variables, trial.seed), Mutex::new(Vec::new()));
        let (patience, junk) = (Patience::Ticks(ticks), Some(if reverse { 0x5bad_c0de } else { 0 }));
        let settings = Settings {
            host: None,
            memory: &memory,
            heap: &Heap::new(8 << REGION_BITS).into(),
            cores: 1,
            patience,
            specialise: false,
            reverse,
            junk,
            output: &output,
            images: &[],
            grid_barrier: 0,
        };
        let finished = self.module.kernel(self.kernel)?.launch(trial.launch, parameters, &settings)?;
        let mut pages = memory.into_written();
        for ((variable, address), before) in self.module.variables().zip(&before) {
            let after = self.variables.bytes(address, variable.size as usize)?.chunks(PAGE_SIZE);
            for (start, (after, before)) in (address..).step_by(PAGE_SIZE).zip(after.zip(before.chunks(PAGE_SIZE))) {
                if after != before {
                    let mut bytes = initial(trial.seed, start);
                    bytes[..after.len()].copy_from_slice(after);
                    pages.insert(start, Written { bytes, holds_floats: false });
                }
            }
        }
        let printed = output.into_inner().unwrap_or_default();
        Ok(Outcome { fault: finished.fault, reached: finished.reached, pages, printed })
    }

    fn describe(&self, address: u64, [original, ported]: [u32; 2], trial: &Trial) -> Difference {
        let variables =
            self.module.variables().map(|(variable, start)| (variable.name.escape_debug().to_string(), start));
        let pointers = trial.words.as_chunks().0.iter().enumerate().map(|(index, &[low, high])| {
            (format!("the pointer at parameter offset {}", 8 * index), u64::from(high) << 32 | u64::from(low))
        });
        let nearest = variables.chain(pointers).min_by_key(|(_, start)| start.abs_diff(address));
        let place = nearest.map(|(name, start)| format!("{name} {:+}", address.wrapping_sub(start).cast_signed()));
        Difference::Memory { place: place.unwrap_or_else(|| "no parameter".into()), address, original, ported }
    }
}

impl Outcome {
    fn changed_bytes(&self, trial: &Trial) -> usize {
        let changed = |(&start, page): (&u64, &Written)| {
            page.bytes.iter().zip(initial(trial.seed, start)).filter(|(a, b)| *a != b).count()
        };
        self.pages.iter().map(changed).sum()
    }

    fn compare(&self, other: &Self, trial: &Trial, approximates: bool) -> Agreement {
        let mut agreement = Agreement::Exact;
        for &start in self.pages.keys().chain(other.pages.keys()).collect::<BTreeSet<_>>() {
            let pages = [self, other].map(|it| it.pages.get(&start));
            let holds_floats = pages.iter().flatten().any(|page| page.holds_floats);
            let [ours, theirs] = pages.map(|page| page.map_or_else(|| initial(trial.seed, start), |page| page.bytes));
            for (index, (&a, &b)) in
                ours.as_chunks().0.iter().zip(theirs.as_chunks().0).enumerate().filter(|(_, (a, b))| a != b)
            {
                let wide = [a, b].map(u64::from_le_bytes);
                for half in 0..2 {
                    let values = wide.map(|word| (word >> (32 * half)) as u32);
                    let readings = [values.map(|word| f32::from_bits(word).into()), wide.map(f64::from_bits)];
                    let any = |test: fn(f64, f64) -> bool| holds_floats && readings.iter().any(|&[a, b]| test(a, b));
                    let halves = [0, 16].map(|shift| values.map(|word| (word >> shift) as u16));
                    let halves_agree =
                        halves.iter().all(|&[a, b]| a == b || holds_floats && (a & 0x7fff).min(b & 0x7fff) > 0x7c00);
                    if halves_agree || any(|a, b| a.is_nan() && b.is_nan()) {
                    } else if approximates && any(are_close) {
                        agreement = Agreement::Close;
                    } else {
                        return Agreement::None { address: start + 8 * index as u64 + 4 * half, values };
                    }
                }
            }
        }
        agreement
    }
}

/// PTX lets most approximate instructions be off by 2^-21 or so, and later arithmetic magnifies that.
fn are_close(a: f64, b: f64) -> bool {
    a.is_finite() && (a - b).abs() <= a.abs() * 2_f64.powi(-16)
}
