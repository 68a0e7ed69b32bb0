// What the CPU device is timed against: a workload built for the host, or its twin on OpenCL.
//
// peer KERNEL CORES RUNS GRID_X GRID_Y BLOCK_X BLOCK_Y ARG...
//
// An ARG is a number with the bits of a value, or a file with the bytes of a buffer, which gets the result. Like
// `recubin run --time`, it prints the median milliseconds of warm runs, each on a fresh copy of the buffers.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <string>
#include <thread>
#include <vector>

struct Place {
  unsigned x, y;
};

// The thread's place is an argument, so that the compiler can inline a kernel into its loops and vectorise them.
#define WORKLOAD(name, ...) static inline void name(Place threadIdx, Place blockIdx, Place blockDim, __VA_ARGS__)
#include "workloads.cu"

struct Argument {
  std::string file;
  unsigned bits = 0;
  std::vector<char> initial, bytes;
  cl_mem memory = nullptr;
};

static Place grid, block;
static unsigned cores;
static std::vector<Argument> arguments;

static std::vector<char> contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

template <class T> static T argument(unsigned index) {
  if constexpr (std::is_pointer_v<T>) return reinterpret_cast<T>(arguments[index].bytes.data());
  else return std::bit_cast<T>(arguments[index].bits);
}

template <auto kernel, class... T> static void blocks(unsigned first, unsigned end, Place size, T... values) {
  for (unsigned number = first; number < end; number++) {
    const Place place{number % grid.x, number / grid.x};
    for (unsigned y = 0; y < size.y; y++)
      for (unsigned x = 0; x < size.x; x++) kernel({x, y}, place, size, values...);
  }
}

template <auto kernel, class... T> static void on_host(void (*)(Place, Place, Place, T...)) {
  const unsigned total = grid.x * grid.y, share = std::max(1u, total / cores / 32);
  std::atomic<unsigned> next = 0;
  auto work = [&]<size_t... index>(std::index_sequence<index...>) {
    for (unsigned first; (first = next.fetch_add(share)) < total;)
      blocks<kernel>(first, std::min(total, first + share), block, argument<T>(index)...);
  };
  std::vector<std::jthread> others;
  for (unsigned core = 1; core < cores; core++) others.emplace_back(work, std::index_sequence_for<T...>{});
  work(std::index_sequence_for<T...>{});
}

static void check(cl_int status) {
  if (status == CL_SUCCESS) return;
  std::fprintf(stderr, "OpenCL failed with %d; is pocl-opencl-icd installed?\n", status);
  std::exit(1);
}

int main(int count, char** words) {
  const std::string name = words[1];
  auto number = [&](int index) { return unsigned(std::stoul(words[index])); };
  cores = number(2), grid = {number(4), number(5)}, block = {number(6), number(7)};
  for (int index = 8; index < count; index++)
    arguments.push_back(isdigit(*words[index]) ? Argument{"", number(index)} : Argument{words[index], 0, contents(words[index])});

#define ON_HOST(kernel) {#kernel, [] { on_host<kernel>(kernel); }}
  std::map<std::string, std::function<void()>> runs = {ON_HOST(saxpy),  ON_HOST(stencil),    ON_HOST(grey),
                                                       ON_HOST(gather), ON_HOST(mandelbrot), ON_HOST(matrix_by_vector)};
  cl_command_queue queue = nullptr;
  if (!runs.contains(name)) {
    cl_platform_id platform;
    cl_device_id device;
    check(clGetPlatformIDs(1, &platform, nullptr));
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, nullptr));
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    queue = clCreateCommandQueue(context, device, 0, nullptr);
    const std::vector<char> source = contents("twins.cl");
    const char* text = source.data();
    const size_t length = source.size();
    cl_program program = clCreateProgramWithSource(context, 1, &text, &length, nullptr);
    check(clBuildProgram(program, 1, &device, "", nullptr, nullptr));
    cl_kernel kernel = clCreateKernel(program, name.c_str(), nullptr);
    for (unsigned index = 0; Argument& it : arguments) {
      if (!it.file.empty()) it.memory = clCreateBuffer(context, CL_MEM_READ_WRITE, it.initial.size(), nullptr, nullptr);
      check(it.memory ? clSetKernelArg(kernel, index, sizeof it.memory, &it.memory) : clSetKernelArg(kernel, index, 4, &it.bits));
      index++;
    }
    runs[name] = [=] {
      const size_t all[] = {grid.x * block.x, grid.y * block.y}, group[] = {block.x, block.y};
      check(clEnqueueNDRangeKernel(queue, kernel, 2, nullptr, all, group, 0, nullptr, nullptr));
      check(clFinish(queue));
    };
  }

  std::vector<double> times;
  for (unsigned run = 0; run <= number(3); run++) {
    for (Argument& it : arguments) {
      it.bytes = it.initial;
      if (it.memory) check(clEnqueueWriteBuffer(queue, it.memory, CL_TRUE, 0, it.bytes.size(), it.bytes.data(), 0, nullptr, nullptr));
    }
    const auto start = std::chrono::steady_clock::now();
    runs[name]();
    if (run > 0) times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  for (Argument& it : arguments) {
    if (it.memory) check(clEnqueueReadBuffer(queue, it.memory, CL_TRUE, 0, it.bytes.size(), it.bytes.data(), 0, nullptr, nullptr));
    if (!it.file.empty()) std::ofstream(it.file, std::ios::binary).write(it.bytes.data(), it.bytes.size());
  }
  std::sort(times.begin(), times.end());
  std::fprintf(stderr, "%.4f ms\n", times[times.size() / 2]);
}
