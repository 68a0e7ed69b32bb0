// Atomics, fences and barriers. Every result is the same in whatever order the threads run.

template <class T> __device__ void update(T* cells, T x) {
  atomicAdd(&cells[0], x);
  atomicMin(&cells[1], x);
  atomicMax(&cells[2], x);
  atomicAnd(&cells[3], x | ~T(0xf0));
  atomicOr(&cells[4], x & 0x10101);
  atomicXor(&cells[5], x);
}

KERNEL global_atomics_32(const u32* in, u32* cells) { update(cells, in[thread()]); }
KERNEL global_atomics_64(const u64* in, u64* cells) { update(cells, in[thread()]); }

template <class T> __device__ void update_shared(const T* in, T* out) {
  __shared__ T cells[6];
  u32 t = threadIdx.x;
  if (t < 6) cells[t] = out[t];
  __syncthreads();
  update(cells, in[t]);
  __syncthreads();
  if (t < 6) out[t] = cells[t];
}

KERNEL shared_atomics_32(const u32* in, u32* cells) { update_shared(in, cells); }
KERNEL shared_atomics_64(const u64* in, u64* cells) { update_shared(in, cells); }

KERNEL signed_and_wrapping_atomics(const i32* in, i32* cells) {
  i32 x = in[thread()];
  atomicMin(&cells[0], x);
  atomicMax(&cells[1], x);
  atomicSub(&cells[2], x);
  atomicInc((u32*)&cells[3], 10);
  atomicDec((u32*)&cells[4], 10);
  // Each value that passes through the cell is added once, except the one that the last exchange leaves there.
  atomicAdd(&cells[6], atomicExch(&cells[5], 3));
}

KERNEL tickets(u32* counter, u32* taken) {
  if (thread() % 3 != 0) atomicAdd(&taken[atomicAdd(counter, 1)], 1);
}

KERNEL histogram(const u32* in, u32* bins) {
  __shared__ u32 local[16];
  if (threadIdx.x < 16) local[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&local[in[thread()] % 16], 1);
  __syncthreads();
  if (threadIdx.x < 16) atomicAdd(&bins[threadIdx.x], local[threadIdx.x]);
}

// The sums are exact, so their order does not matter.
KERNEL float_atomics(float* single, double* twice) {
  __shared__ float sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, 0.5f * threadIdx.x);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(single, sum);
#if __CUDA_ARCH__ >= 600
  atomicAdd(twice, 0.25 * thread());
#else
  u64 seen = *(volatile u64*)twice, assumed;
  do {
    assumed = seen;
    seen = atomicCAS((u64*)twice, assumed, __double_as_longlong(__longlong_as_double(assumed) + 0.25 * thread()));
  } while (seen != assumed);
#endif
}

#if __CUDA_ARCH__ >= 600
// Each thread adds 1 and -2. The sum of what they find does not depend on their order.
KERNEL half_atomics(u32* pairs, u32* found) {
  u32 old;
  asm volatile("atom.add.noftz.f16x2 %0, [%1], %2;" : "=r"(old) : "l"(pairs), "r"(0xc0003c00) : "memory");
  atomicAdd(found, old & 0xffff);
  // The least subnormal, and a half that is too small to count.
  asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(pairs + 1), "r"(0x38000001) : "memory");
}
#endif

#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 12
KERNEL vector_atomics(u32* brains, u32* halves, float* singles, float* found) {
  asm volatile("red.add.noftz.bf16x2 [%0], %1;" ::"l"(brains), "r"(0xc0003f80) : "memory");
  asm volatile("red.add.noftz.bf16x2 [%0], %1;" ::"l"(brains + 1), "r"(0x3f800001) : "memory");
  asm volatile("red.global.add.noftz.v2.f16x2 [%0], {%1, %2};" ::"l"(halves), "r"(0x3c00), "r"(0x40000000) : "memory");
  float x, y, z, w;
  asm volatile("atom.global.add.v4.f32 {%0, %1, %2, %3}, [%4], {%5, %6, %7, %8};"
               : "=f"(x), "=f"(y), "=f"(z), "=f"(w)
               : "l"(singles), "f"(1.f), "f"(2.f), "f"(3.f), "f"(4.f)
               : "memory");
  atomicAdd(found, x + y + z - w);
}
#endif

KERNEL compare_and_swap_loop(u32* product) {
  u32 seen = 0, assumed;
  do {
    assumed = seen;
    seen = atomicCAS(product, assumed, assumed * (2 * thread() + 1));
  } while (seen != assumed);
}

KERNEL last_block_sums(volatile u32* partial, u32* done, u32* total) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = 10 + blockIdx.x;
    __threadfence();
    is_last = atomicInc(done, gridDim.x - 1) == gridDim.x - 1;
    __threadfence_block();
  }
  __syncthreads();
  if (is_last && threadIdx.x < gridDim.x) atomicAdd(total, partial[threadIdx.x]);
  __threadfence_system();
}

KERNEL barrier_reductions(const u32* in, u32* out) {
  u32 x = in[thread()];
  u32 count = __syncthreads_count(x % 3 == 0);
  u32 all = __syncthreads_and(blockIdx.x == 0 || x & 1), any = __syncthreads_or(blockIdx.x == 0 && threadIdx.x == 70);
  out[thread()] = 4 * count + 2 * !!all + !!any;
}

KERNEL block_scan(const u32* in, u32* out) {
  __shared__ u32 buffers[2][96];
  u32 t = threadIdx.x, side = 0;
  buffers[0][t] = in[thread()];
  for (u32 step = 1; step < blockDim.x; step *= 2, side ^= 1) {
    __syncthreads();
    buffers[side ^ 1][t] = buffers[side][t] + (t >= step ? buffers[side][t - step] : 0);
  }
  out[thread()] = buffers[side][t];
}

// Warp 0 produces for warp 1, while warp 2 takes no part.
KERNEL named_barriers(u32* out) {
  __shared__ u32 slots[32];
  if (threadIdx.x < 32) {
    slots[lane()] = lane() * lane();
    asm volatile("bar.arrive 3, 64;" ::: "memory");
  } else if (threadIdx.x < 64) {
    asm volatile("bar.sync 3, 64;" ::: "memory");
    out[lane()] = slots[31 - lane()];
  }
}

KERNEL barrier_after_exits(u32* out, u32 count) {
  __shared__ u32 slots[96];
  u32 t = threadIdx.x;
  if (t >= count) return;
  slots[t] = t + 1;
  __syncthreads();
  out[t] = slots[count - 1 - t];
}
