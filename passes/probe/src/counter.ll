; Adds to a counter. What probes see of one is a constant, which ends with the address of the variable that the host sets.

%Counter = type { i32, i32, ptr addrspace(1) }
; The cells, how many there are, the number of their copies less one, and how many additions found no cell.
%Storage = type { ptr addrspace(1), i64, i64, i64 }

define void @probe.add(ptr %counter, i64 %cell, i64 %amount) alwaysinline {
  %storage.at = getelementptr %Counter, ptr %counter, i32 0, i32 2
  %storage = load ptr addrspace(1), ptr %storage.at
  %size.at = getelementptr %Storage, ptr addrspace(1) %storage, i32 0, i32 1
  %size = load i64, ptr addrspace(1) %size.at, !invariant.load !{}
  %fits = icmp ult i64 %cell, %size
  br i1 %fits, label %add, label %lose
add:
  %cells = load ptr addrspace(1), ptr addrspace(1) %storage, !invariant.load !{}
  %mask.at = getelementptr %Storage, ptr addrspace(1) %storage, i32 0, i32 2
  %mask = load i64, ptr addrspace(1) %mask.at, !invariant.load !{}
  %sm = call i32 @llvm.nvvm.read.ptx.sreg.smid()
  %sm.wide = zext i32 %sm to i64
  %copy = and i64 %sm.wide, %mask
  %start = mul i64 %copy, %size
  %index = add i64 %start, %cell
  %place = getelementptr i64, ptr addrspace(1) %cells, i64 %index
  atomicrmw add ptr addrspace(1) %place, i64 %amount syncscope("device") monotonic
  ret void
lose:
  %lost = getelementptr %Storage, ptr addrspace(1) %storage, i32 0, i32 3
  atomicrmw add ptr addrspace(1) %lost, i64 1 syncscope("device") monotonic
  ret void
}
