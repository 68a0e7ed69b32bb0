//! Happens-before: which earlier accesses a thread knows of.
//!
//! Time counts the waits of a launch, and each time belongs to one block. An access has a [`Stamp`]. What a barrier or
//! a warp's meeting tells is a time before which all is known. What passes through fences and flags is a graph, in which
//! a node stands for its own fact and for all that its parents know.

use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

/// Past this many nodes the graph stops growing, and races are no longer looked for.
const MAX_NODES: usize = 1 << 24;

/// When, where and by whom an access was made. Zero is none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp(u64);

impl Stamp {
    #[inline]
    pub fn new(time: u32, site: u32, thread: u32) -> Self {
        Self(u64::from(time) << 32 | u64::from(site << 10 | thread))
    }

    #[inline]
    pub fn time(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub fn site(self) -> u32 {
        self.0 as u32 >> 10
    }

    #[inline]
    pub fn thread(self) -> u32 {
        self.0 as u32 & 1023
    }
}

/// A node of the graph, numbered in the order of their making. Zero knows nothing.
pub type Knowledge = u32;

#[derive(Clone, Copy, Default)]
struct Node {
    made: u32,
    parents: [Knowledge; 2],
    /// All is known of this thread of the block that `made` belongs to, of its warp, and of the block, before these times.
    thread: u32,
    before: [u32; 3],
}

/// What one block's threads know of each other.
pub struct Clocks {
    pub block: u32,
    pub now: u32,
    /// Of the last barrier of the whole block.
    pub barrier: u32,
    warps: Vec<Warp>,
    /// What all threads know, and what barriers have handed on of fences for the whole device.
    common: Knowledge,
    published: Knowledge,
    latest_fence: Knowledge,
    /// Empty until any thread has more.
    threads: Vec<Thread>,
}

#[derive(Clone, Default)]
struct Warp {
    /// Of the last meeting of all lanes, and of any.
    whole: u32,
    latest: u32,
    /// What each lane knows of each from other meetings.
    pairs: Option<Box<[[u32; 32]; 32]>>,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    known: Knowledge,
    /// What its last fence covers, and its last fence for the whole device.
    fences: [Knowledge; 2],
}

/// Where knowledge is left for others: an address or a barrier's number, and a block if it is for that block alone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Flag {
    Global(u64, Option<u32>),
    Shared(u64, u32),
    Barrier(u64, u32),
}

/// The order of one launch.
pub struct Order {
    /// The block of each time.
    blocks: Vec<u32>,
    nodes: Vec<Node>,
    flags: FxHashMap<Flag, Knowledge>,
    search: Search,
}

/// The last search of the graph, newest nodes first. The next one goes on with it if it starts at the same nodes.
#[derive(Default)]
struct Search {
    roots: [Knowledge; 2],
    frontier: BinaryHeap<Knowledge>,
    /// By block, level of [`Node::before`], and number at that level.
    found: FxHashMap<(u32, usize, u32), u32>,
}

fn levels(thread: u32) -> [(usize, u32); 3] {
    [(0, thread), (1, thread / 32), (2, 0)]
}

impl Clocks {
    fn thread(&self, thread: u32) -> Thread {
        self.threads.get(thread as usize).copied().unwrap_or_default()
    }

    fn thread_mut(&mut self, thread: u32) -> &mut Thread {
        self.threads.resize(32 * self.warps.len(), Thread::default());
        &mut self.threads[thread as usize]
    }

    /// Whether `thread` knows of an access of its own block without the graph.
    #[inline]
    fn sees(&self, thread: u32, earlier: Stamp) -> bool {
        let (time, other) = (earlier.time(), earlier.thread());
        time < self.barrier
            || other == thread
            || other / 32 == thread / 32 && {
                let warp = &self.warps[thread as usize / 32];
                time < warp.whole
                    || warp.pairs.as_ref().is_some_and(|it| time < it[thread as usize % 32][other as usize % 32])
            }
    }
}

impl Order {
    pub fn new() -> Self {
        Self {
            blocks: vec![u32::MAX],
            nodes: vec![Node::default()],
            flags: FxHashMap::default(),
            search: Search::default(),
        }
    }

    /// Whether there have been more waits than it can follow.
    pub fn is_full(&self) -> bool {
        self.nodes.len() >= MAX_NODES || self.blocks.len() >= u32::MAX as usize
    }

    pub fn start(&mut self, block: u32, threads: usize) -> Clocks {
        let (warps, threads) = (vec![Warp::default(); threads.div_ceil(32)], Vec::new());
        let mut clocks = Clocks { block, now: 0, barrier: 0, warps, common: 0, published: 0, latest_fence: 0, threads };
        self.tick(&mut clocks);
        clocks
    }

    fn tick(&mut self, clocks: &mut Clocks) -> u32 {
        if !self.is_full() {
            clocks.now = self.blocks.len() as u32;
            self.blocks.push(clocks.block);
        }
        clocks.now
    }

    #[inline]
    pub fn block_of(&self, stamp: Stamp) -> u32 {
        self.blocks[stamp.time() as usize]
    }

    /// Whether the block's own waits put `earlier` before what `thread` does now.
    #[inline]
    pub fn is_plainly_before(&self, earlier: Stamp, clocks: &Clocks, thread: u32) -> bool {
        self.block_of(earlier) == clocks.block && clocks.sees(thread, earlier)
    }

    /// Whether fences and flags do.
    pub fn is_handed_on(&mut self, earlier: Stamp, clocks: &Clocks, thread: u32) -> bool {
        let (roots, block) = ([clocks.common, clocks.thread(thread).known], self.block_of(earlier));
        if roots == [0, 0] || self.is_full() {
            return self.is_full();
        } else if self.search.roots != roots {
            self.search = Search { roots, frontier: roots.into(), found: FxHashMap::default() };
        }
        let Search { frontier, found, .. } = &mut self.search;
        loop {
            let covers = |(level, number)| found.get(&(block, level, number)).is_some_and(|&it| earlier.time() < it);
            if levels(earlier.thread()).into_iter().any(covers) {
                return true;
            }
            let Some(&newest) = frontier.peek().filter(|&&it| self.nodes[it as usize].made > earlier.time()) else {
                return false;
            };
            while frontier.peek() == Some(&newest) {
                frontier.pop();
            }
            let Node { made, parents, thread, before } = self.nodes[newest as usize];
            frontier.extend(parents.into_iter().filter(|&parent| parent != 0));
            for ((level, number), time) in levels(thread).into_iter().zip(before).filter(|(_, time)| *time != 0) {
                let known = found.entry((self.blocks[made as usize], level, number)).or_default();
                *known = time.max(*known);
            }
        }
    }

    fn add(&mut self, node: Node) -> Knowledge {
        if !self.is_full() {
            self.nodes.push(node);
        }
        self.nodes.len() as u32 - 1
    }

    fn join(&mut self, x: Knowledge, y: Knowledge) -> Knowledge {
        let (older, newer) = (x.min(y), x.max(y));
        if older == 0 || older == newer || self.nodes[newer as usize].parents.contains(&older) {
            return newer;
        }
        self.add(Node { made: self.blocks.len() as u32 - 1, parents: [x, y], ..Node::default() })
    }

    /// All that `thread` knows now.
    fn snapshot(&mut self, clocks: &mut Clocks, thread: u32) -> Knowledge {
        let (made, parents) = (self.tick(clocks), [clocks.common, clocks.thread(thread).known]);
        self.add(Node {
            made,
            parents,
            thread,
            before: [made, clocks.warps[thread as usize / 32].latest, clocks.barrier],
        })
    }

    /// All of the block's threads have waited for each other.
    pub fn barrier(&mut self, clocks: &mut Clocks) {
        clocks.barrier = self.tick(clocks);
        for thread in &mut clocks.threads {
            clocks.common = self.join(clocks.common, std::mem::take(&mut thread.known));
        }
        // It is usual for each thread to fence its own writes, and then for one to raise the flag.
        if std::mem::take(&mut clocks.latest_fence) != 0 {
            clocks.published = self.snapshot(clocks, 0);
        }
    }

    /// `lanes` of a warp have waited for each other, and `is_whole` says whether it has no others.
    pub fn meet(&mut self, clocks: &mut Clocks, warp: u32, lanes: u32, is_whole: bool) {
        let (now, each) = (self.tick(clocks), || (0..32).filter(|lane| lanes >> lane & 1 == 1));
        if !clocks.threads.is_empty() {
            let known = each().fold(0, |known, lane| self.join(known, clocks.threads[32 * warp as usize + lane].known));
            each().for_each(|lane| clocks.threads[32 * warp as usize + lane].known = known);
        }
        let warp = &mut clocks.warps[warp as usize];
        warp.latest = now;
        if is_whole {
            warp.whole = now;
            return;
        }
        let pairs = warp.pairs.get_or_insert_default();
        let mut row =
            each().fold([0; 32], |row: [u32; 32], lane| std::array::from_fn(|it| row[it].max(pairs[lane][it])));
        each().for_each(|lane| row[lane] = now);
        each().for_each(|lane| pairs[lane] = row);
    }

    pub fn fence(&mut self, clocks: &mut Clocks, thread: u32, is_for_device: bool) {
        let covered = self.snapshot(clocks, thread);
        clocks.thread_mut(thread).fences[..=usize::from(is_for_device)].fill(covered);
        if is_for_device {
            clocks.latest_fence = covered;
        }
    }

    /// A write to `flag` hands on what the thread's fences cover.
    pub fn release(&mut self, clocks: &Clocks, thread: u32, flag: Flag) {
        let [for_block, for_device] = clocks.thread(thread).fences;
        if let Flag::Global(address, _) = flag {
            self.leave(Flag::Global(address, None), for_device);
            self.leave(Flag::Global(address, None), clocks.published);
        }
        if for_block != for_device || !matches!(flag, Flag::Global(..)) {
            self.leave(flag, for_block);
        }
    }

    fn leave(&mut self, flag: Flag, knowledge: Knowledge) {
        if knowledge != 0 {
            let joined = self.join(self.flags.get(&flag).copied().unwrap_or(0), knowledge);
            self.flags.insert(flag, joined);
        }
    }

    /// A read of `flag` takes what was left there.
    pub fn acquire(&mut self, clocks: &mut Clocks, thread: u32, flag: Flag) {
        let wide = if let Flag::Global(address, _) = flag { Flag::Global(address, None) } else { flag };
        for flag in [flag, wide] {
            if let Some(&left) = self.flags.get(&flag) {
                clocks.thread_mut(thread).known = self.join(clocks.thread(thread).known, left);
            }
        }
    }

    /// At a barrier for some of the block's threads.
    pub fn arrive(&mut self, clocks: &mut Clocks, thread: u32, barrier: u64) {
        let all = self.snapshot(clocks, thread);
        self.leave(Flag::Barrier(barrier, clocks.block), all);
    }

    /// What the thread knew is among what it finds there.
    pub fn pass(&mut self, clocks: &mut Clocks, thread: u32, barrier: u64) {
        clocks.thread_mut(thread).known = self.flags.get(&Flag::Barrier(barrier, clocks.block)).copied().unwrap_or(0);
    }

    /// `thread` has waited for a write of its own block.
    pub fn observe(&mut self, clocks: &mut Clocks, thread: u32, write: Stamp) {
        if !self.is_plainly_before(write, clocks, thread) && !self.is_handed_on(write, clocks, thread) {
            let writers = self.snapshot(clocks, write.thread());
            clocks.thread_mut(thread).known = self.join(clocks.thread(thread).known, writers);
        }
    }
}
