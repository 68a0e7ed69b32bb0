// How often threads and warps run each block. A thread keeps the counts of its last few, so that a loop seldom writes.

COUNTER(profile_counts, SITE, 2);

constexpr u32 ENTRIES = 4;
// An entry is the block's first site, then its warps, then its threads.
constexpr u32 SITE_SHIFT = 44, WARP_SHIFT = 24, MOST_WARPS = 1 << 18;

PROBE_INLINE void write_out(u64& entry) {
  u32 site = entry >> SITE_SHIFT, warps = entry >> WARP_SHIFT & (2 * MOST_WARPS - 1);
  if (warps == 0) return;
  count(profile_counts, entry & ((1 << WARP_SHIFT) - 1), 0);
  count(profile_counts, warps, 1);
}

BLOCK_ENTRY {
  if (!leads(lanes)) return;
  u64& entry = kept[block % ENTRIES];
  if (entry >> SITE_SHIFT != site || (entry >> WARP_SHIFT & MOST_WARPS)) {
    write_out(entry);
    entry = u64(site) << SITE_SHIFT;
  }
  entry += (1 << WARP_SHIFT) + population(lanes);
}

KERNEL_EXIT {
#pragma unroll
  for (u32 i = 0; i < ENTRIES; i++) write_out(kept[i]);
}
