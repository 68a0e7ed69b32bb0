// launches CUBIN COUNT MILLISECONDS: launches the example so many times through the driver, and then waits.

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#define FIND(name) int (*name)() = dlsym(driver, #name)

int main(int count, char** arguments) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *module, *dot, *buffer;
  if (count != 4 || !driver) return 1;
  FIND(cuInit); FIND(cuCtxCreate_v2); FIND(cuModuleLoad); FIND(cuModuleGetFunction); FIND(cuMemAlloc_v2);
  FIND(cuLaunchKernel); FIND(cuCtxSynchronize);
  if (cuInit(0) || cuCtxCreate_v2(&context, 0, 0) || cuModuleLoad(&module, arguments[1])) return 2;
  if (cuModuleGetFunction(&dot, module, "dot") || cuMemAlloc_v2(&buffer, 4L)) return 3;
  void* parameters[] = {&buffer, &buffer, &buffer, &(int){1}};
  for (int left = atoi(arguments[2]); left > 0; left--)
    if (cuLaunchKernel(dot, 1, 1, 1, 32, 1, 1, 0, NULL, parameters, NULL)) return 4;
  usleep(1000 * atoi(arguments[3]));
  return cuCtxSynchronize();
}
