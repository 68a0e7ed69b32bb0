//! Where the instructions of a code section are, and what their scheduling fields say.

use recubin_sass_table::{Layout, SCHEDULE};

use crate::Control;

/// The first bit of the scheduling fields in a word.
const CONTROL: u32 = 105;
/// The scheduling fields with the four reuse flags after them.
const CONTROL_WIDTH: u32 = 21;
const NO_BARRIER: u8 = 7;
const MAXWELL_GROUP: usize = 32;

/// The bytes of one instruction.
pub fn instruction_size(layout: Layout) -> usize {
    match layout {
        Layout::Maxwell => 8,
        Layout::Volta => 16,
    }
}

/// Whether a control word, not an instruction, is at `address`.
pub(crate) fn is_control_word(layout: Layout, address: usize) -> bool {
    layout == Layout::Maxwell && address.is_multiple_of(MAXWELL_GROUP)
}

/// The address and word of each instruction. An instruction that is cut short reads as all ones, which is never legal.
pub fn words(layout: Layout, code: &[u8]) -> impl Iterator<Item = (u32, u128)> {
    let addresses = (0..code.len()).step_by(instruction_size(layout));
    let addresses = addresses.filter(move |&address| !is_control_word(layout, address));
    addresses.map(move |address| (address as u32, word_at(layout, code, address).unwrap_or(u128::MAX)))
}

#[inline]
fn word_at(layout: Layout, code: &[u8], address: usize) -> Option<u128> {
    let half = |at: usize| Some(u128::from(u64::from_le_bytes(*code[at..].first_chunk()?)));
    match layout {
        Layout::Volta => Some(u128::from_le_bytes(*code[address..].first_chunk()?)),
        Layout::Maxwell => {
            let slot = (address % MAXWELL_GROUP / 8 - 1) as u32;
            let control = half(address - address % MAXWELL_GROUP)? >> (CONTROL_WIDTH * slot);
            Some(half(address)? | (control & ((1 << CONTROL_WIDTH) - 1)) << CONTROL)
        }
    }
}

/// The address of the instruction with this index.
pub fn address_of(layout: Layout, index: usize) -> usize {
    match layout {
        Layout::Maxwell => index / 3 * MAXWELL_GROUP + (index % 3 + 1) * 8,
        Layout::Volta => index * 16,
    }
}

/// Lays words out as a code section: the reverse of [`words`]. A last Maxwell group may be left short.
pub fn pack(layout: Layout, words: &[u128]) -> Vec<u8> {
    match layout {
        Layout::Volta => words.iter().flat_map(|word| word.to_le_bytes()).collect(),
        Layout::Maxwell => {
            let groups = words.chunks(3).flat_map(|group| {
                let control = group.iter().rev().fold(0, |control, word| control << CONTROL_WIDTH | word >> CONTROL);
                std::iter::once(control).chain(group.iter().copied())
            });
            groups.flat_map(|word| (word as u64).to_le_bytes()).collect()
        }
    }
}

/// The scheduling fields, or `None` for a combination that nvdisasm calls illegal.
#[inline]
pub(crate) fn control(layout: Layout, word: u128) -> Option<Control> {
    let bits = SCHEDULE.get(word);
    let barrier = |at: u32| Some((bits >> at) as u8 & 7).filter(|&barrier| barrier != NO_BARRIER);
    let control = Control {
        stall: bits as u8 & 15,
        yields: bits & 16 == 0,
        write_barrier: barrier(5),
        read_barrier: barrier(8),
        wait: (bits >> 11) as u8,
    };
    // From Volta on, a warp that yields has no reuse flags, and one that does not must stall for 1 to 11 cycles.
    let reuses = word >> (CONTROL + SCHEDULE.width()) != 0;
    let legal = if control.yields { !reuses } else { (1..12).contains(&control.stall) };
    (legal || layout != Layout::Volta).then_some(control)
}
