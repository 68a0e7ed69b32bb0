//! Where the instructions of a code section are, and what their scheduling fields say.

use recubin_sass_table::{Layout, SCHEDULE};

use crate::Control;

/// The first bit of the scheduling fields in a word.
const CONTROL: u32 = 105;
const NO_BARRIER: u8 = 7;

/// A control word, which holds the scheduling fields of the 64-bit instructions after it.
struct Group {
    /// The bytes of the control word and its instructions.
    size: usize,
    /// Where the first instruction's fields start, and the bits that each instruction has.
    first: usize,
    width: usize,
    /// The bits of the control word that belong to no instruction.
    marker: u64,
}

#[inline]
fn group(layout: Layout) -> Option<Group> {
    match layout {
        Layout::Kepler => Some(Group { size: 64, first: 2, width: 8, marker: 1 << 59 }),
        Layout::Maxwell => Some(Group { size: 32, first: 0, width: 21, marker: 0 }),
        Layout::Volta => None,
    }
}

/// The bytes of one instruction.
pub fn instruction_size(layout: Layout) -> usize {
    if group(layout).is_some() { 8 } else { 16 }
}

/// How many instructions share a control word.
pub fn group_length(layout: Layout) -> usize {
    group(layout).map_or(1, |group| group.size / 8 - 1)
}

/// The `NOP` that ptxas fills the end of a section with.
pub fn padding(layout: Layout) -> u128 {
    match layout {
        Layout::Kepler => 0x8580_0000_001c_3c02,
        Layout::Maxwell => 0x7e0 << CONTROL | 0x50b0_0000_0007_0f00,
        Layout::Volta => 0x7e0 << CONTROL | 0x7918,
    }
}

/// Whether a control word, not an instruction, is at `address`.
#[inline]
pub fn is_control_word(layout: Layout, address: usize) -> bool {
    group(layout).is_some_and(|group| address & (group.size - 1) == 0)
}

/// The address and word of each instruction. An instruction that is cut short, or whose control word is not one, reads
/// as all ones, which is never legal.
pub fn words(layout: Layout, code: &[u8]) -> impl Iterator<Item = (u32, u128)> {
    let addresses = (0..code.len()).step_by(instruction_size(layout));
    let addresses = addresses.filter(move |&address| !is_control_word(layout, address));
    addresses.map(move |address| (address as u32, word_at(layout, code, address).unwrap_or(u128::MAX)))
}

#[inline]
fn word_at(layout: Layout, code: &[u8], address: usize) -> Option<u128> {
    let Some(Group { size, first, width, marker }) = group(layout) else {
        return Some(u128::from_le_bytes(*code[address..].first_chunk()?));
    };
    let half = |at: usize| Some(u64::from_le_bytes(*code[at..].first_chunk()?));
    let control = half(address & !(size - 1))?;
    let slots = ((1 << (width * (size / 8 - 1))) - 1) << first;
    let fields = control >> (first + width * ((address & (size - 1)) / 8 - 1)) & ((1 << width) - 1);
    (control & !slots == marker).then_some(u128::from(half(address)?) | u128::from(fields) << CONTROL)
}

/// The address of the instruction with this index.
pub fn address_of(layout: Layout, index: usize) -> usize {
    let length = group_length(layout);
    group(layout).map_or(index * 16, |group| index / length * group.size + (index % length + 1) * 8)
}

/// Lays words out as a code section: the reverse of [`words`]. A last group may be left short.
pub fn pack(layout: Layout, words: &[u128]) -> Vec<u8> {
    let Some(Group { first, width, marker, .. }) = group(layout) else {
        return words.iter().flat_map(|word| word.to_le_bytes()).collect();
    };
    let groups = words.chunks(group_length(layout)).flat_map(|group| {
        let fields = group.iter().map(|word| (word >> CONTROL) as u64 & ((1 << width) - 1));
        let control = fields.rev().fold(0, |control, fields| control << width | fields) << first | marker;
        std::iter::once(control).chain(group.iter().map(|&word| word as u64))
    });
    groups.flat_map(u64::to_le_bytes).collect()
}

/// The scheduling fields, or `None` for a combination that nvdisasm calls illegal.
#[inline]
pub(crate) fn control(layout: Layout, word: u128) -> Option<Control> {
    let bits = SCHEDULE.get(word);
    if layout == Layout::Kepler {
        return Some(Control { dispatch: Some(u8::try_from(bits).ok()?), ..Control::default() });
    }
    let barrier = |at: u32| Some((bits >> at) as u8 & 7).filter(|&barrier| barrier != NO_BARRIER);
    let control = Control {
        stall: bits as u8 & 15,
        yields: bits & 16 == 0,
        write_barrier: barrier(5),
        read_barrier: barrier(8),
        wait: (bits >> 11) as u8,
        dispatch: None,
    };
    // From Volta on, a warp that yields has no reuse flags, and one that does not must stall for 1 to 11 cycles.
    let reuses = word >> (CONTROL + SCHEDULE.width()) != 0;
    let legal = if control.yields { !reuses } else { (1..12).contains(&control.stall) };
    (legal || layout != Layout::Volta).then_some(control)
}
