// Kernels that go wrong in one thread, and some that only look as if they might.

#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL overrun(int* out, int count) {
  if (THREAD <= count) out[THREAD] = 1;
}

KERNEL underrun(int* out, int first) { out[THREAD] = out[int(THREAD) + first]; }

KERNEL wild(int* out, int* anywhere) {
  if (THREAD == 70) *out = *anywhere;
}

KERNEL misaligned(char* out, int shift) { *(int*)(out + 4 * THREAD + (THREAD == 33 ? shift : 0)) = 1; }

KERNEL shared_overrun(int* out, int step) {
  __shared__ int cells[64];
  cells[threadIdx.x * step] = 1;
  __syncthreads();
  out[THREAD] = cells[63 - threadIdx.x];
}

KERNEL local_overrun(int* out, int index) {
  volatile int cells[8];
  cells[THREAD == 5 ? index : 0] = 1;
  out[THREAD] = cells[out[THREAD] & 7];
}

// One check covers the accesses of an unrolled turn.
KERNEL overrun_in_a_loop(int* out, int count) {
  int sum = 0;
  if (THREAD == 9)
    for (const int* next = out; count--;) sum ^= *next++;
  out[THREAD] = sum;
}

// The bounds of both loops are found by induction, and the second is one too large.
KERNEL overrun_in_strides(int* out, int last) {
#pragma unroll 1
  for (int i = THREAD; i < last; i += blockDim.x * gridDim.x) out[i] = 1;
  if (THREAD > 0) return;
#pragma unroll 1
  for (int i = last; i > 0; i /= 2) out[i] = 2;
}

KERNEL traps(int* out, int thread) {
  if (THREAD == thread) __trap();
  out[THREAD] = 1;
}

KERNEL barriers_apart(int* out, int first) {
  asm volatile("bar.sync %0, 64;" ::"r"(threadIdx.x < first ? 1 : 2));
  out[THREAD] = 1;
}

KERNEL waits_in_vain(volatile int* flags, int index) {
  while (flags[index] == 0) {}
}

KERNEL never_ends(volatile unsigned* out, unsigned step) {
  for (unsigned x = 0; x != 1; x = x * x + step) out[THREAD] = x;
}

// Every block waits for the last one to start.
KERNEL grid_barrier(unsigned* out, unsigned blocks) {
  if (threadIdx.x == 0) {
    atomicAdd(out, 1);
    while (atomicAdd(out, 0) < blocks) {}
    atomicAdd(out + 1, 1);
  }
}

// The only state that changes is in global memory.
KERNEL counts_in_memory(unsigned* out, unsigned limit) {
  if (THREAD == 0)
    while (atomicAdd(out, 1) < limit) {}
}
