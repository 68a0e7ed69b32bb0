//! Follows the events of one launch, and reports what is wrong with them.

mod access;

use std::collections::BTreeSet;

use recubin_probe::Header;
use recubin_probe::marks::{Class, Direction, Scope, Site, Space};
use recubin_runtime::Message;
use rustc_hash::FxHashMap;

use self::access::Facts;
use crate::Kind;
use crate::event::{EXITED, Event, MET, PASSED};
use crate::findings::{Actor, Findings, Sent, Sighting};
use crate::memory::{Buffers, Bytes, bits};
use crate::order::{Clocks, Order, Stamp};
use crate::shadow::Shadow;

/// What lasts from launch to launch.
#[derive(Default)]
pub struct World {
    pub buffers: Buffers,
    pub written: Bytes,
    pub findings: Findings,
}

pub struct Follower {
    threads: usize,
    sites: Vec<Facts>,
    scopes: Vec<Option<Scope>>,
    /// Whether all that orders and moves memory in the kernel is among its events.
    pub is_complete: bool,
    /// For the device. Without them nothing orders one block with another.
    has_fences: bool,
    pub order: Order,
    /// What the access in hand races with, and whether that wrote.
    races: Vec<(Stamp, bool)>,
    global: Shadow,
    /// The blocks that have started and not ended, apart from the one whose event came last.
    blocks: FxHashMap<u32, Box<Block>>,
    pub accesses: u64,
    /// The barriers before which threads have exited that had done nothing.
    pub left_early: BTreeSet<u32>,
    /// The addresses of the buffers that were read, and of those that were written.
    pub touched: [BTreeSet<u64>; 2],
}

struct Block {
    clocks: Clocks,
    running: usize,
    shared: Shadow,
    /// By the thread's number and the offset.
    local_written: Bytes,
    /// Reads of shared memory since the last barrier, until it is first written. No race needs them before that.
    deferred: Option<Vec<(u32, Stamp)>>,
    /// The last barrier of the whole block.
    barrier: Option<Actor>,
    warps: [Warp; 32],
    has_diverged: bool,
}

/// Sets of lanes.
#[derive(Clone, Copy, Default)]
struct Warp {
    /// They have yet to tell of the block's last barrier, and of the warp's last meeting.
    to_pass: u32,
    to_meet: u32,
    /// They have written anything or passed a barrier. PTX lets the others exit, as after a test of bounds.
    involved: u32,
    exited: u32,
}

impl Follower {
    pub fn new(sites: &[Site], threads: usize) -> Self {
        Self {
            threads,
            sites: sites.iter().map(Facts::new).collect(),
            scopes: sites.iter().map(|site| site.scope.or(site.flow.guesses.then_some(Scope::Device))).collect(),
            is_complete: !sites.iter().any(|site| site.is(Class::Asynchronous)),
            has_fences: sites.iter().any(|site| site.is(Class::Fence) && site.scope == Some(Scope::Device)),
            order: Order::new(),
            races: Vec::new(),
            global: Shadow::default(),
            blocks: FxHashMap::default(),
            accesses: 0,
            left_early: BTreeSet::new(),
            touched: Default::default(),
        }
    }

    /// The first message is the run's event of number `first`.
    pub fn follow(&mut self, world: &mut World, messages: &[Message], first: u64) {
        let mut done = 0;
        while let Some(&[header, ..]) = messages.get(done) {
            let index = Header(header).block();
            let mut block = self.blocks.remove(&index).unwrap_or_else(|| self.start(index));
            while let Some(message) = messages.get(done).filter(|message| Header(message[0]).block() == index) {
                self.event(world, &mut block, message, first + done as u64);
                done += 1;
            }
            match block.running {
                0 => self.close_barrier(world, &mut block),
                _ => _ = self.blocks.insert(index, block),
            }
        }
    }

    /// Leaves what the launch has written to later ones.
    pub fn finish(&self, world: &mut World) {
        self.global.hand_back(&mut world.written);
    }

    fn start(&mut self, index: u32) -> Box<Block> {
        Box::new(Block {
            clocks: self.order.start(index, self.threads),
            running: self.threads,
            shared: Shadow::default(),
            local_written: Bytes::default(),
            deferred: Some(Vec::new()),
            barrier: None,
            warps: Default::default(),
            has_diverged: false,
        })
    }

    /// The arms for the most common events are copies in which the space and the direction are constants.
    #[inline(always)]
    fn event(&mut self, world: &mut World, block: &mut Block, message: &Message, number: u64) {
        use {Direction::*, Space::*};
        const READS: [u8; 2] = [Event::access(Global, Load), Event::access(Shared, Load)];
        const WRITES: [u8; 2] = [Event::access(Global, Store), Event::access(Shared, Store)];
        let sent @ Sent { header, .. } = Sent { header: Header(message[0]), number };
        let Some(facts) = self.sites.get(header.site() as usize) else { return };
        match header.tag() {
            _ if header.thread() as usize >= self.threads => {}
            PASSED if !facts.is_counted => {
                self.accesses = self.accesses.wrapping_add(message[2]);
                self.pass_barrier(world, block, sent);
            }
            // The first lane to tell of a meeting does so for all, since all have arrived by then.
            MET if block.warps[sent.warp()].to_meet & sent.lane() != 0 => {
                block.warps[sent.warp()].to_meet ^= sent.lane()
            }
            EXITED => {
                self.accesses = self.accesses.wrapping_add(message[2]);
                block.running = block.running.saturating_sub(1);
                block.warps[sent.warp()].exited |= sent.lane();
            }
            _ if !facts.is_plain => self.rare_event(world, block, sent, message),
            tag if tag == READS[0] => self.access::<true>(world, block, sent, (Global, Load), message),
            tag if tag == WRITES[1] => self.access::<true>(world, block, sent, (Shared, Store), message),
            tag if tag == READS[1] => self.access::<true>(world, block, sent, (Shared, Load), message),
            tag if tag == WRITES[0] => self.access::<true>(world, block, sent, (Global, Store), message),
            _ => self.rare_event(world, block, sent, message),
        }
    }

    #[inline(never)]
    fn rare_event(
        &mut self,
        world: &mut World,
        block: &mut Block,
        sent: Sent,
        message @ &[_, address, value, _]: &Message,
    ) {
        let actor @ Actor { site, thread, .. } = sent.actor(None);
        let (warp, lane, clocks) = (sent.warp(), sent.lane(), &mut block.clocks);
        match Event::of(sent.header) {
            Event::Access(space, direction) => self.access::<false>(world, block, sent, (space, direction), message),
            Event::Fetched(space) => self.fetch(block, actor, space, address),
            Event::Skipped { space, direction, is_misaligned } => {
                self.accesses = self.accesses.wrapping_add(1);
                let kind = if is_misaligned { Kind::Misaligned } else { Kind::OutOfBounds };
                let sighting = Sighting::new(kind, sent.actor(Some(direction)));
                world
                    .findings
                    .add(Sighting { place: Some((space, address)), limit: Some(value), ..sighting }, &world.buffers);
            }
            Event::Arrived => self.order.arrive(clocks, thread, address),
            Event::Passed => {
                self.accesses = self.accesses.wrapping_add(value);
                self.order.pass(clocks, thread, address);
            }
            Event::Fenced => self.order.fence(clocks, thread, self.scopes[site as usize] == Some(Scope::Device)),
            Event::Met => {
                let lanes = address as u32 & self.lanes(warp);
                block.warps[warp].to_meet |= lanes & !lane;
                self.order.meet(clocks, warp as u32, lanes, lanes == self.lanes(warp));
            }
            Event::Exited | Event::Inspected(_) | Event::Foreign => {}
        }
    }

    fn lanes(&self, warp: usize) -> u32 {
        bits((self.threads - 32 * warp).min(32) as u64) as u32
    }

    #[inline(always)]
    fn pass_barrier(&mut self, world: &mut World, block: &mut Block, sent: Sent) {
        if block.warps[sent.warp()].to_pass & sent.lane() == 0 {
            self.open_barrier(world, block, sent);
        } else if let Some(first) = block.barrier.as_ref().filter(|first| first.site != sent.header.site()) {
            block.meet_elsewhere(world, *first, sent);
        }
        block.warps[sent.warp()].to_pass ^= sent.lane();
        block.warps[sent.warp()].involved |= sent.lane();
    }

    /// The first thread tells of a barrier.
    #[cold]
    fn open_barrier(&mut self, world: &mut World, block: &mut Block, sent: Sent) {
        self.close_barrier(world, block);
        (0..self.threads.div_ceil(32)).for_each(|warp| block.warps[warp].to_pass = self.lanes(warp));
        block.barrier = Some(sent.actor(None));
        self.order.barrier(&mut block.clocks);
        block.deferred.get_or_insert_default().clear();
    }

    /// No more threads will tell of the last barrier.
    fn close_barrier(&mut self, world: &mut World, block: &mut Block) {
        let Some(barrier) = block.barrier.filter(|_| block.warps.iter().any(|warp| warp.to_pass != 0)) else { return };
        let missing = block.warps.iter().map(|warp| warp.to_pass & (warp.involved | !warp.exited));
        let Some((warp, lanes)) = (0..).zip(missing).find(|(_, lanes)| *lanes != 0) else {
            self.left_early.insert(barrier.site);
            return;
        };
        let absent = Actor { thread: 32 * warp + lanes.trailing_zeros(), event: None, ..barrier };
        block.diverge(world, Sighting { other: Some(absent), ..Sighting::new(Kind::Barrier, barrier) });
    }
}

impl Block {
    /// A thread has passed another barrier than the `first`.
    #[cold]
    fn meet_elsewhere(&mut self, world: &mut World, first: Actor, sent: Sent) {
        let actor = sent.actor(None);
        let (earlier, later) = if first.site < actor.site { (first, actor) } else { (actor, first) };
        self.diverge(world, Sighting { other: Some(later), ..Sighting::new(Kind::Barrier, earlier) });
    }

    /// What else goes wrong with the block's barriers follows from the first.
    fn diverge(&mut self, world: &mut World, sighting: Sighting) {
        if !std::mem::replace(&mut self.has_diverged, true) {
            world.findings.add(sighting, &world.buffers);
        }
    }
}
