// Every kernel, as X(name, the type of its one argument). The headers of this folder are read both
// as C, by the code that launches, and as CUDA C++.
#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/compression.h"
#include "backend/cuda/kernels/delta_rule.h"
#include "backend/cuda/kernels/drafting.h"
#include "backend/cuda/kernels/host_weights.h"
#include "backend/cuda/kernels/picking.h"
#include "backend/cuda/kernels/probes.h"
#include "backend/cuda/kernels/products.h"
#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/towers.h"

// clang-format off
#define ALL_KERNELS(X) \
    ATTENTION_KERNELS(X) \
    COMPRESSION_KERNELS(X) \
    DELTA_KERNELS(X) \
    DRAFTING_KERNELS(X) \
    PICKING_KERNELS(X) \
    PROBE_KERNELS(X) \
    PRODUCT_KERNELS(X) \
    RECORD_KERNELS(X) \
    ROUTING_KERNELS(X) \
    TOWER_KERNELS(X) \
    HEAD_KERNELS(X) \
    HOST_WEIGHT_KERNELS(X) \
    ROW_KERNELS(X)
// clang-format on

#define KERNEL_NAME(name, Argument) KERNEL_##name,
typedef enum {
    ALL_KERNELS(KERNEL_NAME) KERNEL_COUNT
} KernelName;
#undef KERNEL_NAME
