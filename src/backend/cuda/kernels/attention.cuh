// Attention over panels of F16 keys and values, on any card's tensor cores.
//
// Each tile is a softmax of its own, summed from zero, and is folded into its segment. No sum is
// split between warps, so how a kernel shares out queries, keys and columns changes no bit.
#pragma once

#include "backend/cuda/kernels/panels.cuh"
#include "backend/cuda/kernels/queries.cuh"
#include "backend/cuda/kernels/results.cuh"

#define MOST_KEY_WARPS 4
#define ATTENTION_THREADS (ATTENTION_MOST_WARPS * WARP_LANES)

template <uint32_t WIDTH, uint32_t TEAM_QUERIES, uint32_t TEAM_WARPS, typename Ring>
struct Attention {
    static constexpr uint32_t BANDS = TEAM_QUERIES / 16;
    static constexpr uint32_t PANEL = PANEL_COLUMNS(WIDTH);
    static constexpr uint32_t PANELS = WIDTH / PANEL;
    // Each of these reads all the queries, so more would only keep shared memory busy.
    static constexpr uint32_t KEY_WARPS = TEAM_WARPS < MOST_KEY_WARPS ? TEAM_WARPS : MOST_KEY_WARPS;
    static constexpr uint32_t KEY_OCTETS = PAGE_SLOTS / 8 / KEY_WARPS;
    static constexpr uint32_t PANEL_OCTETS = PANEL / 8 / TEAM_WARPS;
    static constexpr uint32_t STEPS = PAGE_SLOTS / 16;
    static constexpr bool FEW = TEAM_WARPS == ATTENTION_MOST_WARPS;
    using Queries = TeamQueries<WIDTH, TEAM_QUERIES, KEY_WARPS>;
    using Scores = float[BANDS][KEY_OCTETS][4];
    using Weights = uint32_t[BANDS][STEPS][4];

    // The teams' shared memory follows the ring.
    struct Team {
        uint8_t queries[TEAM_QUERIES * WIDTH * 2];       // Strips.
        uint8_t weights[TEAM_QUERIES * STRIP_ROW_BYTES]; // A strip.
        QueryNote notes[TEAM_QUERIES];
        Floats<KEY_WARPS> largest[TEAM_QUERIES]; // Scores.
    };

    const AttendTask &task;
    QueryBlock block;
    Results<BANDS, PANELS * PANEL_OCTETS, PANEL_OCTETS, PANEL> results;

    MEMBER explicit Attention(const AttendTask &whole)
        : task(whole), block(whole.blocks[blockIdx.y]) {
    }

    MEMBER static uint32_t team() {
        return FEW ? 0 : warp_index() / TEAM_WARPS;
    }

    MEMBER static Team &own() {
        return ((Team *)(shared_memory() + Ring::BYTES))[team()];
    }

    MEMBER static uint32_t member() {
        return warp_index() % TEAM_WARPS;
    }

    MEMBER static uint32_t first_key() {
        return member() * KEY_OCTETS * 8;
    }

    MEMBER static uint32_t first_column() {
        return member() * PANEL_OCTETS * 8;
    }

    // When the block stores its own row, all other slots are from earlier steps, and are fetched
    // while the kernel before this one runs.
    MEMBER void start(Ring &ring, Range tiles) const {
        bool stores = FEW && Ring::TAKES_NEW_ROWS && task.store.row_count > 0;
        if (!stores) {
            await_inputs();
        }
        ring.start(stores ? block.first_slot : NO_SLOT);
        uint32_t tile = block.first_slot / PAGE_SLOTS;
        if (member() < KEY_WARPS) {
            Queries(task, block, team())
                .template prepare<FEW ? 2 : 4, Ring::MIXED>(own().queries, own().notes);
        } else if (stores && tile < tiles.end && member() < KEY_WARPS + 2) {
            uint32_t in_ring =
                min(tile - tiles.first, (uint32_t)FEW_STAGES) * PageWalk<WIDTH>::HEAD_BYTES;
            NewHead<WIDTH, VECTOR_RUN> head(task.store, block.first / task.group, blockIdx.x,
                                            member() % 2);
            head.write_f16(WIDTH, shared_memory() + in_ring, (int32_t)(Ring::BYTES - in_ring));
        } else {
            await_inputs();
        }
    }

    // A band's 16 columns from `column` on, as a product's first operand.
    MEMBER static void load_band(uint32_t out[4], const uint8_t *strips, uint32_t band,
                                 uint32_t column) {
        uint32_t lane = strip_offset(TEAM_QUERIES, lane_index() % 16, lane_index() / 16 * 8);
        load_matrices(out, strips + strip_step(lane, TEAM_QUERIES, band * 16, column));
    }

    MEMBER static void score_panel(Scores &scores, const uint8_t *keys, uint32_t panel) {
        uint32_t lane =
            strip_offset(PAGE_SLOTS, first_key() + lane_index() % 8, lane_index() / 8 * 8);
#pragma unroll
        for (uint32_t column = 0; column < PANEL; column += 32) {
            uint32_t queries[2][BANDS][4];
            uint32_t key[KEY_OCTETS][4];
#pragma unroll
            for (uint32_t band = 0; band < BANDS; band++) {
                load_band(queries[0][band], own().queries, band, panel * PANEL + column);
                load_band(queries[1][band], own().queries, band, panel * PANEL + column + 16);
            }
#pragma unroll
            for (uint32_t octet = 0; octet < KEY_OCTETS; octet++) {
                load_matrices(key[octet], keys + strip_step(lane, PAGE_SLOTS, octet * 8, column));
            }
#pragma unroll
            for (uint32_t i = 0; i < 2 * KEY_OCTETS * BANDS; i++) {
                uint32_t half = i / (KEY_OCTETS * BANDS);
                uint32_t octet = i / BANDS % KEY_OCTETS;
                mma_f16(scores[i % BANDS][octet], queries[half][i % BANDS], key[octet][2 * half],
                        key[octet][2 * half + 1]);
            }
        }
    }

    // Tells the team each query's largest score.
    MEMBER static void mask(Scores &scores, uint32_t tile) {
#pragma unroll
        for (uint32_t i = 0; i < 2 * BANDS; i++) {
            QueryNote note = own().notes[lane_query(i)];
            float largest =
                mask_scores(scores[i / 2], i % 2, note, tile * PAGE_SLOTS + first_key(), false);
            if (lane_place_in_octet() == 0) {
                own().largest[lane_query(i)].of[member()] = largest;
            }
        }
    }

    // Gives the team the tile's weights.
    MEMBER void weigh(const Scores &scores) {
#pragma unroll
        for (uint32_t i = 0; i < 2 * BANDS; i++) {
            Floats<KEY_WARPS> of_warps = own().largest[lane_query(i)];
            float largest = of_warps.of[0];
#pragma unroll
            for (uint32_t warp = 1; warp < KEY_WARPS; warp++) {
                largest = fmaxf(largest, of_warps.of[warp]);
            }
            results.begin_tile(i, largest);
#pragma unroll
            for (uint32_t octet = 0; octet < KEY_OCTETS; octet++) {
                uint32_t key = first_key() + octet * 8 + lane_place_in_octet();
                uint32_t pair = weight_pair(&scores[i / 2][octet][i % 2 * 2], largest);
                if (member() < KEY_WARPS) {
                    *(uint32_t *)(own().weights + strip_offset(TEAM_QUERIES, lane_query(i), key)) =
                        pair;
                }
            }
        }
    }

    MEMBER void load_weights(Weights &weights) {
#pragma unroll
        for (uint32_t band = 0; band < BANDS; band++) {
            float totals[4] = {};
#pragma unroll
            for (uint32_t step = 0; step < STEPS; step++) {
                load_band(weights[band][step], own().weights, band, step * 16);
                mma_f16(totals, weights[band][step], F16_ONES, F16_ONES);
            }
            results.add_totals(band, totals);
        }
    }

    MEMBER void add_panel(const Weights &weights, const uint8_t *values, uint32_t panel) {
        uint32_t lane = strip_offset(PAGE_SLOTS, lane_index(), first_column());
#pragma unroll
        for (uint32_t octet = 0; octet < PANEL_OCTETS; octet++) {
            uint32_t value[2 * STEPS];
            load_matrices_transposed(value, values + strip_step(lane, PAGE_SLOTS, 0, octet * 8));
            load_matrices_transposed(value + 4,
                                     values + strip_step(lane, PAGE_SLOTS, 32, octet * 8));
            float parts[BANDS][4] = {};
#pragma unroll
            for (uint32_t i = 0; i < STEPS * BANDS; i++) {
                uint32_t step = i / BANDS;
                mma_f16(parts[i % BANDS], weights[i % BANDS][step], value[2 * step],
                        value[2 * step + 1]);
            }
#pragma unroll
            for (uint32_t band = 0; band < BANDS; band++) {
                results.add_octet(band, panel * PANEL_OCTETS + octet, parts[band]);
            }
        }
    }

    MEMBER void attend_tile(Ring &ring, uint32_t tile) {
        Scores scores = {};
#pragma unroll
        for (uint32_t panel = 0; panel < PANELS; panel++) {
            const uint8_t *keys = ring.take();
            if (member() < KEY_WARPS) {
                score_panel(scores, keys, panel);
            }
        }
        if (member() < KEY_WARPS) {
            mask(scores, tile);
        }
        __syncthreads();
        weigh(scores);
        results.shrink();
        Weights weights;
#pragma unroll
        for (uint32_t panel = 0; panel < PANELS; panel++) {
            const uint8_t *values = ring.take();
            if (panel == 0) {
                load_weights(weights);
            }
            add_panel(weights, values, panel);
        }
    }

    MEMBER void write_partials(uint32_t segment) {
        uint32_t column = first_column() + lane_place_in_octet();
#pragma unroll
        for (uint32_t i = 0; i < 2 * BANDS; i++) {
            size_t index = partials_index(task, blockIdx.x, lane_query(i)) + segment;
            if (lane_query(i) < block.count) {
                results.store(i, task.sums + index * WIDTH + column, WIDTH);
                if (column == 0) {
                    task.softmaxes[index] = results.softmax[i];
                }
            }
        }
    }

    // Shares are as even as whole segments allow, so some may be empty.
    MEMBER uint32_t first_of_share(Range all, uint32_t share) const {
        uint32_t tile = all.first + (all.end - all.first) * share / gridDim.z;
        return tile == all.first ? tile : min(all.end, end_of_segment(task.store.cache, tile - 1));
    }

    MEMBER void run() {
        release_next();
        const CacheView &cache = task.store.cache;
        Range slots = slots_seen(cache, block);
        Range tiles = tiles_of(slots);
        uint32_t first_segment = segment_of_tile(cache.window, tiles.first);
        bool split = FEW && gridDim.z > 1;
        if (split) {
            tiles = {first_of_share(tiles, blockIdx.z), first_of_share(tiles, blockIdx.z + 1)};
        }
        if (tiles.first == tiles.end) {
            await_inputs();
            return;
        }
        Ring ring(task, block, slots, tiles);
        start(ring, tiles);
        for (uint32_t tile = tiles.first; tile < tiles.end;) {
            bool first = tile == tiles.first;
            uint32_t end = split ? min(tiles.end, end_of_segment(cache, tile))
                                 : end_of_stretch(cache, tiles, tile);
            results.clear();
            do {
                attend_tile(ring, tile);
            } while (++tile < end);
            if (split) {
                write_partials(segment_of_tile(cache.window, tile - 1) - first_segment);
            } else {
                results.template end_stretch<Ring::MIXED>(task, own().notes, first_column(), first,
                                                          tile == tiles.end);
            }
        }
    }
};

// `Ring` is a template of a width, a number of stages and a block's threads, like PanelRing.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_ATTENTION(few, many, Ring, width)                                       \
    KERNEL(few##_##width, AttendTask, ATTENTION_THREADS, FEW_RESIDENT_BLOCKS) {        \
        using Few = Ring<width, FEW_STAGES, ATTENTION_THREADS>;                        \
        Attention<width, FEW_TEAM_QUERIES, FEW_TEAM_WARPS, Few>(task).run();           \
    }                                                                                  \
    KERNEL(many##_##width, AttendTask, ATTENTION_THREADS, width > 64 ? 1 : 2) {        \
        using Many = Ring<width, MANY_STAGES, 0>;                                      \
        Attention<width, MANY_TEAM_QUERIES, MANY_TEAM_WARPS(width), Many>(task).run(); \
    }
// NOLINTEND(bugprone-macro-parentheses)
