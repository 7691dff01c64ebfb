// What a lane has of its queries' results, in the layout of a tensor core's sums.
//
// A band is the 16 queries of one product, and an octet its 8 keys or columns. A lane has two
// adjacent sums of each octet, for each of two queries of a band.
#pragma once

#include "backend/cuda/kernels/softmax.cuh"

#define F16_ONES 0x3C003C00U

// Among a warp's bands.
DEVICE uint32_t lane_query(uint32_t i) {
    return i * 8 + lane_index() / 4;
}

DEVICE uint32_t lane_place_in_octet() {
    return lane_index() % 4 * 2;
}

// Turns a lane's query's products with the keys from `first_slot` on into scores. Gives the largest
// that the warp has. `half` is which of a band's two queries it is.
template <uint32_t OCTETS>
DEVICE float mask_scores(float (&scores)[OCTETS][4], uint32_t half, const QueryNote &note,
                         uint32_t first_slot, bool sees_all) {
    uint32_t first = first_slot + lane_place_in_octet() - note.first_slot;
    float largest = NO_SCORE;
#pragma unroll
    for (uint32_t k = 0; k < 2 * OCTETS; k++) {
        float &score = scores[k / 2][half * 2 + k % 2];
        bool seen = sees_all || first + k / 2 * 8 + k % 2 < note.slot_count;
        score = seen ? score * note.factor : -INFINITY;
        largest = fmaxf(largest, score);
    }
    largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
    return fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
}

DEVICE uint32_t weight_pair(const float *scores, float largest) {
    return pack_f16(fast_exp2(scores[0] - largest), fast_exp2(scores[1] - largest));
}

// The end of the tiles that a block with all the keys folds in its registers with this one. Folding
// tiles that are segments is the same as folding tiles within one.
DEVICE uint32_t end_of_stretch(const CacheView &cache, Range tiles, uint32_t tile) {
    if (has_only_single_tiles(cache.window)) {
        return tiles.end;
    }
    return min(tiles.end, max(end_of_segment(cache, tile), (uint32_t)SINGLE_TILES));
}

// A warp has RUN consecutive octets in every STRIDE columns.
template <uint32_t BANDS, uint32_t OCTETS, uint32_t RUN, uint32_t STRIDE> struct Results {
    static constexpr uint32_t QUERIES = 2 * BANDS;

    float sums[BANDS][OCTETS][4];
    PartialSoftmax softmax[QUERIES];
    Fold folds[QUERIES]; // Of the current tile.
    // Of the earlier segments, whose sums wait in the output.
    PartialSoftmax parked[QUERIES];

    MEMBER static constexpr uint32_t column_of(uint32_t octet) {
        return octet / RUN * STRIDE + octet % RUN * 8;
    }

    MEMBER float &sum(uint32_t i, uint32_t k) {
        return sums[i / 2][k / 2][i % 2 * 2 + k % 2];
    }

    MEMBER void clear() {
#pragma unroll
        for (uint32_t i = 0; i < QUERIES; i++) {
            softmax[i] = {NO_SCORE, 0};
#pragma unroll
            for (uint32_t k = 0; k < 2 * OCTETS; k++) {
                sum(i, k) = 0;
            }
        }
    }

    // A tile is folded in by these four, in this order.
    MEMBER void begin_tile(uint32_t i, float largest) {
        folds[i] = Fold::of(softmax[i].largest, largest);
    }

    // Changes nothing unless a query's largest score has grown.
    MEMBER void shrink() {
#pragma unroll
        for (uint32_t i = 0; i < QUERIES; i++) {
            if (OCTETS <= 8 || __any_sync(ALL_LANES, folds[i].before != 1)) {
#pragma unroll
                for (uint32_t k = 0; k < 2 * OCTETS; k++) {
                    sum(i, k) *= folds[i].before;
                }
            }
        }
    }

    // The product of the weights with a column of ones.
    MEMBER void add_totals(uint32_t band, const float totals[4]) {
#pragma unroll
        for (uint32_t i = 2 * band; i < 2 * band + 2; i++) {
            softmax[i].total = folds[i](softmax[i].total, totals[i % 2 * 2]);
        }
    }

    MEMBER void add_octet(uint32_t band, uint32_t octet, const float parts[4]) {
#pragma unroll
        for (uint32_t k = 0; k < 4; k++) {
            sums[band][octet][k] =
                fmaf(parts[k], folds[2 * band + k / 2].added, sums[band][octet][k]);
        }
    }

    // A head's columns are counted from the lane's first, and so many of them exist.
    MEMBER void store(uint32_t i, float *head, int32_t columns) {
#pragma unroll
        for (uint32_t octet = 0; octet < OCTETS; octet++) {
            if ((int32_t)column_of(octet) < columns) {
                *(float2 *)(head + column_of(octet)) = {sum(i, 2 * octet), sum(i, 2 * octet + 1)};
            }
        }
    }

    template <typename Combine>
    MEMBER void combine(uint32_t i, const float *head, int32_t columns, Combine with) {
        float2 pairs[OCTETS];
#pragma unroll
        for (uint32_t octet = 0; octet < OCTETS; octet++) {
            pairs[octet] = (int32_t)column_of(octet) < columns
                               ? *(const float2 *)(head + column_of(octet))
                               : float2{0, 0};
        }
#pragma unroll
        for (uint32_t k = 0; k < 2 * OCTETS; k++) {
            sum(i, k) = with(k % 2 ? pairs[k / 2].y : pairs[k / 2].x, sum(i, k));
        }
    }

    // Folds the registers into what is parked, if anything, and parks that or finishes it.
    template <bool MIXED = false>
    MEMBER void end_stretch(const AttendTask &task, const QueryNote *notes, uint32_t warp_column,
                            bool first, bool last) {
        uint32_t size = task.store.cache.head_size;
        uint32_t column = warp_column + lane_place_in_octet();
#pragma unroll
        for (uint32_t i = 0; i < QUERIES; i++) {
            const QueryNote &note = notes[lane_query(i)];
            int32_t columns = note.slot_count > 0 ? (int32_t)(size - column) : 0;
            float *out = task.out + (size_t)note.index * size + column;
            if (first) {
                parked[i] = softmax[i];
            } else {
                Fold fold = Fold::of(parked[i].largest, softmax[i].largest);
                parked[i].total = fold(parked[i].total, softmax[i].total);
                combine(i, out, columns, fold);
            }
            if (last) {
                float inverse = 1.0F / parked[i].total;
#pragma unroll
                for (uint32_t k = 0; k < 2 * OCTETS; k++) {
                    sum(i, k) = averaged(sum(i, k), inverse);
                }
            }
            if (!MIXED && last && is_gated(task)) {
                combine(i, query_gates(task, note.index) + column, columns,
                        [](float gate, float result) { return gated(result, gate); });
            }
            store(i, out, columns);
        }
    }
};
