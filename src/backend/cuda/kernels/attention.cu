// Attention over F16 keys and values, on tensor cores.
//
// Each tile is a softmax of its own, summed from zero, and is folded into its segment. No sum is
// split between warps, so how a kernel shares out queries, keys and columns changes no bit.
#include "backend/cuda/kernels/panels.cuh"

#define F16_ONES 0x3C003C00U
#define F32_EXPONENT_MASK 0x7F800000U

// A band is the 16 queries of one tensor-core product, and an octet its 8 keys or columns. A lane
// has two adjacent results for each of two queries of a band.
template <uint32_t WIDTH, uint32_t TEAM_QUERIES, uint32_t TEAM_WARPS, uint32_t STAGES>
struct Attention {
    static constexpr uint32_t BANDS = TEAM_QUERIES / 16;
    static constexpr uint32_t LANE_QUERIES = 2 * BANDS;
    static constexpr uint32_t PANEL = PANEL_COLUMNS(WIDTH);
    static constexpr uint32_t PANELS = WIDTH / PANEL;
    static constexpr uint32_t KEY_OCTETS = PAGE_SLOTS / 8 / TEAM_WARPS;
    static constexpr uint32_t PANEL_OCTETS = PANEL / 8 / TEAM_WARPS;
    static constexpr uint32_t OCTETS = PANELS * PANEL_OCTETS;
    static constexpr bool FEW = TEAM_WARPS == ATTENTION_MOST_WARPS;
    // How many queries a warp fetches in one trip.
    static constexpr uint32_t BATCH = FEW ? 1 : 4;
    using Ring = PanelRing<WIDTH, STAGES>;
    using Scores = float[BANDS][KEY_OCTETS][4];

    const AttendTask &task;
    const CacheView &cache;
    QueryBlock block;
    uint32_t kv_head;
    PartialSoftmax softmax[LANE_QUERIES];
    float sums[BANDS][OCTETS][4];
    // Of the earlier segments, whose sums wait in the output.
    PartialSoftmax parked[LANE_QUERIES];
    bool has_parked;

    MEMBER explicit Attention(const AttendTask &whole)
        : task(whole), cache(whole.store.cache), block(whole.blocks[blockIdx.y]),
          kv_head(blockIdx.x), has_parked(false) {
    }

    MEMBER static uint32_t team() {
        return FEW ? 0 : warp_index() / TEAM_WARPS;
    }

    MEMBER static uint32_t member() {
        return warp_index() % TEAM_WARPS;
    }

    MEMBER static uint32_t lane_query(uint32_t i) {
        return i * 8 + lane_index() / 4;
    }

    MEMBER static uint32_t lane_column(uint32_t octet) {
        uint32_t in_panel = member() * PANEL_OCTETS + octet % PANEL_OCTETS;
        return octet / PANEL_OCTETS * PANEL + in_panel * 8 + lane_index() % 4 * 2;
    }

    // A team's shared memory follows the ring.
    struct Team {
        uint8_t queries[TEAM_QUERIES * WIDTH * 2];       // Strips.
        uint8_t weights[TEAM_QUERIES * STRIP_ROW_BYTES]; // A strip.
        QueryNote notes[TEAM_QUERIES];
        float largest[TEAM_QUERIES][TEAM_WARPS];
    };

    MEMBER static Team &own() {
        return ((Team *)(shared_memory() + Ring::BYTES))[team()];
    }

    MEMBER bool exists(uint32_t query) const {
        return team() * TEAM_QUERIES + query < block.count;
    }

    // Queries past the block's end repeat its last.
    MEMBER uint32_t number_of(uint32_t query) const {
        return block.first + min(team() * TEAM_QUERIES + query, block.count - 1);
    }

    MEMBER void note_queries() const {
        if (member() == 0 && lane_index() < TEAM_QUERIES) {
            uint32_t number = number_of(lane_index());
            const DeviceRow &row = cache.rows[number / task.group];
            QueryNote &note = own().notes[lane_index()];
            note.first_slot = first_visible(cache, row.slot);
            note.slot_count = exists(lane_index()) ? row.last_visible + 1 - note.first_slot : 0;
            note.index = query_index(task, number, kv_head);
        }
    }

    // A power of two brings the largest column to between 1 and 2, so no query overflows F16.
    MEMBER void write_query(const Head<WIDTH> &head, uint32_t query) const {
        float largest = fminf(fmaxf(head.largest_magnitude(), 1e-30F), 1e30F);
        uint32_t exponent = __float_as_uint(largest) & F32_EXPONENT_MASK;
        float inverse = __uint_as_float(2 * __float_as_uint(1.0F) - exponent);
        head.each(cache, [&](uint32_t column, float x) {
            *(uint16_t *)(own().queries + strip_offset(TEAM_QUERIES, query, column)) =
                (uint16_t)pack_f16(x * inverse, 0);
        });
        if (lane_index() == 0) {
            own().notes[query].factor = __uint_as_float(exponent) * task.scale;
        }
    }

    // `meanwhile` runs once the first queries are on their way.
    template <typename Work>
    MEMBER void prepare_queries(const Head<WIDTH> &weights, Work meanwhile) const {
#pragma unroll 1
        for (uint32_t first = member() * BATCH; first < TEAM_QUERIES; first += TEAM_WARPS * BATCH) {
            Head<WIDTH> heads[BATCH];
            Head<WIDTH> turns[BATCH];
            if (exists(first)) {
#pragma unroll
                for (uint32_t i = 0; i < BATCH; i++) {
                    uint32_t number = number_of(first + i);
                    const float *input = query_input(task, query_index(task, number, kv_head));
                    heads[i] = Head<WIDTH>::load(cache, input);
                    turns[i] = Head<WIDTH>::turns_of(cache, number / task.group);
                }
            }
            if (first == member() * BATCH) {
                meanwhile();
            }
            if (exists(first)) {
#pragma unroll
                for (uint32_t i = 0; i < BATCH; i++) {
                    heads[i].normalize(cache, weights, task.queries.epsilon);
                    heads[i].rotate(turns[i]);
                    write_query(heads[i], first + i);
                }
            }
        }
    }

    // When the block stores its own row, all other slots are from earlier steps, and are fetched
    // while the kernel before this one runs.
    MEMBER void start(Ring &ring, Range tiles) const {
        Head<WIDTH> weights = Head<WIDTH>::weights_of(cache, task.queries);
        bool stores = FEW && task.store.row_count > 0;
        if (!stores) {
            await_inputs();
        }
        ring.start(stores ? block.first_slot : NO_SLOT);
        note_queries();
        if constexpr (FEW) {
            NewSlot<WIDTH> slot(task.store, block.first / task.group, kv_head);
            uint32_t tile = block.first_slot / PAGE_SLOTS;
            uint32_t in_ring = min(tile - tiles.first, STAGES) * Ring::HEAD_BYTES;
            await_inputs();
            prepare_queries(weights, [&] {
                if (stores && tile < tiles.end && member() == TEAM_WARPS - 1) {
                    slot.read();
                    slot.write_f16(shared_memory() + in_ring, (int32_t)(Ring::BYTES - in_ring));
                }
            });
        } else {
            prepare_queries(weights, [] {});
        }
    }

    MEMBER void clear() {
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUERIES; i++) {
            softmax[i] = {NO_SCORE, 0};
#pragma unroll
            for (uint32_t octet = 0; octet < OCTETS; octet++) {
                sums[i / 2][octet][i % 2 * 2] = 0;
                sums[i / 2][octet][i % 2 * 2 + 1] = 0;
            }
        }
    }

    // A band's 16 columns from `column` on, as a product's first operand.
    MEMBER static void load_band(uint32_t out[4], const uint8_t *strips, uint32_t band,
                                 uint32_t column) {
        uint32_t lane = strip_offset(TEAM_QUERIES, lane_index() % 16, lane_index() / 16 * 8);
        load_matrices(out,
                      strips + (lane ^ (column % STRIP_COLUMNS * 2)) +
                          strip_offset(TEAM_QUERIES, band * 16, column - column % STRIP_COLUMNS));
    }

    MEMBER static void score_panel(Scores &scores, const uint8_t *keys, uint32_t panel) {
        uint32_t lane = strip_offset(PAGE_SLOTS, member() * KEY_OCTETS * 8 + lane_index() % 8,
                                     lane_index() / 8 * 8);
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
                load_matrices(key[octet], keys + (lane ^ (column % STRIP_COLUMNS * 2)) +
                                              strip_offset(PAGE_SLOTS, octet * 8,
                                                           column - column % STRIP_COLUMNS));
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

    // Scales and masks the scores, and tells the team each query's largest.
    MEMBER static void mask(Scores &scores, uint32_t tile) {
        uint32_t first = tile * PAGE_SLOTS + member() * KEY_OCTETS * 8 + lane_index() % 4 * 2;
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUERIES; i++) {
            QueryNote note = own().notes[lane_query(i)];
            float largest = NO_SCORE;
#pragma unroll
            for (uint32_t k = 0; k < 2 * KEY_OCTETS; k++) {
                float &score = scores[i / 2][k / 2][i % 2 * 2 + k % 2];
                bool seen = first - note.first_slot + k / 2 * 8 + k % 2 < note.slot_count;
                score = seen ? score * note.factor : -INFINITY;
                largest = fmaxf(largest, score);
            }
            largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
            largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
            if (lane_index() % 4 == 0) {
                own().largest[lane_query(i)][member()] = largest;
            }
        }
    }

    // Gives the team the tile's weights, and works out how the tile is folded in.
    MEMBER void weigh(const Scores &scores, Fold folds[LANE_QUERIES]) {
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUERIES; i++) {
            float largest = NO_SCORE;
#pragma unroll
            for (uint32_t warp = 0; warp < TEAM_WARPS; warp++) {
                largest = fmaxf(largest, own().largest[lane_query(i)][warp]);
            }
            folds[i] = Fold::of(softmax[i].largest, largest);
#pragma unroll
            for (uint32_t octet = 0; octet < KEY_OCTETS; octet++) {
                const float *pair = &scores[i / 2][octet][i % 2 * 2];
                uint32_t key = (member() * KEY_OCTETS + octet) * 8 + lane_index() % 4 * 2;
                *(uint32_t *)(own().weights + strip_offset(TEAM_QUERIES, lane_query(i), key)) =
                    pack_f16(fast_exp2(pair[0] - largest), fast_exp2(pair[1] - largest));
            }
        }
    }

    // The first half of a fold, which changes nothing unless a query's largest score has grown.
    MEMBER void shrink(const Fold folds[LANE_QUERIES]) {
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUERIES; i++) {
            if (FEW || __any_sync(ALL_LANES, folds[i].before != 1)) {
#pragma unroll
                for (uint32_t k = 0; k < 2 * OCTETS; k++) {
                    sums[i / 2][k / 2][i % 2 * 2 + k % 2] *= folds[i].before;
                }
            }
        }
    }

    using Weights = uint32_t[BANDS][PAGE_SLOTS / 16][4];

    // A column of ones gives the total of the weights as they were rounded.
    MEMBER void load_weights(Weights &weights, const Fold folds[LANE_QUERIES]) {
#pragma unroll
        for (uint32_t band = 0; band < BANDS; band++) {
            float totals[4] = {};
#pragma unroll
            for (uint32_t step = 0; step < PAGE_SLOTS / 16; step++) {
                load_band(weights[band][step], own().weights, band, step * 16);
                mma_f16(totals, weights[band][step], F16_ONES, F16_ONES);
            }
#pragma unroll
            for (uint32_t i = 2 * band; i < 2 * band + 2; i++) {
                softmax[i].total = folds[i](softmax[i].total, totals[i % 2 * 2]);
            }
        }
    }

    MEMBER void add_panel(const Weights &weights, const Fold folds[LANE_QUERIES],
                          const uint8_t *values, uint32_t panel) {
        uint32_t lane = strip_offset(PAGE_SLOTS, lane_index(), member() * PANEL_OCTETS * 8);
#pragma unroll
        for (uint32_t octet = 0; octet < PANEL_OCTETS; octet++) {
            uint32_t value[8];
            load_matrices_transposed(value, values + (lane ^ (octet * 16)));
            load_matrices_transposed(value + 4, values + (lane ^ (octet * 16)) + STRIP_BYTES / 2);
            float parts[BANDS][4] = {};
#pragma unroll
            for (uint32_t i = 0; i < PAGE_SLOTS / 16 * BANDS; i++) {
                uint32_t step = i / BANDS;
                mma_f16(parts[i % BANDS], weights[i % BANDS][step], value[2 * step],
                        value[2 * step + 1]);
            }
#pragma unroll
            for (uint32_t i = 0; i < 4 * BANDS; i++) {
                float &sum = sums[i / 4][panel * PANEL_OCTETS + octet][i % 4];
                sum = fmaf(parts[i / 4][i % 4], folds[i / 2].added, sum);
            }
        }
    }

    MEMBER void attend_tile(Ring &ring, uint32_t tile) {
        Scores scores = {};
#pragma unroll
        for (uint32_t panel = 0; panel < PANELS; panel++) {
            score_panel(scores, ring.take(), panel);
        }
        mask(scores, tile);
        __syncthreads();
        Fold folds[LANE_QUERIES];
        weigh(scores, folds);
        shrink(folds);
        Weights weights;
#pragma unroll
        for (uint32_t panel = 0; panel < PANELS; panel++) {
            const uint8_t *values = ring.take();
            if (panel == 0) {
                load_weights(weights, folds);
            }
            add_panel(weights, folds, values, panel);
        }
    }

    MEMBER float2 sum_pair(uint32_t i, uint32_t octet) const {
        return {sums[i / 2][octet][i % 2 * 2], sums[i / 2][octet][i % 2 * 2 + 1]};
    }

    MEMBER void write_partials(uint32_t segment) const {
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUERIES; i++) {
            size_t index = partials_index(task, kv_head, lane_query(i)) + segment;
            if (!exists(lane_query(i))) {
                continue;
            }
            if (member() == 0 && lane_index() % 4 == 0) {
                task.softmaxes[index] = softmax[i];
            }
#pragma unroll
            for (uint32_t octet = 0; octet < OCTETS; octet++) {
                *(float2 *)(task.sums + index * WIDTH + lane_column(octet)) = sum_pair(i, octet);
            }
        }
    }

    // Reads this lane's columns of a head, or zeros.
    MEMBER void read_pairs(float2 pairs[OCTETS], const float *head, bool real) const {
#pragma unroll
        for (uint32_t octet = 0; octet < OCTETS; octet++) {
            uint32_t column = lane_column(octet);
            pairs[octet] =
                real && column < cache.head_size ? *(const float2 *)(head + column) : float2{0, 0};
        }
    }

    // Folds the segment in the registers into those parked, and starts another or finishes.
    MEMBER void end_segment(bool last) {
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUERIES; i++) {
            bool real = exists(lane_query(i));
            uint32_t index = own().notes[lane_query(i)].index;
            float *out = task.out + (size_t)index * cache.head_size;
            float2 before[OCTETS];
            float2 gates[OCTETS];
            read_pairs(before, out, real && has_parked);
            read_pairs(gates, query_gates(task, index), real && last && is_gated(task));
            parked[i] = has_parked ? parked[i] : PartialSoftmax{NO_SCORE, 0};
            Fold fold = Fold::of(parked[i].largest, softmax[i].largest);
            parked[i].total = fold(parked[i].total, softmax[i].total);
            float inverse = 1.0F / parked[i].total;
#pragma unroll
            for (uint32_t octet = 0; octet < OCTETS; octet++) {
                float2 sum = sum_pair(i, octet);
                sum = {fold(before[octet].x, sum.x), fold(before[octet].y, sum.y)};
                if (last) {
                    sum = {attended(task, sum.x, inverse, gates[octet].x),
                           attended(task, sum.y, inverse, gates[octet].y)};
                }
                if (real && lane_column(octet) < cache.head_size) {
                    *(float2 *)(out + lane_column(octet)) = sum;
                }
            }
        }
        has_parked = true;
    }

    MEMBER void run() {
        release_next();
        Range slots = slots_seen(cache, block);
        Range tiles = tiles_of(slots);
        bool split = FEW && task.segments > 1;
        if (split) {
            uint32_t segment = segment_of_tile(tiles.first) + blockIdx.z;
            tiles = {max(tiles.first, first_tile_of_segment(segment)),
                     min(tiles.end, first_tile_of_segment(segment + 1))};
        }
        if (tiles.first >= tiles.end) {
            await_inputs();
            return;
        }
        Ring ring(cache, block.first / task.group, kv_head, slots, tiles);
        start(ring, tiles);
        for (uint32_t tile = tiles.first; tile < tiles.end;) {
            // Folding tiles that are segments is the same as folding tiles within one.
            uint32_t next = max(segment_of_tile(tile) + 1, (uint32_t)SINGLE_TILES);
            uint32_t end = min(tiles.end, first_tile_of_segment(next));
            clear();
            do {
                attend_tile(ring, tile);
            } while (++tile < end);
            if (split) {
                write_partials(blockIdx.z);
            } else {
                end_segment(tile == tiles.end);
            }
        }
    }
};

#define ATTENTION_THREADS (ATTENTION_MOST_WARPS * WARP_LANES)

#define DEFINE_ATTENTION(width)                                                               \
    KERNEL(attend_few_##width, AttendTask, ATTENTION_THREADS, 2) {                            \
        Attention<width, FEW_TEAM_QUERIES, FEW_TEAM_WARPS, FEW_STAGES>(task).run();           \
    }                                                                                         \
    KERNEL(attend_many_##width, AttendTask, ATTENTION_THREADS, width > 128 ? 1 : 2) {         \
        Attention<width, MANY_TEAM_QUERIES, MANY_TEAM_WARPS(width), MANY_STAGES>(task).run(); \
    }

DEFINE_ATTENTION(64)
DEFINE_ATTENTION(128)
DEFINE_ATTENTION(256)
DEFINE_ATTENTION(512)
