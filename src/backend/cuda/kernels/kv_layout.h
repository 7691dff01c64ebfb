// How a card keeps one layer's part of a KV page: [KV head] { keys, values }.
//
//   F32 keys or values  [64 slots][head size]
//   F16 keys or values  [width / 64] strips, where the width is the head size padded with zeros
//   a strip             [64 slots][64 columns], with a slot's eight 16-byte chunks shuffled:
//                       chunk c is at c ^ (slot % 8)
//   compressed ones     [64 slots] F16 scales, and then [width / 64][64 slots][64] codes
//
// Shared memory wants strips in just that form, so that no two rows of an 8 x 8 matrix share a
// bank. Codes are not shuffled, and of two in a byte the first is in its low half.
#pragma once

#define PAGE_SLOTS 64
#define STRIP_COLUMNS 64
#define STRIP_ROW_BYTES 128
#define STRIP_BYTES (PAGE_SLOTS * STRIP_ROW_BYTES)
#define SCALES_BYTES (PAGE_SLOTS * 2)
// An eight-bit code is its level plus this.
#define KV_ZERO_LEVEL 128
