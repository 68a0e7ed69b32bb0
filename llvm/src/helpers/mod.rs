//! Operations that LLVM has no name for, and ones that older GPUs lack, written out in plain LLVM IR.
//!
//! A *helper* is a function whose name starts with `recubin.`. Its body serves the host and older GPUs; where PTX has
//! the operation, `legalize` puts that in the place of each call. An NVVM intrinsic that a target
//! lacks is replaced by the helper of the same name.

mod convert;
mod division;
pub mod image;
mod lanes;
pub mod matrix;
pub mod narrow;

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::module::{Linkage, Module};
use inkwell::values::FunctionValue;

use crate::context::{link, parse};
use crate::{Error, Result};

pub const PREFIX: &str = "recubin.";

/// Helpers that are the same text every time, separated by empty lines.
const FIXED: &str = concat!(include_str!("fixed.ll"), "\n", include_str!("phase.ll"));

/// One PTX instruction.
pub struct Inline {
    pub text: String,
    pub constraints: String,
}

/// The PTX for the helper `name` on `sm`, if there is any.
pub fn inline(name: &str, sm: u32) -> Option<Inline> {
    let words: Vec<&str> = name.strip_prefix(PREFIX)?.split('.').collect();
    match words[..] {
        ["cvt", ref rest @ ..] => convert::inline(rest),
        ["image", ref rest @ ..] => image::inline(rest),
        ["griddepcontrol", half] if sm >= 90 => {
            Some(Inline { text: format!("griddepcontrol.{half};"), constraints: "~{memory}".into() })
        }
        ["narrow", ref rest @ ..] => narrow::inline(rest, sm),
        [op @ ("div" | "rem"), ty @ ("u32" | "s32" | "u64" | "s64")] => Some(division::inline(op, ty)),
        _ => matrix::Operation::named(name).filter(|it| sm >= it.introduced())?.ptx(),
    }
}

/// The text of the helper `name`.
pub fn definition(name: &str) -> Option<String> {
    let words: Vec<&str> = name.strip_prefix(PREFIX)?.split('.').collect();
    let opening = format!("@{name}(");
    let defines = |text: &&str| text.lines().any(|line| line.starts_with("define") && line.contains(&opening));
    FIXED.split("\n\n").find(defines).map(str::to_owned).or_else(|| match words[..] {
        ["cvt", ref rest @ ..] => convert::definition(name, rest),
        ["image", ref rest @ ..] => image::definition(name, rest),
        ["narrow", ref rest @ ..] => narrow::definition(name, rest),
        [op @ ("div" | "rem"), ty @ ("u32" | "s32" | "u64" | "s64")] => Some(division::definition(name, op, ty)),
        // Before sm_90, launches never overlap.
        ["griddepcontrol", _] => Some(format!("define linkonce_odr void @{name}() #1 {{\n  ret void\n}}")),
        ["idp4a", first, second] => Some(lanes::dot(name, [first, second])),
        ["match", "any", "sync", ty @ ("i32" | "i64")] => Some(lanes::match_any(name, ty)),
        ["redux", "sync", op] => lanes::reduce(name, op),
        _ => matrix::Operation::named(name)?.definition(name),
    })
}

/// Gives a body to each helper that `module` calls.
pub fn define(module: &Module<'_>) -> Result<()> {
    while let Some(function) = module.get_functions().filter(is_helper).find(|it| it.count_basic_blocks() == 0) {
        let name = function.get_name().to_string_lossy().into_owned();
        let text = definition(&name).ok_or_else(|| Error::Rejected(format!("there is no helper named {name:?}")))?;
        let part = parse(module.get_context(), format!("{text}\n{ATTRIBUTES}").as_bytes())?;
        crate::prepare(&part);
        link(module, part)?;
    }
    Ok(())
}

/// Lets the helpers that are left be inlined, and go under other names in PTX. Returns whether there are any.
pub fn make_private(module: &Module<'_>) -> bool {
    let [never, always] = ["noinline", "alwaysinline"].map(Attribute::get_named_enum_kind_id);
    for helper in module.get_functions().filter(is_helper) {
        helper.set_linkage(Linkage::Internal);
        helper.remove_enum_attribute(AttributeLoc::Function, never);
        helper.add_attribute(AttributeLoc::Function, module.get_context().create_enum_attribute(always, 0));
    }
    module.get_functions().any(|function| is_helper(&function))
}

fn is_helper(function: &FunctionValue<'_>) -> bool {
    function.get_name().to_bytes().starts_with(PREFIX.as_bytes())
}

/// `#0` is for arithmetic, and `#1` for what lanes do together. Both stay calls, so that `legalize` finds them.
const ATTRIBUTES: &str = "attributes #0 = { noinline nounwind willreturn nosync speculatable memory(none) }
attributes #1 = { noinline nounwind convergent }\n";
