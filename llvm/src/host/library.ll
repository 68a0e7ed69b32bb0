; What lowered kernels call. All of it is inlined. Names with a dollar sign are filled in by library.rs.

; These stand for the arguments of @host.run and for the place of the running thread, until regions.rs replaces them.
declare ptr @host.uniforms()
declare ptr @host.parameters()
declare ptr @host.windows()
declare ptr @host.slots()
declare ptr @host.shared()
declare ptr @host.local()
declare ptr @host.fuel()
declare i32 @host.thread()
declare i32 @host.x()
declare i32 @host.y()
declare i32 @host.z()
; These mark edges: to the end of the thread, and to the point where it waits. Any other `unreachable` ends the run.
declare void @host.exit()
declare i1 @host.wait(i32)

; Only the windows and shared memory can also be reached by way of the device.
define void @host.run(
    ptr noalias readonly align 8 dereferenceable($UNIFORMS_SIZE) %uniforms,
    ptr noalias readonly align 16 dereferenceable($PARAMETERS_ROOM) %parameters,
    ptr align 8 dereferenceable($WINDOWS_SIZE) %windows,
    ptr noalias %slots, ptr %shared, ptr %local, i32 %point, i32 %first, i32 %end) nounwind {
  %fuel = alloca i32
  store i32 65536, ptr %fuel
  switch i32 %point, label %done []
done:
  ret void
}

define i32 @host.uniform(i64 %offset) {
  %all = call ptr @host.uniforms()
  %place = getelementptr inbounds i8, ptr %all, i64 %offset
  %word = load i32, ptr %place, !invariant.load !0
  ret i32 %word
}

define ptr @host.parameter(i64 %offset) {
  %all = call ptr @host.parameters()
  %place = getelementptr inbounds i8, ptr %all, i64 %offset
  ret ptr %place
}

define i64 @host.ask(i32 %request, i32 %site, i64 %a, i64 %b) {
  %all = call ptr @host.uniforms()
  %service = load ptr, ptr %all
  %second = getelementptr ptr, ptr %all, i64 1
  %host = load ptr, ptr %second
  %thread = call i32 @host.thread()
  %answer = call i64 %service(ptr %host, i32 %request, i32 %site, i32 %thread, i64 %a, i64 %b) cold nounwind
  %refused = icmp eq i64 %answer, 0
  br i1 %refused, label %stop, label %go
stop:
  unreachable
go:
  ret i64 %answer
}

define void @host.trap(i32 %site) {
  call i64 @host.ask(i32 $TRAP, i32 %site, i64 0, i64 0)
  unreachable
}

; Threads

define i32 @host.size(i32 %axis) {
  %fixed = extractelement <3 x i32> $BLOCK, i32 %axis
  %is_fixed = icmp ne i32 %fixed, 0
  br i1 %is_fixed, label %known, label %unknown
known:
  ret i32 %fixed
unknown:
  %wide = zext i32 %axis to i64
  %bytes = shl i64 %wide, 2
  %offset = add i64 %bytes, $BLOCK_SIZE
  %size = call i32 @host.uniform(i64 %offset)
  ret i32 %size
}

; The place of step %i in a walk from %first up to %end, or from there down.
define i32 @host.ordered(i32 %i, i32 %first, i32 %end) {
  %wanted = call i32 @host.uniform(i64 $REVERSE)
  %asked = icmp ne i32 %wanted, 0
  %reverse = select i1 $IS_SPECIALISED, i1 false, i1 %asked
  %sum = add i32 %first, %end
  %not = xor i32 %i, -1
  %mirrored = add i32 %sum, %not
  %place = select i1 %reverse, i32 %mirrored, i32 %i
  ret i32 %place
}

; How much of the row that starts with thread %start lies before thread %bound.
define i32 @host.clip(i32 %bound, i32 %start) {
  %width = call i32 @host.size(i32 0)
  %beyond = call i32 @llvm.usub.sat.i32(i32 %bound, i32 %start)
  %inside = call i32 @llvm.umin.i32(i32 %beyond, i32 %width)
  ret i32 %inside
}

define i32 @host.index(i32 %start, i32 %x) {
  %thread = add nuw nsw i32 %start, %x
  ret i32 %thread
}

; A thread's element of %size bytes in a slot. The stride is that of abi.rs.
define ptr @host.slot(i32 %slot, i64 %size, i32 %thread) {
  %x = call i32 @host.size(i32 0)
  %y = call i32 @host.size(i32 1)
  %z = call i32 @host.size(i32 2)
  %plane = mul i32 %x, %y
  %threads = mul i32 %plane, %z
  %more = add i32 %threads, 31
  %warps = and i32 %more, -32
  %stride = add i32 %warps, 16
  %words = mul i32 %stride, %slot
  %all = call ptr @host.slots()
  %array = getelementptr inbounds i32, ptr %all, i32 %words
  %index = zext i32 %thread to i64
  %offset = mul nuw nsw i64 %index, %size
  %element = getelementptr inbounds i8, ptr %array, i64 %offset
  ret ptr %element
}

define void @host.offer(i32 %operand, i32 %word) {
  %slot = add i32 %operand, $OPERAND_SLOT
  %thread = call i32 @host.thread()
  %place = call ptr @host.slot(i32 %slot, i64 4, i32 %thread)
  store i32 %word, ptr %place
  ret void
}

define i32 @host.take(i32 %result) {
  %slot = add i32 %result, $RESULT_SLOT
  %thread = call i32 @host.thread()
  %place = call ptr @host.slot(i32 %slot, i64 4, i32 %thread)
  %word = load i32, ptr %place
  ret i32 %word
}

define i32 @host.lane() {
  %thread = call i32 @host.thread()
  %lane = and i32 %thread, 31
  ret i32 %lane
}

; The branch makes the inliner start a block after the wait.
define void @host.poll(i32 %site) {
  %resumed = call i1 @host.wait(i32 %site)
  br i1 %resumed, label %go, label %never
never:
  unreachable
go:
  ret void
}

define void @host.tick(i32 %site) {
  %fuel = call ptr @host.fuel()
  %before = load i32, ptr %fuel
  %after = add i32 %before, -1
  store i32 %after, ptr %fuel
  %empty = icmp eq i32 %after, 0
  br i1 %empty, label %refill, label %go, !prof !1
refill:
  call i64 @host.ask(i32 $TICK, i32 %site, i64 0, i64 0)
  store i32 65536, ptr %fuel
  ret void
go:
  ret void
}

; Memory. Rotating an offset right turns a misaligned one into a huge one, so one comparison checks both.

define ptr @host.confine(i32 %site, i64 %address, i64 %offset, i64 %size, i64 %shift, i1 %proved, ptr %base, i64 %limit) {
  br i1 %proved, label %inside, label %check
check:
  %alignment = shl i64 1, %shift
  %slack = add i64 %limit, %alignment
  %room = call i64 @llvm.usub.sat.i64(i64 %slack, i64 %size)
  %count = lshr i64 %room, %shift
  %index = call i64 @llvm.fshr.i64(i64 %offset, i64 %offset, i64 %shift)
  %strays = icmp uge i64 %index, %count
  br i1 %strays, label %outside, label %inside, !prof !1
outside:
  call i64 @host.ask(i32 $STRAY, i32 %site, i64 %address, i64 0)
  unreachable
inside:
  %pointer = getelementptr inbounds i8, ptr %base, i64 %offset
  ret ptr %pointer
}

define ptr @host.in.shared(i32 %site, i64 %address, i64 %offset, i64 %size, i64 %shift, i1 %proved) {
  %base = call ptr @host.shared()
  %bytes = call i32 @host.uniform(i64 $SHARED_SIZE)
  %limit = zext i32 %bytes to i64
  %pointer = call ptr @host.confine(i32 %site, i64 %address, i64 %offset, i64 %size, i64 %shift, i1 %proved, ptr %base, i64 %limit)
  ret ptr %pointer
}

define ptr @host.in.local(i32 %site, i64 %address, i64 %offset, i64 %size, i64 %shift, i1 %proved) {
  %all = call ptr @host.local()
  %thread = call i32 @host.thread()
  %start = mul i32 %thread, $FRAME_STRIDE
  %base = getelementptr inbounds i8, ptr %all, i32 %start
  %pointer = call ptr @host.confine(i32 %site, i64 %address, i64 %offset, i64 %size, i64 %shift, i1 %proved, ptr %base, i64 $FRAME_SIZE)
  ret ptr %pointer
}

define ptr @host.in.parameters(i32 %site, i64 %address, i64 %offset, i64 %size, i64 %shift, i1 %proved) {
  %base = call ptr @host.parameters()
  %pointer = call ptr @host.confine(i32 %site, i64 %address, i64 %offset, i64 %size, i64 %shift, i1 %proved, ptr %base, i64 $PARAMETERS_ROOM)
  ret ptr %pointer
}

define ptr @host.resolve(i32 %site, i64 %address, i64 %size) {
  %answer = call i64 @host.ask(i32 $RESOLVE, i32 %site, i64 %address, i64 %size)
  %pointer = inttoptr i64 %answer to ptr
  ret ptr %pointer
}

%Window = type { i64, i64, ptr }

define ptr @host.proved(i64 %address) {
  %all = call ptr @host.uniforms()
  %place = getelementptr inbounds i8, ptr %all, i64 $ORIGIN
  %origin = load ptr, ptr %place, !invariant.load !0
  %pointer = getelementptr i8, ptr %origin, i64 %address
  ret ptr %pointer
}

define ptr @host.checked.global(i32 %site, i64 %address, i64 %size, i64 %shift) {
  %found = call ptr @host.checked(i32 %site, i64 %address, i64 %size, i64 %shift)
  %same = call ptr @host.proved(i64 %address)
  %pointer = select i1 $IS_SPECIALISED, ptr %same, ptr %found
  ret ptr %pointer
}

define ptr @host.checked(i32 %site, i64 %address, i64 %size, i64 %shift) {
  %all = call ptr @host.windows()
  %first = getelementptr inbounds %Window, ptr %all, i32 %site, i32 0
  %second = getelementptr inbounds %Window, ptr %all, i32 %site, i32 1
  %third = getelementptr inbounds %Window, ptr %all, i32 %site, i32 2
  %start = load i64, ptr %first
  %count = load i64, ptr %second
  %offset = sub i64 %address, %start
  %index = call i64 @llvm.fshr.i64(i64 %offset, i64 %offset, i64 %shift)
  %misses = icmp uge i64 %index, %count
  br i1 %misses, label %miss, label %hit, !prof !1
miss:
  %found = call ptr @host.resolve(i32 %site, i64 %address, i64 %size)
  ret ptr %found
hit:
  %displacement = load ptr, ptr %third
  %pointer = getelementptr i8, ptr %displacement, i64 %address
  ret ptr %pointer
}

; In global memory this sum flushes subnormals.
define float @host.atomic.add(ptr %place, float %addend) {
  %bits = bitcast float %addend to i32
  %found = call i32 @host.atomic.update(ptr %place, i32 %bits, ptr @host.sum.flushing)
  %old = bitcast i32 %found to float
  ret float %old
}

define i32 @host.sum.flushing(i32 %a, i32 %b) {
  %first = bitcast i32 %a to float
  %second = bitcast i32 %b to float
  %x = call float @host.flush.f32(float %first)
  %y = call float @host.flush.f32(float %second)
  %sum = fadd float %x, %y
  %flushed = call float @host.flush.f32(float %sum)
  %bits = bitcast float %flushed to i32
  ret i32 %bits
}

; The processor's own conversion to bfloats flushes subnormals.
define <2 x bfloat> @host.atomic.add.brains(ptr %place, <2 x bfloat> %addend) {
  %bits = bitcast <2 x bfloat> %addend to i32
  %found = call i32 @host.atomic.update(ptr %place, i32 %bits, ptr @host.sum.brains)
  %old = bitcast i32 %found to <2 x bfloat>
  ret <2 x bfloat> %old
}

define i32 @host.sum.brains(i32 %a, i32 %b) {
  %x = call <2 x float> @host.widen.brains(i32 %a)
  %y = call <2 x float> @host.widen.brains(i32 %b)
  %sum = fadd <2 x float> %x, %y
  %bits = bitcast <2 x float> %sum to <2 x i32>
  %upper = lshr <2 x i32> %bits, splat (i32 16)
  %odd = and <2 x i32> %upper, splat (i32 1)
  %half = add <2 x i32> %odd, splat (i32 32767)
  %raised = add <2 x i32> %bits, %half
  %rounded = lshr <2 x i32> %raised, splat (i32 16)
  %pair = trunc <2 x i32> %rounded to <2 x i16>
  %word = bitcast <2 x i16> %pair to i32
  ret i32 %word
}

define <2 x float> @host.widen.brains(i32 %word) {
  %pair = bitcast i32 %word to <2 x i16>
  %wide = zext <2 x i16> %pair to <2 x i32>
  %bits = shl <2 x i32> %wide, splat (i32 16)
  %singles = bitcast <2 x i32> %bits to <2 x float>
  ret <2 x float> %singles
}

define i32 @host.atomic.update(ptr %place, i32 %operand, ptr %operation) {
entry:
  %initial = load atomic i32, ptr %place monotonic, align 4
  br label %try
try:
  %old = phi i32 [ %initial, %entry ], [ %seen, %try ]
  %new = call i32 %operation(i32 %old, i32 %operand)
  %outcome = cmpxchg ptr %place, i32 %old, i32 %new monotonic monotonic
  %seen = extractvalue { i32, i1 } %outcome, 0
  %stored = extractvalue { i32, i1 } %outcome, 1
  br i1 %stored, label %done, label %try
done:
  ret i32 %old
}

; Rounding in a direction, without touching the processor's mode.

; Rounds to nearest, and takes one step if that went the wrong way. A float's bits count its magnitude.
define float @host.narrow.rp(double %x) {
  %nearest = fptrunc double %x to float
  %back = fpext float %nearest to double
  %low = fcmp olt double %back, %x
  %negative = fcmp olt double %x, 0.0
  %up = select i1 %negative, i32 -1, i32 1
  %step = select i1 %low, i32 %up, i32 0
  %bits = bitcast float %nearest to i32
  %moved = add i32 %bits, %step
  %result = bitcast i32 %moved to float
  ret float %result
}

define float @host.narrow.rm(double %x) {
  %negated = fneg double %x
  %rounded = call float @host.narrow.rp(double %negated)
  %result = fneg float %rounded
  ret float %result
}

define float @host.narrow.rz(double %x) {
  %magnitude = call double @llvm.fabs.f64(double %x)
  %rounded = call float @host.narrow.rm(double %magnitude)
  %sign = fptrunc double %x to float
  %result = call float @llvm.copysign.f32(float %rounded, float %sign)
  ret float %result
}

define float @host.narrow.rn(double %x) {
  %result = fptrunc double %x to float
  ret float %result
}

; x + y, rounded to odd: narrowing that to a float, in any direction, is the same as rounding the exact sum.
define double @host.sticky.sum(double %x, double %y) {
  %sum = fadd double %x, %y
  %y.kept = fsub double %sum, %x
  %x.kept = fsub double %sum, %y.kept
  %y.lost = fsub double %y, %y.kept
  %x.lost = fsub double %x, %x.kept
  %error = fadd double %x.lost, %y.lost
  %inexact = fcmp one double %error, 0.0
  %bits = bitcast double %sum to i64
  %error.bits = bitcast double %error to i64
  %signs = xor i64 %bits, %error.bits
  %inwards = ashr i64 %signs, 63
  %truncated = add i64 %bits, %inwards
  %odd = or i64 %truncated, 1
  %chosen = select i1 %inexact, i64 %odd, i64 %bits
  %result = bitcast i64 %chosen to double
  ret double %result
}

!host.nothing = !{!0}
!host.accesses = !{!2}
!host.threads = !{!3}

!0 = !{}
!1 = !{!"branch_weights", i32 1, i32 100000}
!2 = distinct !{}
; Between two waits, threads do not depend on each other. A row is too short to unroll or interleave.
!3 = distinct !{!3, !{!"llvm.loop.parallel_accesses", !2}, !{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.interleave.count", i32 1}}
