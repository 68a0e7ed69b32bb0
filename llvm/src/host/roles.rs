//! How a kernel uses each word of its parameters, from which a launch can be made up without knowing the kernel.

use std::collections::HashSet;

use super::api::{Editor, Opcode::*, Value};
use super::survey::Survey;

/// What a 32-bit word of the parameters is used for. It may be several things.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uses {
    /// It is the upper half of an address.
    pub addresses: bool,
    /// It is multiplied by a variable on its way into an address.
    pub strides: bool,
    pub compared: bool,
    /// It is read as a single, or as the upper half of a double.
    pub float: bool,
    /// It is ever a number by itself or the lower half of one, and not only an upper half.
    pub alone: bool,
}

/// A word on its way through the code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Trace {
    value: Value,
    is_upper: bool,
    /// Whether it has been through a multiplication, and whether one was by a variable.
    scaled: Option<bool>,
}

pub fn uses(editor: &Editor<'_>, kernel: Value, survey: &Survey) -> Vec<Uses> {
    let mut words = vec![Uses::default(); survey.parameter_size().div_ceil(4) as usize];
    for value in kernel.parameters().into_iter().chain(survey.items.iter().map(|item| item.instruction)) {
        let Some(bytes) = survey.parameter_bytes(editor, kernel, value) else { continue };
        for (index, uses) in words[bytes.start as usize / 4..bytes.end.div_ceil(4) as usize].iter_mut().enumerate() {
            follow(Trace { value, is_upper: value.ty().bits().is_some() && index == 1, scaled: None }, uses);
        }
    }
    words
}

fn follow(start: Trace, uses: &mut Uses) {
    let (mut seen, mut left) = (HashSet::from([start]), vec![start]);
    while let Some(trace @ Trace { value, is_upper, scaled }) = left.pop() {
        if value.ty().is_float() {
            uses.float |= scaled.is_none();
            continue;
        }
        for user in value.users() {
            let by = || user.operand(1).constant();
            let next = Trace { value: user, ..trace };
            let next = match user.opcode() {
                Some(LLVMStore) if user.operand(1) != value => None,
                Some(LLVMLoad | LLVMStore | LLVMAtomicRMW | LLVMAtomicCmpXchg) => {
                    uses.addresses |= value.ty().is_pointer() && is_upper && scaled.is_none();
                    uses.strides |= value.ty().is_pointer() && scaled == Some(true);
                    None
                }
                Some(LLVMICmp | LLVMSwitch) => {
                    uses.compared = true;
                    None
                }
                Some(LLVMLShr | LLVMAShr) if by() >= Some(32) => is_upper.then_some(Trace { is_upper: false, ..next }),
                Some(LLVMShl) if by() == Some(32) => (!is_upper).then_some(Trace { is_upper: true, ..next }),
                Some(LLVMTrunc) => (!is_upper).then_some(next),
                Some(LLVMMul) => Some(Trace { scaled: scaled.max(Some(by().is_none())), ..next }),
                Some(LLVMShl) => Some(Trace { scaled: scaled.max(Some(false)), ..next }),
                Some(LLVMSIToFP | LLVMUIToFP) => None,
                _ => Some(next),
            };
            uses.alone |= !is_upper && value.ty().bits() < Some(64);
            left.extend(next.filter(|&next| seen.insert(next)));
        }
    }
}
