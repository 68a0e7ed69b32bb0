// The cycles that warps spend in each block, and for each thread block its multiprocessor plus one.

COUNTER(profile_cycles, SITE);
COUNTER(profile_sm, BLOCK);

KERNEL_ENTRY {
  if (thread_in_block() == 0) count(profile_sm, sm() + 1);
}

BLOCK_ENTRY { kept[0] = clock(); }

BLOCK_EXIT {
  u64 cycles = clock() - kept[0];
  if (leads(lanes)) count(profile_cycles, cycles);
}
