// For each branch that may part a warp: the lanes that take it, the times that any does, and the times that it splits.

COUNTER(profile_branches, SITE, 3);

PROBE_INLINE void note(u32 site, u32 lanes, u32 taken, bool splits) {
  if (taken == 0 || !leads(lanes)) return;
  count(profile_branches, population(taken), 0);
  count(profile_branches, 1, 1);
  if (splits) count(profile_branches, 1, 2);
}

ISSUE(conditional | EXIT, !indirect) {
  u32 taken = ballot(lanes, predicate);
  note(site, lanes, taken, taken != lanes);
}

ISSUE(indirect) { note(site, lanes, ballot(lanes, predicate), same(lanes, predicate ? value : ~0ull) != lanes); }
