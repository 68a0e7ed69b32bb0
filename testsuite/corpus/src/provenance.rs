//! Counts the global accesses in LLVM IR whose underlying objects are known.
//!
//! It looks through offsets, casts between spaces, phis and selects, as LLVM's `getUnderlyingObjects` does.

use std::collections::{HashMap, HashSet};

/// The global and generic loads and stores of a module.
#[derive(Clone, Copy, Default)]
pub struct Accesses {
    pub all: usize,
    /// Those whose objects are all parameters, variables or loaded pointers.
    pub known: usize,
}

/// The values that `text` names.
fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', ',', '(', ')']).filter(|word| word.starts_with(['%', '@']))
}

pub fn count(ir: &str) -> Accesses {
    let mut accesses = Accesses::default();
    for function in ir.split("\ndefine ").skip(1) {
        let (heading, body) = function.split_once('\n').unwrap_or_default();
        let body = body.split("\n}\n").next().unwrap_or_default();
        let definitions: HashMap<&str, &str> = body.lines().filter_map(|line| line.trim().split_once(" = ")).collect();
        let by_value = heading.split(", ").filter(|parameter| parameter.contains("byval"));
        let by_value: Vec<&str> = by_value.filter_map(|parameter| names(parameter).last()).collect();
        for line in body.lines().map(|line| line.split_once(" = ").map_or(line.trim(), |(_, right)| right)) {
            let pointer =
                line.rsplit_once(", ptr ").filter(|_| line.starts_with("load ") || line.starts_with("store "));
            let Some(pointer) =
                pointer.map(|(_, it)| it).filter(|it| !it.starts_with("addrspace(") || it.starts_with("addrspace(1)"))
            else {
                continue;
            };
            let objects = objects(&definitions, names(pointer).next());
            let made_by = |object: &&str, opcodes: &[&str]| {
                definitions.get(object).map(|definition| opcodes.iter().any(|opcode| definition.starts_with(opcode)))
            };
            if !objects.iter().any(|object| by_value.contains(object) || made_by(object, &["alloca"]) == Some(true)) {
                let is_known = |object: &&str| made_by(object, &["load", "extractelement"]).unwrap_or(true);
                accesses.all += 1;
                accesses.known += usize::from(!objects.is_empty() && objects.iter().all(is_known));
            }
        }
    }
    accesses
}

fn objects<'a>(definitions: &HashMap<&str, &'a str>, pointer: Option<&'a str>) -> Vec<&'a str> {
    let (mut objects, mut work, mut seen) = (Vec::new(), Vec::from_iter(pointer), HashSet::new());
    while let Some(value) = work.pop() {
        match definitions.get(value).and_then(|definition| definition.split_once(' ')) {
            _ if !seen.insert(value) => {}
            Some(("getelementptr" | "addrspacecast" | "freeze", operands)) => work.extend(names(operands).next()),
            Some(("select", operands)) => work.extend(names(operands).skip(1)),
            Some(("phi", operands)) => {
                work.extend(operands.split('[').skip(1).filter_map(|edge| names(edge.rsplit_once(',')?.0).next()));
            }
            _ => objects.push(value),
        }
    }
    objects
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_integer_hides_its_object() {
        let ir = "
define ptx_kernel void @k(ptr addrspace(1) %0, i64 %1, ptr byval([8 x i8]) align 8 %2) {
  %3 = phi ptr addrspace(1) [ %0, %7 ], [ %4, %8 ]
  %4 = getelementptr i8, ptr addrspace(1) %3, i64 %1
  %5 = inttoptr i64 %1 to ptr addrspace(1)
  %6 = load ptr, ptr %2, align 8
  store i32 1, ptr addrspace(1) %4, align 4
  store i32 1, ptr addrspace(1) %5, align 4
  store i32 1, ptr %6, align 4
  store i32 1, ptr addrspace(3) @shared, align 4
}
";
        let accesses = super::count(ir);
        assert_eq!((accesses.known, accesses.all), (2, 3));
    }
}
