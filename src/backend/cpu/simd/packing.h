// Packs whole strips, 16 rows at a time. packing.c takes the odd ends.
#pragma once

#include "backend/cpu/packing.h"
#include "backend/cpu/simd/tiles.h"

// A piece is what one transposition takes from each row.
#define PIECE_WORDS ((size_t)4)
#define PIECE_SIZE (PIECE_WORDS * CODE_WORD)

// words[i] gets word i of each of 16 rows.
INLINE void load_transposed(Ints words[PIECE_WORDS], const uint8_t *rows, size_t row_size) {
    UNROLL
    for (size_t i = 0; i < PIECE_WORDS; i++) {
        words[i] = ints_load_quarters(rows + i * row_size, PIECE_WORDS * row_size);
    }
    UNROLL
    for (size_t round = 0; round < 2; round++) {
        Ints zipped[] = {ints_zip_low(words[0], words[2]), ints_zip_high(words[0], words[2]),
                         ints_zip_low(words[1], words[3]), ints_zip_high(words[1], words[3])};
        UNROLL
        for (size_t i = 0; i < PIECE_WORDS; i++) {
            words[i] = zipped[i];
        }
    }
}

// Stores item number `index` of each lane's word.
INLINE void store_items(uint8_t *out, Ints words, size_t index, size_t item_size) {
    Ints items = ints_shift_right(words, index * item_size * 8);
    if (item_size == 4) {
        ints_store(out, words);
    } else if (item_size == 2) {
        ints_store_low_halves(out, items);
    } else {
        Ints offset = ints_xor(ints_and(items, ints_all(0xFF)), ints_all(0x80));
        ints_store_int8((int8_t *)out, ints_add(offset, ints_all(-0x80)));
    }
}

// Where a part's next item goes.
typedef struct {
    size_t offset;
    size_t left; // Items in this group.
} ItemCursor;

INLINE void interleave_piece(const StripPart *part, ItemCursor *cursor, size_t at, size_t lane,
                             size_t item_size) {
    Ints words[PIECE_WORDS];
    load_transposed(words, part->rows + lane * part->row_size + at, part->row_size);
    size_t word_items = CODE_WORD / item_size;
    UNROLL
    for (size_t i = 0; i < PIECE_WORDS * word_items; i++) {
        store_items(part->out + cursor->offset + lane * item_size, words[i / word_items],
                    i % word_items, item_size);
        cursor->offset += STRIP * item_size;
        if (--cursor->left == 0) {
            cursor->offset += part->group_size - part->group_items * STRIP * item_size;
            cursor->left = part->group_items;
        }
    }
}

// A cache line of every row at a time, so that the strip is written nearly in order. The rows are
// then read in an order that no processor foresees, so we ask for the next strip's meanwhile.
INLINE void interleave_pieces(StripPart part, size_t size, size_t item_size) {
    ItemCursor start = {0, part.group_items};
    for (size_t line = 0; line < size; line += CACHE_LINE) {
        ItemCursor cursor = start;
        for (size_t lane = 0; lane < STRIP; lane += LANES) {
            cursor = start;
            for (size_t at = line; at < size_min(size, line + CACHE_LINE); at += PIECE_SIZE) {
                size_t done = line * STRIP + lane * CACHE_LINE + (at - line) * LANES;
                prefetch(part.rows, STRIP * part.row_size + done, LANES * PIECE_SIZE);
                prefetch(part.out, PREFETCH_DISTANCE + start.offset + done - line * STRIP,
                         LANES * PIECE_SIZE);
                interleave_piece(&part, &cursor, at, lane, item_size);
            }
        }
        start = cursor;
    }
}

NOINLINE void interleave_part(const StripPart *part) {
    size_t size = part->row_size - part->row_size % PIECE_SIZE;
    if (part->item_size == 4) {
        interleave_pieces(*part, size, 4);
    } else if (part->item_size == 2) {
        interleave_pieces(*part, size, 2);
    } else {
        interleave_pieces(*part, size, 1);
    }
    strip_part_interleave(part, STRIP, size / part->item_size);
}

// Exchanges the bits under `mask` with those `distance` above them.
INLINE Ints swap_bits(Ints words, int32_t mask, unsigned distance) {
    Ints changes = ints_and(ints_xor(words, ints_shift_right(words, distance)), ints_all(mask));
    return ints_xor(words, ints_xor(changes, ints_shift_left(changes, distance)));
}

// One step's codes, a byte each, from the bit streams of 16 lanes.
INLINE Ints read_step(const uint8_t *run, size_t bits, size_t step) {
    size_t start = step * STEP_COLUMNS * bits;
    const uint8_t *word = run + start / 32 * STRIP * CODE_WORD;
    Ints four = ints_shift_right(ints_load(word), start % 32);
    if (start % 32 + STEP_COLUMNS * bits > 32) {
        Ints rest = ints_load(word + STRIP * CODE_WORD);
        four = ints_xor(four, ints_shift_left(rest, 32 - start % 32));
    }
    uint32_t two = (1U << 2 * bits) - 1;
    Ints pairs = ints_xor(ints_masked(four, two),
                          ints_masked(ints_shift_left(four, 16 - 2 * bits), two << 16));
    uint32_t ones = ((1U << bits) - 1) * 0x00010001;
    return ints_xor(ints_masked(pairs, ones),
                    ints_masked(ints_shift_left(pairs, 8 - bits), ones << 8));
}

INLINE void add_field(Ints *words, CodeField field, Ints values) {
    Ints placed = ints_shift_left(ints_masked(values, field_mask(field)), field.shift);
    words[field.word] = ints_xor(words[field.word], placed);
}

INLINE void split_fields(uint8_t *run, size_t bits) {
    Ints words[8];
    UNROLL
    for (size_t i = 0; i < bits; i++) {
        words[i] = ints_all(0);
    }
    UNROLL
    for (size_t step = 0; step < RUN_STEPS; step++) {
        Ints codes = read_step(run, bits, step);
        CodeField low = low_field(bits, step);
        add_field(words, low, codes);
        if (bits > low.bits) {
            add_field(words, high_field(bits, step), ints_shift_right(codes, low.bits));
        }
    }
    UNROLL
    for (size_t i = 0; i < bits; i++) {
        ints_store(run + i * STRIP * CODE_WORD, words[i]);
    }
}

INLINE void arrange_codes(StripPart codes, size_t groups, size_t bits) {
    for (size_t group = 0; group < groups; group++) {
        for (size_t word = 0; word < codes.group_items; word += bits == 4 ? 1 : bits) {
            for (size_t lane = 0; lane < STRIP; lane += LANES) {
                uint8_t *at =
                    codes.out + group * codes.group_size + (word * STRIP + lane) * CODE_WORD;
                if (bits == 4) {
                    ints_store(at, swap_bits(swap_bits(ints_load(at), 0xFF00, 8), 0xF000F0, 4));
                } else {
                    split_fields(at, bits);
                }
            }
        }
    }
}

static void pack_strip(const Matrix *matrix, size_t strip, const StoredRows *rows) {
    if ((strip + 1) * STRIP > rows->first + rows->count) {
        strip_pack(matrix, strip, rows);
        return;
    }
    StripPart parts[STRIP_MAX_PARTS];
    size_t count = strip_parts(matrix, strip, rows, parts);
    for (size_t i = 0; i < count; i++) {
        interleave_part(&parts[i]);
    }
    WeightFormat format = matrix->format;
    if (format.encoding == ENCODING_FLOAT) {
        return;
    }
    size_t groups = matrix->columns / format.group;
    if (format.bits == 2) {
        arrange_codes(parts[0], groups, 2);
    } else if (format.bits == 3) {
        arrange_codes(parts[0], groups, 3);
    } else if (format.bits == 4) {
        arrange_codes(parts[0], groups, 4);
    } else if (format.bits == 5) {
        arrange_codes(parts[0], groups, 5);
    } else if (format.bits == 6) {
        arrange_codes(parts[0], groups, 6);
    }
}
