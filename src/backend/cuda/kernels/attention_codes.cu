// Attention over compressed keys and values. Codes become F16 in shared memory, a panel at a time,
// and the rest is attention.cuh's.
#include "backend/cuda/kernels/attention.cuh"
#include "backend/kv_codebook.h"

// With a code for its second byte, this float grows by the code.
#define CODE_MAGIC 0x1p15F
#define ZERO_LEVELS (KV_ZERO_LEVEL * 0x01010101U)

// Turns the four four-bit codes in a word's low half into eight-bit ones.
DEVICE uint32_t widen_codes(uint32_t codes) {
    constexpr uint32_t LOW = (uint32_t)KV_MAGNITUDE_BYTES;
    constexpr uint32_t HIGH = (uint32_t)(KV_MAGNITUDE_BYTES >> 32);
    uint32_t positive = __byte_perm(ZERO_LEVELS + LOW, ZERO_LEVELS + HIGH, codes & 0x7777);
    uint32_t negative = __byte_perm(ZERO_LEVELS - LOW, ZERO_LEVELS - HIGH, codes & 0x7777);
    return __byte_perm(positive, negative, 0x3210 | (codes & 0x8888) >> 1);
}

// Two of a word's eight-bit codes, as levels times the scale. Only the last step rounds.
DEVICE uint32_t decode_pair(uint32_t codes, uint32_t first, float scale) {
    float numbers[2];
#pragma unroll
    for (uint32_t i = 0; i < 2; i++) {
        uint32_t bits = __byte_perm(codes, __float_as_uint(CODE_MAGIC), 0x7604 | (first + i) << 4);
        numbers[i] = fmaf(__uint_as_float(bits), scale, scale * -(CODE_MAGIC + KV_ZERO_LEVEL));
    }
    return pack_f16(numbers[0], numbers[1]);
}

// Takes the place of a PanelRing, in as much shared memory: one panel, and then stages that each
// have a panel's scales and codes.
template <uint32_t WIDTH, uint32_t STAGES, uint32_t THREADS> struct CodeRing {
    static constexpr uint32_t PANELS = WIDTH / PANEL_COLUMNS(WIDTH); // Of keys, or of values.
    static constexpr uint32_t CODES = PANEL_COLUMNS(WIDTH) * PAGE_SLOTS;
    static constexpr uint32_t PANEL_BYTES = 2 * CODES;
    static constexpr uint32_t BYTES = STAGES * PANEL_BYTES;
    static constexpr uint32_t STAGE_BYTES = SCALES_BYTES + CODES;
    static constexpr uint32_t DEPTH = (BYTES - PANEL_BYTES) / STAGE_BYTES;
    static constexpr bool TAKES_NEW_ROWS = false;

    const CodeBits &bits;
    PageWalk<WIDTH> walk;
    Range slots;         // Others read as zeros, since their scales may be anything.
    const uint8_t *head; // Of the last panel that was fetched.
    uint32_t taken;      // Panels.

    MEMBER CodeRing(const AttendTask &task, const QueryBlock &block, Range seen, Range tiles)
        : bits(task.bits), walk(task, block, tiles), slots(seen), head(nullptr), taken(0) {
        walk.head_offset = task.store.cache.page_offset + blockIdx.x * coded_head_size(bits, WIDTH);
    }

    MEMBER static uint32_t threads() {
        return THREADS > 0 ? THREADS : blockDim.x;
    }

    MEMBER static uint8_t *stage_of(uint32_t panel) {
        return shared_memory() + PANEL_BYTES + panel % DEPTH * STAGE_BYTES;
    }

    MEMBER static uint32_t is_value(uint32_t panel) {
        return panel / PANELS % 2;
    }

    MEMBER uint32_t tile_of(uint32_t panel) const {
        return walk.tiles.first + panel / (2 * PANELS);
    }

    MEMBER void fetch(uint32_t panel) {
        if (tile_of(panel) >= walk.tiles.end) {
            return;
        }
        if (panel % (2 * PANELS) == 0) {
            head = walk.head_in(tile_of(panel));
        }
        const uint8_t *scales = head + coded_half_offset(bits, WIDTH, is_value(panel));
        uint32_t size = CODES / 8 * bits.of[is_value(panel)];
        const uint8_t *codes = scales + SCALES_BYTES + panel % PANELS * size;
        uint32_t first = threadIdx.x * CHUNK_BYTES;
        if (first < SCALES_BYTES) {
            copy_async(stage_of(panel) + first, scales + first);
        }
        for (uint32_t at = first; at < size; at += threads() * CHUNK_BYTES) {
            copy_async(stage_of(panel) + SCALES_BYTES + at, codes + at);
        }
    }

    // A chunk is eight columns of a slot.
    template <uint32_t BITS> MEMBER void decode(uint32_t panel) const {
        const uint16_t *scales = (const uint16_t *)stage_of(panel);
        const uint8_t *codes = stage_of(panel) + SCALES_BYTES;
#pragma unroll 4
        for (uint32_t chunk = threadIdx.x; chunk < CODES / 8; chunk += threads()) {
            uint32_t slot = chunk / 8 % PAGE_SLOTS;
            bool seen = tile_of(panel) * PAGE_SLOTS + slot - slots.first < slots.end - slots.first;
            float scale = seen ? widen_f16(scales[slot]) : 0;
            uint2 bytes;
            if constexpr (BITS == 8) {
                bytes = ((const uint2 *)codes)[chunk];
            } else {
                uint32_t word = ((const uint32_t *)codes)[chunk];
                bytes = {widen_codes(word), widen_codes(word >> 16)};
            }
            ((uint4 *)shared_memory())[chunk ^ slot % 8] = {
                decode_pair(bytes.x, 0, scale), decode_pair(bytes.x, 2, scale),
                decode_pair(bytes.y, 0, scale), decode_pair(bytes.y, 2, scale)};
        }
    }

    MEMBER void start(uint32_t /*skipped*/) {
#pragma unroll 1
        for (uint32_t panel = 0; panel < DEPTH; panel++) {
            fetch(panel);
            commit_copies();
        }
    }

    // At the first barrier all warps have finished with the last panel, and at the second with this
    // one's stage.
    MEMBER const uint8_t *take() {
        await_copies<DEPTH - 1>();
        __syncthreads();
        if (bits.of[is_value(taken)] == 8) {
            decode<8>(taken);
        } else {
            decode<4>(taken);
        }
        __syncthreads();
        fetch(taken++ + DEPTH);
        commit_copies();
        return shared_memory();
    }
};

DEFINE_ATTENTION(attend_few_codes, attend_many_codes, CodeRing, 64)
DEFINE_ATTENTION(attend_few_codes, attend_many_codes, CodeRing, 128)
DEFINE_ATTENTION(attend_few_codes, attend_many_codes, CodeRing, 256)
DEFINE_ATTENTION(attend_few_codes, attend_many_codes, CodeRing, 512)
