; The library's part for probes. Names with a dollar sign are filled in by probes.rs.

define ptr @host.uniform.pointer(i64 %offset) {
  %all = call ptr @host.uniforms()
  %place = getelementptr inbounds i8, ptr %all, i64 %offset
  %pointer = load ptr, ptr %place, !invariant.load !0
  ret ptr %pointer
}

; Appends a message to the outbox, and returns how many that holds now.
define i64 @host.post(i64 %a, i64 %b, i64 %c, i64 %d) {
  %outbox = call ptr @host.uniform.pointer(i64 $OUTBOX)
  %before = load i64, ptr %outbox
  %count = add i64 %before, 1
  %first = getelementptr inbounds [4 x i64], ptr %outbox, i64 %count, i64 0
  %second = getelementptr inbounds [4 x i64], ptr %outbox, i64 %count, i64 1
  %third = getelementptr inbounds [4 x i64], ptr %outbox, i64 %count, i64 2
  %fourth = getelementptr inbounds [4 x i64], ptr %outbox, i64 %count, i64 3
  store i64 %a, ptr %first
  store i64 %b, ptr %second
  store i64 %c, ptr %third
  store i64 %d, ptr %fourth
  store i64 %count, ptr %outbox
  ret i64 %count
}

define void @host.send(i32 %site, i64 %a, i64 %b, i64 %c, i64 %d) {
  %count = call i64 @host.post(i64 %a, i64 %b, i64 %c, i64 %d)
  %is_full = icmp eq i64 %count, $OUTBOX_MESSAGES
  br i1 %is_full, label %deliver, label %done, !prof !1
deliver:
  call i64 @host.ask(i32 $DELIVER, i32 %site, i64 0, i64 0)
  br label %done
done:
  ret void
}

define i64 @host.interrupt(i32 %site, i64 %a, i64 %b, i64 %c, i64 %d) {
  call i64 @host.post(i64 %a, i64 %b, i64 %c, i64 %d)
  call i64 @host.ask(i32 $INTERRUPT, i32 %site, i64 0, i64 0)
  %outbox = call ptr @host.uniform.pointer(i64 $OUTBOX)
  %place = getelementptr inbounds i64, ptr %outbox, i64 1
  %answer = load i64, ptr %place
  ret i64 %answer
}

; A row has a word for each lane of the block's warps. A wide tally takes two rows.
define ptr @host.tally.row(i32 %row) {
  %x = call i32 @host.size(i32 0)
  %y = call i32 @host.size(i32 1)
  %z = call i32 @host.size(i32 2)
  %plane = mul i32 %x, %y
  %threads = mul i32 %plane, %z
  %more = add i32 %threads, 31
  %lanes = and i32 %more, -32
  %words = mul i32 %lanes, %row
  %all = call ptr @host.uniform.pointer(i64 $TALLIES)
  %first = getelementptr inbounds i32, ptr %all, i32 %words
  ret ptr %first
}

; abi.rs has it as `Fold`.
define void @host.fold(ptr %cells, ptr %totals, i64 %warps, i64 %narrow, i64 %wide) nounwind {
  %rest = call ptr @host.fold.i32(ptr %cells, ptr %totals, i64 %warps, i64 %narrow)
  %their_totals = getelementptr inbounds [2 x i64], ptr %totals, i64 %narrow
  call ptr @host.fold.i64(ptr %rest, ptr %their_totals, i64 %warps, i64 %wide)
  ret void
}

; For each type of tally.

define void @host.put.$T($T %value, ptr %cell) {
  store $T %value, ptr %cell
  ret void
}

; Folds %count tallies, and returns where they end.
define ptr @host.fold.$T(ptr %cells, ptr %totals, i64 %warps, i64 %count) {
entry:
  br label %tallies
tallies:
  %tally = phi i64 [ 0, %entry ], [ %next_tally, %finish ]
  %start = phi ptr [ %cells, %entry ], [ %next_lanes, %finish ]
  %has_more = icmp ult i64 %tally, %count
  br i1 %has_more, label %each_warp, label %done
each_warp:
  %warp = phi i64 [ 0, %tallies ], [ %next_warp, %each_warp ]
  %lanes = phi ptr [ %start, %tallies ], [ %next_lanes, %each_warp ]
  %sums = phi <32 x $T> [ zeroinitializer, %tallies ], [ %next_sums, %each_warp ]
  %maxima = phi $T [ 0, %tallies ], [ %next_maxima, %each_warp ]
  %values = load <32 x $T>, ptr %lanes, align 64
  store <32 x $T> zeroinitializer, ptr %lanes, align 64
  %next_sums = add <32 x $T> %sums, %values
  %greatest = call $T @llvm.vector.reduce.umax.v32$T(<32 x $T> %values)
  %next_maxima = add $T %maxima, %greatest
  %next_lanes = getelementptr inbounds $T, ptr %lanes, i64 32
  %next_warp = add i64 %warp, 1
  %is_last = icmp eq i64 %next_warp, %warps
  br i1 %is_last, label %finish, label %each_warp
finish:
  %sum = call $T @llvm.vector.reduce.add.v32$T(<32 x $T> %next_sums)
  %half = insertelement <2 x $T> poison, $T %sum, i32 0
  %pair = insertelement <2 x $T> %half, $T %next_maxima, i32 1
  %amounts = $WIDEN <2 x $T> %pair to <2 x i64>
  %place = getelementptr inbounds [2 x i64], ptr %totals, i64 %tally
  %before = load <2 x i64>, ptr %place, align 8
  %after = add <2 x i64> %before, %amounts
  store <2 x i64> %after, ptr %place, align 8
  %next_tally = add i64 %tally, 1
  br label %tallies
done:
  ret ptr %start
}
