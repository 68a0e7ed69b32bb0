// For each load from global memory: how many bits its values need, and how often a whole warp gets the same one.

COUNTER(bits, SITE, 65);
COUNTER(uniform, SITE);

AFTER(load, global) {
  count(bits, 1, value ? 64 - __builtin_clzll(value) : 0);
  if (same(lanes, value) == lanes && leads(lanes)) count(uniform);
}
