//! Runs each line of `instructions.txt`.

mod common;

use recubin_oracle::{Device, Launch, Order, Schedule};

fn value(text: &str) -> u64 {
    let hex = ["0x", "0f", "0d"].iter().find_map(|prefix| text.strip_prefix(prefix));
    hex.map_or_else(|| text.parse::<i64>().unwrap() as u64, |digits| u64::from_str_radix(digits, 16).unwrap())
}

/// The widths of the opcode's types, in order.
fn widths(opcode: &str) -> Vec<u32> {
    let width = |part: &str| {
        let digits = part.strip_prefix(['b', 'u', 's', 'f'])?.trim_start_matches('f');
        digits.strip_suffix("x2").map_or(digits.parse().ok(), |_| Some(32))
    };
    opcode.split('.').filter_map(width).collect()
}

fn result_width(opcode: &str) -> u32 {
    match opcode.split('.').next().unwrap() {
        "setp" | "testp" => 1,
        "popc" | "clz" | "bfind" => 32,
        _ if opcode.contains(".pack") => 32,
        _ if opcode.contains("x2.f32") && opcode.contains(".e") => 16,
        _ => widths(opcode)[0] << u32::from(opcode.contains(".wide")),
    }
}

#[test]
fn every_instruction_gives_its_result() {
    let mut wrong = Vec::new();
    for line in include_str!("instructions.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (instruction, expected) = line.split_once(" => ").unwrap();
        let (opcode, sources) = instruction.split_once(' ').unwrap();
        let (mut body, mut operands) = (String::new(), String::new());
        for (index, source) in (1..).zip(sources.split(' ')) {
            // The addend of a wide multiplication is wide, and the amount of a shift has 32 bits.
            let bits = match widths(opcode).pop().unwrap() {
                bits if index == 3 && opcode.contains(".wide") => 2 * bits,
                16 if source.starts_with("0f") => 32,
                _ if index == 2 && opcode.starts_with("sh") => 32,
                bits => bits,
            };
            let junk = 0xa5c3_96e1_7b2d_48f1_u64.unbounded_shl(bits);
            body += &format!("mov.b64 %d{index}, {:#x};", value(source) & (u64::MAX >> (64 - bits)) | junk);
            operands += &format!(", %d{index}");
        }
        body += &format!("{opcode} %d8{operands}; ld.param.u64 %d0, [out]; st.global.u64 [%d0], %d8;");
        let mut device = Device::default();
        let out = device.allocate(&[0; 8]);
        let program = common::program(&common::module(".param .u64 out", &body));
        let outcome =
            device.launch(&program, Launch::linear(1, 1), &[&out.to_le_bytes()], Schedule::Independent(Order::Forward));
        let actual = u64::from_le_bytes(device.read(out, 8).unwrap().try_into().unwrap());
        if outcome.is_err() || (actual ^ value(expected)) << (64 - result_width(opcode)) != 0 {
            wrong.push(format!("{line}, but got {actual:#x} and {outcome:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
