// Sends the host every access and every wait, and skips the accesses that would fault. src/event.rs reads the tags.
//
// What others may see is sent before it happens, and what the thread has seen of them after. So the order in which
// messages arrive is one in which the events could have happened.

enum Tag : u32 { ACCESS = 128, FETCHED = 144, MISALIGNED = 160, OUTSIDE = 176, ARRIVED = 192, PASSED, FENCED, MET, EXITED };

struct Range {
  u64 start, end;
};

// The host sets it before each launch.
__device__ struct Bounds {
  // In order. The first is empty.
  const Range* buffers;
  u64 count;
  // How far from a buffer an address must be to pass for the heap's. All ones without a heap.
  u64 margin;
  // All ones if reads that can lead to no finding are to be left out, and otherwise 0.
  u64 omits;
  // For each megabyte, by the low bits of its number: a buffer that may lie there.
  Range likely[256];
} bounds;

// A sheltered read races with nothing, so the host needs it only if its bytes may never have been written. A cell stands
// for a word of shared memory: it has its block's number, and then a bit for each byte that the block has written. Blocks
// share cells, and threads update them in no order, but either only loses bits. The host zeroes them before a launch.
constexpr u32 STARTS = 1 << 18, MOST_WORDS = 1 << 16;
alignas(16) __device__ u32 written[STARTS + MOST_WORDS];

PROBE_INLINE u32* cells(u64 address, u64 limit) {
  return written + u32(block_number()) * (u32(limit + 15) / 16 * 4) % STARTS + address / 4;
}

PROBE_INLINE u32 owner() { return u32(block_number()) << 4; }
PROBE_INLINE u32 bytes(u64 address, u32 size) { return size < 4 ? ((1 << size) - 1) << address % 4 : 0xf; }

__device__ u32 workspace_high() __asm__("llvm.nvvm.read.ptx.sreg.envreg1");
__device__ u32 workspace_low() __asm__("llvm.nvvm.read.ptx.sreg.envreg2");

PROBE_INLINE bool is_allowed(u64 address, u32 size) {
  const Range likely = bounds.likely[address >> 20 & 255];
  if (__builtin_expect(likely.start <= address && address < likely.end && likely.end - address >= size, true)) return true;
  const Range* nearest = bounds.buffers;
  for (u64 left = bounds.count; left > 1; left -= left / 2) {
    if (nearest[left / 2].start <= address) nearest += left / 2;
  }
  if (address < nearest->end) return nearest->end - address >= size;
  // The driver has a few words for the barrier of a whole grid.
  u64 workspace = u64(workspace_high()) << 32 | workspace_low();
  return address - nearest->end > bounds.margin || (workspace != 0 && address - workspace < 64);
}

#define SEND(tag, ...) probe_send(probe_header(tag | space << 2 | direction, site), address, __VA_ARGS__)

GATE(load | store | atomic) {
  if (size == 0) return true;
  // ptxas widens loads into the padding of shared memory and of the constant banks.
  u32 needed = direction == LOAD && space != LOCAL ? 1 : size;
  bool is_inside = space == GLOBAL ? is_allowed(address, size) : address < limit && limit - address >= needed;
  bool is_aligned = (address & (size - 1)) == 0;
  if (__builtin_expect(is_inside && is_aligned, true)) return true;
  SEND((is_aligned ? OUTSIDE : MISALIGNED), limit, 0);
  return false;
}

BEFORE(store | atomic) { SEND(ACCESS, value, upper); }
AFTER(load, !LDGSTS, !sheltered) { SEND(ACCESS, value, upper); }
// It may read fewer bytes than it writes.
AFTER(load, LDGSTS) { SEND(ACCESS, size, 0); }
AFTER(atomic) { SEND(FETCHED, value, upper); }

AFTER(store | atomic, shared) {
  u32* cell = cells(address, limit);
  u32 known = size < 4 && cell[0] >> 4 == owner() >> 4 ? cell[0] : owner();
  known |= bytes(address, size) & u32(bounds.omits);
  cell[0] = known;
  if (size > 4) cell[1] = known;
  if (size > 8) cell[2] = cell[3] = known;
}

// The thread counts what it leaves out, and tells at its next barrier or at its end.
AFTER(load, sheltered) {
  const u32* cell = cells(address, limit);
  u32 others = 0xf ^ bytes(address, size), whole = owner() | 0xf, odd = (cell[0] | others) ^ whole;
  if (size > 4) odd |= cell[1] ^ whole;
  if (size > 8) odd |= (cell[2] ^ whole) | (cell[3] ^ whole);
  kept[0]++;
  if (__builtin_expect(odd == 0, true)) return;
  kept[0]--;
  SEND(ACCESS, value, upper);
}

BEFORE(counted) { probe_send(probe_header(ARRIVED, site), value, 0, 0); }
AFTER(barrier, !arrival) {
  probe_send(probe_header(PASSED, site), value, kept[0], 0);
  kept[0] = 0;
}
AFTER(fence, !sheltered) { probe_send(probe_header(FENCED, site), 0, 0, 0); }
PROBE_HOOK(void, "meeting()") { probe_send(probe_header(MET, site), lanes, 0, 0); }
KERNEL_EXIT { probe_send(probe_header(EXITED, site), 0, kept[0], 0); }
