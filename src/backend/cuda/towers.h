// The CUDA back end's operations for towers.
#pragma once

#include "backend/cuda/device.h"
#include "backend/tower_operations.h"

void cuda_map_rows(Backend *backend, const RowMap *map);
void cuda_mix_rows(Backend *backend, const RowMix *mix);

size_t cuda_two_way_store_size(const TwoWayAttention *attention);
void cuda_store_two_way(Backend *backend, const TwoWayAttention *attention,
                        const TwoWayInputs *inputs);
void cuda_attend_two_way(Backend *backend, const TwoWayAttention *attention, size_t first,
                         size_t count, float *out);

void cuda_unfold(Backend *backend, const Unfolding *unfolding);
void cuda_convolve_gated(Backend *backend, const GatedConvolution *convolution);
void cuda_attend_locally(Backend *backend, const LocalAttention *attention);
