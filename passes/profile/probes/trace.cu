// The first blocks that each warp of the grid's first thread block runs, and how many more there were.

LOG(profile_trace, WARP, lanes);
COUNTER(profile_trace_rest, LAUNCH);

constexpr u32 STEPS = 1024;

BLOCK_ENTRY {
  if (block_number() != 0) return;
  if (leads(lanes)) kept[0] < STEPS ? record(profile_trace, lanes) : count(profile_trace_rest);
  kept[0]++;
}
