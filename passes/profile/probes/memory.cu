// For each access: the requests of warps to global memory, their distinct bytes and their sectors; then the requests
// to shared memory, and the further passes that conflicts between banks cost.

COUNTER(profile_memory, SITE, 5);

// Aligned accesses of one size are the same or do not overlap, and none crosses a sector.
BEFORE(global) {
  u32 places = distinct(lanes, address), sectors = distinct(lanes, address / 32);
  if (!leads(lanes)) return;
  count(profile_memory, 1, 0);
  count(profile_memory, places * size, 1);
  count(profile_memory, sectors, 2);
}

// A pass serves 128 bytes: a warp's words, half its pairs or a quarter of its quadruples. Equal addresses share one.
BEFORE(shared) {
  u32 unit = size < 4 ? 4 : size, per_pass = 128 / unit, element = u32(address) / unit;
  u64 part = u64(lane() / per_pass) << 32;
  u32 firsts = ballot(lanes, leads(same(lanes, part | element)));
  u32 rank = population(same(lanes, part | element % per_pass) & firsts & ((1u << lane()) - 1));
  bool waits = rank != 0 && (firsts >> lane() & 1);
  u32 conflicts = population(ballot(lanes, leads(same(lanes, waits ? part | rank : 0)) && waits));
  if (!leads(lanes)) return;
  count(profile_memory, 1, 3);
  if (conflicts) count(profile_memory, conflicts, 4);
}
