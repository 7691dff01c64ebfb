// Marks a header's function that the GPU's kernels call too, so that both sides have one
// definition.
#pragma once

#ifdef __CUDACC__
#define EVERYWHERE static inline __host__ __device__
#else
#define EVERYWHERE static inline
#endif
