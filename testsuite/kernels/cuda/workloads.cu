// Kernels that run long enough to be timed. The benchmark also builds those without barriers for the host.

#ifndef WORKLOAD
#define WORKLOAD(name, ...) extern "C" __global__ void name(__VA_ARGS__)
#endif

WORKLOAD(saxpy, const float* x, float* y, float a, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = a * x[i] + y[i];
}

WORKLOAD(stencil, const float* in, float* out, int width, int height) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < 1 || y < 1 || x >= width - 1 || y >= height - 1) return;
  int i = y * width + x;
  out[i] = 0.5f * in[i] + 0.125f * (in[i - 1] + in[i + 1] + in[i - width] + in[i + width]);
}

WORKLOAD(grey, const unsigned char* rgb, unsigned char* out, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = (77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2]) >> 8;
}

WORKLOAD(gather, const unsigned* index, const unsigned* table, unsigned* out, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = table[index[i]];
}

WORKLOAD(mandelbrot, int* out, int width, float step) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, n = 0;
  float cr = x * step - 2, ci = y * step - 1.5f, r = 0, i = 0;
  for (; n < 200 && r * r + i * i < 4; n++) {
    float next = r * r - i * i + cr;
    i = 2 * r * i + ci;
    r = next;
  }
  out[y * width + x] = n;
}

WORKLOAD(matrix_by_vector, const float* matrix, const float* vector, float* out, int width) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < width; k++) sum += matrix[row * width + k] * vector[k];
  out[row] = sum;
}

#ifdef __CUDACC__
WORKLOAD(tiled_product, const float* a, const float* b, float* c, int n) {
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * 16 + x, row = blockIdx.y * 16 + y;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    left[y][x] = a[row * n + start + x];
    right[y][x] = b[(start + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum = fmaf(left[y][k], right[k][x], sum);
    __syncthreads();
  }
  c[row * n + column] = sum;
}

WORKLOAD(reduction, const float* in, float* out) {
  __shared__ float sums[256];
  int t = threadIdx.x;
  sums[t] = in[blockIdx.x * blockDim.x + t];
  __syncthreads();
  for (int step = blockDim.x / 2; step > 0; step /= 2) {
    if (t < step) sums[t] += sums[t + step];
    __syncthreads();
  }
  if (t == 0) out[blockIdx.x] = sums[0];
}
#endif
