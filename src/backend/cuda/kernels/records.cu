#include "backend/cuda/kernels/records.cuh"

#define E4M3_NAN 0x7F
#define E8M0_NAN 0xFF

// From a little-endian bit stream. 0 outside the matrix.
DEVICE uint32_t stored_code(const PackTask &task, uint32_t row, uint32_t column) {
    const DeviceMatrix &matrix = task.matrix;
    if (row >= matrix.rows || column >= matrix.columns) {
        return 0;
    }
    uint32_t bits = matrix.format.bits;
    uint64_t first_bit = ((uint64_t)row * matrix.columns + column) * bits;
    const uint8_t *bytes = task.weights + first_bit / 8;
    uint32_t shift = first_bit % 8;
    uint32_t value = 0;
    for (uint32_t i = 0; 8 * i < shift + bits; i++) {
        value |= (uint32_t)bytes[i] << 8 * i;
    }
    return bits == 32 ? value : value >> shift & ((1U << bits) - 1);
}

DEVICE void pack_codes(const PackTask &task, uint8_t *record, uint32_t top, uint32_t left) {
    uint32_t bits = task.matrix.format.bits;
    uint32_t lane = lane_index();
    uint32_t words[32];
    for (uint32_t word = 0; word < bits; word++) {
        words[word] = 0;
    }
    for (uint32_t i = 0; i < 2 * RECORD_PAIRS; i++) {
        uint32_t pair = i / 2;
        uint32_t code =
            stored_code(task, top + pair_row(lane, pair), left + pair_column(lane, pair) + i % 2);
        if (bits == 32) {
            words[i] = code;
            continue;
        }
        Field low = low_field(bits, pair);
        Field high = high_field(bits, pair);
        words[low.word] |= (code & ((1U << low.bits) - 1)) << (low.shift + i % 2 * 16);
        if (high.bits) {
            words[high.word] |= code >> low.bits << (high.shift + i % 2 * 16);
        }
    }
    for (uint32_t word = 0; word < bits; word++) {
        *(uint32_t *)(record + word_offset(bits, lane, word)) = words[word];
    }
}

// Products cannot see that an element is NaN, so its scale says so.
DEVICE bool group_has_nan(const PackTask &task, uint32_t row, uint32_t column) {
    bool found = false;
    for (uint32_t i = 0; task.matrix.format.codes == CODES_E4M3 && i < task.group; i++) {
        found |= (stored_code(task, row, column + i) & E4M3_NAN) == E4M3_NAN;
    }
    return found;
}

// A lane an entry.
DEVICE void pack_scales(const PackTask &task, uint8_t *record, uint32_t top, uint32_t left) {
    const DeviceMatrix &matrix = task.matrix;
    RecordFormat format = matrix.format;
    uint32_t part = lane_index() / 8;
    if (part >= format.parts) {
        return;
    }
    uint8_t *entry = record + entry_offset(format, part, lane_index() % 8);
    uint32_t column = left + part * BLOCK_COLUMNS / format.parts;
    uint32_t numbers = format.codes == CODES_INTEGER ? 4 : 2;
    uint32_t size = format.entry_size / numbers;
    for (uint32_t i = 0; i < numbers; i++) {
        uint32_t row = top + lane_index() % 8 + i % 2 * 8;
        bool inside = row < matrix.rows && column < matrix.columns;
        size_t at = ((size_t)row * matrix.columns + column) / task.group * size;
        for (uint32_t byte = 0; byte < size; byte++) {
            entry[i * size + byte] = inside ? (i < 2 ? task.scales : task.biases)[at + byte] : 0;
        }
        if (group_has_nan(task, row, column)) {
            entry[i] = E8M0_NAN;
        }
    }
}

// It writes weights, which other kernels read before they wait, so it does not release them.
KERNEL(pack_records, PackTask, RECORD_THREADS, 1) {
    await_inputs();
    uint32_t blocks = blocks_of(task.matrix.columns);
    size_t index = (size_t)blockIdx.x * (RECORD_THREADS / WARP_LANES) + warp_index();
    uint32_t top = (uint32_t)(index / blocks) * TILE_ROWS;
    uint32_t left = (uint32_t)(index % blocks) * BLOCK_COLUMNS;
    if (top < task.matrix.rows) {
        uint8_t *record = task.matrix.data + index * task.matrix.format.size;
        pack_codes(task, record, top, left);
        pack_scales(task, record, top, left);
    }
}

KERNEL(embed_rows, EmbedTask, RECORD_THREADS, 1) {
    release_next();
    const DeviceMatrix &table = task.table;
    uint32_t row = (uint32_t)task.rows[blockIdx.x].token;
    size_t tile_size = (size_t)blocks_of(table.columns) * table.format.size;
    uint32_t column = blockIdx.y * RECORD_THREADS + threadIdx.x;
    await_inputs();
    if (column < table.columns) {
        task.out[(size_t)blockIdx.x * table.columns + column] =
            exact_weight(table.format, table.data + row / TILE_ROWS * tile_size, row, column) *
            task.factor;
    }
}
