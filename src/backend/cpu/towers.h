// The CPU's operations for towers.
#pragma once

#include "backend/cpu/device.h"
#include "backend/tower_operations.h"

// row_maps.c
void cpu_map_rows(Backend *backend, const RowMap *map);
void cpu_rehearse_map(Backend *backend, const RowMap *map);
void cpu_mix_rows(Backend *backend, const RowMix *mix);

// two_way.c
size_t cpu_two_way_store_size(const TwoWayAttention *attention);
void cpu_store_two_way(Backend *backend, const TwoWayAttention *attention,
                       const TwoWayInputs *inputs);
void cpu_attend_two_way(Backend *backend, const TwoWayAttention *attention, size_t first,
                        size_t count, float *out);
void cpu_rehearse_two_way(Backend *backend, const TwoWayAttention *attention, size_t first,
                          size_t count, float *out);

// conformer.c
void cpu_unfold(Backend *backend, const Unfolding *unfolding);
void cpu_convolve_gated(Backend *backend, const GatedConvolution *convolution);
void cpu_attend_locally(Backend *backend, const LocalAttention *attention);
void cpu_rehearse_local(Backend *backend, const LocalAttention *attention);
