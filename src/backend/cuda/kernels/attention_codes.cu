// Attention over compressed keys and values. Codes become F16 in shared memory, a panel at a time,
// and the rest is attention.cuh's.
#include "backend/cuda/kernels/attention.cuh"
#include "backend/kv_codebook.h"

// With a code for its second byte, this float grows by the code.
#define CODE_MAGIC 0x1p15F
#define ZERO_LEVELS (KV_ZERO_LEVEL * 0x01010101U)
// A chunk is eight columns of a slot.
#define HALF_STRIP_CHUNKS (STRIP_BYTES / 2 / CHUNK_BYTES)
static_assert(ATTENTION_THREADS <= HALF_STRIP_CHUNKS, "every thread has a chunk to decode");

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

DEVICE uint4 decode_chunk(uint2 codes, float scale) {
    return {decode_pair(codes.x, 0, scale), decode_pair(codes.x, 2, scale),
            decode_pair(codes.y, 0, scale), decode_pair(codes.y, 2, scale)};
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
    static constexpr bool MIXED = true;
    static constexpr uint32_t HALF_STRIPS = CODES / 8 / HALF_STRIP_CHUNKS; // Of a panel.
    using Chunks = uint2[HALF_STRIPS];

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
#pragma unroll 1
        for (uint32_t at = first; at < size; at += threads() * CHUNK_BYTES) {
            copy_async(stage_of(panel) + SCALES_BYTES + at, codes + at);
        }
    }

    // Eight-bit codes, however they are stored.
    MEMBER void load_chunks(Chunks &bytes, uint32_t panel, uint32_t first) const {
        const uint8_t *codes = stage_of(panel) + SCALES_BYTES;
        if (bits.of[is_value(panel)] == 8) {
#pragma unroll
            for (uint32_t i = 0; i < HALF_STRIPS; i++) {
                bytes[i] = ((const uint2 *)codes + first)[i * HALF_STRIP_CHUNKS];
            }
            return;
        }
#pragma unroll
        for (uint32_t i = 0; i < HALF_STRIPS; i++) {
            uint32_t word = ((const uint32_t *)codes + first)[i * HALF_STRIP_CHUNKS];
            bytes[i] = {widen_codes(word), widen_codes(word >> 16)};
        }
    }

    MEMBER float scale_of(uint32_t panel, uint32_t slot) const {
        bool seen = tile_of(panel) * PAGE_SLOTS + slot - slots.first < slots.end - slots.first;
        return seen ? widen_f16(((const uint16_t *)stage_of(panel))[slot]) : 0;
    }

    // Takes the same chunk of each half strip.
    MEMBER void decode_chunks(uint32_t panel, uint32_t first) const {
        uint32_t slot = first / 8;
        float scales[2] = {scale_of(panel, slot), scale_of(panel, slot + PAGE_SLOTS / 2)};
        Chunks bytes;
        load_chunks(bytes, panel, first);
        uint4 *out = (uint4 *)shared_memory() + (first ^ slot % 8);
#pragma unroll
        for (uint32_t i = 0; i < HALF_STRIPS; i++) {
            out[i * HALF_STRIP_CHUNKS] = decode_chunk(bytes[i], scales[i % 2]);
        }
    }

    // Every panel of a tile inlines this, so an unrolled loop would be slow to compile.
    MEMBER void decode(uint32_t panel) const {
        uint32_t first = threadIdx.x;
#pragma unroll 1
        do {
            decode_chunks(panel, first);
            first += threads();
        } while (THREADS < HALF_STRIP_CHUNKS && first < HALF_STRIP_CHUNKS);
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
        decode(taken);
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
