// `mbarrier`, and the copies that report to one.

#define PTX(text, ...) asm volatile(text : : __VA_ARGS__ : "memory")

__device__ inline u32 at(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ inline void start(u64* barrier, u32 count) {
  if (threadIdx.x == 0) PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(at(barrier)), "r"(count));
}

__device__ inline u64 arrive(u64* barrier) {
  u64 state;
  asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(state) : "r"(at(barrier)) : "memory");
  return state;
}

#define UNTIL(test, constraint, value)                                    \
  for (u32 done = 0; !done;)                                              \
  asm volatile("{ .reg .pred p; " test " p, [%1], %2; selp.u32 %0, 1, 0, p; }" \
               : "=r"(done) : "r"(at(barrier)), constraint(value) : "memory")

__device__ inline void wait_for_state(u64* barrier, u64 state) { UNTIL("mbarrier.test_wait.shared.b64", "l", state); }

__device__ inline void wait_for_parity(u64* barrier, u32 parity) {
#if __CUDA_ARCH__ >= 900
  UNTIL("mbarrier.try_wait.parity.shared.b64", "r", parity);
#else
  UNTIL("mbarrier.test_wait.parity.shared.b64", "r", parity);
#endif
}

// In each round every thread takes a value from the next warp. The third warp drops out after two rounds.
KERNEL phases(const u32* in, u32* out) {
  __shared__ u64 barrier;
  __shared__ u32 offered[5][96];
  u32 t = threadIdx.x, x = in[t];
  start(&barrier, 96);
  __syncthreads();
#pragma unroll 1
  for (u32 round = 0; round < 5; round++) {
    offered[round][t] = x;
    if (t >= 64 && round == 2) {
      PTX("mbarrier.arrive_drop.shared.b64 _, [%0];", "r"(at(&barrier)));
      break;
    }
    wait_for_state(&barrier, arrive(&barrier));
    x = 3 * x + offered[round][(t + 33) % (round < 3 ? 96 : 64)];
  }
  out[t] = x;
}

// The first warp copies, and the second reads. The first copy stands for an arrival, and the second holds its phase up.
KERNEL arrivals_of_copies(const u32* in, u32* out) {
  __shared__ u64 barriers[2];
  __shared__ u32 staged[2][32];
  u32 t = threadIdx.x;
  start(&barriers[0], 32);
  start(&barriers[1], 32);
  __syncthreads();
  if (t < 32) {
    PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(at(&staged[0][t])), "l"(in + t));
    PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(at(&barriers[0])));
    PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(at(&staged[1][t])), "l"(in + 32 + t));
    PTX("cp.async.mbarrier.arrive.shared.b64 [%0];", "r"(at(&barriers[1])));
    arrive(&barriers[1]);
  } else {
    for (u32 i = 0; i < 2; i++) {
      wait_for_parity(&barriers[i], 0);
      out[32 * i + t - 32] = staged[i][63 - t];
    }
  }
}

// PTX has bulk copies from CUDA 12 on.
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 12
// One thread fetches tiles and writes them back, and in between all reverse and scale them.
KERNEL bulk_copies(const u32* in, u32* out) {
  __shared__ u64 barrier;
  __shared__ __align__(16) u32 fetched[64], made[64];
  u32 t = threadIdx.x;
  start(&barrier, 1);
  __syncthreads();
#pragma unroll 1
  for (u32 tile = 0; tile < 3; tile++) {
    if (t == 37) {
      PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;", "r"(at(&barrier)));
      PTX("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];",
          "r"(at(fetched)), "l"(in + 64 * tile), "r"(at(&barrier)));
    }
    wait_for_parity(&barrier, tile & 1);
    made[t] = 5 * fetched[63 - t];
    asm volatile("fence.proxy.async;" : : : "memory");
    __syncthreads();
    if (t == 37) {
      PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256; cp.async.bulk.commit_group;"
          "cp.async.bulk.wait_group 0;", "l"(out + 64 * tile), "r"(at(made)));
    }
  }
}
#endif
