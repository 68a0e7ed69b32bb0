//! Turns the code of one thread into loops over the threads of a block.
//!
//! The kernel is cut at every wait into *regions*, each with one entry, and each gets a loop of its own. No code is
//! copied: a block that two regions reach starts a third. A value that crosses a cut is computed again if that is cheap,
//! which keeps addresses visible to the vectoriser, and is otherwise kept in a slot.

use std::collections::HashMap;

use super::abi::{EXITED, FIRST_FREE_SLOT, Point, STATE_SLOT, Wait};
use super::api::{Block, Editor, Opcode, Opcode::*, Value};
use super::graph::Graph;

/// The longest chain of operations that is computed again.
const MAX_RECOMPUTED: u32 = 24;

/// The library's stand-ins for the first arguments of the entry function.
const ARGUMENTS: [&str; 6] =
    ["host.uniforms", "host.parameters", "host.windows", "host.slots", "host.shared", "host.local"];
const COORDINATES: [&str; 4] = ["host.thread", "host.x", "host.y", "host.z"];

/// The loop round a region.
struct Loop {
    /// By [`COORDINATES`].
    coordinates: [Value; 4],
    /// The jump into the region, before which its inputs are fetched.
    start: Value,
    /// Where a thread goes when it is done with the region.
    next: Block,
    inputs: HashMap<Value, Value>,
}

struct Cutter<'a> {
    editor: &'a Editor<'a>,
    graph: Graph,
    /// By the number of a block.
    regions: Vec<usize>,
    loops: Vec<Loop>,
    slots: HashMap<Value, usize>,
    slot_count: usize,
    depths: HashMap<Value, Option<u32>>,
}

/// Moves the blocks of `kernel` into `run`. Returns a point for each region, and the number of slots.
pub fn cut<'a>(editor: &'a Editor<'a>, kernel: Value, run: Value, waits: &HashMap<u64, Point>) -> (Vec<Point>, usize) {
    let graph = Graph::new(kernel);
    let mut points = vec![None; graph.blocks.len()];
    points[0] = Some(Point { wait: Wait::Nothing, origin: 0 });
    for call in calls(editor, "host.wait", kernel) {
        let block = call.block().expect("a call is an instruction");
        points[graph.number(block.successors()[0])] = call.operand(0).constant().map(|site| waits[&site]);
        call.replace(editor.integer(1).constant(1));
    }
    let (regions, entries) = partition(&graph, &mut points);
    let instructions = kernel.instructions();
    let coordinates = COORDINATES.map(|name| editor.function(name));
    let (dispatch, done) = (run.blocks()[0].terminator(), run.blocks()[1]);
    graph.blocks.iter().for_each(|block| block.move_to(run));
    let loops = entries.iter().enumerate().map(|(region, &entry)| {
        let outside = editor.new_block(run);
        editor.add_case(dispatch, region, outside);
        Loop::new(editor, run, outside, graph.blocks[entry], done)
    });
    let (loops, slots, depths) = (loops.collect(), HashMap::new(), HashMap::new());
    let mut cutter = Cutter { editor, graph, regions, loops, slots, slot_count: FIRST_FREE_SLOT, depths };

    let phis = |&entry: &usize| cutter.graph.blocks[entry].instructions().into_iter().filter(|it| it.is(LLVMPHI));
    let phis: Vec<_> = entries.iter().flat_map(phis).collect();
    phis.iter().for_each(|&phi| _ = cutter.new_slot(phi));
    instructions.iter().filter(|instruction| !phis.contains(instruction)).for_each(|&it| cutter.import_operands(it));
    for block in 0..cutter.graph.blocks.len() {
        cutter.leave(block, &entries, run, done);
    }
    for &phi in &phis {
        let region = cutter.region_of(phi).expect("a phi is an instruction");
        phi.replace_uses(cutter.reload(phi, region));
    }
    phis.into_iter().for_each(Value::erase);
    for (index, function) in coordinates.into_iter().enumerate() {
        for call in function.map(Value::users).unwrap_or_default() {
            cutter
                .region_holding(call)
                .into_iter()
                .for_each(|region| call.replace(cutter.loops[region].coordinates[index]));
        }
    }
    (points.into_iter().flatten().collect(), cutter.slot_count)
}

/// Replaces the library's stand-ins with the arguments of `run`, once nothing is left to inline.
pub fn bind_arguments(editor: &Editor<'_>, run: Value) {
    let fuel = run.blocks()[0].instructions().into_iter().find(|it| it.is(LLVMAlloca)).map(|fuel| ("host.fuel", fuel));
    for (name, value) in ARGUMENTS.into_iter().zip(run.parameters()).chain(fuel) {
        calls(editor, name, run).into_iter().for_each(|call| call.replace(value));
    }
}

/// Tells the vectoriser which accesses cannot depend on another thread's.
pub fn mark_parallel(editor: &Editor<'_>, run: Value) {
    for access in run.instructions().into_iter().filter(|it| (it.is(LLVMLoad) || it.is(LLVMStore)) && !it.is_ordered())
    {
        editor.set_metadata(access, "llvm.access.group", Some(c"host.accesses"));
    }
}

fn calls(editor: &Editor<'_>, name: &str, within: Value) -> Vec<Value> {
    let callee = editor.function(name);
    within.instructions().into_iter().filter(|it| it.is(LLVMCall) && it.operands().last() == callee.as_ref()).collect()
}

/// Adds points until each region has one entry. Returns the region of each block, and the entry of each region.
fn partition(graph: &Graph, points: &mut [Option<Point>]) -> (Vec<usize>, Vec<usize>) {
    let joint = Some(Point { wait: Wait::Nothing, origin: 0 });
    loop {
        let (mut regions, mut entries) = (Vec::<usize>::new(), Vec::new());
        for (block, predecessors) in graph.predecessors.iter().enumerate() {
            let mut earlier = predecessors.iter().filter_map(|&from| regions.get(from).copied());
            let common = earlier.next().filter(|&first| points[block].is_none() && earlier.all(|other| other == first));
            regions.push(common.unwrap_or_else(|| {
                points[block] = points[block].or(joint);
                entries.push(block);
                entries.len() - 1
            }));
        }
        let entered = graph.back_edges().filter(|&(from, to)| points[to].is_none() && regions[from] != regions[to]);
        let entered: Vec<_> = entered.collect();
        if entered.is_empty() {
            return (regions, entries);
        }
        entered.into_iter().for_each(|(_, to)| points[to] = joint);
    }
}

impl Loop {
    /// Two loops: over the rows that hold threads `first..end`, and over those of each row.
    fn new(editor: &Editor<'_>, run: Value, outside: Block, entry: Block, done: Block) -> Self {
        let [rows, threads, next, next_row] = [(); 4].map(|()| editor.new_block(run));
        let [.., first, end] = run.parameters()[..] else { unreachable!("the library declares them") };
        let call = |name, arguments: &[Value]| editor.call(name, editor.integer(32), arguments);
        let plus_one = |number| call("host.index", &[number, editor.i32(1)]);

        editor.at_end(outside);
        let [width, height] = [0, 1].map(|axis| call("host.size", &[editor.i32(axis)]));
        let last = editor.binary(LLVMSub, end, editor.i32(1));
        let [first_row, last_row] = [first, last].map(|thread| editor.binary(LLVMUDiv, thread, width));
        let end_row = plus_one(last_row);
        editor.jump(rows);

        let row_step = editor.at_end(rows).phi(first_row, outside);
        let row = call("host.ordered", &[row_step, first_row, end_row]);
        let row_start = editor.binary(LLVMMul, row, width);
        let [y, z] = [LLVMURem, LLVMUDiv].map(|part| editor.binary(part, row, height));
        let [first_x, end_x] = [first, end].map(|bound| call("host.clip", &[bound, row_start]));
        editor.jump(threads);

        let step = editor.at_end(threads).phi(first_x, rows);
        let x = call("host.ordered", &[step, first_x, end_x]);
        let coordinates = [call("host.index", &[row_start, x]), x, y, z];
        let start = editor.jump(entry);

        let close = |latch, step: Value, end, header, exit| {
            editor.at_end(latch);
            let following = plus_one(step);
            step.add_incoming(following, latch);
            editor.branch(editor.below(following, end), header, exit)
        };
        editor.set_metadata(close(next, step, end_x, threads, next_row), "llvm.loop", Some(c"host.threads"));
        close(next_row, row_step, end_row, rows, done);
        Self { coordinates, start, next, inputs: HashMap::new() }
    }
}

impl Cutter<'_> {
    /// The region of one of the kernel's own instructions.
    fn region_of(&self, value: Value) -> Option<usize> {
        Some(self.regions[self.graph.find(value.block()?)?])
    }

    /// The same, but also for the inputs that a loop fetches.
    fn region_holding(&self, value: Value) -> Option<usize> {
        self.region_of(value).or_else(|| self.loops.iter().position(|it| it.start.block() == value.block()))
    }

    fn import_operands(&mut self, instruction: Value) {
        let region = self.region_of(instruction).expect("every block is in a region");
        for (index, operand) in instruction.operands().into_iter().enumerate() {
            if self.region_of(operand).is_some_and(|home| home != region) {
                instruction.set_operand(index, self.import(operand, region));
            }
        }
        if self.editor.has_metadata(instruction, "host.kept") {
            self.spill(instruction);
        }
    }

    /// `value` as `region` can use it.
    fn import(&mut self, value: Value, region: usize) -> Value {
        if self.region_of(value).is_none_or(|home| home == region) {
            return value;
        }
        if let Some(&input) = self.loops[region].inputs.get(&value) {
            return input;
        }
        let input = if self.depth(value, MAX_RECOMPUTED).is_some() {
            self.recompute(value, region)
        } else {
            self.spill(value);
            self.reload(value, region)
        };
        self.loops[region].inputs.insert(value, input);
        input
    }

    fn recompute(&mut self, value: Value, region: usize) -> Value {
        if value.block().is_none() {
            return value;
        }
        if let Some(&input) = self.loops[region].inputs.get(&value) {
            return input;
        }
        let operands: Vec<_> = value.operands().into_iter().map(|operand| self.recompute(operand, region)).collect();
        let copy = self.editor.before(self.loops[region].start).copy(value, &operands);
        self.loops[region].inputs.insert(value, copy);
        copy
    }

    /// The longest chain of operations that leads to a value that can be computed anywhere, if it is within `budget`.
    fn depth(&mut self, value: Value, budget: u32) -> Option<u32> {
        let Some(opcode) = value.block().and(value.opcode()) else { return Some(0) };
        if let Some(&known) = self.depths.get(&value) {
            return known;
        }
        let is_pure = match opcode {
            LLVMLoad => self.editor.has_metadata(value, "invariant.load"),
            LLVMCall => value.callee().is_some_and(|name| {
                let is_bound =
                    ["llvm.smin.", "llvm.smax.", "llvm.umin.", "llvm.umax."].iter().any(|it| name.starts_with(it));
                is_bound || ARGUMENTS.contains(&&*name) || COORDINATES.contains(&&*name)
            }),
            opcode => is_cheap(opcode),
        };
        let budget = budget.checked_sub(1)?;
        let mut operands = value.operands().into_iter();
        let depth =
            is_pure.then(|| operands.try_fold(0, |deepest, it| Some(self.depth(it, budget)?.max(deepest)))).flatten();
        let depth = depth.map(|depth| depth + 1).filter(|&depth| depth <= MAX_RECOMPUTED);
        self.depths.insert(value, depth);
        depth
    }

    fn new_slot(&mut self, value: Value) -> usize {
        let slot = self.slot_count;
        self.slot_count += self.editor.size(value.ty()).div_ceil(4) as usize;
        self.slots.insert(value, slot);
        slot
    }

    /// Has a value written to its slot where it is computed.
    fn spill(&mut self, value: Value) {
        if self.slots.contains_key(&value) {
            return;
        }
        let following = std::iter::successors(value.next(), |it| it.next()).find(|it| !it.is(LLVMPHI));
        self.editor.before(following.expect("a block ends with a terminator"));
        let slot = self.new_slot(value);
        self.store(value, slot, self.region_of(value).expect("only instructions are spilled"));
    }

    /// Truth values take a word, since the vectoriser cannot store bits.
    fn store(&self, mut value: Value, slot: usize, region: usize) {
        if value.ty().bits() == Some(1) {
            value = self.editor.cast(LLVMZExt, value, self.editor.integer(32));
        }
        self.editor.store(value, self.element(slot, self.editor.size(value.ty()), region));
    }

    fn reload(&self, value: Value, region: usize) -> Value {
        let editor = self.editor.before(self.loops[region].start);
        let stored = if value.ty().bits() == Some(1) { editor.integer(32) } else { value.ty() };
        let loaded = editor.load(stored, self.element(self.slots[&value], editor.size(stored), region));
        editor.cast(LLVMTrunc, loaded, value.ty())
    }

    fn element(&self, slot: usize, size: u64, region: usize) -> Value {
        let (editor, thread) = (self.editor, self.loops[region].coordinates[0]);
        editor.call("host.slot", editor.pointer(), &[editor.i32(slot), editor.i64(size), thread])
    }

    /// Sends the edges that leave a block's region on to the loop's next thread.
    fn leave(&mut self, number: usize, entries: &[usize], run: Value, done: Block) {
        let (editor, block, region) = (self.editor, self.graph.blocks[number], self.regions[number]);
        let terminator = block.terminator();
        let suspend = |cutter: &Self, point: usize| {
            if entries.len() > 1 {
                cutter.store(editor.i32(point), STATE_SLOT, region);
            }
            editor.jump(cutter.loops[region].next);
        };
        for (index, successor) in block.successors().into_iter().enumerate() {
            let Ok(point) = entries.binary_search(&self.graph.number(successor)) else { continue };
            let edge = editor.new_block(run);
            for phi in successor.instructions().into_iter().filter(|it| it.is(LLVMPHI)) {
                let (value, _) = phi.incoming().into_iter().find(|&(_, from)| from == block).expect("the IR is valid");
                let value = self.import(value, region);
                editor.at_end(edge);
                self.store(value, self.slots[&phi], region);
            }
            editor.at_end(edge);
            suspend(self, point);
            terminator.set_successor(index, edge);
        }
        if terminator.is(LLVMRet) || terminator.is(LLVMUnreachable) {
            let exit = terminator.previous().filter(|last| last.callee().as_deref() == Some("host.exit"));
            editor.before(terminator);
            if terminator.is(LLVMRet) || exit.is_some() {
                suspend(self, EXITED as usize);
            } else {
                editor.jump(done);
            }
            exit.into_iter().chain([terminator]).for_each(Value::erase);
        }
    }
}

fn is_cheap(opcode: Opcode) -> bool {
    let arithmetic =
        [LLVMAdd, LLVMSub, LLVMMul, LLVMShl, LLVMLShr, LLVMAShr, LLVMAnd, LLVMOr, LLVMXor, LLVMICmp, LLVMSelect];
    let casts =
        [LLVMTrunc, LLVMZExt, LLVMSExt, LLVMBitCast, LLVMPtrToInt, LLVMIntToPtr, LLVMAddrSpaceCast, LLVMGetElementPtr];
    arithmetic.contains(&opcode) || casts.contains(&opcode)
}
