//! A blind launch in a form that can be varied: its shape, and a distribution for each thing that the kernel loads.

use std::ops::Range;

use super::roles::Roles;
use super::values::Values;
use crate::machine::{Launch, coordinates};
use crate::program::Program;
use crate::random::{Rng, mix};

const DYNAMIC_SHARED: u32 = 40 << 10;

/// A launch, and the box of its blocks that is run. Blocks may run in any order, so a few blocks far into a large grid
/// are the start of a real execution, and they exercise the high bits of index arithmetic.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub launch: Launch,
    first: [u32; 3],
    count: [u32; 3],
}

impl Shape {
    fn choose(program: &Program, roles: &Roles, rng: &mut Rng) -> Self {
        let shared = if program.layout.uses_dynamic_shared { DYNAMIC_SHARED } else { 0 };
        let block = program.required_threads.unwrap_or_else(|| block_size(program, roles, rng));
        let mut shape = Self { launch: Launch { grid: [1; 3], block, shared }, first: [0; 3], count: [1; 3] };
        let doubled = rng.index(5);
        for axis in (0..3).filter(|&axis| roles.block_axes[axis]) {
            let far = rng.below(if axis == 0 { 1 << 18 } else { 30_000 }) as u32;
            let near = 1 + rng.below(5) as u32;
            shape.first[axis] = rng.pick(&[0, 0, 0, near, near, far]);
            shape.count[axis] = 1 + u32::from(axis == doubled);
            shape.launch.grid[axis] = shape.first[axis] + shape.count[axis] + rng.pick(&[0, 0, 1]);
        }
        shape
    }

    pub fn blocks(&self) -> Vec<[u32; 3]> {
        let offsets = (0..self.count.iter().product()).map(|index: u32| coordinates(index.into(), self.count));
        offsets.map(|offset| std::array::from_fn(|axis| self.first[axis] + offset[axis])).collect()
    }

    /// The positions in the grid of the threads that run.
    pub fn positions(&self, axis: usize) -> Range<u64> {
        let position = |block| u64::from(block) * u64::from(self.launch.block[axis]);
        position(self.first[axis])..position(self.first[axis] + self.count[axis])
    }
}

fn block_size(program: &Program, roles: &Roles, rng: &mut Rng) -> [u32; 3] {
    let limit =
        program.max_threads.map_or(256, |block| Launch { block, ..Launch::linear(1, 1) }.threads().clamp(1, 1024));
    // Threads that work together often take the size of their block for granted; others are cheaper in small blocks.
    let sizes =
        if roles.cooperates { [limit, limit, limit, 256, 128, 64, 32, 4] } else { [64, 48, 40, 32, 32, 24, 12, 3] };
    let mut block = [rng.pick(&sizes).min(limit), 1, 1];
    // Library code often reads all three axes for a linear index, in a kernel that is only right on one.
    let axes = if rng.one_in(4) { 1 } else { 3 };
    for axis in (1..axes).filter(|&axis| roles.thread_axes[axis]) {
        block[axis] = rng.pick(&[1, 2, 4, 8, if roles.cooperates { 8 } else { 3 }]).min(block[0]);
        block[0] /= block[axis];
    }
    if !roles.thread_axes[0] && !roles.cooperates {
        block[0] = 1;
    }
    block
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub shape: Shape,
    /// For each site, its distribution and the seed of its values.
    genes: Vec<(Values, u64)>,
}

impl Recipe {
    pub fn random(program: &Program, roles: &Roles, rng: &mut Rng) -> Self {
        let genes = roles.sites.iter().map(|site| (Values::choose(roles, site, false, rng), rng.bits())).collect();
        Self { shape: Shape::choose(program, roles, rng), genes }
    }

    /// A recipe that differs in a few of the sites `loaded`, or in its shape.
    pub fn varied(&self, program: &Program, roles: &Roles, loaded: &[usize], rng: &mut Rng) -> Self {
        let mut recipe = self.clone();
        let (parameters, memory): (Vec<usize>, Vec<usize>) =
            loaded.iter().partition(|&&it| roles.sites[it].is_parameter);
        for _ in 0..rng.pick(&[1, 1, 2, 3, 5]) {
            let sites = if rng.one_in(3) && !memory.is_empty() { &memory } else { &parameters };
            if sites.is_empty() || rng.one_in(8) {
                recipe.shape = Shape::choose(program, roles, rng);
                continue;
            }
            let chosen = rng.pick(sites);
            let site = &roles.sites[chosen];
            let values = Values::choose(roles, site, rng.one_in(2), rng);
            // An unrolled loop loads one array at many sites, which then all look alike.
            let all_alike = rng.one_in(if site.is_parameter { 6 } else { 2 });
            for (index, other) in roles.sites.iter().enumerate() {
                let alike = (other.size, other.uses, other.is_parameter) == (site.size, site.uses, site.is_parameter);
                if index == chosen || all_alike && alike {
                    recipe.genes[index] = (values, rng.bits());
                }
            }
        }
        recipe
    }

    /// The same distributions with other values in memory.
    pub fn redrawn(mut self, roles: &Roles, rng: &mut Rng) -> Self {
        let genes = self.genes.iter_mut().zip(&roles.sites);
        genes.filter(|(_, site)| !site.is_parameter).for_each(|((_, seed), _)| *seed = rng.bits());
        self
    }

    pub fn value(&self, roles: &Roles, site: Option<usize>, address: u64) -> u64 {
        let Some(site) = site else { return mix(0, address) };
        let (values, seed) = self.genes[site];
        values.draw(roles.sites[site].size, &self.shape, &mut Rng::new(mix(seed, address)))
    }
}
