// The instructions of each thread with a hash of its path, and the instructions of each warp.

COUNTER(profile_thread_work, THREAD, 2);
COUNTER(profile_warp_work, WARP);

enum { OWN, LED, PATH };

BLOCK_ENTRY {
  kept[OWN] += length;
  kept[LED] += leads(lanes) ? length : 0;
  u64 mixed = (kept[PATH] ^ (site + 1)) * 0x9e3779b97f4a7c15;
  kept[PATH] = mixed ^ mixed >> 29;
}

KERNEL_EXIT {
  count(profile_thread_work, kept[OWN], 0);
  count(profile_thread_work, kept[PATH], 1);
  if (kept[LED]) count(profile_warp_work, kept[LED]);
}
