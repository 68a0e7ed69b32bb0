// Every memory space, and every way that parameters are laid out.

KERNEL widths(const u8* in, i32* out) {
  u32 i = thread();
  const u8* p = in + 16 * i;
  uint2 two = *(const uint2*)(p + 8);
  uint4 four = __ldg((const uint4*)p);
  ((int4*)out)[2 * i] = make_int4(p[1], i8(p[2]), *(const u16*)(p + 2), *(const i16*)(p + 6));
  ((int2*)out)[4 * i + 2] = make_int2(two.y, two.x);
  ((i16*)out)[16 * i + 12] = four.x;
  ((i16*)out)[16 * i + 13] = four.w;
  for (u32 k = 0; k < 4; k++) ((u8*)out)[32 * i + 28 + k] = four.y >> (24 - 8 * k);
}

KERNEL coordinates(u32* out) {
  u32 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  u32 inside = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  u32 lane_id, below;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane_id));
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(below));
  out[block * blockDim.x * blockDim.y * blockDim.z + inside] = gridDim.z << 24 | block << 16 | lane_id << 8 | __popc(below);
}

KERNEL negative_offsets(const u32* in, u32* out, i32 step) {
  i32 i = thread();
  const u32* middle = in + 128;
  out[i] = middle[i * step] + middle[-i - 1] + (middle + i)[-3];
}

KERNEL transpose(const u32* in, u32* out) {
  __shared__ u32 tile[8][9];
  u32 base = blockIdx.x * 64;
  tile[threadIdx.y][threadIdx.x] = in[base + threadIdx.y * 8 + threadIdx.x];
  __syncthreads();
  out[base + threadIdx.y * 8 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

extern __shared__ u64 dynamic[];

KERNEL static_and_dynamic_shared(const u32* in, u64* out) {
  __shared__ u8 bytes[67];
  __shared__ u16 halves[64];
  u32 t = threadIdx.x;
  bytes[t + 3] = in[t];
  halves[t] = in[t] >> 8;
  dynamic[t] = u64(in[t]) << 20;
  __syncthreads();
  out[t] = dynamic[63 - t] + bytes[(t + 1) % 64 + 3] + i16(halves[t ^ 5]);
}

KERNEL only_dynamic_shared(const u32* in, u32* out, u32 second) {
  u32 t = threadIdx.x;
  u32* words = (u32*)dynamic;
  words[t] = in[t];
  words[second + t] = ~in[t];
  __syncthreads();
  uint4 four = ((const uint4*)words)[t / 2];
  out[t] = four.x + 3 * four.w;
}

KERNEL local_array(const u32* in, u32* out) {
  u32 i = thread(), x = in[i];
  u32 counts[16] = {};
  u8 trail[8];
  for (u32 k = 0; k < 8; k++) trail[(k + x) % 8] = ++counts[x >> 4 * k & 15] + k;
  out[i] = counts[x % 13 + 1] * 256 + trail[x % 7];
}

__device__ __noinline__ u32 bump(u32* anywhere, u32 by) { return *anywhere += by; }

KERNEL generic_pointers(u32* data, u32* out) {
  __shared__ u32 shared[64];
  u32 t = threadIdx.x, local[4] = {1, 2, 3, 4};
  shared[t] = 100 * t;
  u32* p = t % 3 == 0 ? &data[t] : t % 3 == 1 ? &shared[t] : &local[t % 4];
  u32 space = __isGlobal(p) + 2 * __isShared(p);
  u32 now = bump(p, 7);
  out[t] = 4 * (now + *p + shared[t] + local[t / 2 % 4]) + space;
}

__constant__ u8 odd_bytes[3] = {9, 8, 7};
__constant__ i16 primes[6] = {2, -3, 5, -7, 11, -13};
__constant__ u64 wide[2] = {0x100000001, 0x8000000000000003};

KERNEL constant_variables(u64* out, u32 pick) {
  u32 i = thread();
  out[i] = odd_bytes[i % 3] + primes[i % 6] * primes[pick] + wide[i % 2] + wide[1] + odd_bytes[1];
}

// The words at its end have negative offsets in machine code.
__constant__ u32 large_table[10000] = {5, 6};

KERNEL large_constants(u32* out) { out[thread()] = large_table[thread()] + large_table[9990] + large_table[9900 + thread()]; }

__device__ u32 squares[5] = {0, 1, 4, 9, 16};
__device__ u32* into_squares = &squares[2];
__device__ u32 scratch[64];

KERNEL device_variables(u32* out) {
  u32 t = threadIdx.x;
  scratch[t] += squares[t % 5];
  __syncthreads();
  out[t] = scratch[63 - t] + 100 * into_squares[t % 3];
}

KERNEL literal_table(double* out) {
  static const double table[4] = {0.1, -2.5e100, 3.3, 7e-9};
  out[thread()] = table[thread() % 4] * 1.2345678901;
}

KERNEL small_parameters(i8 a, u16 b, u8 c, i64* out, i16 d, bool e, double f, u8 g, float h) {
  out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e, out[5] = i64(f), out[6] = g, out[7] = i64(h);
}

struct Packet {
  u8 tag;
  i16 offsets[5];
  u32 table[8];
  u64 base;
};

KERNEL struct_parameter(u8 first, Packet packet, u64* out) {
  u32 i = thread();
  out[i] = packet.base + packet.table[(i + first) % 8] + packet.offsets[i % 5] * packet.tag;
}

struct Rgb {
  u8 channels[3];
};

KERNEL odd_sized_parameters(Rgb a, Rgb b, u8* out) { out[thread()] = a.channels[thread() % 3] + b.channels[2]; }
