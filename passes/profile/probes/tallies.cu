// The same as counts.cu for the CPU device, where a ballot is dear and a sum by thread is cheap.

// The optimiser must not merge two calls, since the index has to stay a constant.
__device__ void tally(u32 index, u32 amount) __asm__("probe.tally") __attribute__((nomerge));

__device__ void hook(u32 site, u32 unaligned_lanes) __asm__("block_entry()");
__device__ void hook(u32 site, u32 unaligned_lanes) {
  if (unaligned_lanes == 0) return tally(3 * site, 1);
  tally(3 * site + 1, 1);
  tally(3 * site + 2, leads(unaligned_lanes));
}
