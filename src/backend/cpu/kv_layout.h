// How the CPU keeps one head of a KV page. Keys and values are strips, as in layout.h.
//
//   keys    [key width][64 slots]
//   values  [value width / 64][64 slots][64]
//   scales  [keys, values][64 slots] floats, if it is compressed
//
// A compressed head has a code for each number. Two consecutive lines of 64 four-bit codes share
// 64 bytes, the first in their low halves.
#pragma once

#include "backend/cpu/layout.h"
#include "backend/kv_codebook.h"

_Static_assert(KV_PAGE_TOKENS == STRIP, "a page's keys are one strip");

typedef enum {
    KV_KEYS,
    KV_VALUES,
} KvHalf;

static inline bool kv_is_compressed(KvFormat format) {
    return format.coding != KV_PLAIN;
}

static inline size_t kv_bits(KvFormat format, KvHalf half) {
    if (!kv_is_compressed(format)) {
        return 8 * scalar_size(format.scalar);
    }
    return half == KV_KEYS ? kv_key_bits(format.coding) : kv_value_bits(format.coding);
}

static inline size_t kv_key_width(KvFormat format) {
    return kv_is_compressed(format) ? kv_mixed_width(format.head_size) : format.head_size;
}

// Values are padded to whole strips.
static inline size_t kv_value_width(KvFormat format) {
    return size_round_up(kv_key_width(format), STRIP);
}

static inline size_t kv_keys_size(KvFormat format) {
    return kv_key_width(format) * KV_PAGE_TOKENS * kv_bits(format, KV_KEYS) / 8;
}

static inline size_t kv_values_size(KvFormat format) {
    return kv_value_width(format) * KV_PAGE_TOKENS * kv_bits(format, KV_VALUES) / 8;
}

static inline size_t kv_scales_offset(KvFormat format, KvHalf half) {
    return kv_keys_size(format) + kv_values_size(format) + sizeof(float) * KV_PAGE_TOKENS * half;
}

static inline size_t kv_head_size(KvFormat format) {
    size_t scales = kv_is_compressed(format) ? sizeof(float) * 2 * KV_PAGE_TOKENS : 0;
    return kv_keys_size(format) + kv_values_size(format) + scales;
}

// The line of the values that has a slot's numbers from `dimension` on, a multiple of STRIP.
static inline size_t kv_value_line(size_t slot, size_t dimension) {
    return dimension / STRIP * KV_PAGE_TOKENS + slot;
}

// Where that line is in a plain head.
static inline size_t kv_value_offset(KvFormat format, size_t slot, size_t dimension) {
    return kv_keys_size(format) +
           kv_value_line(slot, dimension) * STRIP * scalar_size(format.scalar);
}

// Of a four-bit code.
static inline int8_t kv_level(uint32_t code) {
    int32_t magnitude = kv_magnitude(code % KV_MAGNITUDES);
    return (int8_t)(code & KV_SIGN_BIT ? -magnitude : magnitude);
}
