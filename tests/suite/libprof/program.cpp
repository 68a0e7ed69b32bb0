// Calls library.c from threads, from a copy of itself, from another program, and through a second copy that it opens.

#include <cerrno>
#include <complex>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

struct job { char tag; short sizes[3]; job* next; long done; };
extern "C" {
int leaf(int), outer(int);
void rest(unsigned), visit(void (*)());
double mixed(char, float, long, double, short, int, int, int, int, long double, const int*);
_Complex double turn(_Complex float);
long work(job*, const char*);
}

int main(int count, char** arguments) {
  if (count > 1) return leaf(1000), abort(), 0;
  errno = 5;
  int pair[2] = {10, 300}, result = leaf(7), error = errno;
  std::complex<double> turned = turn(std::complex<float>(1, 2).__rep());
  printf("%d %d %g %g %g\n", result, error, mixed(-2, 1.5f, 3, 4, -5, 6, 7, 8, 9, 0.5L, pair), turned.real(), turned.imag());
  job second = {0, {}, nullptr, 100}, first = {0, {}, &second, 20};
  printf("%ld %ld %d\n", work(&first, "four"), work(nullptr, nullptr), outer(2));
  try {
    visit([] { throw 11; });
  } catch (int thrown) {
    printf("%d\n", thrown);
  }
  fflush(stdout);

  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++) threads.emplace_back([] { rest(100000); for (int j = 0; j < 100000; j++) leaf(1); });
  for (auto& thread : threads) thread.join();
  if (fork() == 0) leaf(100), execl(arguments[0], arguments[0], "crash", nullptr);
  wait(nullptr);
  for (int i = 0; i < 2; i++) {
    void* copy = dlopen("./libtested.so.2", RTLD_NOW);
    reinterpret_cast<int (*)(int)>(dlsym(copy, "leaf"))(10);
    dlclose(copy);
  }
  return 3;
}
