// Kernels that need more of a launch than the others: blocks that wait for each other, or a driver of CUDA 12.

// What `this_grid().sync()` does: the blocks add up to 2^31, in a word that the launch provides.
__device__ inline void grid_sync() {
  u32 high, low;
  asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
  volatile u32* arrived = (u32*)(u64(high) << 32 | low) + 1;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    u32 before = atomicAdd((u32*)arrived, blockIdx.x == 0 ? 0x80000000 - (gridDim.x - 1) : 1);
    while (i32(before ^ *arrived) >= 0) {}
    __threadfence();
  }
  __syncthreads();
}

KERNEL across_the_grid(volatile u32* data) {
  u32 i = thread(), last = gridDim.x * blockDim.x - 1;
  for (u32 round = 0; round < 2; round++) {
    u32 other = data[last - i];
    grid_sync();
    data[i] = 3 * other + i;
    grid_sync();
  }
}

__managed__ u32 shared_with_host[4] = {11, 22, 33, 44};

KERNEL managed_variable(u32* out) { out[thread()] = atomicAdd(&shared_with_host[thread()], 1) + shared_with_host[3]; }

#if __CUDA_ARCH__ >= 700 && __CUDACC_VER_MAJOR__ >= 12
struct Large {
  u32 words[8000];
};

KERNEL large_parameters(Large large, u32* out, u32 step) {
  out[thread()] = large.words[thread() * step] + large.words[7999];
}
#endif
