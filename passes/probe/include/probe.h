// What a probe can use. recubin includes this before the probe's own text; docs/probes.md is the manual.
#pragma once

#define __device__ __attribute__((device))
#include <__clang_cuda_builtin_vars.h>

typedef unsigned int u32;
typedef unsigned long long u64;

enum Space : u32 { GLOBAL, SHARED, LOCAL, CONSTANT };
enum Direction : u32 { LOAD, STORE, ATOMIC };
enum Type : u32 { BITS, F16X2, F32, F64 };

// Hooks. Each is followed by its body, in which the facts below are variables.

#define KERNEL_ENTRY PROBE_HOOK(void, "kernel_entry()")
#define KERNEL_EXIT PROBE_HOOK(void, "kernel_exit()")
#define BLOCK_ENTRY PROBE_HOOK(void, "block_entry()")
#define BLOCK_EXIT PROBE_HOOK(void, "block_exit()")
// In all lanes that come to the instruction, whatever its predicate.
#define ISSUE(...) PROBE_HOOK(void, "issue(" #__VA_ARGS__ ")")
// In the lanes that run it.
#define BEFORE(...) PROBE_HOOK(void, "before(" #__VA_ARGS__ ")")
#define AFTER(...) PROBE_HOOK(void, "after(" #__VA_ARGS__ ")")
// The access is skipped, and reads zeros, where this returns 0.
#define GATE(...) PROBE_HOOK(u32, "gate(" #__VA_ARGS__ ")")

#define PROBE_FACTS                                                                                             \
  u64 *kept, u32 site, u32 pc, u32 block, u32 length, u32 lanes, u32 predicate, u64 address, u32 size,          \
      Space space, Direction direction, u64 limit, u64 value, u64 upper, Type type

// The words in `kept`.
constexpr u32 KEPT = 8;

// Outputs. Each is declared outside the hooks.

// COUNTER(name, SCOPE) or COUNTER(name, SCOPE, width), by LAUNCH, SITE, BLOCK, WARP or THREAD.
#define COUNTER(name, ...) extern __device__ Counter name __asm__("counter(" #name ", " #__VA_ARGS__ ")")
// LOG(name, THREAD or WARP, up to three names of fields).
#define LOG(name, ...) extern __device__ const Log name __asm__("log(" #name ", " #__VA_ARGS__ ")")
// A function of the host.
#define INTERRUPT(name) extern __device__ const Interrupt name __asm__("interrupt(" #name ")")

// count(counter), count(counter, amount) or count(counter, amount, column).
#define count(counter, ...) probe_count(counter, site __VA_OPT__(, ) __VA_ARGS__)
// record(log, fields...).
#define record(log, ...) probe_record(log, site __VA_OPT__(, ) __VA_ARGS__)
// interrupt(function, up to three arguments) waits for the host's answer.
#define interrupt(function, ...) probe_interrupt(function, site __VA_OPT__(, ) __VA_ARGS__)

// The thread's place. Numbers count along x, then y, then z.

#define PROBE_INLINE static __device__ inline __attribute__((always_inline))

PROBE_INLINE u32 block_size() { return blockDim.x * blockDim.y * blockDim.z; }
PROBE_INLINE u64 block_number() { return (u64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
PROBE_INLINE u32 thread_in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
PROBE_INLINE u64 thread_number() { return block_number() * block_size() + thread_in_block(); }
PROBE_INLINE u64 warp_number() { return block_number() * ((block_size() + 31) / 32) + thread_in_block() / 32; }
PROBE_INLINE u32 lane() { return __nvvm_read_ptx_sreg_laneid(); }
PROBE_INLINE u32 sm() { return __nvvm_read_ptx_sreg_smid(); }
// Cycles on a GPU, and nanoseconds on the CPU device.
PROBE_INLINE u64 clock() { return __nvvm_read_ptx_sreg_clock64(); }

// What `lanes` do together. All of them must make the call.

PROBE_INLINE u32 population(u32 lanes) { return __builtin_popcount(lanes); }
// Whether this lane is the first of `lanes`.
PROBE_INLINE bool leads(u32 lanes) { return (lanes & -lanes) == 1u << lane(); }
PROBE_INLINE u32 ballot(u32 lanes, bool holds) { return __nvvm_vote_ballot_sync(lanes, holds); }
// The lanes that have this lane's key.
PROBE_INLINE u32 same(u32 lanes, u64 key) { return __nvvm_match_any_sync_i64(lanes, key); }
// How many different keys the lanes have.
PROBE_INLINE u32 distinct(u32 lanes, u64 key) { return population(ballot(lanes, leads(same(lanes, key)))); }

// Values.

PROBE_INLINE float as_f32(u64 value) { return __builtin_bit_cast(float, u32(value)); }
PROBE_INLINE double as_f64(u64 value) { return __builtin_bit_cast(double, value); }
PROBE_INLINE bool is_nan(u64 value, Type type) {
  if (type == F16X2) return (value & 0x7fff) > 0x7c00 || (value >> 16 & 0x7fff) > 0x7c00;
  return type == F32 ? __builtin_isnan(as_f32(value)) : type == F64 && __builtin_isnan(as_f64(value));
}

extern "C" __device__ int printf(const char*, ...);

// The rest is how the above is done. recubin finds hooks and outputs by their symbols, and facts by their names.

#define PROBE_HOOK(result, place) PROBE_NUMBERED(result, place, __COUNTER__, PROBE_FACTS)
#define PROBE_NUMBERED(result, place, number, ...) PROBE_DEFINED(result, place, number, __VA_ARGS__)
#define PROBE_DEFINED(result, place, number, ...)                                 \
  __device__ result probe_hook_##number(__VA_ARGS__) __asm__(place " " #number); \
  __device__ result probe_hook_##number(__VA_ARGS__)

struct Counter {
  u32 scope, width;
};
struct Log {
  u32 tag;
};
struct Interrupt {
  u32 tag;
};

__device__ void probe_add(Counter*, u64 cell, u64 amount) __asm__("probe.add");
__device__ void probe_send(u64 header, u64 a, u64 b, u64 c) __asm__("probe.send");
__device__ u64 probe_ask(u64 header, u64 a, u64 b, u64 c) __asm__("probe.ask");

PROBE_INLINE void probe_count(Counter& counter, u32 site, u64 amount = 1, u32 column = 0) {
  const u32 scope = counter.scope;
  u64 row = scope == 0 ? 0 : scope == 1 ? site : scope == 2 ? block_number() : scope == 3 ? warp_number() : thread_number();
  probe_add(&counter, column < counter.width ? row * counter.width + column : ~0ull, amount);
}

PROBE_INLINE u64 probe_header(u32 tag, u32 site) {
  return (block_number() << 10 | thread_in_block()) << 28 | site << 8 | tag;
}

PROBE_INLINE void probe_record(const Log& log, u32 site, u64 a = 0, u64 b = 0, u64 c = 0) {
  probe_send(probe_header(log.tag, site), a, b, c);
}

PROBE_INLINE u64 probe_interrupt(const Interrupt& function, u32 site, u64 a = 0, u64 b = 0, u64 c = 0) {
  return probe_ask(probe_header(function.tag, site), a, b, c);
}
