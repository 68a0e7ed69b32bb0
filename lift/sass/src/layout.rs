//! Where the instructions of a code section are, and what their scheduling fields say.

use recubin_sass_table::{Layout, SCHEDULE};

use crate::Control;

/// The first bit of the scheduling fields in a word.
const CONTROL: u32 = 105;
const NO_BARRIER: u8 = 7;
/// Marks a Kepler instruction in a group without a control word.
const UNSCHEDULED: u128 = 0x100 << CONTROL;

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

impl Group {
    /// The bits of the control word that belong to instructions.
    #[inline]
    fn slots(&self) -> u64 {
        ((1 << (self.width * (self.size / 8 - 1))) - 1) << self.first
    }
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

/// Scheduling fields that are legal with every instruction: one cycle, no yield and no scoreboards.
pub fn plain_schedule(layout: Layout) -> u128 {
    (if layout == Layout::Kepler { 0x20 } else { 0x7f1 }) << CONTROL
}

/// The control word of the group that `address` is in. Kepler lets a group do without one.
#[inline]
fn control_word(group: &Group, code: &[u8], address: usize) -> Option<u64> {
    let word = u64::from_le_bytes(*code[address & !(group.size - 1)..].first_chunk()?);
    (group.marker == 0 || word & !group.slots() == group.marker).then_some(word)
}

/// Whether a control word, not an instruction, is at `address`.
#[inline]
pub fn is_control_word(layout: Layout, code: &[u8], address: usize) -> bool {
    group(layout).is_some_and(|group| address & (group.size - 1) == 0 && control_word(&group, code, address).is_some())
}

/// The address and word of each instruction. One that is cut short, or whose control word has a stray bit, reads as all
/// ones, which is never legal.
pub fn words(layout: Layout, code: &[u8]) -> impl Iterator<Item = (u32, u128)> {
    let addresses = (0..code.len()).step_by(instruction_size(layout));
    let addresses = addresses.filter(move |&address| !is_control_word(layout, code, address));
    addresses.map(move |address| (address as u32, word_at(layout, code, address).unwrap_or(u128::MAX)))
}

#[inline]
fn word_at(layout: Layout, code: &[u8], address: usize) -> Option<u128> {
    let Some(group) = group(layout) else { return Some(u128::from_le_bytes(*code[address..].first_chunk()?)) };
    let word = u128::from(u64::from_le_bytes(*code[address..].first_chunk()?));
    let Some(control) = control_word(&group, code, address) else { return Some(word | UNSCHEDULED) };
    let slot = (address & (group.size - 1)) / 8 - 1;
    let fields = control >> (group.first + group.width * slot) & ((1 << group.width) - 1);
    (control & !group.slots() == group.marker).then_some(word | u128::from(fields) << CONTROL)
}

/// The address of each word, as [`pack`] lays them out. Only their scheduling fields matter.
pub fn addresses(layout: Layout, words: &[u128]) -> Vec<u32> {
    let (size, mut next) = (instruction_size(layout), 0);
    let address = |index: usize| {
        let bare = || layout == Layout::Kepler && words[index..].iter().take(8).all(|word| word & UNSCHEDULED != 0);
        next += size + if group(layout).is_some_and(|group| next % group.size == 0 && !bare()) { 8 } else { 0 };
        (next - size) as u32
    };
    (0..words.len()).map(address).collect()
}

/// Lays words out as a code section: the reverse of [`words`]. A last group may be left short.
pub fn pack(layout: Layout, words: &[u128]) -> Vec<u8> {
    let Some(Group { size, first, width, marker }) = group(layout) else {
        return words.iter().flat_map(|word| word.to_le_bytes()).collect();
    };
    let (mut halves, mut control) = (Vec::new(), None);
    for (&word, address) in words.iter().zip(addresses(layout, words)) {
        let slot = address as usize % size / 8;
        if address as usize / 8 > halves.len() {
            control = Some(halves.len());
            halves.push(marker);
        } else if slot == 0 {
            control = None;
        }
        if let Some(control) = control {
            halves[control] |= ((word >> CONTROL) as u64 & ((1 << width) - 1)) << (first + width * (slot - 1));
        }
        halves.push(word as u64);
    }
    halves.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// The bits that stand for scheduling fields: the reverse of [`control`].
pub(crate) fn control_bits(layout: Layout, control: Control) -> u128 {
    if layout == Layout::Kepler {
        return control.dispatch.map_or(UNSCHEDULED, |byte| u128::from(byte) << CONTROL);
    }
    let barrier = |barrier: Option<u8>| barrier.unwrap_or(NO_BARRIER) & 7;
    let fields = [
        (control.stall & 15, 0),
        (u8::from(!control.yields), 4),
        (barrier(control.write_barrier), 5),
        (barrier(control.read_barrier), 8),
        (control.wait & 63, 11),
    ];
    fields.into_iter().fold(0, |bits, (value, at)| bits | u128::from(value) << (CONTROL + at))
}

/// From Volta on, an instruction that stalls and yields has no reuse flags. Hand-written kernels put a scheduling hint in their
/// place, which has four values besides zero and which nvdisasm does not print.
#[inline]
pub(crate) fn without_hint(layout: Layout, word: u128) -> u128 {
    let (yields, hint) = ((1..16).contains(&(word >> CONTROL & 31)), word >> (CONTROL + SCHEDULE.width()));
    if layout == Layout::Volta && yields && matches!(hint, 1 | 2 | 4 | 5) {
        word ^ hint << (CONTROL + SCHEDULE.width())
    } else {
        word
    }
}

/// The scheduling fields, or `None` for a combination that nvdisasm calls illegal.
#[inline]
pub(crate) fn control(layout: Layout, word: u128) -> Option<Control> {
    let bits = SCHEDULE.get(word);
    if layout == Layout::Kepler {
        let known = bits <= SCHEDULE.get(UNSCHEDULED);
        return known.then(|| Control { dispatch: u8::try_from(bits).ok(), ..Control::default() });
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
