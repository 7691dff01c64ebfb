// Heads on their way into compressed KV, and results on their way out: see kv_codebook.h.
// Every instruction set runs this same code.
#pragma once

#include "backend/cpu/kv_layout.h"

// `head` has room for its width. The result is longer by the root of that.
void kv_mix(float *head, size_t head_size);
// Undoes that, and multiplies by the width.
void kv_unmix(float *head, size_t head_size);

// Writes a key or a value to its slot of a stored head, and spoils `numbers`, which has room for
// the width. Slots 2n and 2n + 1 may share bytes, so one thread must write both.
void kv_compress(KvFormat format, uint8_t *head, KvHalf half, size_t slot, float *numbers);
