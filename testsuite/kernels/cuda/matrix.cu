// Tensor cores, and the moves and copies that feed them. With `wmma`, only ptxas knows which lane holds which element.

// One warp makes `c += a * b` for matrices of M by 2K and 2K by N, where `b` goes through shared memory. A layout is 0
// for rows and 1 for columns, and `c` is stored by rows. A `Word` holds `each` elements of a factor.
#define PRODUCT(name, M, N, K, a_layout, b_layout, Word, each, Sum, factors, load, multiply, store)         \
  KERNEL name(const Word* a, const Word* b, Sum* c) {                                                       \
    __shared__ __align__(32) Word staged[2 * K * N / each];                                                 \
    for (u32 i = threadIdx.x; i < 2 * K * N / each; i += 32) staged[i] = b[i];                              \
    __syncthreads();                                                                                        \
    Word x[8], y[8];                                                                                        \
    Sum sums[8];                                                                                            \
    load(sums, c, N, 0);                                                                                    \
    _Pragma("unroll") for (u32 k = 0; k < 2 * K; k += K) {                                                  \
      factors(a)(x, a + (a_layout ? k * M : k) / each, a_layout ? M : 2 * K, a_layout);                     \
      factors(b)(y, staged + (b_layout ? k : k * N) / each, b_layout ? 2 * K : N, b_layout);                \
      multiply(sums, x, y, sums, 2 * a_layout + b_layout, 0);                                               \
    }                                                                                                       \
    store(c, sums, N, 0);                                                                                   \
  }

#define HALVES(side) __hmma_m16n16k16_ld_##side
#define HALF_PRODUCT(name, a_layout, b_layout, Sum, sum)                                        \
  PRODUCT(name, 16, 16, 16, a_layout, b_layout, int, 2, Sum, HALVES, __hmma_m16n16k16_ld_c_##sum, \
          __hmma_m16n16k16_mma_##sum##sum, __hmma_m16n16k16_st_c_##sum)
HALF_PRODUCT(halves_row_row, 0, 0, float, f32)
HALF_PRODUCT(halves_row_col, 0, 1, float, f32)
HALF_PRODUCT(halves_col_row, 1, 0, float, f32)
HALF_PRODUCT(halves_summed_as_halves, 1, 1, int, f16)

// The sum starts in half precision and ends in single.
KERNEL halves_widened(const int* a, const int* b, const int* c, float* d) {
  int x[8], y[8], start[4];
  float sums[8];
  __hmma_m16n16k16_ld_a(x, a, 16, 0);
  __hmma_m16n16k16_ld_b(y, b, 16, 0);
  __hmma_m16n16k16_ld_c_f16(start, c, 16, 0);
  __hmma_m16n16k16_mma_f32f16(sums, x, y, start, 0, 0);
  __hmma_m16n16k16_st_c_f32(d, sums, 16, 0);
}

#if __CUDA_ARCH__ >= 750
#define BYTES(side) __imma_m16n16k16_ld_##side##_s8
PRODUCT(bytes_row_col, 16, 16, 16, 0, 1, int, 4, int, BYTES, __imma_m16n16k16_ld_c, __imma_m16n16k16_mma_s8,
        __imma_m16n16k16_st_c_i32)

__device__ inline u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Each warp loads tiles from rows in a scrambled order, and at once overwrites its own row.
KERNEL tiles(const uint4* rows, u32* out) {
  __shared__ uint4 staged[64];
  u32 t = threadIdx.x, row = shared_address(&staged[t ^ 13]), r[8];
  staged[t] = rows[t];
  __syncwarp();
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row) : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(r[4]), "=r"(r[5]) : "r"(row) : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(r[6]) : "r"(row ^ 16) : "memory");
  *(volatile u32*)&staged[t] = 0;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(r[7]) : "r"(r[3]));
  for (u32 i = 0; i < 8; i++) out[8 * t + i] = r[i];
}
#endif

#if __CUDA_ARCH__ >= 900
KERNEL stored_tiles(const uint2* in, uint4* rows) {
  __shared__ uint4 staged[32];
  u32 t = threadIdx.x, row = shared_address(&staged[t ^ 5]);
  uint2 r = in[t];
  asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" : : "r"(row), "r"(r.x), "r"(r.y) : "memory");
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
               : : "r"(row + 256), "r"(r.x), "r"(r.y) : "memory");
  __syncwarp();
  rows[t] = staged[t];
}
#endif

#if __CUDA_ARCH__ >= 800
#define BRAIN_FLOATS(side) __mma_bf16_m16n16k16_ld_##side
PRODUCT(brain_floats_col_row, 16, 16, 16, 1, 0, int, 2, float, BRAIN_FLOATS, __hmma_m16n16k16_ld_c_f32,
        __mma_bf16_m16n16k16_mma_f32, __hmma_m16n16k16_st_c_f32)
#define TENSOR_FLOATS(side) __mma_tf32_m16n16k8_ld_##side
PRODUCT(tensor_floats_row_row, 16, 16, 8, 0, 0, int, 1, float, TENSOR_FLOATS, __mma_tf32_m16n16k8_ld_c,
        __mma_tf32_m16n16k8_mma_f32, __mma_m16n16k8_st_c_f32)
#define DOUBLES(side) __dmma_m8n8k4_ld_##side
PRODUCT(doubles_row_row, 8, 8, 4, 0, 0, double, 1, double, DOUBLES, __dmma_m8n8k4_ld_c, __dmma_m8n8k4_mma_f64,
        __dmma_m8n8k4_st_c_f64)

__device__ inline void start(uint4 (*staged)[64], const uint4* in, u32 bytes, u32 stage) {
  u32 t = threadIdx.x;
  i32 present = min(max((i32)(bytes - 16 * (64 * stage + t)), 0), 16);
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               : : "r"(shared_address(&staged[stage % 3][t])), "l"(in + 64 * stage + t), "r"(present) : "memory");
  asm volatile("cp.async.commit_group;" : : : "memory");
}

// Three stages are under way at a time, and the input ends in the middle of a copy. Each thread sums another's.
KERNEL pipeline(const uint4* in, u32 bytes, u32 stages, u32* out) {
  __shared__ uint4 staged[3][64];
  u32 t = threadIdx.x, sum = 0;
  start(staged, in, bytes, 0);
  start(staged, in, bytes, 1);
  for (u32 stage = 0; stage < stages; stage++) {
    asm volatile("cp.async.wait_group 1;" : : : "memory");
    __syncthreads();
    start(staged, in, bytes, stage + 2);
    uint4 words = staged[stage % 3][63 - t];
    sum = 3 * sum + words.x + words.y + words.z + words.w;
  }
  out[t] = sum;
}

// Odd threads copy. For the even ones, the first copy is skipped and the second writes zeros.
KERNEL guarded_copies(const u64* in, u64* out) {
  __shared__ u64 staged[3][32];
  u32 t = threadIdx.x;
  staged[0][t] = staged[1][t] = staged[2][t] = 7;
  u32 own = shared_address(&staged[0][t]);
  if (t & 1) asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" : : "r"(own), "l"(in + t) : "memory");
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;"
               : : "r"(own + 256), "l"(t & 1 ? in + t : 0), "r"(t & 1 ? 8 : 0) : "memory");
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" : : "r"(own + 512), "l"(in + t) : "memory");
  asm volatile("cp.async.wait_all;" : : : "memory");
  for (u32 i = 0; i < 3; i++) out[3 * t + i] = staged[i][t];
}
#endif
