// The same as counts.cu for the CPU device, where a ballot is dear and a sum by thread is cheap.

// A warp's amount is its lanes' greatest, taken apart for lanes that differ in the tally `by`, if there is such a one.
// The optimiser must not merge two calls, since the indices have to stay constants.
__device__ void tally(u32 index, u32 amount, u32 by = ~0u) __asm__("probe.tally") __attribute__((nomerge));

__device__ void hook(u32 site, u32 unaligned_lanes, u32 parted_by) __asm__("block_entry()");
__device__ void hook(u32 site, u32 unaligned_lanes, u32 parted_by) {
  if (unaligned_lanes == 0) return tally(3 * site, 1, 3 * parted_by);
  tally(3 * site + 1, 1);
  tally(3 * site + 2, leads(unaligned_lanes));
}
