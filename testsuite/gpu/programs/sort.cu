// An ordinary program: a kernel of its own, then CUB's sort and sum, whose host code picks block sizes by the virtual
// architecture of the kernels. It checks the results against the host's, and exits with 0 if they are right.

#include <algorithm>
#include <cstdio>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <numeric>
#include <vector>

constexpr int COUNT = 1 << 20;
__constant__ unsigned factors[4];

__global__ void scramble(unsigned* keys) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  keys[index] = __shfl_xor_sync(~0u, index * factors[index % 4], 1) ^ index;
}

static void check(cudaError_t status) {
  if (status != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorName(status)), exit(2);
}

int main() {
  const unsigned odd[4] = {2654435761u, 2246822519u, 3266489917u, 668265263u};
  std::vector<unsigned> expected(COUNT), found(COUNT + 1);
  for (unsigned index = 0; index < COUNT; index++) expected[index] = (index ^ 1) * odd[(index ^ 1) % 4] ^ index;
  std::sort(expected.begin(), expected.end());
  expected.push_back(std::accumulate(expected.begin(), expected.end(), 0u));

  unsigned *keys, *sorted;
  void* scratch;
  size_t size = 64 << 20;
  check(cudaMalloc(&keys, 4 * COUNT));
  check(cudaMalloc(&sorted, 4 * found.size()));
  check(cudaMalloc(&scratch, size));
  check(cudaMemcpyToSymbol(factors, odd, sizeof odd));
  scramble<<<COUNT / 256, 256>>>(keys);
  check(cudaGetLastError());
  check(cub::DeviceRadixSort::SortKeys(scratch, size, keys, sorted, COUNT));
  check(cub::DeviceReduce::Sum(scratch, size, keys, sorted + COUNT, COUNT));
  check(cudaMemcpy(found.data(), sorted, 4 * found.size(), cudaMemcpyDeviceToHost));
  if (found != expected) fputs("wrong results\n", stderr);
  return found != expected;
}
