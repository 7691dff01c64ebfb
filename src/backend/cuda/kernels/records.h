// How the GPU keeps a matrix: as [tile][block] records of 16 rows by 64 columns, padded with zeros.
//
// A record is four tensor-core steps of 16 columns. Each lane of a warp owns the 16 pairs of
// weights that mma wants from it, so one layout serves one token and thousands, with no shuffles.
//
//   codes   `bits` words a lane: [word / 4][lane][4] if that is whole, or else [word][lane]
//   scales  [part][8] { scale of row g, of row g + 8, and if affine their two biases }
//
// A part is the columns of a record that share a scale. Scales are kept as the checkpoint has them.
#pragma once

#include "backend/cuda/kernels/device_row.h"

#define TILE_ROWS 16
#define BLOCK_COLUMNS 64
#define RECORD_STEPS 4
#define RECORD_PAIRS 16

typedef enum {
    CODES_INTEGER,
    CODES_E2M1,
    CODES_E4M3,
    CODES_BF16,
    CODES_F16,
    CODES_F32,
} CodeKind;

typedef enum {
    SCALES_NONE,
    SCALES_BF16,
    SCALES_F16,
    SCALES_F32,
    SCALES_E8M0,
    SCALES_E4M3,
} ScaleKind;

typedef struct {
    uint8_t codes;  // A CodeKind.
    uint8_t scales; // A ScaleKind.
    uint8_t bits;
    uint8_t parts;
    uint16_t entry_size; // Of the scales of two rows.
    uint16_t size;
} RecordFormat;

// MLX's default has code of its own: 4-bit integers, with one BF16 scale and bias a row.
#define COMMON_RECORD_SIZE 576

typedef struct {
    uint8_t *data;
    uint32_t rows;
    uint32_t columns;
    RecordFormat format;
} DeviceMatrix;

// A warp a record. Whole tiles, as StoredRows but on the device.
typedef struct {
    DeviceMatrix matrix; // Only these rows.
    const uint8_t *weights;
    const uint8_t *scales;
    const uint8_t *biases;
    uint64_t group;
} PackTask;

// A block a row.
typedef struct {
    DeviceMatrix table;
    const DeviceRow *rows;
    float *out;
    float factor;
    uint32_t unused;
} EmbedTask;

#define RECORD_THREADS 256

#define RECORD_KERNELS(X)     \
    X(pack_records, PackTask) \
    X(embed_rows, EmbedTask)
