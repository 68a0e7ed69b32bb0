//! Works out a kernel's figures from what its probes counted.

use std::collections::BTreeMap;

use recubin_page::count;
use recubin_probe::Counter;
use recubin_probe::marks::Class;

use crate::report::{
    Access, Barrier, Block, Branch, Divergence, Idle, Kernel, Metrics, Opcode, Place, Step, Traffic, share,
};
use crate::{Sums, maps, outputs};

pub fn kernel(sums: &Sums) -> Kernel {
    let (sites, counter) = (&sums.sites, |name: &str| sums.observed.counters.get(name));
    let blocks = blocks(sums);
    // Each site with its block.
    let placed = || sites.iter().enumerate().map(|(index, site)| (index, site, &blocks[site.block as usize]));
    let run = || placed().filter(|(.., block)| block.warps > 0);

    let mut opcodes = BTreeMap::<&str, [u64; 2]>::new();
    for (_, site, block) in run() {
        let [threads, warps] = opcodes.entry(&site.opcode).or_default();
        (*threads, *warps) = (*threads + block.threads, *warps + block.warps);
    }
    let opcode = |(name, [threads, warps]): (&str, [u64; 2])| Opcode {
        opcode: name.into(),
        thread_instructions: threads,
        warp_instructions: warps,
    };
    let mut opcodes: Vec<_> = opcodes.into_iter().map(opcode).collect();
    opcodes.sort_by_key(|opcode| std::cmp::Reverse(opcode.warp_instructions));

    let barriers = run().filter(|(_, site, _)| site.is(Class::Barrier));
    let barriers: Vec<_> =
        barriers.map(|(index, _, block)| Barrier { place: Place::new(sites, index), warps: block.warps }).collect();

    let mut branches = Vec::new();
    let divergence = counter("profile_branches").map(|counts| {
        for (index, _, block) in run().filter(|(_, site, _)| site.is(Class::Conditional) || site.is(Class::Indirect)) {
            let (&Block { threads, warps, .. }, splits) = (block, counts.get(index, 2));
            let (place, taken) = (Place::new(sites, index), counts.get(index, 0));
            branches.push(Branch { place, threads, taken, warps, splits, divergence: share(splits, warps) });
        }
        let exits: u64 =
            run().filter(|(_, site, _)| site.opcode == "EXIT").map(|(index, ..)| counts.get(index, 1)).sum();
        let (all, splits) = (branches.iter().map(|it| it.warps).sum(), branches.iter().map(|it| it.splits).sum());
        Divergence {
            conditional_branches: all,
            divergent_branches: splits,
            branch_divergence: share(splits, all),
            warp_splits: exits.saturating_sub(sums.warps),
        }
    });

    let memory = counter("profile_memory");
    let accessing = memory.into_iter().flat_map(Counter::rows).enumerate().filter(|(_, row)| row[0] + row[3] > 0);
    let access = |(index, row): (usize, &[u64])| Access {
        place: Place::new(sites, index),
        traffic: Traffic::new(std::array::from_fn(|column| row[column])),
    };

    let thread_instructions = opcodes.iter().map(|opcode| opcode.thread_instructions).sum();
    let warp_instructions = opcodes.iter().map(|opcode| opcode.warp_instructions).sum::<u64>();
    let metrics = Metrics {
        threads: sums.threads,
        warps: sums.warps,
        thread_instructions,
        warp_instructions,
        activity_factor: share(thread_instructions, 32 * warp_instructions),
        barriers: barriers.iter().map(|barrier| barrier.warps).sum(),
        divergence,
        idle_lanes: blocks.iter().filter_map(|block| block.idle_lanes).reduce(|x, y| Idle {
            partial_warp: x.partial_warp + y.partial_warp,
            early_exit: x.early_exit + y.early_exit,
            indirect_call: x.indirect_call + y.indirect_call,
            control_flow: x.control_flow + y.control_flow,
        }),
        memory: memory.map(|counts| Traffic::new(std::array::from_fn(|column| counts.total(column)))),
        cycles: counter("profile_cycles").map(|cycles| cycles.total(0)),
    };
    let mut notes = Vec::new();
    Kernel {
        name: sums.name.clone(),
        title: sums.name.clone(),
        sites: sites.clone(),
        launches: sums.launches,
        metrics,
        opcodes,
        branches,
        accesses: accessing.map(access).collect(),
        barriers,
        blocks,
        work: maps::work(sums, &mut notes),
        trace: trace(sums, &mut notes),
        multiprocessors: counter("profile_sm")
            .iter()
            .flat_map(|it| &it.cells)
            .map(|&sm| sm.saturating_sub(1) as u32)
            .collect(),
        counters: outputs::counters(sums, &mut notes),
        logs: outputs::logs(sums, &mut notes),
        notes,
    }
}

fn blocks(Sums { sites, observed, .. }: &Sums) -> Vec<Block> {
    let counter = |name: &str| observed.counters.get(name);
    let (mut blocks, mut first) = (Vec::new(), 0);
    for length in sites.chunk_by(|x, y| x.block == y.block).map(<[_]>::len) {
        let [aligned, visits, leads] =
            [0, 1, 2].map(|it| observed.tallies.get(&(3 * first as u32 + it)).copied().unwrap_or_default());
        let [threads, warps] = [0, 1].map(|column| counter("profile_counts").map_or(0, |it| it.get(first, column)));
        let (threads, warps) = (threads + aligned[0] + visits[0], warps + aligned[1] + leads[0]);
        let idle_lanes = counter("profile_idle").map(|idle| {
            let [partial_warp, early_exit, indirect_call] =
                [0, 1, 2].map(|cause| idle.get(first, cause) * length as u64);
            let control_flow =
                ((32 * warps - threads) * length as u64).saturating_sub(partial_warp + early_exit + indirect_call);
            Idle { partial_warp, early_exit, indirect_call, control_flow }
        });
        blocks.push(Block {
            place: Place::new(sites, first),
            instructions: length,
            threads,
            warps,
            simt_efficiency: share(threads, 32 * warps),
            share: 0.0,
            idle_lanes,
            cycles: counter("profile_cycles").map(|cycles| cycles.get(first + length - 1, 0)),
        });
        first += length;
    }
    let issued = |block: &Block| block.warps * block.instructions as u64;
    let all = blocks.iter().map(issued).sum();
    blocks.iter_mut().for_each(|block| block.share = share(issued(block), all));
    blocks
}

fn trace(Sums { sites, observed, .. }: &Sums, notes: &mut Vec<String>) -> Vec<Vec<Step>> {
    let Some(log) = observed.logs.get("profile_trace") else { return Vec::new() };
    let rest = log.lost + observed.counters.get("profile_trace_rest").map_or(0, |rest| rest.total(0));
    notes.extend((rest > 0).then(|| format!("The block trace leaves out {} later steps.", count(rest))));
    let step = |entry: &recubin_probe::Entry| {
        Some(Step { block: sites.get(entry.header.site() as usize)?.block, lanes: entry.values[0] as u32 })
    };
    let warps = log.entries.chunk_by(|x, y| x.header.thread() / 32 == y.header.thread() / 32);
    warps.map(|entries| entries.iter().filter_map(step).collect()).collect()
}
