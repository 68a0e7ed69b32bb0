; A GPU's side of the ring to the host. runtime/src/channel.rs is the other, and has the layouts.

@recubin_channel = weak addrspace(1) externally_initialized global [4 x i64] zeroinitializer, align 8

define internal void @probe.await(ptr addrspace(1) %slot, i64 %wanted) alwaysinline {
entry:
  br label %look
look:
  %tries = phi i32 [ 0, %entry ], [ %more, %rest ]
  %state = load volatile i64, ptr addrspace(1) %slot
  %is_ready = icmp eq i64 %state, %wanted
  br i1 %is_ready, label %done, label %rest
rest:
  %more = add i32 %tries, 64
  %pause = call i32 @llvm.umin.i32(i32 %more, i32 16384)
  call void @llvm.nvvm.nanosleep(i32 %pause)
  br label %look
done:
  ret void
}

define internal i64 @probe.post(i1 %asks, i64 %header, i64 %a, i64 %b, i64 %c) noinline convergent nounwind {
  %ring = load ptr addrspace(1), ptr addrspace(1) @recubin_channel
  %is_served = icmp ne ptr addrspace(1) %ring, null
  br i1 %is_served, label %post, label %lose
lose:
  atomicrmw add ptr addrspace(1) getelementptr (i64, ptr addrspace(1) @recubin_channel, i64 3), i64 1 syncscope("device") monotonic
  ret i64 0
post:
  %mask = load i64, ptr addrspace(1) getelementptr (i64, ptr addrspace(1) @recubin_channel, i64 1)
  %ticket = atomicrmw add ptr addrspace(1) getelementptr (i64, ptr addrspace(1) @recubin_channel, i64 2), i64 1 syncscope("device") monotonic
  %number = and i64 %ticket, %mask
  %slot = getelementptr [8 x i64], ptr addrspace(1) %ring, i64 %number
  %free = shl i64 %ticket, 2
  call void @probe.await(ptr addrspace(1) %slot, i64 %free)
  %header.at = getelementptr i64, ptr addrspace(1) %slot, i64 1
  %a.at = getelementptr i64, ptr addrspace(1) %slot, i64 2
  %b.at = getelementptr i64, ptr addrspace(1) %slot, i64 3
  %c.at = getelementptr i64, ptr addrspace(1) %slot, i64 4
  store volatile i64 %header, ptr addrspace(1) %header.at
  store volatile i64 %a, ptr addrspace(1) %a.at
  store volatile i64 %b, ptr addrspace(1) %b.at
  store volatile i64 %c, ptr addrspace(1) %c.at
  fence acq_rel
  %kind = select i1 %asks, i64 2, i64 1
  %full = or i64 %free, %kind
  store volatile i64 %full, ptr addrspace(1) %slot
  br i1 %asks, label %listen, label %done
done:
  ret i64 0
listen:
  %answered = or i64 %free, 3
  call void @probe.await(ptr addrspace(1) %slot, i64 %answered)
  fence acq_rel
  %answer = load volatile i64, ptr addrspace(1) %header.at
  fence acq_rel
  %last = add i64 %ticket, %mask
  %next = add i64 %last, 1
  %free.again = shl i64 %next, 2
  store volatile i64 %free.again, ptr addrspace(1) %slot
  ret i64 %answer
}

define void @probe.send(i64 %header, i64 %a, i64 %b, i64 %c) alwaysinline {
  call i64 @probe.post(i1 false, i64 %header, i64 %a, i64 %b, i64 %c)
  ret void
}

define i64 @probe.ask(i64 %header, i64 %a, i64 %b, i64 %c) alwaysinline {
  %answer = call i64 @probe.post(i1 true, i64 %header, i64 %a, i64 %b, i64 %c)
  ret i64 %answer
}
