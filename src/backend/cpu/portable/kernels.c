// The specification of every kernel, in plain C, and the fallback for any processor.
#include "backend/cpu/portable/attention.h"
#include "backend/cpu/portable/delta_rule.h"
#include "backend/cpu/portable/elementwise.h"
#include "backend/cpu/portable/probes.h"
#include "backend/cpu/portable/products.h"
#include "backend/cpu/portable/towers.h"

const Kernels KERNELS_PORTABLE = KERNEL_TABLE("portable");
