//! What follows an instruction's `;` in an editable listing: the bits that NVIDIA's text leaves out.

use std::fmt::Write;

use recubin_sass_table::Layout;

use crate::Control;

const LAST_SCOREBOARD: u128 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fields {
    pub control: Control,
    /// As [`Instruction::hidden`](crate::Instruction::hidden).
    pub hidden: u32,
    /// Bits to flip in the word that the text gives, such as those of a NaN's payload.
    pub flip: u128,
}

impl Fields {
    /// For a new instruction: it waits for every scoreboard, and then for as long as it can.
    pub fn cautious(layout: Layout) -> Self {
        let control = match layout {
            Layout::Kepler => Control { dispatch: Some(0x2f), ..Control::default() },
            _ => Control { stall: 15, yields: true, wait: 63, ..Control::default() },
        };
        Self { control, ..Self::default() }
    }

    pub fn print(self, layout: Layout, out: &mut String) {
        let Control { stall, yields, write_barrier, read_barrier, wait, dispatch } = self.control;
        _ = match (layout, dispatch) {
            (Layout::Kepler, Some(byte)) => write!(out, "dispatch={byte:#04x}"),
            (Layout::Kepler, None) => write!(out, "unscheduled"),
            _ => write!(out, "stall={stall}{}", if yields { " yield" } else { "" }),
        };
        for (index, scoreboard) in (0..8).filter(|scoreboard| wait >> scoreboard & 1 == 1).enumerate() {
            _ = write!(out, "{}{scoreboard}", if index == 0 { " wait=" } else { "," });
        }
        for (name, scoreboard) in [("read", read_barrier), ("write", write_barrier)] {
            _ = scoreboard.map(|scoreboard| write!(out, " {name}={scoreboard}"));
        }
        for (name, bits) in [("hidden", self.hidden.into()), ("flip", self.flip)] {
            _ = (bits != 0).then(|| write!(out, " {name}={bits:#x}"));
        }
    }

    /// Fails with the part of `text` at fault and what was expected there.
    pub fn parse(text: &str, layout: Layout) -> Result<Self, (&str, &'static str)> {
        let (mut fields, mut scheduled) = (Self::default(), false);
        for field in text.split_whitespace() {
            let (name, value) = field.split_once('=').unwrap_or((field, &field[field.len()..]));
            let up_to =
                |text, limit: u128, expected| number(text).filter(|&value| value <= limit).ok_or((text, expected));
            // Scoreboard 6 does not exist, but the field can hold it.
            let scoreboard = |text, limit| up_to(text, limit, "a scoreboard from 0 to 5").map(|number| number as u8);
            let (name, control) = (name.to_ascii_lowercase(), &mut fields.control);
            scheduled |= matches!(name.as_str(), "stall" | "dispatch" | "unscheduled");
            match (name.as_str(), layout == Layout::Kepler) {
                ("stall", false) => control.stall = up_to(value, 15, "a stall from 0 to 15")? as u8,
                ("yield", false) if value.is_empty() => control.yields = true,
                ("wait", false) => {
                    for text in value.split(',') {
                        control.wait |= 1 << scoreboard(text, LAST_SCOREBOARD)?;
                    }
                }
                ("read", false) => control.read_barrier = Some(scoreboard(value, LAST_SCOREBOARD + 1)?),
                ("write", false) => control.write_barrier = Some(scoreboard(value, LAST_SCOREBOARD + 1)?),
                ("dispatch", true) => control.dispatch = Some(up_to(value, 255, "a byte")? as u8),
                ("unscheduled", true) if value.is_empty() => control.dispatch = None,
                ("hidden", _) => fields.hidden = up_to(value, u32::MAX.into(), "a number of at most 32 bits")? as u32,
                ("flip", _) => fields.flip = up_to(value, u128::MAX, "a number of at most 128 bits")?,
                (_, true) => return Err((field, "`dispatch=`, `unscheduled`, `hidden=` or `flip=`")),
                (_, false) => {
                    return Err((field, "`stall=`, `yield`, `wait=`, `read=`, `write=`, `hidden=` or `flip=`"));
                }
            }
        }
        if !scheduled {
            let Control { stall, yields, wait, dispatch, .. } = Self::cautious(layout).control;
            fields.control = Control { stall, yields, wait, dispatch, ..fields.control };
        }
        Ok(fields)
    }
}

/// Reads a decimal or hexadecimal number.
pub(super) fn number(text: &str) -> Option<u128> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    digits.map_or_else(|| text.parse(), |digits| u128::from_str_radix(digits, 16)).ok()
}
