// Clusters of blocks.

#define SPECIAL(function, name)                         \
  __device__ inline u32 function() {                    \
    u32 value;                                          \
    asm("mov.u32 %0, %%" name ";" : "=r"(value));       \
    return value;                                       \
  }
SPECIAL(own_rank, "cluster_ctarank")
SPECIAL(ranks, "cluster_nctarank")
SPECIAL(cluster_x, "clusterid.x")
SPECIAL(clusters_x, "nclusterid.x")
SPECIAL(place_x, "cluster_ctaid.x")
SPECIAL(places_y, "cluster_nctaid.y")

__device__ inline void meet() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" : : : "memory"); }

__device__ inline u32* in_block(u32* shared, u32 rank) {
  u32* mapped;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(shared), "r"(rank));
  return mapped;
}

// Each block reads from the next of its cluster, and all add to a total that the first keeps.
extern "C" __global__ void __cluster_dims__(3, 2, 1) neighbours(const u32* in, u32* out) {
  __shared__ u32 offered[32], total;
  u32 t = threadIdx.x, i = 32 * (blockIdx.y * gridDim.x + blockIdx.x) + t, rank = own_rank();
  offered[t] = in[i];
  if (t == 0) total = 0;
  meet();
  out[3 * i] = *in_block(&offered[31 - t], (rank + 1) % ranks());
  atomicAdd(in_block(&total, 0), offered[t]);
  meet();
  out[3 * i + 1] = *in_block(&total, 0);
  out[3 * i + 2] = cluster_x() << 12 | clusters_x() << 8 | place_x() << 4 | places_y();
  meet();
}
