; `mbarrier` and bulk copies in software. Each paragraph is read by itself, and mod.rs defines the attributes.
; The word is laid out as Hopper's: minus the arrivals of a phase from bit 1, the bytes owed from bit 21, minus the
; arrivals still to come from bit 43, and the parity of the phase in bit 63.

define linkonce_odr void @recubin.mbarrier.init.shared(ptr addrspace(3) %barrier, i32 %count) #1 {
  %negated = sub i32 u0x100000, %count
  %wide = zext i32 %negated to i64
  %word = mul i64 %wide, u0x80000000002
  store volatile i64 %word, ptr addrspace(3) %barrier
  ret void
}

define linkonce_odr void @recubin.mbarrier.inval.shared(ptr addrspace(3) %barrier) #1 {
  ret void
}

; Adds to the three counts at once, and starts the next phase if this one is then done.
define linkonce_odr i64 @recubin.mbarrier.update(ptr addrspace(3) %barrier, i32 %arrivals, i32 %drops, i32 %bytes) #1 {
start:
  %arrivals.wide = zext i32 %arrivals to i64
  %drops.wide = zext i32 %drops to i64
  %bytes.wide = zext i32 %bytes to i64
  %arrived = shl i64 %arrivals.wide, 43
  %dropped = shl i64 %drops.wide, 1
  %added = shl i64 %bytes.wide, 21
  fence syncscope("block") acq_rel
  br label %loop
loop:
  %old = load volatile i64, ptr addrspace(3) %barrier
  %each.sum = add i64 %old, %dropped
  %owed.sum = add i64 %old, %added
  %pending.sum = add i64 %old, %arrived
  %each = and i64 %each.sum, u0x1ffffe
  %owed = and i64 %owed.sum, u0x3ffffe00000
  %pending = and i64 %pending.sum, u0x7ffff80000000000
  %open = or i64 %owed, %pending
  %is.done = icmp eq i64 %open, 0
  %reloaded = shl i64 %each, 42
  %flip = or i64 %reloaded, u0x8000000000000000
  %counts = select i1 %is.done, i64 %flip, i64 %open
  %parity = and i64 %old, u0x8000000000000000
  %kept = or i64 %parity, %each
  %new = xor i64 %kept, %counts
  %exchange = cmpxchg ptr addrspace(3) %barrier, i64 %old, i64 %new syncscope("block") monotonic monotonic
  %stored = extractvalue { i64, i1 } %exchange, 1
  br i1 %stored, label %end, label %loop
end:
  ret i64 %old
}

declare i64 @recubin.mbarrier.update(ptr addrspace(3), i32, i32, i32)
define linkonce_odr i64 @recubin.mbarrier.arrive.scope.cta.space.cta(ptr addrspace(3) %barrier, i32 %count) #1 {
  %old = call i64 @recubin.mbarrier.update(ptr addrspace(3) %barrier, i32 %count, i32 0, i32 0)
  ret i64 %old
}

declare i64 @recubin.mbarrier.update(ptr addrspace(3), i32, i32, i32)
define linkonce_odr i64 @recubin.mbarrier.arrive.drop.scope.cta.space.cta(ptr addrspace(3) %barrier, i32 %count) #1 {
  %old = call i64 @recubin.mbarrier.update(ptr addrspace(3) %barrier, i32 %count, i32 %count, i32 0)
  ret i64 %old
}

declare i64 @recubin.mbarrier.update(ptr addrspace(3), i32, i32, i32)
define linkonce_odr void @recubin.mbarrier.expect.tx.scope.cta.space.cta(ptr addrspace(3) %barrier, i32 %bytes) #1 {
  call i64 @recubin.mbarrier.update(ptr addrspace(3) %barrier, i32 0, i32 0, i32 %bytes)
  ret void
}

declare i64 @recubin.mbarrier.update(ptr addrspace(3), i32, i32, i32)
define linkonce_odr void @recubin.mbarrier.complete.tx.scope.cta.space.cta(ptr addrspace(3) %barrier, i32 %bytes) #1 {
  %fewer = sub i32 0, %bytes
  call i64 @recubin.mbarrier.update(ptr addrspace(3) %barrier, i32 0, i32 0, i32 %fewer)
  ret void
}

define linkonce_odr i1 @recubin.mbarrier.test.wait.parity.scope.cta.space.cta(ptr addrspace(3) %barrier, i32 %parity) #1 {
  %word = load volatile i64, ptr addrspace(3) %barrier
  fence syncscope("block") acq_rel
  %is.odd = icmp slt i64 %word, 0
  %wants.odd = trunc i32 %parity to i1
  %has.ended = xor i1 %is.odd, %wants.odd
  ret i1 %has.ended
}

define linkonce_odr i1 @recubin.mbarrier.try.wait.parity.scope.cta.space.cta(ptr addrspace(3) %barrier, i32 %parity) #1 {
  %has.ended = call i1 @llvm.nvvm.mbarrier.test.wait.parity.scope.cta.space.cta(ptr addrspace(3) %barrier, i32 %parity)
  ret i1 %has.ended
}

; The thread waits for its copies here, so it need not hold the phase open for them.
define linkonce_odr void @recubin.cp.async.mbarrier.arrive.shared(ptr addrspace(3) %barrier) #1 {
  call void @llvm.nvvm.cp.async.commit.group()
  call void @llvm.nvvm.cp.async.wait.group(i32 0)
  ret void
}

define linkonce_odr void @recubin.cp.async.mbarrier.arrive.noinc.shared(ptr addrspace(3) %barrier) #1 {
  call void @llvm.nvvm.cp.async.mbarrier.arrive.shared(ptr addrspace(3) %barrier)
  call i64 @llvm.nvvm.mbarrier.arrive.scope.cta.space.cta(ptr addrspace(3) %barrier, i32 1)
  ret void
}

; A bulk copy moves a multiple of 16 bytes between places that are so aligned.
define linkonce_odr void @recubin.copy.units(ptr %to, ptr %from, i32 %bytes) #1 {
start:
  br label %test
test:
  %done = phi i32 [0, %start], [%next, %copy]
  %more = icmp ult i32 %done, %bytes
  br i1 %more, label %copy, label %end
copy:
  %source = getelementptr i8, ptr %from, i32 %done
  %target = getelementptr i8, ptr %to, i32 %done
  %unit = load <4 x i32>, ptr %source
  store <4 x i32> %unit, ptr %target
  %next = add i32 %done, 16
  br label %test
end:
  ret void
}

declare void @recubin.copy.units(ptr, ptr, i32)
define linkonce_odr void @recubin.cp.async.bulk.global.to.shared.cta(
    ptr addrspace(3) %to, ptr addrspace(3) %barrier, ptr addrspace(1) %from, i32 %bytes, i64 %hint, i1 %has.hint) #1 {
  %target = addrspacecast ptr addrspace(3) %to to ptr
  %source = addrspacecast ptr addrspace(1) %from to ptr
  call void @recubin.copy.units(ptr %target, ptr %source, i32 %bytes)
  call void @llvm.nvvm.mbarrier.complete.tx.scope.cta.space.cta(ptr addrspace(3) %barrier, i32 %bytes)
  ret void
}

declare void @recubin.copy.units(ptr, ptr, i32)
define linkonce_odr void @recubin.cp.async.bulk.shared.cta.to.global(
    ptr addrspace(1) %to, ptr addrspace(3) %from, i32 %bytes, i64 %hint, i1 %has.hint) #1 {
  %target = addrspacecast ptr addrspace(1) %to to ptr
  %source = addrspacecast ptr addrspace(3) %from to ptr
  call void @recubin.copy.units(ptr %target, ptr %source, i32 %bytes)
  ret void
}

define linkonce_odr void @recubin.cp.async.bulk.commit.group() #1 {
  ret void
}

define linkonce_odr void @recubin.cp.async.bulk.wait.group(i32 %groups) #1 {
  ret void
}

define linkonce_odr void @recubin.fence.proxy.async() #1 {
  ret void
}

; Ampere's words are 2^30 less the arrivals of a phase, and the parity above 2^31 less the arrivals still to come.
define linkonce_odr i64 @recubin.mbarrier.arrive.in.place(ptr addrspace(3) %barrier) #1 {
start:
  fence syncscope("block") acq_rel
  br label %loop
loop:
  %old = load volatile i64, ptr addrspace(3) %barrier
  %arrived = add i64 %old, u0x100000000
  %pending = and i64 %arrived, u0x7fffffff00000000
  %is.done = icmp eq i64 %pending, 0
  %each = shl i64 %old, 32
  %negated = xor i64 %each, u0x4000000000000000
  %reloaded = or i64 %arrived, %negated
  %new = select i1 %is.done, i64 %reloaded, i64 %arrived
  %exchange = cmpxchg ptr addrspace(3) %barrier, i64 %old, i64 %new syncscope("block") monotonic monotonic
  %stored = extractvalue { i64, i1 } %exchange, 1
  br i1 %stored, label %end, label %loop
end:
  ret i64 %old
}
