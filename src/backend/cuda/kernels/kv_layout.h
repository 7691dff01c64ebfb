// How a card keeps one layer's part of a KV page: [KV head] { keys, values }.
//
//   F32 keys or values  [64 slots][head size]
//   F16 keys or values  [width / 64] strips, where the width is the head size padded with zeros
//   a strip             [64 slots][64 columns], with a slot's eight 16-byte chunks shuffled: chunk
//   c
//                       is at c ^ (slot % 8)
//
// Shared memory wants strips in just that form, so that no two rows of an 8 x 8 matrix share a
// bank.
#pragma once

#define PAGE_SLOTS 64
#define STRIP_COLUMNS 64
#define STRIP_ROW_BYTES 128
#define STRIP_BYTES (PAGE_SLOTS * STRIP_ROW_BYTES)
