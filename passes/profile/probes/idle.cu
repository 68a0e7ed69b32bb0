// Why lanes are missing from each block: the warp never had them, they have exited, or they are in another callee.

COUNTER(profile_idle, SITE, 3);

enum { EXITED, ELSEWHERE, LAST };

ISSUE(exit) { kept[EXITED] |= ballot(lanes, predicate); }

BEFORE(call, indirect) { kept[ELSEWHERE] |= lanes & ~same(lanes, value); }

BLOCK_ENTRY {
  // Lanes that meet again tell each other who has exited meanwhile.
  if (ballot(lanes, lanes != kept[LAST])) kept[EXITED] = u32(__nvvm_redux_sync_or(kept[EXITED], lanes));
  kept[LAST] = lanes;
  kept[ELSEWHERE] &= ~lanes;
  if (!leads(lanes)) return;
  u32 present = block_size() - thread_in_block() / 32 * 32, exited = kept[EXITED] & ~lanes;
  if (present < 32) count(profile_idle, 32 - present, 0);
  if (exited) count(profile_idle, population(exited), 1);
  if (kept[ELSEWHERE] & ~exited) count(profile_idle, population(kept[ELSEWHERE] & ~exited), 2);
}
