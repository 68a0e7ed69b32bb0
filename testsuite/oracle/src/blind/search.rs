//! The search for launches that run a kernel well: draw some by role, then vary those that got furthest.

use std::collections::BTreeMap;

use super::recipe::Recipe;
use super::roles::Roles;
use super::trial::Trial;
use crate::machine::memory::Memory;
use crate::machine::{FaultKind, Fill, Machine, Order, Schedule};
use crate::program::{Op, Program};
use crate::random::Rng;

// Budgets are counted in steps, not in time, so that a seed gives the same launches on every machine.
/// For the whole search; a kernel for which nothing has been found gets several times this.
const SEARCH_STEPS: u64 = 16_000_000;
/// For one launch at first. It grows with the launches that are kept, up to the second number.
const LAUNCH_STEPS: [u64; 2] = [200_000, 3_000_000];
/// For all trials together, beyond those that are needed for coverage.
const TRIAL_STEPS: u64 = 2_000_000;
/// What a launch costs before its first step.
const OVERHEAD: u64 = 2_000;
/// The search ends after this many launches in a row that reach nothing new.
const PATIENCE: u32 = 150;
/// The number of trials that is aimed for.
const TRIALS: usize = 24;

/// A recipe worth varying.
struct Parent {
    recipe: Recipe,
    /// The sites that it loaded.
    loaded: Vec<usize>,
    steps: u64,
}

pub struct Search<'a> {
    program: &'a Program,
    roles: &'a Roles,
    rng: Rng,
    spent: u64,
    /// For each operation, the bits of its coverage that count: both outcomes for a comparison, else any.
    is_comparison: Vec<bool>,
    /// What the kept trials cover, and what those among them cover that do not need lockstep.
    covered: Vec<u8>,
    covered_independently: Vec<u8>,
    /// For each operation, the logarithm of the greatest variety of a trial that ran it.
    variety: Vec<u8>,
    /// What any launch has reached, even one that then failed.
    reached: Vec<u8>,
    /// The recipes of the trials, and those that got further but gave no trial.
    parents: Vec<Parent>,
    scouts: Vec<Parent>,
    pub trials: Vec<Trial>,
    failures: BTreeMap<String, u32>,
}

impl<'a> Search<'a> {
    pub fn run(program: &'a Program, roles: &'a Roles, seed: u64) -> Self {
        let blank = vec![0; program.code.len()];
        let is_comparison = |pc: usize| {
            matches!(program.code[pc].op, Op::Compute { .. }) && program.origins[pc].opcode.starts_with("setp")
        };
        let mut search = Self {
            program,
            roles,
            rng: Rng::new(seed),
            spent: 0,
            is_comparison: (0..program.code.len()).map(is_comparison).collect(),
            covered: blank.clone(),
            covered_independently: blank.clone(),
            variety: blank.clone(),
            reached: blank,
            parents: Vec::new(),
            scouts: Vec::new(),
            trials: Vec::new(),
            failures: BTreeMap::new(),
        };
        search.explore();
        search.fill_up();
        search
    }

    /// Why launches were of no use, for a search that kept none.
    pub fn main_failure(&self) -> String {
        let commonest = self.failures.iter().max_by_key(|&(reason, count)| (reason.contains("support"), count));
        commonest.map_or_else(String::new, |(reason, _)| reason.clone())
    }

    fn explore(&mut self) {
        let mut idle = 0;
        while if self.trials.is_empty() {
            self.spent < 6 * SEARCH_STEPS
        } else {
            self.spent < SEARCH_STEPS && idle < PATIENCE
        } {
            let (recipe, limit) = self.next_recipe();
            idle = if self.attempt(recipe, limit, false) { 0 } else { idle + 1 };
        }
    }

    /// Coverage is reached with few values. More trials try the same paths on others, with more bytes to compare.
    fn fill_up(&mut self) {
        for _ in 0..4 * TRIALS {
            let steps: u64 = self.trials.iter().map(|trial| trial.steps).sum();
            if self.trials.is_empty()
                || self.trials.len() >= TRIALS
                || steps > TRIAL_STEPS
                || self.spent > 2 * SEARCH_STEPS
            {
                return;
            }
            let (recipe, limit) = self.next_recipe();
            let recipe = recipe.redrawn(self.roles, &mut self.rng);
            self.attempt(recipe, limit, true);
        }
    }

    fn next_recipe(&mut self) -> (Recipe, u64) {
        let rng = &mut self.rng;
        let base = if self.trials.is_empty() { LAUNCH_STEPS[0] + self.spent / 16 } else { LAUNCH_STEPS[0] };
        let pool = if self.parents.is_empty() || !self.scouts.is_empty() && rng.one_in(4) {
            &self.scouts
        } else {
            &self.parents
        };
        if pool.is_empty() || rng.one_in(4) {
            return (Recipe::random(self.program, self.roles, rng), base.min(LAUNCH_STEPS[1]));
        }
        // Later parents got further.
        let parent = &pool[rng.index(pool.len()).max(rng.index(pool.len()))];
        let recipe = parent.recipe.varied(self.program, self.roles, &parent.loaded, rng);
        (recipe, base.max(parent.steps * 2).min(LAUNCH_STEPS[1]))
    }

    /// Runs a recipe, and keeps it if it is valid and covers something new, or with `any` if it does enough work.
    /// Returns whether it made progress.
    fn attempt(&mut self, recipe: Recipe, step_limit: u64, any: bool) -> bool {
        let (program, roles) = (self.program, self.roles);
        let draw = |pc, element, address| recipe.value(roles, roles.site_of(pc, element), address);
        let order = Order::Forward;
        let schedule = if roles.may_need_lockstep { Schedule::Lockstep(order) } else { Schedule::Independent(order) };
        let mut machine = Machine::new(program, recipe.shape.launch, schedule, Memory::default(), Fill::Drawn(&draw));
        (machine.step_limit, machine.latitude.junk) = (step_limit, self.rng.bits());
        let outcome = machine.run(&recipe.shape.blocks());
        self.spent += machine.steps + OVERHEAD + program.code.len() as u64;
        let mut trial = Trial::new(recipe.shape, machine);
        for (coverage, _) in trial.coverage.iter_mut().zip(&self.is_comparison).filter(|(_, both)| !**both) {
            *coverage = (*coverage).min(1);
        }
        let loaded = (0..roles.sites.len()).filter(|&site| trial.coverage[roles.sites[site].pc] != 0).collect();
        let parent = Parent { recipe, loaded, steps: if outcome.is_ok() { trial.steps } else { 0 } };
        let went_further = absorb(&mut self.reached, &trial.coverage);

        let failure = match outcome.map_err(|fault| fault.kind) {
            Err(FaultKind::Misaligned { .. }) => "the reference makes a misaligned access".to_owned(),
            Err(FaultKind::OutOfRange { .. }) => "the reference stores out of range".to_owned(),
            Err(kind) => format!("the reference stops: {kind}"),
            Ok(()) => match self.judge(trial, any) {
                Ok(Some(trial)) => {
                    self.trials.push(trial);
                    self.parents.push(parent);
                    return true;
                }
                Ok(None) => return false,
                Err(reason) => reason.to_owned(),
            },
        };
        *self.failures.entry(failure).or_default() += 1;
        if went_further {
            self.scouts.push(parent);
        }
        went_further
    }

    /// The trial if it is to be kept, none if it adds nothing, or what is wrong with it.
    fn judge(&mut self, trial: Trial, any: bool) -> Result<Option<Trial>, &'static str> {
        let changed = trial.changed_bytes();
        // Doing nothing shows that a launch is a poor one, unless the kernel has no way to do more.
        if changed == 0 && self.roles.stores {
            return Err("the reference writes nothing");
        }
        // A trial is also new if its results are much more varied than any so far on one of its paths.
        let variety = trial.variety().max(1).ilog2() as u8;
        let reached = |pc: &usize| trial.coverage[*pc] != 0;
        let is_richer = (0..self.variety.len()).filter(reached).any(|pc| variety > self.variety[pc] + 1);
        let is_wanted = if any {
            changed * 4 >= self.trials.iter().map(Trial::changed_bytes).sum::<u64>() / self.trials.len() as u64
        } else {
            is_richer || adds_to(&self.covered_independently, &trial.coverage)
        };
        if !is_wanted {
            return Ok(None);
        }
        // The fourth round runs in lockstep, which is where a divergent barrier shows.
        let rounds = if self.roles.cooperates { 4 } else { 2 };
        let trial = trial.validated(self.program, rounds, self.roles.may_need_lockstep, &mut self.spent);
        let trial = trial.ok_or("the reference disagrees with itself")?;
        let is_new = absorb(&mut self.covered, &trial.coverage)
            | (!trial.needs_lockstep && absorb(&mut self.covered_independently, &trial.coverage));
        for (best, _) in self.variety.iter_mut().zip(&trial.coverage).filter(|(_, coverage)| **coverage != 0) {
            *best = variety.max(*best);
        }
        Ok((is_new || is_richer || any).then_some(trial))
    }
}

fn adds_to(total: &[u8], coverage: &[u8]) -> bool {
    total.iter().zip(coverage).fold(0, |new, (total, coverage)| new | coverage & !total) != 0
}

/// Adds `coverage` to `total`, and returns whether anything was new.
pub fn absorb(total: &mut [u8], coverage: &[u8]) -> bool {
    let is_new = adds_to(total, coverage);
    total.iter_mut().zip(coverage).for_each(|(total, coverage)| *total |= coverage);
    is_new
}
