// A library with every kind of signature that a spec can describe.

#include <complex.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

struct job { char tag; short sizes[3]; struct job* next; long done; };

int leaf(int size) { return errno = errno + size, size + 1; }
int outer(int size) { return leaf(size) + leaf(size) + leaf(size); }
void rest(unsigned microseconds) { usleep(microseconds); }
void visit(void (*back)(void)) { back(); }

double mixed(char a, float b, long c, double d, short e, int f, int g, int h, int i, long double j, const int* k) {
  return a + b + c + d + e + f + g + h + i + j + *k;
}

double complex turn(float complex z) { return z * I; }
long work(struct job* job, const char* name) { return job ? job->done += strlen(name) : -1; }
