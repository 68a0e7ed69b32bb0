// A sort by Thrust and a reduction by CUB, each held against the standard library.

#include <algorithm>
#include <cstdio>
#include <cub/device/device_reduce.cuh>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/sort.h>
#include <vector>

int main() {
  std::vector<unsigned> keys(50000), sorted(keys.size());
  unsigned state = 1;
  for (auto& key : keys) key = state = state * 1664525 + 1013904223;
  thrust::device_vector<unsigned> device(keys.begin(), keys.end()), sum(1);
  thrust::sort(device.begin(), device.end());
  thrust::copy(device.begin(), device.end(), sorted.begin());
  std::sort(keys.begin(), keys.end());
  printf("sort: %s\n", sorted == keys ? "right" : "wrong");

  size_t size = 0;
  void* scratch = nullptr;
  for (int pass = 0; pass < 2; pass++) {
    if (cub::DeviceReduce::Sum(scratch, size, device.data().get(), sum.data().get(), int(keys.size()))) return 1;
    if (pass == 0) cudaMalloc(&scratch, size);
  }
  printf("sum: %s\n", sum[0] == std::accumulate(keys.begin(), keys.end(), 0u) ? "right" : "wrong");
}
