// Small kernels whose profiles follow from arithmetic. `volatile` keeps ptxas from merging or predicating their parts.

#define KERNEL extern "C" __global__ void

KERNEL guarded(const float* in, float* out, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  out[i] = in[i] + 1;
}

// A thread turns once more than its number modulo 4.
KERNEL loops(volatile int* out) {
  int t = threadIdx.x;
#pragma unroll 1
  for (int turn = 0; turn <= t % 4; turn++) out[t] = turn;
  __syncthreads();
  out[t] = -1;
}

__device__ __forceinline__ void spin(volatile int* out, int turns) {
#pragma unroll 1
  for (int turn = 0; turn < turns; turn++) *out = turn;
}

// In each of four turns another quarter of the lanes does the work.
KERNEL quarters(volatile int* out, int turns, int once) {
#pragma unroll 1
  for (int turn = 0; turn < turns; turn++) {
    if (threadIdx.x % 4 == turn) spin(out + threadIdx.x, once);
    __syncthreads();
  }
}

KERNEL strided(const float* in, float* out, int stride) { out[threadIdx.x] = in[threadIdx.x * stride]; }

template <typename T>
__device__ void through_shared(T* out, int stride) {
  __shared__ T cells[1024];
  cells[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = cells[threadIdx.x * stride];
}
KERNEL banks(float* out, int stride) { through_shared(out, stride); }
KERNEL wide_banks(double* out, int stride) { through_shared(out, stride); }

__device__ __noinline__ float twice(float x) { return x + x; }
__device__ __noinline__ float square(float x) { return x * x; }
__device__ float (*functions[2])(float) = {twice, square};

KERNEL pointers(float* out) { out[threadIdx.x] = functions[threadIdx.x % 4 == 0](out[threadIdx.x]); }

KERNEL differences(const float* in, float* out) { out[threadIdx.x] = (in[threadIdx.x] - in[0]) * 3; }
