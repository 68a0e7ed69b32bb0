; A remainder by way of a reciprocal, in a loop. ptxas gets it wrong if the upper half is taken with `mov.b64`.
define ptx_kernel void @remainders(ptr addrspace(1) %out, i32 %count, i32 %divisor, i32 %seed) {
entry:
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %reciprocal = xor i32 %seed, -559038737
  %factor = zext i32 %reciprocal to i64
  br label %loop
loop:
  %x = phi i32 [ %thread, %entry ], [ %next, %loop ]
  %wide = zext i32 %x to i64
  %product = mul i64 %wide, %factor
  %upper = lshr i64 %product, 32
  %quotient = trunc i64 %upper to i32
  %negated = sub i32 0, %quotient
  %multiple = mul i32 %divisor, %negated
  %remainder = add i32 %multiple, %x
  %place = getelementptr i32, ptr addrspace(1) %out, i32 %x
  store i32 %remainder, ptr addrspace(1) %place
  %next = add i32 %x, %threads
  %more = icmp slt i32 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}
