// An ordinary program on the runtime API. Its first argument picks what it does.

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define MUST(call) \
  if (cudaError_t error = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(error)), exit(9)
#define SHOW(call) printf("%s\n", cudaGetErrorName(call))

constexpr int N = 1000;
__constant__ int factors[2];
__device__ int total;
__managed__ int managed = 40;

extern "C" __global__ void scale(const int* in, int* out, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = in[i] * factors[0] + factors[1];
}

extern "C" __global__ void sum(const int* in, int count) {
  extern __shared__ int partial[];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  partial[threadIdx.x] = i < count ? in[i] : 0;
  for (int step = blockDim.x / 2; step > 0; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
  }
  if (threadIdx.x == 0) atomicAdd(&total, partial[0]);
}

struct Label { char letter; double value; };
extern "C" __global__ void tell(Label label) { printf("device: %c %.1f %d\n", label.letter, label.value, total); }
extern "C" __global__ void bump(int* value) { atomicAdd(value, 1), atomicAdd(&managed, 1); }

extern "C" __global__ void sample(cudaTextureObject_t image, cudaSurfaceObject_t surface) {
  surf2Dwrite(tex2D<float>(image, 1.0f, 1.0f) + tex2D<float>(image, -5.0f, 9.0f), surface, 4, 1);
}

static int* numbers() {
  std::vector<int> host(N);
  for (int i = 0; i < N; i++) host[i] = i;
  int *device, values[2] = {3, 1};
  MUST(cudaMalloc(&device, sizeof(int) * N));
  MUST(cudaMemcpy(device, host.data(), sizeof(int) * N, cudaMemcpyHostToDevice));
  MUST(cudaMemcpyToSymbol(factors, values, sizeof values));
  return device;
}

static void pipeline() {
  cudaStream_t first, second;
  cudaEvent_t start, scaled;
  int *in = numbers(), *out, *pinned, result;
  MUST(cudaMalloc(&out, sizeof(int) * N));
  MUST(cudaMallocHost(&pinned, sizeof(int) * N));
  MUST(cudaStreamCreate(&first));
  MUST(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  MUST(cudaEventCreate(&start));
  MUST(cudaEventCreate(&scaled));
  MUST(cudaEventRecord(start, first));
  scale<<<8, 128, 0, first>>>(in, out, N);
  MUST(cudaEventRecord(scaled, first));
  MUST(cudaStreamWaitEvent(second, scaled));
  sum<<<8, 128, 128 * sizeof(int), second>>>(out, N);
  MUST(cudaMemcpyAsync(pinned, out, sizeof(int) * N, cudaMemcpyDefault, second));
  MUST(cudaLaunchHostFunc(second, [](void* last) { printf("callback: %d\n", *(int*)last); }, pinned + N - 1));
  MUST(cudaStreamSynchronize(second));
  tell<<<1, 1>>>({'x', 2.5});
  printf("host: launched\n");
  MUST(cudaDeviceSynchronize());
  MUST(cudaMemcpyFromSymbol(&result, total, sizeof result));
  float milliseconds;
  MUST(cudaEventElapsedTime(&milliseconds, start, scaled));
  printf("host: %d %d\n", result, milliseconds > 0);
  MUST(cudaFreeHost(pinned));
  MUST(cudaFree(out));
}

static void memory() {
  int* shared;
  MUST(cudaMallocManaged(&shared, 4));
  *shared = 5, managed += 1;
  bump<<<2, 32>>>(shared);
  MUST(cudaDeviceSynchronize());
  printf("%d %d\n", *shared, managed);

  char *image, rows[] = "abcdef", back[] = "......";
  size_t pitch;
  MUST(cudaMallocPitch(&image, &pitch, 3, 2));
  MUST(cudaMemcpy2D(image, pitch, rows, 3, 3, 2, cudaMemcpyHostToDevice));
  MUST(cudaMemset2D(image + 1, pitch, '-', 1, 2));
  MUST(cudaMemcpy2D(back, 3, image, pitch, 3, 2, cudaMemcpyDeviceToHost));
  cudaPointerAttributes of[3];
  void* pointers[3] = {rows, image, shared};
  for (int i = 0; i < 3; i++) MUST(cudaPointerGetAttributes(of + i, pointers[i]));
  printf("%s %d %d %d\n", back, of[0].type, of[1].type, of[2].type);

  cudaDeviceProp device;
  MUST(cudaGetDeviceProperties(&device, 0));
  printf("%d %d %zu %d %zu\n", device.warpSize, device.maxThreadsDim[2], device.sharedMemPerBlock,
         device.maxThreadsPerMultiProcessor, device.totalConstMem);
}

static void images() {
  float texels[4] = {1, 2, 30, 47};
  cudaArray_t array;
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  MUST(cudaMallocArray(&array, &format, 2, 2, cudaArraySurfaceLoadStore));
  MUST(cudaMemcpy2DToArray(array, 0, 0, texels, 8, 8, 2, cudaMemcpyHostToDevice));
  cudaResourceDesc resource = {cudaResourceTypeArray, {array}};
  cudaTextureDesc sampling = {{cudaAddressModeClamp, cudaAddressModeClamp}, cudaFilterModeLinear};
  cudaTextureObject_t texture;
  cudaSurfaceObject_t surface;
  MUST(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  MUST(cudaCreateSurfaceObject(&surface, &resource));
  sample<<<1, 1>>>(texture, surface);
  MUST(cudaMemcpy2DFromArray(texels, 8, array, 0, 1, 8, 1, cudaMemcpyDeviceToHost));
  MUST(cudaDestroyTextureObject(texture));
  MUST(cudaFreeArray(array));
  printf("%g %g\n", texels[0], texels[1]);
}

static void errors() {
  int *in = numbers(), host[N + 1];
  void* unused;
  cudaGraph_t graph;
  SHOW(cudaMalloc(&unused, 1ull << 50));
  SHOW(cudaGetLastError());
  SHOW(cudaGetLastError());
  SHOW(cudaSetDevice(7));
  SHOW(cudaMemcpy(host, in, sizeof host, cudaMemcpyDeviceToHost));
  SHOW(cudaFree(in + 1));
  SHOW(cudaMemcpyToSymbol(host, host, 4));
  SHOW(cudaGraphCreate(&graph, 0));
  SHOW(cudaGraphCreate(&graph, 0));
  scale<<<1, 2048>>>(in, in, N);
  SHOW(cudaGetLastError());
  scale<<<8, 128>>>(in, nullptr, N);
  SHOW(cudaGetLastError());
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
  SHOW(cudaMalloc(&unused, 4));
  SHOW(cudaDeviceReset());
  SHOW(cudaMalloc(&unused, 4));
}

static int last_scaled() {
  int *data = numbers(), last;
  scale<<<8, 128>>>(data, data, N);
  MUST(cudaMemcpy(&last, data + N - 1, sizeof last, cudaMemcpyDeviceToHost));
  return last;
}

static void family() {
  if (fork() == 0) printf("child: %d\n", last_scaled()), exit(0);
  wait(nullptr);
  std::atomic<int> all{0};
  std::vector<std::thread> threads;
  for (int i = 0; i < 8; i++) threads.emplace_back([&] { for (int j = 0; j < 5; j++) all += last_scaled(); });
  for (auto& thread : threads) thread.join();
  printf("threads: %d\n", all.load());
}

int main(int, char** arguments) {
  auto is = [&](const char* name) { return !strcmp(arguments[1], name); };
  int* blank;
  if (is("pipeline")) pipeline();
  if (is("memory")) memory();
  if (is("images")) images();
  if (is("errors")) errors();
  if (is("family")) family();
  if (is("crash")) last_scaled(), raise(SIGSEGV);
  if (is("overrun") || is("unwritten")) {
    // The last element is missing, or else is never written.
    MUST(cudaMalloc(&blank, sizeof(int) * (N - is("overrun"))));
    scale<<<8, 128>>>(numbers(), blank, N - is("unwritten"));
    sum<<<8, 128, 128 * sizeof(int)>>>(blank, N - is("overrun"));
    cudaDeviceSynchronize();
  }
}
