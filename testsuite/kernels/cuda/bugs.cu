// Kernels with one planted bug each, and their twins without it, which are named NAME_fixed.
//
// A comment marks the line of each bug with the kind of finding, the space and the opcode. All are launched as two blocks
// of 64 threads. `in` holds the numbers below `n`, which is 128, `out` has room for as many, and `cells` has four zeros.

#define PLANT(name)                                                                                             \
  template <bool bug>                                                                                           \
  __device__ __forceinline__ void name##_body(const int* in, int* out, int* cells, int n, int t, int i);        \
  extern "C" __global__ void name(const int* in, int* out, int* cells, int n) {                                 \
    name##_body<true>(in, out, cells, n, threadIdx.x, blockIdx.x * 64 + threadIdx.x);                           \
  }                                                                                                             \
  extern "C" __global__ void name##_fixed(const int* in, int* out, int* cells, int n) {                         \
    name##_body<false>(in, out, cells, n, threadIdx.x, blockIdx.x * 64 + threadIdx.x);                          \
  }                                                                                                             \
  template <bool bug>                                                                                           \
  __device__ __forceinline__ void name##_body(const int* in, int* out, int* cells, int n, int t, int i)

__constant__ int table[64] = {1, 2, 3};
__device__ int totals[8];

__device__ __forceinline__ void fill(int* array, int count) {
#pragma unroll 1
  for (int k = 0; k < count; k++) array[k] = k;
}

// Bounds

PLANT(read_past_the_end) {
  int next = in[bug ? i + 1 : (i + 1) % n];  // out-of-bounds global LDG
  out[i] = next;
}

PLANT(read_before_the_start) {
  int previous = in[bug ? i - 1 : max(i - 1, 0)];  // out-of-bounds global LDG
  out[i] = previous;
}

PLANT(write_past_the_end) {
  if (bug ? 2 * i <= n : 2 * i < n) out[2 * i] = i;  // out-of-bounds global STG
}

PLANT(atomic_past_the_end) {
  atomicAdd(&cells[in[i] % (bug ? 5 : 4)], 1);  // out-of-bounds global RED
}

PLANT(variable_overrun) {
  atomicAdd(&totals[i % (bug ? 9 : 8)], 1);  // out-of-bounds global RED
}

PLANT(null_pointer) {
  const int* from = bug && i == 70 ? (const int*)(size_t)(n - 128) : in;
  int value = from[i % 2];  // out-of-bounds global LD
  out[i] = value;
}

PLANT(shared_read_overrun) {
  __shared__ int s[64];
  s[t] = in[i];
  __syncthreads();
  out[i] = s[bug ? t + 1 : (t + 1) % 64];  // out-of-bounds shared LDS
}

PLANT(shared_write_overrun) {
  __shared__ int s[bug ? 60 : 64];
  s[t] = in[i];  // out-of-bounds shared STS
  __syncthreads();
  out[i] = s[t % 60];
}

PLANT(dynamic_shared_overrun) {
  extern __shared__ int dynamic[];
  dynamic[bug ? 2 * t : t] = in[i];  // out-of-bounds shared STS
  __syncthreads();
  out[i] = dynamic[t & 62];
}

PLANT(local_write_overrun) {
  int own[64];
  fill(own, n / 2);
  own[in[i] % (bug ? 65 : 64)] = i;  // out-of-bounds local STL
  out[i] = own[n % 16];
}

PLANT(local_read_underrun) {
  int own[64];
  fill(own, n / 2);
  out[i] = own[in[i] % 64 - bug];  // out-of-bounds local LDL
}

PLANT(constant_overrun) {
  out[i] = table[bug ? t + 1 : t];  // out-of-bounds constant LDC
}

// Alignment

PLANT(misaligned_read) {
  int word = *(const int*)((const char*)in + (bug ? 2 : 4) * t);  // misaligned global LDG
  out[i] = word;
}

PLANT(misaligned_vector_write) {
  if (i < 16) *(int4*)(out + 8 * i + (bug ? n / 64 : 0)) = make_int4(i, t, n, 0);  // misaligned global STG
}

PLANT(misaligned_shared) {
  __shared__ __align__(8) int s[256];
  *(double*)(s + 2 * t + (bug ? n / 128 * (t == 63) : 0)) = t;  // misaligned shared STS
  __syncthreads();
  out[i] = s[t];
}

PLANT(misaligned_local) {
  int own[64];
  fill(own, n / 2);
  out[i] = *(int*)((char*)own + in[i] % 8 * (bug ? 2 : 4));  // misaligned local LDL
}

PLANT(misaligned_constant) {
  out[i] = *(const int*)((const char*)table + t * (bug ? 2 : 4));  // misaligned constant LDC
}

// Initialisation

PLANT(accumulate_into_output) {
  out[i] = (bug ? out[i] : 0) + in[i];  // uninitialized global LDG
}

PLANT(atomic_on_output) {
  atomicMax(bug ? out : cells, i);  // uninitialized global RED
}

PLANT(half_written_word) {
  for (int k = 0; k < (bug ? n / 64 : n / 32); k++) ((char*)&out[i])[k] = 1;
  atomicAdd(cells, ((volatile int*)out)[i]);  // uninitialized global LDG
}

PLANT(half_filled_tile) {
  __shared__ int s[64];
  if (!bug || t < 48) s[t] = in[i];
  __syncthreads();
  out[i] = s[63 - t];  // uninitialized shared LDS
}

PLANT(histogram_not_cleared) {
  __shared__ int bins[8];
  if (!bug && t < 8) bins[t] = 0;
  __syncthreads();
  atomicAdd(&bins[in[i] % 8], t);  // uninitialized shared ATOMS
  __syncthreads();
  out[i] = bins[t % 8];
}

PLANT(half_filled_local) {
  int own[64];
  fill(own, bug ? n / 4 : n / 2);
  out[i] = own[in[i] % 64];  // uninitialized local LDL
}

// Races

PLANT(missing_barrier) {
  __shared__ int s[64];
  s[t] = in[i];  // race shared STS
  if (!bug) __syncthreads();
  out[i] = s[63 - t];
}

PLANT(tile_reused_too_soon) {
  __shared__ int s[64];
  int sum = 0;
#pragma unroll 1
  for (int k = 0; k < n / 32; k++) {
    s[t] = in[i] + k;  // race shared STS
    __syncthreads();
    sum += s[63 - t];
    if (!bug) __syncthreads();
  }
  out[i] = sum;
}

PLANT(lanes_write_one_word) {
  __shared__ int s[2];
  if (bug || t % 32 == 0) s[t / 32] = in[i];  // race shared STS
  __syncthreads();
  out[i] = s[t % 2];
}

// Before sm_70 the lanes keep step, and there is nothing to find.
PLANT(missing_syncwarp) {
  __shared__ volatile int s[64];
  s[t] = in[i];  // race shared STS from sm_70
  if (!bug) __syncwarp();
  out[i] = s[t ^ 1];
}

PLANT(syncwarp_between_warps) {
  __shared__ int s[64];
  s[t] = in[i];  // race shared STS
  bug ? __syncwarp() : __syncthreads();
  out[i] = s[t ^ 32];
}

PLANT(counter_cleared_without_barrier) {
  __shared__ int count;
  if (t == 0) count = n;  // race shared STS
  if (!bug) __syncthreads();
  atomicAdd(&count, in[i]);
  __syncthreads();
  out[i] = count;
}

PLANT(bytes_collide) {
  __shared__ char s[64];
  s[bug && t == 40 ? 1 : t] = in[i];  // race shared STS
  __syncthreads();
  out[i] = s[t % 8];
}

PLANT(blocks_share_their_output) {
  out[bug ? t : i] = in[i];  // race global STG
}

PLANT(increment_is_not_atomic) {
  if (t != 0) return;
  if (bug) cells[0] += in[i];  // race global STG
  else atomicAdd(cells, in[i]);
}

PLANT(neighbour_in_another_warp) {
  out[i] = in[i];  // race global STG
  if (!bug) __syncthreads();
  if (t == 0) cells[blockIdx.x] = out[i + n / 4];
}

PLANT(neighbour_in_another_block) {
  out[i] = in[i];  // race global STG
  __syncthreads();
  if (t == 63 && i < 64) cells[0] = out[bug ? i + 1 : i - 1];
}

PLANT(last_block_without_fence) {
  if (t != 0) return;
  out[blockIdx.x] = in[i];  // race global STG
  if (!bug) __threadfence();
  if (atomicAdd(cells, 1) != 1) return;
  __threadfence();
  cells[1] = out[1 - blockIdx.x];
  cells[0] = 0;
}

PLANT(fence_of_too_small_a_scope) {
  if (t != 0) return;
  out[blockIdx.x] = in[i];  // race global STG
  bug ? __threadfence_block() : __threadfence();
  if (atomicAdd(cells, 1) != 1) return;
  __threadfence();
  cells[1] = out[1 - blockIdx.x];
}

PLANT(written_after_unlocking) {
  if (t % 32 != 0) return;
  while (atomicCAS(cells, 0, 1) != 0) {}
  __threadfence();
  if (!bug) cells[1] += i;
  __threadfence();
  atomicExch(cells, 0);
  if (bug) cells[1] = i;  // race global STG
}

PLANT(consumer_ahead_of_named_barrier) {
  __shared__ int s[32];
  if (t < 32) {
    if (bug) asm volatile("bar.arrive 1, 64;" ::: "memory");
    s[t] = in[i];  // race shared STS
    if (!bug) asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    out[i] = s[t - 32];
  }
}

// Barriers

PLANT(barrier_after_early_return) {
  out[i] = in[i];
  if (bug && i >= n - 10) return;
  __syncthreads();  // barrier - BAR
  out[i] += 1;
}

PLANT(barrier_in_a_branch) {
  if (!bug || t < 16) __syncthreads();  // barrier - BAR
  out[i] = in[i];
}

PLANT(barrier_in_an_uneven_loop) {
#pragma unroll 1
  for (int k = 0; k < (bug ? 1 + t / 32 : 2) * n / 128; k++) {
    out[i] = k;
    __syncthreads();  // barrier - BAR
  }
}

PLANT(warps_at_different_barriers) {
  if (bug && t >= n / 4) asm volatile("bar.sync 1;" ::: "memory");
  else asm volatile("bar.sync 0;" ::: "memory");  // barrier - BAR
  out[i] = in[i];
}

// Assertions

PLANT(own_assertion) {
  assert(bug ? in[i] < n - 1 : in[i] < n);  // assert - CAL|JMX
  out[i] = in[i];
}
