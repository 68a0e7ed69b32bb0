// A dot product in the style of 2014: a grid-stride loop, a tree in shared memory, and a last warp that relies on
// running in lockstep. Recompiling this source for a current GPU gives a data race; porting its machine code does not.
//
// dot.sm_52.cubin is what NVRTC and ptxas 11.8 make of it, with --fmad=false. A test keeps the two in step.

extern "C" __global__ void dot(const float* x, const float* y, float* result, int count) {
  __shared__ volatile float partial[128];
  const int t = threadIdx.x;

  float sum = 0;
  for (int i = blockIdx.x * 128 + t; i < count; i += gridDim.x * 128) sum = fmaf(x[i], y[i], sum);
  partial[t] = sum;
  __syncthreads();

  if (t < 64) partial[t] += partial[t + 64];
  __syncthreads();
  if (t < 32)
    for (int step = 32; step > 0; step /= 2) partial[t] += partial[t + step];
  if (t == 0) atomicAdd(result, partial[0]);
}
