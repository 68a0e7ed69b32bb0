//! Barriers that only some lanes of a warp reach.
//!
//! Before sm_70 a barrier counts warps, so it does not miss the lanes that wait at a reconvergence point meanwhile.
//! Later GPUs count threads. There those lanes must take part: they ask again and again whether the others have come
//! to the join or to a barrier, and go through each barrier with them.

use recubin_ir::{BarrierKind, Block, Builder, Cfg, Function, Op, Terminator, Type, Value, Vote};

use super::regions::{self, Meeting, Region};
use super::uniformity::Uniformity;

const BARRIER: Op = Op::Barrier { kind: BarrierKind::Wait, aligned: true };
const UNALIGNED: Op = Op::Barrier { kind: BarrierKind::Wait, aligned: false };
const BALLOT: Op = Op::Vote(Vote::Ballot);

/// A join at which lanes may wait while others pass barriers.
pub struct Parking {
    join: Value,
    token: Value,
    barriers: Vec<Value>,
}

/// Inner ones first.
pub fn find(function: &Function, cfg: &Cfg, regions: &[Region], uniformity: &Uniformity) -> Vec<Parking> {
    let quiet = regions::quiet_blocks(function, cfg);
    let is_plain = |&effect: &Value| match function[effect].args[..] {
        [guard, id] => {
            function[effect].op == BARRIER && function.constant(guard) == Some(1) && function.constant(id) == Some(0)
        }
        _ => false,
    };
    let parking = |region: &Region| {
        let token = function[region.join].args[1];
        let (fork, _) = function.result_of(token)?;
        let inside = |&block: &Block| {
            let effects: &[Value] = &function[block].effects;
            &effects[effects.iter().position(|&effect| effect == fork).unwrap_or(0)..]
        };
        let before_join = function[region.end].effects.iter().take_while(|&&effect| effect != region.join);
        let effects = region.blocks.iter().flat_map(inside).chain(before_join);
        let barriers: Vec<Value> = effects.copied().filter(is_plain).collect();
        let waits = region.meeting == Meeting::All
            && !barriers.is_empty()
            && !quiet.contains(region.end)
            && region.blocks.iter().any(|&block| uniformity.diverges(function, block))
            && region.leaves(function, &quiet).is_empty();
        waits.then_some(Parking { join: region.join, token, barriers })
    };
    regions.iter().filter_map(parking).collect()
}

pub fn serve(function: &mut Function, parkings: &[Parking]) {
    let mut b = Builder::new(function);
    let (yes, no, id) = (b.bool(true), b.bool(false), b.i32(0));
    for (index, parking) in parkings.iter().enumerate() {
        for &barrier in &parking.barriers {
            let Some((block, position)) = place(&b, barrier) else { continue };
            let origin = b[barrier].origin;
            let announcement = b.add_effect(BALLOT, yes, &[parking.token, yes], origin);
            b[block].effects.insert(position, announcement);
            b[barrier].op = UNALIGNED;
        }
        let Some((head, position)) = place(&b, parking.join) else { continue };
        let origin = b[parking.join].origin;
        let [ask, pass, tail] = [(); 3].map(|()| b.add_block(origin));
        b[tail].effects = b[head].effects.split_off(position);
        b.move_terminator(head, tail);
        b.terminate(head, Terminator::Jump(ask));

        b.origin = origin;
        let question = b.add_effect(BALLOT, yes, &[parking.token, no], origin);
        b[ask].effects.push(question);
        let at_barrier = b.result(question, 0, Type::I32);
        let any = b.is_nonzero(at_barrier);
        b.terminate(ask, Terminator::Branch(any, [pass, tail]));

        let outer = parkings[index + 1..].iter().filter(|outer| outer.barriers.contains(&parking.barriers[0]));
        let mut effects: Vec<Value> =
            outer.map(|outer| b.add_effect(BALLOT, yes, &[outer.token, yes], origin)).collect();
        effects.push(b.add_effect(UNALIGNED, yes, &[id], origin));
        b[pass].effects = effects;
        b.terminate(pass, Terminator::Jump(ask));
    }
}

fn place(function: &Function, effect: Value) -> Option<(Block, usize)> {
    function.blocks().find_map(|block| Some((block, function[block].effects.iter().position(|&it| it == effect)?)))
}
