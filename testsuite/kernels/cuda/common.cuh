// Put before every kernel file. NVRTC has no standard headers.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;

#define KERNEL extern "C" __global__ void
#define ALL 0xffffffffu

__device__ inline u32 thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline u32 lane() { return threadIdx.x % 32; }

// A kernel in which each thread turns `a` and `b` into a row of results.
#define ROWS(name, In, Out, ...)                                            \
  KERNEL name(const In* as, const In* bs, Out* out, u32 count) {            \
    u32 i = thread();                                                       \
    if (i >= count) return;                                                 \
    In a = as[i], b = bs[i];                                                \
    const Out row[] = {__VA_ARGS__};                                        \
    const u32 width = sizeof row / sizeof row[0];                           \
    _Pragma("unroll") for (u32 k = 0; k < width; k++) out[i * width + k] = row[k]; \
  }
