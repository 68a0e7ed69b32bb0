//! What differs between GPU generations apart from their instructions, as data.
//!
//! The slots of constant bank 0 are read off what ptxas emits for kernels of one PTX instruction.

use std::ops::RangeInclusive;

use recubin_ir::{Axis, ClusterFact, Scope, Special};

/// A word of constant bank 0, which the driver fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Special(Special),
    StackPointer,
    /// The low or the high word of the generic address at which a space appears.
    Window(Window, Word),
    /// The default cache policy of global accesses, which has no effect on results.
    CachePolicy,
    /// How often sm_6x reads a 64-bit clock again because its upper word changed meanwhile.
    ClockRetries,
    /// The reciprocal of a cluster's size, as a float.
    ClusterScale(Axis),
}

/// A space that generic addresses can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Shared,
    Local,
    Constant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Low,
    High,
}

/// The two ways of encoding and reconverging. They share many mnemonics, some with other operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Kepler to Pascal: condition codes, and a stack of reconvergence points.
    Maxwell,
    /// Carries in predicates, and convergence barriers.
    Volta,
}

pub struct Generation {
    sm: RangeInclusive<u32>,
    pub family: Family,
    /// Runs of slots by the offset of the first.
    slots: &'static [(u32, &'static [Slot])],
    /// Where parameters start in bank 0.
    pub parameter_base: u32,
    /// The generic address that a port gives to shared offset 0. Local offset 0 is [`Self::shared_span`] further on.
    ///
    /// Code builds and tests such addresses by arithmetic, so it gets constants of the form that it expects, and
    /// each generic access maps them to the target's own spaces. On sm_5x the upper word must be zero.
    windows: u64,
    /// The scope of an atomic operation that names none. On sm_6x `atom.sys` looks like any other.
    pub atomic_scope: Scope,
    /// The bytes at the start of shared memory that belong to the system, and that a kernel's size counts.
    pub reserved_shared: u32,
    /// Whether `LDG` is the read-only path, and ordinary loads are generic.
    pub ldg_is_read_only: bool,
    /// The attributes that ptxas gives every kernel to work round a fault of the GPU, whether its code needs them or not.
    pub idle_attributes: &'static [u8],
}

/// The size and the alignment of the shared and the local window.
pub const WINDOW_SIZE: u64 = 1 << 24;

const SIZES: &[Slot] = &[
    Slot::Special(Special::BlockSize(Axis::X)),
    Slot::Special(Special::BlockSize(Axis::Y)),
    Slot::Special(Special::BlockSize(Axis::Z)),
    Slot::Special(Special::GridSize(Axis::X)),
    Slot::Special(Special::GridSize(Axis::Y)),
    Slot::Special(Special::GridSize(Axis::Z)),
];

/// Where the driver tells a cooperative launch the address of its grid's barrier.
const GRID_BARRIER: &[Slot] =
    &[Slot::Special(Special::GridBarrier { high: true }), Slot::Special(Special::GridBarrier { high: false })];

const fn window(window: Window) -> [Slot; 2] {
    [Slot::Window(window, Word::Low), Slot::Window(window, Word::High)]
}

const KEPLER_SLOTS: &[(u32, &[Slot])] = &[
    (0x20, &[Slot::Window(Window::Shared, Word::Low), Slot::Window(Window::Local, Word::Low)]),
    (0x28, SIZES),
    (0x44, &[Slot::StackPointer]),
    (0x50, GRID_BARRIER),
    (0xf0, &window(Window::Constant)),
    (0x114, &[Slot::Special(Special::DynamicSharedSize)]),
];

const MAXWELL_SLOTS: &[(u32, &[Slot])] = &[
    (0x0, &[Slot::Window(Window::Shared, Word::Low), Slot::Window(Window::Local, Word::Low)]),
    (0x8, SIZES),
    (0x20, &[Slot::StackPointer]),
    (0x34, GRID_BARRIER),
    (0xd0, &window(Window::Constant)),
    (0xfc, &[Slot::Special(Special::DynamicSharedSize)]),
    (0x100, &[Slot::Window(Window::Shared, Word::High), Slot::Window(Window::Local, Word::High)]),
    (0x10c, &[Slot::ClockRetries]),
];

const VOLTA_SLOTS: &[(u32, &[Slot])] = &[
    (0x0, SIZES),
    (0x18, &window(Window::Shared)),
    (0x20, &window(Window::Local)),
    (0x28, &[Slot::StackPointer, Slot::Special(Special::DynamicSharedSize)]),
    (0x50, &window(Window::Constant)),
    (0x8c, GRID_BARRIER),
    (0x10c, &[Slot::Special(Special::Multiprocessors)]),
    (0x118, &[Slot::CachePolicy; 2]),
];

const fn cluster(fact: ClusterFact) -> Slot {
    Slot::Special(Special::Cluster(fact))
}

const CLUSTER_SIZES: &[Slot] =
    &[cluster(ClusterFact::Size(Axis::X)), cluster(ClusterFact::Size(Axis::Y)), cluster(ClusterFact::Size(Axis::Z))];
const CLUSTER_SCALES: &[Slot] =
    &[Slot::ClusterScale(Axis::X), Slot::ClusterScale(Axis::Y), Slot::ClusterScale(Axis::Z)];
const CLUSTER_COUNTS: &[Slot] =
    &[cluster(ClusterFact::Count(Axis::X)), cluster(ClusterFact::Count(Axis::Y)), cluster(ClusterFact::Count(Axis::Z))];

const HOPPER_SLOTS: &[(u32, &[Slot])] = &[
    (0x0, SIZES),
    (0x20, &window(Window::Local)),
    (0x28, &[Slot::StackPointer, Slot::Special(Special::DynamicSharedSize)]),
    (0x44, GRID_BARRIER),
    (0xd0, &window(Window::Constant)),
    (0x10c, &[Slot::Special(Special::Multiprocessors)]),
    (0x140, &[cluster(ClusterFact::IsExplicit)]),
    (0x144, CLUSTER_SIZES),
    (0x150, CLUSTER_SCALES),
    (0x15c, CLUSTER_COUNTS),
    (0x188, &[cluster(ClusterFact::Blocks)]),
    (0x208, &[Slot::CachePolicy; 2]),
];

const BLACKWELL_SLOTS: &[(u32, &[Slot])] = &[
    (0x120, &window(Window::Constant)),
    (0x2a0, CLUSTER_SIZES),
    (0x254, GRID_BARRIER),
    (0x2ac, &[Slot::Special(Special::DynamicSharedSize)]),
    (0x2b0, CLUSTER_SCALES),
    (0x2c0, CLUSTER_COUNTS),
    (0x2cc, &[cluster(ClusterFact::Blocks)]),
    (0x2d0, &[Slot::Special(Special::Multiprocessors)]),
    (0x2f8, &window(Window::Local)),
    (0x358, &[Slot::CachePolicy; 2]),
    (0x360, SIZES.split_at(3).0),
    (0x36c, &[cluster(ClusterFact::IsExplicit)]),
    (0x370, SIZES.split_at(3).1),
    (0x37c, &[Slot::StackPointer]),
];

/// Outside the address range of any process.
const HIGH_WINDOWS: u64 = 0x7ffe_0000_fe00_0000;

const MAXWELL: Generation = Generation {
    sm: 50..=53,
    family: Family::Maxwell,
    slots: MAXWELL_SLOTS,
    parameter_base: 0x140,
    windows: HIGH_WINDOWS as u32 as u64,
    atomic_scope: Scope::Device,
    reserved_shared: 0,
    ldg_is_read_only: false,
    idle_attributes: &[],
};

const KEPLER: Generation = Generation { sm: 35..=37, slots: KEPLER_SLOTS, ldg_is_read_only: true, ..MAXWELL };

const PASCAL: Generation = Generation { sm: 60..=62, windows: HIGH_WINDOWS, atomic_scope: Scope::System, ..MAXWELL };

const VOLTA: Generation =
    Generation { sm: 70..=89, family: Family::Volta, slots: VOLTA_SLOTS, parameter_base: 0x160, ..PASCAL };

/// The lower word of a generic address in shared memory is the shared address itself.
const HOPPER: Generation = Generation {
    sm: 90..=90,
    slots: HOPPER_SLOTS,
    parameter_base: 0x210,
    windows: HIGH_WINDOWS >> 32 << 32,
    reserved_shared: 0x400,
    ..VOLTA
};

const BLACKWELL: Generation = Generation { sm: 100..=121, slots: BLACKWELL_SLOTS, parameter_base: 0x380, ..HOPPER };

/// Code that does use reserved shared memory asks a special register where it is, and is refused for that.
const THOR: Generation = Generation { sm: 101..=101, idle_attributes: &[0x41], ..BLACKWELL };

const GENERATIONS: &[Generation] =
    &[KEPLER, MAXWELL, PASCAL, VOLTA, HOPPER, THOR, Generation { sm: 110..=110, ..THOR }, BLACKWELL];

impl Generation {
    pub fn of(sm: u32) -> Option<&'static Self> {
        GENERATIONS.iter().find(|generation| generation.sm.contains(&sm))
    }

    pub fn instruction_size(&self) -> u32 {
        match self.family {
            Family::Maxwell => 8,
            Family::Volta => 16,
        }
    }

    /// What the word at `offset` of bank 0 holds.
    pub fn slot(&self, offset: u32) -> Option<Slot> {
        self.slots.iter().find_map(|&(start, slots)| slots.get(offset.checked_sub(start)? as usize / 4)).copied()
    }

    /// The generic address of the shared or the local window.
    pub fn window(&self, window: Window) -> u64 {
        self.windows + if window == Window::Local { self.shared_span() } else { 0 }
    }

    /// The size of the shared windows of the largest cluster, which lie side by side.
    pub fn shared_span(&self) -> u64 {
        if *self.sm.start() >= 90 { 16 * WINDOW_SIZE } else { WINDOW_SIZE }
    }
}
