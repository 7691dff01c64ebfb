#include "gpu/emulator/tensor_cores.h"

#include "backend/cuda/kernels/device_row.h"
#include "base/scalar.h"

static void require_whole_warp(void *const *lanes) {
    for (size_t lane = 0; lane < WARP_LANES; lane++) {
        if (!lanes[lane]) {
            thread_fail("a part of a warp used the tensor cores");
        }
    }
}

static void load_matrices(void *const *lanes, bool transposed) {
    require_whole_warp(lanes);
    uint16_t rows[WARP_LANES][8];
    for (size_t lane = 0; lane < WARP_LANES; lane++) {
        const MatrixLoad *load = lanes[lane];
        if ((uintptr_t)load->row % sizeof *rows != 0) {
            thread_fail("a row of a matrix is misaligned");
        }
        memcpy(rows[lane], load->row, sizeof *rows);
    }
    for (size_t lane = 0; lane < WARP_LANES; lane++) {
        const MatrixLoad *load = lanes[lane];
        size_t g = lane / 4;
        size_t c = 2 * (lane % 4);
        for (size_t i = 0; i < 4; i++) {
            uint16_t(*matrix)[8] = rows + 8 * i;
            load->out[i] = transposed ? matrix[c][g] | (uint32_t)matrix[c + 1][g] << 16
                                      : matrix[g][c] | (uint32_t)matrix[g][c + 1] << 16;
        }
    }
}

void combine_matrices(void *const *lanes) {
    load_matrices(lanes, false);
}

void combine_matrices_transposed(void *const *lanes) {
    load_matrices(lanes, true);
}

// The operands' words, with the depth running along each row of both.
typedef struct {
    uint32_t a[16][8];
    uint32_t b[8][8];
} Tiles;

static void gather_tiles(void *const *lanes, Tiles *tiles) {
    require_whole_warp(lanes);
    for (size_t lane = 0; lane < WARP_LANES; lane++) {
        const MatrixProduct *product = lanes[lane];
        for (size_t i = 0; i < 4; i++) {
            tiles->a[lane / 4 + 8 * (i % 2)][lane % 4 + 4 * (i / 2)] = product->a[i];
        }
        tiles->b[lane / 4][lane % 4] = product->b[0];
        tiles->b[lane / 4][lane % 4 + 4] = product->b[1];
    }
}

static inline void multiply_floats(void *const *lanes, ScalarType type) {
    Tiles tiles;
    gather_tiles(lanes, &tiles);
    float b[16][8];
    for (size_t k = 0; k < 16; k++) {
        for (size_t column = 0; column < 8; column++) {
            b[k][column] = scalar_load(type, tiles.b[column], k);
        }
    }
    float sums[16][8] = {0};
    for (size_t k = 0; k < 16; k++) {
        for (size_t row = 0; row < 16; row++) {
            float a = scalar_load(type, tiles.a[row], k);
            for (size_t column = 0; column < 8; column++) {
                sums[row][column] += a * b[k][column];
            }
        }
    }
    for (size_t lane = 0; lane < WARP_LANES; lane++) {
        float *own = ((const MatrixProduct *)lanes[lane])->sums;
        for (size_t i = 0; i < 4; i++) {
            own[i] += sums[lane / 4 + 8 * (i / 2)][2 * (lane % 4) + i % 2];
        }
    }
}

void combine_mma_bf16(void *const *lanes) {
    multiply_floats(lanes, SCALAR_BF16);
}

void combine_mma_f16(void *const *lanes) {
    multiply_floats(lanes, SCALAR_F16);
}

void combine_mma_u8_s8(void *const *lanes) {
    Tiles tiles;
    gather_tiles(lanes, &tiles);
    for (size_t lane = 0; lane < WARP_LANES; lane++) {
        int32_t *own = ((const MatrixProduct *)lanes[lane])->sums;
        for (size_t i = 0; i < 4; i++) {
            const uint8_t *a = (const uint8_t *)tiles.a[lane / 4 + 8 * (i / 2)];
            const int8_t *b = (const int8_t *)tiles.b[2 * (lane % 4) + i % 2];
            for (size_t k = 0; k < 32; k++) {
                own[i] += a[k] * b[k];
            }
        }
    }
}
