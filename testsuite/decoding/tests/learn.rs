//! The learner, from three sample words to words that it has not seen.

use recubin_sass::Decoder;
use recubin_sass::table::Layout;
use recubin_sass_learn::{Learner, Nvdisasm, Verdict, compare};

#[test]
fn three_samples_give_fields_modifiers_and_aliases() {
    let nvdisasm =
        || Nvdisasm { path: recubin_toolchain::locate("nvdisasm-13").unwrap(), sm: 120, layout: Layout::Volta };
    let samples = [
        0x000f_e200_078e_0205_0000_0030_0903_7824, // IMAD R3, R9, 0x30, R5
        0x000f_e200_0000_0800_0000_0000_040b_7984, // LDS R11, [R4]
        0x000f_e200_0000_0000_0000_0003_0200_7221, // FADD R0, R2, R3
    ];
    let unseen = [
        0x000f_e200_078e_00ff_0000_0008_0903_7824, // IMAD.SHL.U32 R3, R9, 0x8, RZ
        0x000f_e200_078e_00ff_ffff_fff0_ff07_0824, // @P0 IMAD.MOV.U32 R7, RZ, -0x10, RZ
        0x000f_e200_0000_0400_ffff_f800_0a0a_7984, // LDS.U16 R10, [R10+-0x8]
        0x000f_e200_0001_c100_4000_0007_2011_9221, // @!P1 FADD.FTZ.RZ R17, -R32, |R7|
    ];
    let learned = Learner { nvdisasm: nvdisasm(), extends: None, depth: 0 }.learn(samples.into_iter(), |_| {}).unwrap();
    assert_eq!((learned.samples, learned.contradictions.len()), ((3, 3), 0));
    let decoder = Decoder::with_table(120, &[("learned", &learned.table)]).unwrap();
    for comparison in compare(&decoder, &nvdisasm(), &unseen).unwrap() {
        assert_eq!(comparison.verdict, Verdict::Exact, "{comparison:?}");
    }
}
