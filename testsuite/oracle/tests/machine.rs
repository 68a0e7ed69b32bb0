//! Threads, memory and calls: small kernels whose answers follow from the PTX manual.

mod common;

use recubin_oracle::{Device, Error, FaultKind, Launch, Module, Order, Program, Schedule};

const ORDERS: [Order; 4] = [Order::Forward, Order::Reverse, Order::Seeded(1), Order::Seeded(2)];

/// Each thread's `%r1` at the end of `text`, or 0 if it exits before. `%d0` points to a global word that starts at 0.
fn run(text: &str, launch: Launch, schedule: Schedule) -> Result<Vec<u32>, FaultKind> {
    let (before, body) = text.split_once("---").unwrap_or(("", text));
    let text = format!(
        "{before} --- ld.param.u64 %d0, [out]; {body}
        mad.lo.u32 %r15, %ctaid.x, %ntid.x, %r0; mad.wide.u32 %d15, %r15, 4, %d0; st.global.u32 [%d15+4], %r1;"
    );
    let size = (launch.grid[0] * launch.threads()) as usize * 4;
    let mut device = Device::default();
    device.step_limit = 2_000_000;
    let out = device.allocate(&vec![0; size + 4]);
    let program = common::program(&common::module(".param .u64 out", &text));
    device.launch(&program, launch, &[&out.to_le_bytes()], schedule).map_err(|fault| fault.kind)?;
    Ok(device.read(out + 4, size).unwrap().chunks(4).map(|word| u32::from_le_bytes(word.try_into().unwrap())).collect())
}

#[track_caller]
fn check_under(schedule: fn(Order) -> Schedule, text: &str, launch: Launch, expected: impl Fn(u32) -> u32) {
    let expected: Vec<u32> = (0..launch.grid[0] * launch.threads()).map(expected).collect();
    for order in ORDERS {
        assert_eq!(run(text, launch, schedule(order)).as_ref(), Ok(&expected), "{}", schedule(order));
    }
}

/// One block gives the same under every schedule.
#[track_caller]
fn check(text: &str, threads: u32, expected: impl Fn(u32) -> u32 + Copy) {
    check_under(Schedule::Independent, text, Launch::linear(1, threads), expected);
    check_under(Schedule::Lockstep, text, Launch::linear(1, threads), expected);
}

fn fault(text: &str) -> FaultKind {
    run(text, Launch::linear(1, 32), Schedule::Independent(Order::Forward)).unwrap_err()
}

#[test]
fn shuffles_keep_to_their_segments() {
    check("shfl.sync.down.b32 %r1, %r0, 3, 0x181f, -1;", 32, |t| if t % 8 < 5 { t + 3 } else { t });
    check("shfl.sync.up.b32 %r1, %r0, 3, 0x1800, -1;", 32, |t| if t % 8 >= 3 { t - 3 } else { t });
    check("shfl.sync.bfly.b32 %r1, %r0, 5, 31, -1;", 64, |t| t ^ 5);
    check("shfl.sync.idx.b32 %r1, %r0, 18, 0x101f, -1;", 32, |t| t / 16 * 16 + 2);
    check("shfl.sync.up.b32 %r2|%p1, %r0, 1, 0, -1; selp.u32 %r1, 1, 0, %p1;", 32, |t| (t > 0).into());
}

#[test]
fn votes_matches_and_reductions() {
    check("setp.lt.u32 %p1, %r0, 36; vote.sync.ballot.b32 %r1, !%p1, -1;", 64, |t| if t < 32 { 0 } else { !0xf });
    check("setp.lt.u32 %p1, %r0, 36; vote.sync.all.pred %p2, %p1, -1; selp.u32 %r1, 1, 0, %p2;", 64, |t| {
        (t < 32).into()
    });
    check("shr.u32 %r2, %r0, 3; match.any.sync.b32 %r1, %r2, -1;", 32, |t| 0xff << (t / 8 * 8));
    check("redux.sync.add.u32 %r1, %r0, -1;", 32, |_| 31 * 32 / 2);
    check("sub.s32 %r2, %r0, 7; redux.sync.min.s32 %r1, %r2, -1;", 32, |_| -7i32 as u32);
}

#[test]
fn nobody_waits_for_a_lane_that_has_exited() {
    let text = "setp.ge.u32 %p1, %r0, 5; @%p1 exit; bar.sync 0; vote.sync.ballot.b32 %r1, !%p1, -1;";
    check(text, 64, |t| if t < 5 { 0x1f } else { 0 });
}

#[test]
fn warp_operations_pair_across_branches() {
    let text = "setp.lt.u32 %p1, %r0, 16; @%p1 bra LOW;
        shfl.sync.bfly.b32 %r1, %r0, 16, 31, -1; bra DONE;
        LOW: add.u32 %r2, %r0, 100; shfl.sync.bfly.b32 %r1, %r2, 16, 31, -1; DONE:";
    check(text, 32, |t| if t < 16 { t + 16 } else { t - 16 + 100 });
}

#[test]
fn wrong_masks_are_faults() {
    assert_eq!(fault("bar.warp.sync 1;"), FaultKind::NotInMask { mask: 1 });
    assert_eq!(fault("setp.eq.u32 %p1, %r0, 0; @%p1 bar.warp.sync -1; bar.sync 0;"), FaultKind::Deadlock);
}

#[test]
fn lanes_may_only_go_round_a_barrier_to_exit() {
    let lockstep = |text: &str| run(text, Launch::linear(1, 32), Schedule::Lockstep(Order::Forward));
    let round = "setp.ge.u32 %p1, %r0, 5; @%p1 bra AFTER; bar.sync 0; AFTER:";
    assert_eq!(lockstep(round), Err(FaultKind::DivergentBarrier));
    assert!(lockstep(&format!("{round} ret;")).is_ok());
    assert_eq!(fault("setp.ge.u32 %p1, %r0, 5; @%p1 bar.sync 0; @!%p1 bar.sync 0;"), FaultKind::Deadlock);
    check("setp.ge.u32 %p1, %r0, 5; @%p1 barrier.sync 0; @!%p1 barrier.sync 0; mov.u32 %r1, 1;", 32, |_| 1);
}

#[test]
fn barriers_order_shared_memory_and_reduce() {
    let text = ".shared .align 4 .b8 s[384]; mad.lo.u32 %r2, %r0, 4, s; st.shared.u32 [%r2], %r0; bar.sync 0;
        mad.lo.u32 %r2, %r0, -4, s; ld.shared.u32 %r1, [%r2+380];";
    check(text, 96, |t| 95 - t);
    check("setp.lt.u32 %p1, %r0, 40; bar.red.popc.u32 %r1, 0, %p1;", 96, |_| 40);
    let handover = ".shared .u32 s; setp.lt.u32 %p1, %r0, 32; @%p1 st.shared.u32 [s], 7;
        @%p1 bar.arrive 1, 64; @!%p1 bar.sync 1, 64; ld.shared.u32 %r1, [s];";
    check(handover, 64, |_| 7);
}

#[test]
fn only_lockstep_passes_data_without_a_barrier() {
    // The odd lanes take a detour that comes later in the text, and the others wait for them.
    let text = ".shared .align 4 .b8 s[128]; mad.lo.u32 %r2, %r0, 4, s; mov.u32 %r3, %r0;
        and.b32 %r4, %r0, 1; setp.eq.u32 %p1, %r4, 1; @%p1 bra ODD;
        JOIN: st.volatile.shared.u32 [%r2], %r3; xor.b32 %r2, %r2, 4; ld.volatile.shared.u32 %r1, [%r2]; bra DONE;
        ODD: add.u32 %r3, %r3, 100; bra JOIN; DONE:";
    let (launch, expected) = (Launch::linear(1, 32), |t| if t % 2 == 0 { t + 101 } else { t - 1 });
    check_under(Schedule::Lockstep, text, launch, expected);
    for order in ORDERS {
        assert_ne!(run(text, launch, Schedule::Independent(order)), Ok((0..32).map(expected).collect()));
    }
}

#[test]
fn a_spin_lock_and_a_wait_for_another_block_finish() {
    let lock = ".shared .u32 count; setp.eq.u32 %p1, %r0, 0; @%p1 st.shared.u32 [count], 0; bar.sync 0;
        SPIN: atom.global.cas.b32 %r2, [%d0], 0, 1; setp.ne.u32 %p1, %r2, 0; @%p1 bra SPIN;
        ld.shared.u32 %r3, [count]; add.u32 %r3, %r3, 1; st.shared.u32 [count], %r3; atom.global.exch.b32 %r2, [%d0], 0;
        bar.sync 0; ld.shared.u32 %r1, [count];";
    check_under(Schedule::Independent, lock, Launch::linear(1, 40), |_| 40);
    let wait = "red.global.add.u32 [%d0], 1;
        WAIT: ld.volatile.global.u32 %r1, [%d0]; setp.lt.u32 %p1, %r1, 12; @%p1 bra WAIT;";
    check_under(Schedule::Independent, wait, Launch::linear(3, 4), |_| 12);
    // Each round of this loop ends the thread's turn.
    let with_a_meeting = wait.replace("WAIT:", "WAIT: bar.warp.sync %lanemask_eq;");
    check_under(Schedule::Independent, &with_a_meeting, Launch::linear(3, 4), |_| 12);
}

#[test]
fn atomics_wrap_as_defined() {
    let after = |atomic| format!("{atomic}; bar.sync 0; ld.global.u32 %r1, [%d0];");
    check(&after("atom.global.inc.u32 %r2, [%d0], 9"), 25, |_| 5);
    check(&after("atom.global.dec.u32 %r2, [%d0], 9"), 3, |_| 7);
    check(&after("not.b32 %r2, %r0; red.min.s32 [%d0], %r2"), 8, |_| !7);
    check(&after("red.global.add.f32 [%d0], 0f3f000000"), 6, |_| 3f32.to_bits());
}

#[test]
fn carries_chain() {
    check("add.cc.u32 %r2, %r0, -2; addc.cc.u32 %r2, -1, 0; addc.u32 %r1, 10, 0;", 4, |t| 10 + u32::from(t >= 2));
    check("sub.cc.u32 %r2, %r0, 2; subc.u32 %r1, 10, 0;", 4, |t| 10 - u32::from(t < 2));
    check("mad.lo.cc.u32 %r2, %r0, 0x80000000, 0x80000000; madc.hi.u32 %r1, %r0, 0x80000000, 0;", 4, |t| t.div_ceil(2));
}

#[test]
fn calls_recurse_and_go_through_pointers() {
    let text = ".func (.param .b32 result) factorial(.param .b32 n) {
            .reg .b32 a, b; .reg .pred p; ld.param.b32 a, [n]; mov.b32 b, 1; setp.lt.u32 p, a, 2; @p bra END;
            { .param .b32 x; .param .b32 y; sub.u32 b, a, 1; st.param.b32 [x], b; call (y), factorial, (x);
              ld.param.b32 b, [y]; }
            mul.lo.u32 b, b, a; END: st.param.b32 [result], b; ret; }
        .global .u64 table[1] = {factorial}; ---
        ld.global.u64 %d1, [table]; { .param .b32 x; .param .b32 y; st.param.b32 [x], %r0;
        proto: .callprototype (.param .b32 _) _ (.param .b32 _); call (y), %d1, (x), proto; ld.param.b32 %r1, [y]; }";
    check(text, 9, |t| (1..=t).product());
}

#[test]
fn jump_tables_and_packing() {
    let text =
        "T: .branchtargets A, B; and.b32 %r2, %r0, 1; brx.idx %r2, T; A: mov.u32 %r1, 5; bra E; B: mov.u32 %r1, 6; E:";
    check(text, 4, |t| 5 + t % 2);
    check("mov.b32 {%h1, %h2}, 0x12345678; mov.b32 %r1, {%h2, %h1};", 1, |_| 0x5678_1234);
}

#[test]
fn every_space_is_reached_by_generic_addresses() {
    let text = ".const .align 4 .b8 c[8] = {1, 0, 0, 0, 0xfe}; .extern .shared .align 16 .b8 dynamic[]; ---
        .local .align 4 .b8 frame[8]; .shared .u32 fixed;
        cvta.const.u64 %d1, c; ld.s8 %r2, [%d1+4];
        cvta.local.u64 %d1, frame; st.u32 [%d1+4], %r2; ld.local.u32 %r3, [frame+4];
        st.shared.u32 [fixed], 50; cvta.shared.u64 %d1, dynamic; st.u32 [%d1], %r3;
        ld.shared.u32 %r4, [dynamic]; ld.shared.u32 %r5, [fixed]; isspacep.shared %p1, %d1; @%p1 add.u32 %r1, %r4, %r5;";
    check_under(Schedule::Independent, text, Launch { shared: 4, ..Launch::linear(1, 1) }, |_| 48);
}

#[test]
fn bad_accesses_and_endless_loops_are_faults() {
    assert!(matches!(fault("ld.global.v2.u32 {%r1, %r2}, [%d0+4];"), FaultKind::Misaligned { size: 8, .. }));
    assert!(matches!(fault("st.global.u32 [%d0+132], 1;"), FaultKind::OutOfRange { .. }));
    assert!(matches!(fault(".shared .u32 s; ld.shared.u32 %r1, [s+400];"), FaultKind::OutOfRange { .. }));
    assert_eq!(fault("L: bra L;"), FaultKind::StepLimit);
    assert_eq!(fault("add.frob.u32 %r1, 1, 1;"), FaultKind::Unsupported("add.frob.u32".to_owned()));
}

#[test]
fn damaged_text_is_an_error() {
    let whole = common::module(".param .u64 out", ".global .u32 g[2] = {1, 2}; --- L: @!%p1 bra L; /* é */");
    for end in (0..whole.text().len()).filter(|&end| whole.text().is_char_boundary(end)) {
        assert!(Module::parse(&whole.text()[..end]).and_then(|module| Program::load(&module, "k")).is_err(), "{end}");
    }
    let crlf = Module::parse(&whole.text().replace('\n', "\r\n")).unwrap();
    assert!(Program::load(&crlf, "k").is_ok());
    assert_eq!(Program::load(&crlf, "other").err(), Some(Error::NoKernel("other".to_owned())));
}
