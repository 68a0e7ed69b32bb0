// GPU code as nvcc lays it out in a host file, with a function that writes out each fatbin where the loaded and
// relocated pointers lead. The files 0.fatbin to 4.fatbin are, in order: one that nothing points at, one with a wrapper,
// one with a wrapper of version 2, one behind an exported symbol, and one behind a bare pointer.

#include <stdint.h>
#include <stdio.h>

#define FATBIN(section, name, file) \
  __asm__(".pushsection " section ",\"a\"\n.balign 8\n" #name ": .incbin \"" file "\"\n.size " #name ",.-" #name \
          "\n.type " #name ",@object\n.popsection");
#define HIDDEN __attribute__((visibility("hidden")))

FATBIN(".nv_fatbin", orphan, "0.fatbin")
FATBIN(".nv_fatbin", plain, "1.fatbin")
FATBIN(".nv_fatbin", linked, "2.fatbin")
FATBIN(".nv_fatbin", exported, "3.fatbin")
FATBIN(".nv_fatbin", bare, "4.fatbin")
FATBIN("__nv_relfatbin", unlinked, "0.fatbin")
__asm__(".globl exported");
extern const uint64_t plain[] HIDDEN, linked[] HIDDEN, bare[] HIDDEN, unlinked[] HIDDEN, exported[];

static const uint64_t* inputs[] = {unlinked, 0};
static const uint64_t* volatile pointer = bare;
__attribute__((section(".nvFatBinSegment"))) static volatile struct {
  int magic, version;
  const uint64_t *fatbin, **inputs;
} wrappers[] = {{0x466243b1, 1, plain}, {0x466243b1, 2, linked, inputs}, {0x466243b1, 1, exported}};

// The loader must still clear these, and find the thread's own, after the program headers have moved.
#ifndef ZEROS
#define ZEROS 100000
#endif
static volatile char zeros[ZEROS];
static __thread volatile int seven = 7;

static void dump(const uint64_t* fatbin) { fwrite(fatbin, 1, 16 + fatbin[1], stdout); }

int dump_all(void) {
  for (int i = 0; i < 3; i++) dump(wrappers[i].fatbin);
  dump(pointer);
  dump(bare);
  dump(wrappers[1].inputs[0]);
  for (int i = 0; i < 100000; i++)
    if (zeros[i]++) return 1;
  return seven != 7;
}
