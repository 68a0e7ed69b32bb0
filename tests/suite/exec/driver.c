// Reaches the driver as a static runtime does: it opens it late, and finds every function through cuGetProcAddress.
// With OLD it is a runtime before CUDA 12, whose way of loading a module we cannot see.

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 1000 };

__asm__(".section .nv_fatbin, \"a\"\n.align 8\nfatbin: .incbin \"kernels.fatbin\"\n.text");
extern const char fatbin[];
__attribute__((section(".nvFatBinSegment"))) struct { int magic, version; const void *volatile data, *unused; } wrapper =
    {0x466243b1, 1, fatbin};

static CUresult (*find)(const char*, void**, int, cuuint64_t, void*);

static void* function(const char* name) {
  void* address;
  find(name, &address, 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL);
  return address;
}

// The name is that before the header's macros have added a version.
#define TRY(name, ...) ((__typeof__(name)*)function(#name))(__VA_ARGS__)
#define MUST(name, ...) \
  if ((error = ((__typeof__(name)*)function(#name))(__VA_ARGS__))) return printf(#name ": %d\n", error), 9

int main(void) {
  CUresult error;
  CUcontext context;
  CUmodule module;
  CUfunction scale, sum;
  CUdeviceptr data, factors, total;
  size_t size;
  int count = N, host[N], values[2] = {3, 1};
  for (int i = 0; i < N; i++) host[i] = i;
  find = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
  find = function("cuGetProcAddress");
  MUST(cuInit, 0);
  MUST(cuDevicePrimaryCtxRetain, &context, 0);
  MUST(cuCtxSetCurrent, context);
#ifdef OLD
  const void* table;
  const char* original = wrapper.data;
  TRY(cuGetExportTable, &table, &(CUuuid){0});
  printf("repointed: %d\n", wrapper.data != original);
  MUST(cuModuleLoadFatBinary, &module, wrapper.data);
  MUST(cuModuleGetFunction, &scale, module, "scale");
#else
  CUlibrary library;
  CUkernel kernel;
  MUST(cuLibraryLoadData, &library, &wrapper, NULL, NULL, 0, NULL, NULL, 0);
  MUST(cuLibraryGetKernel, &kernel, library, "scale");
  MUST(cuKernelGetFunction, &scale, kernel);
  MUST(cuLibraryGetModule, &module, library);
#endif
  MUST(cuModuleGetFunction, &sum, module, "sum");
  MUST(cuModuleGetGlobal, &factors, &size, module, "factors");
  MUST(cuModuleGetGlobal, &total, &size, module, "total");
  MUST(cuMemAlloc, &data, sizeof host);
  MUST(cuMemcpyHtoD, data, host, sizeof host - (getenv("UNWRITTEN") ? 4 : 0));
  MUST(cuMemcpyHtoD, factors, values, sizeof values);
  MUST(cuLaunchKernel, scale, 8, 1, 1, 128, 1, 1, 0, NULL, (void*[]){&data, &data, &count}, NULL);
  for (int i = 0; i < 4; i++) MUST(cuLaunchKernel, sum, 8, 1, 1, 128, 1, 1, 512, NULL, (void*[]){&data, &count}, NULL);
  MUST(cuMemcpyDtoH, host, total, sizeof(int));
  printf("%d\n", host[0]);
}
