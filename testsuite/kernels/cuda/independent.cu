// Kernels that only work because lanes are scheduled independently, from sm_70 on.

KERNEL spin_lock(u32* lock, volatile u32* total) {
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
  *total += thread() + 1;
  __threadfence();
  atomicExch(lock, 0);
}

// Each lane waits for the one above it.
KERNEL flag_wait(u32* out) {
  __shared__ volatile u32 values[65];
  u32 t = threadIdx.x;
  values[t] = 0;
  if (t == 0) values[64] = 1;
  __syncthreads();
  while (values[t + 1] == 0) {}
  values[t] = values[t + 1] + t;
  out[t] = values[t];
}

KERNEL flag_wait_in_a_branch(volatile u32* flag, volatile u32* message, u32* out) {
  if (threadIdx.x == 17) {
    *message = 42;
    __threadfence();
    *flag = 1;
  } else {
    while (*flag == 0) __nanosleep(20);
    __threadfence();
  }
  out[threadIdx.x] = *message + __popc(__ballot_sync(ALL, true));
}

KERNEL syncwarp_in_both_arms(const u32* in, u32* out) {
  __shared__ u32 slots[64];
  u32 t = threadIdx.x, x = in[t];
  if (x & 1) {
    slots[t] = x / (x % 7 + 1);
    __syncwarp();
    out[t] = slots[t ^ 1] + 1;
  } else {
    for (u32 i = x % 3; i; i--) x *= x;
    slots[t] = x;
    __syncwarp();
    out[t + 64] = slots[t ^ 2];
  }
}

KERNEL shuffle_in_both_arms(const u32* in, u32* out) {
  u32 t = threadIdx.x, x = in[t];
  if (x & 1) {
    out[t] = __shfl_xor_sync(ALL, x / (x % 7 + 1), 1);
  } else {
    out[t + 64] = __shfl_xor_sync(ALL, x + 3, 2);
  }
}

KERNEL matches(const u32* in, u32* out) {
  u32 x = in[thread()];
  i32 same;
  out[3 * thread()] = __match_any_sync(ALL, x % 5);
  out[3 * thread() + 1] = __match_any_sync(ALL, u64(x % 2) << 40 | x % 3);
  out[3 * thread() + 2] = __match_all_sync(ALL, thread() / 48, &same) & 0xff00 | !!same;
}

// Each quarter of the warp has its own number of turns, and makes up for the rest at another `__syncwarp`.
KERNEL barriers_that_pair_across_loops(const u32* turns, u32* out) {
  __shared__ u32 cells[2][32];
  u32 t = threadIdx.x, own = turns[t / 8], sum = 0, turn = 0;
#pragma unroll 1
  for (; turn < own; turn++) {
    cells[turn % 2][t] = t + turn;
    __syncwarp();
    sum += cells[turn % 2][t ^ 1];
  }
#pragma unroll 1
  for (; turn < turns[4]; turn++) __syncwarp();
  __syncwarp();
  cells[0][t] = sum;
  __syncwarp();
  out[t] = cells[0][t ^ 1];
}

// A wait that yields, a barrier, and a branch that shares its reconvergence point with the one round all three.
KERNEL exchange_after_a_wait(volatile u32* flags, u32* out) {
  __shared__ u32 cells[64];
  u32 t = threadIdx.x, x = t;
  if (flags[0] == 0) {
    __syncthreads();
    if (t % 3 != 0) x = flags[t] / flags[t + 1];
  } else {
    if (t < 32) {
      while (__any_sync(ALL, flags[t] == 0)) __nanosleep(100);
    }
    __syncthreads();
    if (t % 2 != 0) x += flags[t] / flags[t - 1];
  }
  __syncthreads();
  cells[t] = x;
  __syncwarp();
  out[t] = cells[t ^ 1];
}

#if __CUDA_ARCH__ >= 800
KERNEL warp_reductions(const u32* in, u32* out) {
  u32 x = in[thread()];
  u32* row = out + 4 * thread();
  row[0] = __reduce_add_sync(ALL, x);
  row[1] = __reduce_min_sync(ALL, i32(x));
  row[2] = __reduce_max_sync(ALL, x);
  row[3] = __reduce_xor_sync(ALL, x);
}
#endif
