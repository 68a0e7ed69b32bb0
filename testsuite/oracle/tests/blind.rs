//! Blind comparisons: faults of the kinds that a lifter makes are seen, and freedoms that PTX gives are not faults.

mod common;

use recubin_oracle::{Comparison, Fault, FaultKind, Module, Reference, Rng, Source, Symptom, Verdict, mutate};

/// A kernel that loads `%r5` from one image and stores `%r6` to another, behind checks of its arguments.
fn image_kernel(body: &str) -> String {
    format!(
        "ld.param.u64 %d1, [source]; ld.param.u64 %d2, [target]; cvta.to.global.u64 %d1, %d1;
        cvta.to.global.u64 %d2, %d2; ld.param.u32 %r1, [pitch]; ld.param.u32 %r2, [width]; ld.param.u32 %r7, [mode];
        mad.lo.u32 %r3, %ctaid.x, %ntid.x, %r0;
        setp.ge.s32 %p1, %r3, %r2;
        @%p1 ret;
        mul.lo.u32 %r4, %ctaid.y, %r1;
        mad.lo.u32 %r4, %r3, 4, %r4;
        cvt.u64.u32 %d3, %r4;
        add.u64 %d4, %d1, %d3;
        ld.global.u32 %r5, [%d4];
        {body}
        add.u64 %d5, %d2, %d3;
        st.global.u32 [%d5], %r6;"
    )
}

fn module(text: &str) -> Module {
    common::module(
        ".param .u64 source, .param .u64 target, .param .u32 pitch, .param .u32 width, .param .u32 mode",
        text,
    )
}

fn compare(reference: &str, port: &str, source: Source) -> Comparison {
    Reference::new(common::program(&module(reference)), 1).compare(&common::program(&module(port)), source)
}

fn verdict(reference: &str, port: &str) -> Verdict {
    compare(&image_kernel(reference), &image_kernel(port), Source::Independent).verdict
}

#[track_caller]
fn symptom(verdict: Verdict) -> Symptom {
    let Verdict::Different(difference) = verdict else { panic!("{verdict:?}") };
    difference.symptom
}

#[test]
fn equivalent_code_is_equal_and_all_of_it_is_reached() {
    let [reference, port] =
        ["mul.lo.u32 %r6, %r5, 5;", "shl.b32 %r6, %r5, 2; add.u32 %r6, %r6, %r5;"].map(image_kernel);
    let comparison = compare(&reference, &port, Source::Independent);
    assert!(matches!(comparison.verdict, Verdict::Equal), "{comparison:?}");
    assert_eq!(comparison.reference.reached, comparison.reference.total);
}

#[test]
fn a_difference_names_its_values_and_stores_and_its_trace_leads_there() {
    let texts = ["mov.u32 %r9, 77;\nadd.u32 %r6, %r5, 1;", "add.u32 %r6, %r5, 2;"].map(|it| module(&image_kernel(it)));
    let (reference, port) = (Reference::new(common::program(&texts[0]), 1), common::program(&texts[1]));
    let Verdict::Different(difference) = reference.compare(&port, Source::Independent).verdict else { panic!() };
    let Symptom::Bytes { size: 4, values, writers, .. } = difference.symptom else { panic!("{difference:?}") };
    assert_eq!((values[1] as u32).wrapping_sub(values[0] as u32), 1);
    assert_eq!(texts[1].line(writers[1].unwrap().line), "st.global.u32 [%d5], %r6;");
    let [trace, _] = reference.trace(&port, &difference, None);
    assert!(trace.listing(&texts[0]).contains("%r9, 77"));
    let slice = trace.slice(&difference).listing(&texts[0]);
    assert!(slice.contains("add.u32 %r6, %r5, 1;") && !slice.contains("%r9, 77"), "{slice}");
}

#[test]
fn faults_in_rare_cases_are_seen() {
    symptom(verdict("shr.s32 %r6, %r5, 3;", "shr.u32 %r6, %r5, 3;"));
    symptom(verdict("add.rn.f32 %r6, %r5, 0f3dcccccd;", "add.rz.f32 %r6, %r5, 0f3dcccccd;"));
    symptom(verdict("mul.rn.f32 %r6, %r5, 0f3f000000;", "mul.rn.ftz.f32 %r6, %r5, 0f3f000000;"));
    let on_nan = |relation| format!("setp.{relation}.f32 %p2, %r5, 0f3f800000; selp.u32 %r6, 1, 2, %p2;");
    symptom(verdict(&on_nan("lt"), &on_nan("ltu")));
    let in_mode = |value| format!("mov.u32 %r6, %r5; setp.eq.u32 %p2, %r7, 0x51a7; @%p2 mov.u32 %r6, {value};");
    symptom(verdict(&in_mode(1), &in_mode(2)));
}

#[test]
fn faults_in_addresses_and_bounds_are_seen() {
    let reference = image_kernel("mov.u32 %r6, %r5;");
    let changed = |old, new| symptom(compare(&reference, &reference.replace(old, new), Source::Independent).verdict);
    let no_carry = "mov.b64 {%r8, %r9}, %d2; add.u32 %r8, %r8, %r4; mov.b64 %d5, {%r8, %r9};";
    changed("add.u64 %d5, %d2, %d3;", no_carry);
    changed("setp.ge.s32", "setp.gt.s32");
    // The loaded value is dropped, but the load could fault on a GPU.
    let early_load = changed("@%p1 ret;", "mad.wide.u32 %d6, %r3, 4, %d1; ld.global.u32 %r8, [%d6]; @%p1 ret;");
    assert!(matches!(early_load, Symptom::Fault(Fault { kind: FaultKind::Stray { .. }, .. })), "{early_load:?}");
}

#[test]
fn a_nan_may_have_any_payload_unless_it_was_only_copied() {
    assert!(matches!(verdict("neg.f32 %r6, %r5;", "xor.b32 %r6, %r5, 0x80000000;"), Verdict::Equal));
    symptom(verdict("mov.u32 %r6, 0x7fc00001;", "mov.u32 %r6, 0x7fffffff;"));
}

#[test]
fn approximate_results_are_held_to_their_bounds() {
    let sine = |factor| format!("mul.rn.f32 %r6, %r5, {factor}; sin.approx.f32 %r6, %r6;");
    let tame = |text: String| format!("and.b32 %r5, %r5, 0x3fffffff; {text}");
    assert!(matches!(verdict(&tame(sine("0f3f800000")), &tame(sine("0f3f800001"))), Verdict::WithinBounds));
    symptom(verdict(&tame(sine("0f3f800000")), &tame(sine("0f3f800400"))));
}

#[test]
fn what_is_undefined_or_unknown_decides_nothing() {
    for body in ["add.u32 %r6, %r5, %r12;", "frob.u32 %r6, %r5;"] {
        assert!(matches!(verdict(body, "mov.u32 %r6, 0;"), Verdict::Inconclusive(_)), "{body}");
    }
    assert!(matches!(verdict("mov.u32 %r6, 0;", "frob.u32 %r6, %r5;"), Verdict::Inconclusive(_)));
}

#[test]
fn an_empty_kernel_must_stay_empty() {
    assert!(matches!(compare("", "", Source::Independent).verdict, Verdict::Equal));
    symptom(compare("", "ld.param.u64 %d1, [target]; st.global.u8 [%d1], 0;", Source::Independent).verdict);
}

#[test]
fn a_port_of_lockstep_code_needs_its_warp_barrier() {
    let exchange = |barrier| {
        format!(
            ".shared .align 4 .b8 s[1024]; mad.lo.u32 %r2, %r0, 4, s; st.volatile.shared.u32 [%r2], %r0; {barrier}
            xor.b32 %r2, %r2, 4; ld.volatile.shared.u32 %r1, [%r2]; ld.param.u64 %d1, [target];
            cvta.to.global.u64 %d1, %d1; mad.wide.u32 %d1, %r0, 4, %d1; st.global.u32 [%d1], %r1;"
        )
    };
    let (bare, synchronised) = (exchange(""), exchange("bar.warp.sync -1;"));
    assert!(matches!(compare(&bare, &synchronised, Source::Lockstep).verdict, Verdict::Equal));
    symptom(compare(&bare, &bare, Source::Lockstep).verdict);
    symptom(compare(&synchronised, &bare, Source::Independent).verdict);
    assert!(matches!(compare(&bare, &bare, Source::Independent).verdict, Verdict::Inconclusive(_)));
}

#[test]
fn lockstep_does_not_decide_a_race_among_plain_global_accesses() {
    let count =
        ".shared .u32 s; st.volatile.shared.u32 [s], 0; ld.param.u64 %d1, [target]; cvta.to.global.u64 %d1, %d1;
        ld.global.u32 %r1, [%d1]; add.u32 %r1, %r1, 1; st.global.u32 [%d1], %r1;";
    assert!(matches!(compare(count, count, Source::Lockstep).verdict, Verdict::Inconclusive(_)));
}

#[test]
fn every_mutant_of_a_kernel_without_slack_is_caught() {
    let text = module(&image_kernel("sub.u32 %r6, %r5, %r7;\nxor.b32 %r6, %r6, 12;"));
    let reference = Reference::new(common::program(&text), 1);
    let mutants = mutate(&reference, &text, "k", Source::Independent, 100, &mut Rng::new(1)).unwrap();
    assert!(mutants.len() >= 8 && mutants.iter().all(|mutant| mutant.caught), "{mutants:#?}");
}

#[test]
fn what_is_printed_is_compared() {
    let printing = |padding: &str, number: &str| {
        format!(
            ".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
            .global .b8 text[7] = {{37, 100, 37, 37, 37, 102, 0}}; // %d%%%f
            ---
            .local .align 8 .b8 values[16]; .param .b64 format; .param .b64 list; .param .b32 count;
            st.local.v2.b32 [values], {{%r0, {padding}}}; st.local.v2.b32 [values+8], {{0, {number}}};
            cvta.global.u64 %d1, text; st.param.b64 [format], %d1; cvta.local.u64 %d1, values; st.param.b64 [list], %d1;
            call (count), vprintf, (format, list);"
        )
    };
    let verdict =
        |padding, number| compare(&printing("0", "1"), &printing(padding, number), Source::Independent).verdict;
    assert!(matches!(verdict("5", "1"), Verdict::Equal));
    assert!(matches!(verdict("0", "2"), Verdict::Different(_)));
}
