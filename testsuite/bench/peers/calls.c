// calls COUNT: calls a function of zlib that returns at once.

#include <stdlib.h>

unsigned long adler32(unsigned long, const void*, unsigned);

int main(int count, char** arguments) {
  unsigned long sum = 1;
  for (int left = count == 2 ? atoi(arguments[1]) : 0; left > 0; left--) sum = adler32(sum, "x", 1);
  return sum == 0;
}
