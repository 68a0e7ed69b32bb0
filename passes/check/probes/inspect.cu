// Shows the host six registers. The checker names the place, the registers and the interrupt in a copy of this.

INTERRUPT(inspect);

__device__ void hook(u32 site, u32 a, u32 b, u32 c, u32 d, u32 e, u32 f) __asm__("issue()");
__device__ void hook(u32 site, u32 a, u32 b, u32 c, u32 d, u32 e, u32 f) {
  interrupt(inspect, u64(b) << 32 | a, u64(d) << 32 | c, u64(f) << 32 | e);
}
