//! The parser and the printer agree with each other on the syntax of NVIDIA's listings.

use recubin_sass::Instruction;

#[test]
fn text_survives_parsing_and_printing() {
    for text in [
        "EXIT",
        "@!P0 ISCADD R8.CC, R3.reuse, c[0x0][0x160], 0x3",
        "@UP1 UIADD3.X UR9, ~UR10, -0x1, URZ, UP0, !UPT",
        "FFMA R3, -|R0|.reuse, 0.14084610342979431152, -c[0x3][0x178]",
        "FFMA R0, R0, 1.84467440737095516160e+19, RZ",
        "FMUL R0, R0, 5.9604644775390625e-08",
        "HFMA2.MMA R13, -RZ, RZ.H0_H0, -0.0, 0",
        "FSEL R3, R3, -INF, P0",
        "MUFU.RSQ R2, -QNAN",
        "LDC R8, c[0x2][R8+0xc]",
        "LDG.E R2, desc[UR4][R4.64+-0x8]",
        "STG.E.U8.SYS [R0.U32+UR4+0x2], R11",
        "LDS R10, [R11.X16]",
        "LDS.U.64 R2, [UR6+-0x8]",
        "LDS R9, [0x8]",
        "STS [RZ], R9",
        "S2R R3, SR_TID.X",
        "BRA CC.NEU, 0x650",
        "BRX R8 -0x2c0",
        "BSSY B1, 0x8f0",
        "DEPBAR.LE SB5, 0x3, {1,0}",
        "TEX.SCR.LL R0, R2, R4, R6, 0x0, 0x58, 2D",
    ] {
        let messy = format!("\t{} ;\r", text.to_lowercase().replace(", ", " ,\t"));
        for input in [text, &messy] {
            assert_eq!(input.parse::<Instruction>().map(|parsed| parsed.to_string()).as_deref(), Ok(text));
        }
    }
}

#[test]
fn errors_say_where_and_what() {
    for (text, message) in [
        ("", "column 1: expected an opcode"),
        ("FADD.FZT R0, R1, R2", "column 6: expected a modifier"),
        ("MOV R0 R1", "column 8: expected `,` or the end of the instruction"),
        ("MOV R256, R1", "column 5: expected an operand"),
        ("LDS R0, [R1+0x4", "column 16: expected `]`"),
        ("MOV R0, é", "column 9: expected an operand"),
    ] {
        assert_eq!(text.parse::<Instruction>().map_err(|error| error.to_string()), Err(message.to_owned()));
    }
}
