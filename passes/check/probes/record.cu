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
} bounds;

__device__ u32 workspace_high() __asm__("llvm.nvvm.read.ptx.sreg.envreg1");
__device__ u32 workspace_low() __asm__("llvm.nvvm.read.ptx.sreg.envreg2");

PROBE_INLINE bool is_allowed(u64 address, u32 size) {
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
AFTER(load, !LDGSTS) { SEND(ACCESS, value, upper); }
// It may read fewer bytes than it writes.
AFTER(load, LDGSTS) { SEND(ACCESS, size, 0); }
AFTER(atomic) { SEND(FETCHED, value, upper); }

BEFORE(counted) { probe_send(probe_header(ARRIVED, site), value, 0, 0); }
AFTER(barrier, !arrival) { probe_send(probe_header(PASSED, site), value, 0, 0); }
AFTER(fence) { probe_send(probe_header(FENCED, site), 0, 0, 0); }
PROBE_HOOK(void, "meeting()") { probe_send(probe_header(MET, site), lanes, 0, 0); }
KERNEL_EXIT { probe_send(probe_header(EXITED, site), 0, 0, 0); }
