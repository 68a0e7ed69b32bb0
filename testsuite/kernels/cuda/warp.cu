// Lanes that work together, in straight and in divergent code.

KERNEL shuffles(const u32* in, u32* out) {
  u32 x = in[thread()];
  u32* row = out + 8 * thread();
  row[0] = __shfl_sync(ALL, x, 5);
  row[1] = __shfl_sync(ALL, x, x);
  row[2] = __shfl_up_sync(ALL, x, 3);
  row[3] = __shfl_down_sync(ALL, x, 7);
  row[4] = __shfl_xor_sync(ALL, x, 9);
  row[5] = __shfl_sync(ALL, x, 2, 8);
  row[6] = __shfl_up_sync(ALL, x, 2, 4);
  row[7] = __shfl_down_sync(ALL, x, 1, 16);
}

KERNEL votes(const u32* in, u32* out) {
  u32 x = in[thread()];
  u32* row = out + 4 * thread();
  row[0] = __ballot_sync(ALL, x & 1);
  row[1] = !!__all_sync(ALL, thread() != 40);
  row[2] = !!__any_sync(ALL, thread() == 40);
  row[3] = !!__uni_sync(ALL, thread() < 40);
}

KERNEL warp_scan(const u32* in, u64* out) {
  u64 sum = in[thread()];
  for (u32 step = 1; step < 32; step *= 2) {
    u64 below = __shfl_up_sync(ALL, sum, step);
    if (lane() >= step) sum += below;
  }
  out[thread()] = sum;
}

KERNEL collectives_in_branches(const u32* in, u32* out) {
  u32 x = in[thread()], odd = __ballot_sync(ALL, x & 1);
  if (x & 1) {
    x = __shfl_sync(odd, x, __ffs(odd) - 1);
  } else {
    x = __ballot_sync(~odd, x & 2);
  }
  out[thread()] = x + __shfl_xor_sync(ALL, x, 1);
}

KERNEL shrinking_loop(const u32* in, u32* out) {
  u32 rounds = in[thread()] % 7, sum = 0;
#if __CUDA_ARCH__ < 700
// Unrolling parts the lanes, which these GPUs cannot bring together for a shuffle.
#pragma unroll 1
#endif
  for (u32 left = __ballot_sync(ALL, rounds > 0); rounds > 0; left = __ballot_sync(left, --rounds > 0))
    sum += __shfl_sync(left, rounds, 31 - __clz(left));
  out[thread()] = sum;
}

KERNEL collectives_after_exits(const u32* in, u32* out) {
  u32 x = in[thread()], staying = __ballot_sync(ALL, x % 3 != 0);
  if (x % 3 == 0) return;
  out[thread()] = __ballot_sync(staying, x & 4) + __shfl_sync(staying, x, __ffs(staying) - 1);
}

__device__ __noinline__ u32 sum_over_warp(u32 x) {
  for (u32 step = 16; step; step /= 2) x += __shfl_xor_sync(ALL, x, step);
  return x;
}

KERNEL collectives_in_a_call(const u32* in, u32* out) {
  u32 x = in[thread()];
  for (u32 i = x % 4; i; i--) x = x * 5 + 1;
  __syncwarp();
  out[thread()] = sum_over_warp(x) + sum_over_warp(lane());
}

KERNEL exchange_with_syncwarp(const u32* in, u32* out) {
  __shared__ u32 slots[64];
  u32 t = threadIdx.x, x = in[t];
  for (u32 step = 1; step < 32; step *= 2) {
    slots[t] = x;
    __syncwarp();
    x = 3 * x + slots[t ^ step];
    __syncwarp();
  }
  out[t] = x;
}

// The kernels from here on rely on the lanes that the machine code keeps together, which PTX does not promise.

KERNEL partial_warp(u32* out) { out[thread()] = __ballot_sync(__activemask(), lane() % 2 == 0); }

KERNEL active_lanes_in_branches(const u32* in, volatile u32* out) {
  u32 x = in[thread()];
  volatile u32* row = out + 3 * thread();
  if (x & 1) {
    row[0] = __activemask();
    if (x & 2) row[1] = __activemask();
  }
  __syncwarp();
  row[2] = __activemask();
}

KERNEL active_lanes_in_a_loop(const u32* in, volatile u32* out) {
  u32 x = in[thread()];
#pragma unroll 1
  for (u32 i = 0; i < x % 5; i++) out[4 * thread() + i] = __activemask();
}

#if __CUDA_ARCH__ < 700
KERNEL lockstep_reduction(const u32* in, u32* out) {
  __shared__ volatile u32 sums[64];
  u32 t = threadIdx.x;
  sums[t] = in[thread()];
  __syncthreads();
  if (t < 32)
    for (u32 step = 32; step; step /= 2) sums[t] += sums[t + step];
  if (t == 0) out[blockIdx.x] = sums[0];
}

KERNEL lockstep_broadcast(const u32* in, u32* out) {
  __shared__ volatile u32 leader[2];
  u32 sum = 0;
  for (u32 turn = 0; turn < 32; turn += 5) {
    if (lane() == turn) leader[threadIdx.x / 32] = in[thread()];
    sum = 3 * sum + leader[threadIdx.x / 32];
  }
  out[thread()] = sum;
}

// The forms without a mask, which take whatever lanes run together.
__device__ inline u32 ballot(bool vote) {
  u32 lanes;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.ballot.b32 %0, p; }" : "=r"(lanes) : "r"(u32(vote)));
  return lanes;
}

__device__ inline u32 shuffle(u32 x, u32 source) {
  asm volatile("shfl.idx.b32 %0, %0, %1, 31;" : "+r"(x) : "r"(source));
  return x;
}

KERNEL lockstep_scan_in_a_branch(const u32* in, u32* out) {
  __shared__ volatile u32 sums[64];
  u32 t = threadIdx.x, x = in[t];
  if (lane() < 27) {
    sums[t] = x;
    for (u32 step = 1; step < 32; step *= 2)
      if (lane() >= step) sums[t] += sums[t - step];
    x = sums[t];
  }
  out[t] = x + shuffle(x, 26);
}

KERNEL lockstep_loop_with_breaks(const u32* in, u32* out) {
  __shared__ volatile u32 offers[64];
  u32 t = threadIdx.x, x = in[t], sum = 0;
#pragma unroll 1
  for (u32 round = 0; round < 6; round++) {
    if (x % 7 == round) break;
    offers[t] = x + round;
    u32 highest = 31 - __clz(ballot(true));
    sum += offers[t - lane() + highest] + shuffle(x, highest);
  }
  out[t] = sum + ballot(x & 1);
}

KERNEL lockstep_after_exits(const u32* in, u32* out) {
  u32 x = in[thread()];
  if (x % 3 == 0) return;
  out[thread()] = ballot(x & 4) + shuffle(x, __ffs(ballot(true)) - 1);
}

// Every warp reaches each barrier, but not with all of its lanes: first under a guard, and then in a loop.
KERNEL lockstep_partial_barrier(const u32* in, u32* out) {
  __shared__ volatile u32 slots[64];
  u32 t = threadIdx.x, x = in[t];
  if (lane() < 20) {
    slots[t] = x;
    __syncthreads();
    x = slots[t ^ 32];
  }
  __syncthreads();
#pragma unroll 1
  for (u32 turn = lane(); turn < 50; turn += 32) {
    slots[t] = x;
    __syncthreads();
    x = slots[t ^ 32];
    __syncthreads();
  }
  __syncthreads();
  slots[t] = x + 1;
  __syncthreads();
  out[t] = slots[63 - t];
}
#endif
