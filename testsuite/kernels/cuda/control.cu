// Branches, loops and calls. Each thread maps its input on its own.

#define MAP(name)                                        \
  __device__ inline u32 name##_of(u32 x);                \
  KERNEL name(const u32* in, u32* out) { out[thread()] = name##_of(in[thread()]); } \
  __device__ inline u32 name##_of(u32 x)

MAP(collatz) {
  u32 steps = 0;
  for (x = x % 200 + 1; x != 1; steps++) x = x & 1 ? 3 * x + 1 : x / 2;
  return steps;
}

MAP(break_and_continue) {
  u32 sum = 0;
  for (u32 i = 0; i < x % 19; i++) {
    if (x >> i & 1) continue;
    for (u32 j = i; j < 12; j++) {
      if ((x + j) % 7 == 0) break;
      if ((x ^ sum) % 61 == 0) return sum + 1000000;
      sum += i * j + 1;
    }
    if (sum > 300) break;
  }
  return sum;
}

MAP(goto_into_loop) {
  u32 rounds = x % 5 + 1;
  if (x & 8) goto middle;
  while (rounds) {
    x = x * 3 + 1;
  middle:
    x ^= x >> 7;
    rounds--;
  }
  return x;
}

MAP(dense_switch) {
  switch (x % 11) {
    case 0: return x / 3;
    case 1: x ^= 0x55;
    case 2: x *= 9; break;
    case 3: return __popc(x);
    case 4: x = __brev(x); break;
    case 5: for (u32 i = x % 4; i; i--) x += x >> 3; break;
    case 6: return 66;
    case 7: x = ~x;
    case 8: x %= 1001; break;
    default: x = 0;
  }
  return x + 1;
}

// ptxas turns this into an indirect branch on every generation.
MAP(jump_table) {
  asm("{ targets: .branchtargets A, B, C, D; brx.idx %1, targets;"
      "A: add.u32 %0, %0, 5; bra END; B: mul.lo.u32 %0, %0, 7; C: not.b32 %0, %0; bra END; D: shr.u32 %0, %0, 3; END: }"
      : "+r"(x) : "r"(x % 4));
  return x;
}

__device__ __noinline__ u32 mix(u32 a, u32 b) { return (a ^ b >> 3) * 2654435761u; }

__device__ __noinline__ u64 mix_often(u32 x, u32 rounds) {
  u32 y = 1;
  for (u32 i = 0; i < rounds; i++) {
    if (y % 5 == 0) return y;
    y = mix(y, x);
  }
  return u64(y) << 32 | rounds;
}

MAP(nested_calls) {
  u64 result = x & 1 ? mix_often(x, x % 6) : mix(x, 3);
  return mix(u32(result), u32(result >> 32)) + x;
}

__device__ __noinline__ void fill(u32* cells, u32 seed) {
  u32 own[6];
  for (u32 i = 0; i < 6; i++) own[(i + seed % 6) % 6] = seed + i;
  for (u32 i = 0; i < 4; i++) cells[i] = own[(seed % 5 + i) % 6];
}

MAP(call_with_frames) {
  u32 cells[4];
  fill(cells, x);
  return cells[x % 4] ^ cells[0] << 1;
}

KERNEL early_exits(const u32* in, u32* out) {
  u32 i = thread(), x = in[i];
  if (x % 5 == 0) return;
  out[i] = 1;
  for (u32 k = 0; k < x % 9; k++) {
    if ((x >> k) % 6 == 0) return;
    out[i] += k;
  }
  if (x % 7 == 0) asm volatile("exit;");
  out[i] += 100;
}

KERNEL __launch_bounds__(64, 2) grid_stride_loop(const u32* in, u32* out, u64 count) {
  for (u64 i = thread(); i < count; i += gridDim.x * blockDim.x) out[i] = 3 * in[i] + u32(i);
}

KERNEL uniform_loops(u32* out, u32 rows, u32 columns) {
  u32 sum = threadIdx.x;
  for (u32 r = blockIdx.x; r < rows; r++)
    for (u32 c = 0; c < columns; c++) sum = sum * 3 + (r > 2 ? r * c : columns << r);
  out[thread()] = sum;
}

KERNEL untaken_trap(u32* out, u32 limit) {
  if (thread() > limit) __trap();
  out[thread()] = limit;
}
