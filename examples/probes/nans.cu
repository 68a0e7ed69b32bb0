// Finds the instructions that give NaN, and the first of them in each thread.

COUNTER(nans, SITE);
LOG(first_nan, THREAD, value);

AFTER(float) {
  if (!is_nan(value, type)) return;
  count(nans);
  if (!kept[0]) record(first_nan, value);
  kept[0] = 1;
}
