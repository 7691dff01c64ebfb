// The groups of operations that a profile tells apart.
#pragma once

#include "backend/operations.h"

typedef enum {
    OPERATION_PROJECTIONS,
    OPERATION_MLP,
    OPERATION_EXPERTS,
    OPERATION_ROUTING,
    OPERATION_ATTENTION,
    OPERATION_KV_WRITES, // With the rotary angles.
    OPERATION_DELTA_RULE,
    OPERATION_ROWS, // Embeddings, norms and sums.
    OPERATION_HEAD,
    OPERATION_KINDS,
} OperationKind;

static inline const char *operation_kind_name(OperationKind kind) {
    static const char *const names[OPERATION_KINDS] = {"projections", "mlp",       "experts",
                                                       "routing",     "attention", "kv_writes",
                                                       "delta_rule",  "rows",      "head"};
    return names[kind];
}

static inline OperationKind projection_kind(const Projection *projection, const float *logits) {
    return projection->outputs[0] == logits ? OPERATION_HEAD : OPERATION_PROJECTIONS;
}
