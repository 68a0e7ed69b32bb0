// Stands in for libcuda in the tests of the GPU device. It says what it is asked to load, and it runs the example's
// `dot` by itself, so it shows that the calls are right and nothing about the code.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, INVALID_VALUE, NO_DEVICE = 100, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700, MAJOR = 75 };

static int sm(void) { return atoi(getenv("MOCK_SM")); }
static int status;

#define SUCCEEDS(name) int name() { return SUCCESS; }
SUCCEEDS(cuDeviceGet) SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuEventCreate) SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuModuleUnload)

int cuInit() { return sm() ? SUCCESS : NO_DEVICE; }
int cuCtxSynchronize() { return status; }
int cuDeviceGetName(char* name) { return strcpy(name, "Mock"), SUCCESS; }
int cuDeviceGetAttribute(int* value, int which) { return *value = which == MAJOR ? sm() / 10 : sm() % 10, SUCCESS; }
int cuFuncGetAttribute(int* value) { return *value = 0, SUCCESS; }
int cuEventElapsedTime(float* milliseconds) { return *milliseconds = 1.5f, SUCCESS; }
int cuMemAlloc_v2(void** address, size_t size) { return *address = malloc(size), SUCCESS; }
int cuMemFree_v2(void* address) { return free(address), SUCCESS; }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t size) { return memcpy(to, from, size), SUCCESS; }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t size) { return memcpy(to, from, size), SUCCESS; }
int cuModuleGetFunction(void** function, void* module, const char* name) { return strcmp(name, "dot") ? NOT_FOUND : SUCCESS; }

int cuModuleLoadData(void** module, const char* image) {
  const char* target = *image == 0x7f ? "a cubin\n" : strstr(image, ".target");
  fprintf(stderr, "loads %.*s\n", (int)strcspn(target, "\n"), target);
  return SUCCESS;
}

int cuLaunchKernel(void* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void* stream, void** pointers, void** extra) {
  if (pointers || extra[0] != (void*)1 || extra[2] != (void*)2 || *(size_t*)extra[3] != 28 || extra[4]) return INVALID_VALUE;
  if (gx * gy * gz != 3 || bx != 128 || by * bz != 1 || shared) return INVALID_VALUE;
  struct { float *x, *y, *result; int count; } parameters;
  memcpy(&parameters, extra[1], 28);
  if (!parameters.x) return status = ILLEGAL_ADDRESS, SUCCESS;
  for (int i = 0; i < parameters.count; i++) *parameters.result += parameters.x[i] * parameters.y[i];
  return SUCCESS;
}
