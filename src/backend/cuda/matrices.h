// Describes matrices to kernels.
#pragma once

#include "backend/cuda/device.h"

RecordFormat record_format(WeightFormat format);

static inline size_t matrix_blocks(const Matrix *matrix) {
    return size_div_up(matrix->columns, BLOCK_COLUMNS);
}

// Every rehearsed use of a matrix calls this, since the workspace also stages it as it is loaded.
void matrix_rehearse_loading(Cuda *cuda, const Matrix *matrix);
