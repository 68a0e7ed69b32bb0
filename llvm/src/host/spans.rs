//! Finds accesses that one check can cover: those of a block that lie at fixed distances from one pointer.
//!
//! ptxas unrolls loops, so a loop whose pointers cannot be bounded beforehand is mostly made of these.

use std::collections::HashMap;

use super::abi::{Access, Space, Span};
use super::api::{Editor, Opcode};
use super::survey::{Item, Role};

/// The farthest that an access of a span lies from the pointer. It is less than the gap between two buffers.
const MAX_DISTANCE: u64 = 1 << 16;

pub fn find(editor: &Editor<'_>, items: &mut [Item]) {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for (site, item) in items.iter().enumerate() {
        let (
            Role::Access(operand),
            Some(Access { space: space @ (Space::Global | Space::Any), size: size @ 1.., alignment, writes, .. }),
        ) = (item.role, item.site.access)
        else {
            continue;
        };
        let (mut base, mut offset) = (item.instruction.operand(operand), 0_u64);
        while let Some((constant, _)) =
            base.is(Opcode::LLVMGetElementPtr).then(|| editor.offsets(base)).filter(|it| it.1.is_empty())
        {
            (base, offset) = (base.operand(0), offset.wrapping_add(constant));
        }
        if offset.cast_signed().unsigned_abs() < MAX_DISTANCE {
            let key =
                (item.instruction.block(), base, size, alignment, offset % alignment, writes, space == Space::Any);
            groups.entry(key).or_default().push((site, offset.cast_signed()));
        }
    }
    for ((_, _, size, ..), members) in groups.into_iter().filter(|(_, members)| members.len() > 1) {
        let (low, high) =
            members.iter().fold((i64::MAX, i64::MIN), |(low, high), &(_, at)| (low.min(at), high.max(at)));
        for &(site, offset) in &members {
            items[site].site.span =
                Some(Span { leader: members[0].0, offset: offset.abs_diff(low), size: high.abs_diff(low) + size });
        }
    }
}
