// Attention for many queries on Hopper, with the same bits as attention.cu. One warp feeds a ring
// of panels by bulk copies, and two warpgroups each attend for 64 queries. The widest heads' sums
// do not fit one warpgroup's registers, so there both take the same queries, and half of the
// columns each.
#include "backend/cuda/kernels/panels.cuh"
#include "backend/cuda/kernels/queries.cuh"
#include "backend/cuda/kernels/results.cuh"

#define GROUP_WARPS 4
#define GROUP_THREADS (GROUP_WARPS * WARP_LANES)
#define FEEDER_REGISTERS 24
#define ATTENDER_REGISTERS 240
#define STRIP_OCTETS (STRIP_COLUMNS / 8)

template <uint32_t WIDTH> struct HopperAttention {
    static constexpr uint32_t PANEL = HOPPER_PANEL_COLUMNS(WIDTH);
    static constexpr uint32_t PANELS = WIDTH / PANEL;
    static constexpr uint32_t STRIPS = PANEL / STRIP_COLUMNS;
    static constexpr uint32_t TEAMS = 2 / PANELS;
    static constexpr uint32_t TEAM_WARPS = PANELS * GROUP_WARPS;
    static constexpr uint32_t QUERY_BATCH = 4 * TEAMS;
    using Queries = TeamQueries<WIDTH, HOPPER_TEAM_QUERIES, TEAM_WARPS>;
    using Sums = Results<1, PANEL / 8, PANEL / 8, 0>;

    struct Shared {
        uint8_t ring[HOPPER_STAGES][STRIPS][STRIP_BYTES];
        uint8_t queries[TEAMS][WIDTH / STRIP_COLUMNS][STRIP_BYTES];
        QueryNote notes[TEAMS][HOPPER_TEAM_QUERIES];
        uint32_t ones[WARPGROUP_ONES];
        uint64_t filled[HOPPER_STAGES];
        uint64_t emptied[HOPPER_STAGES];
    };
    static_assert(sizeof(Shared) <= HOPPER_SHARED_SIZE(WIDTH));

    // A place in the ring.
    struct Turn {
        uint32_t stage;
        uint32_t parity;

        MEMBER void advance() {
            stage = stage + 1 == HOPPER_STAGES ? 0 : stage + 1;
            parity ^= stage == 0;
        }
    };

    MEMBER static Shared &shared() {
        return *(Shared *)shared_memory();
    }

    // Slots that the block does not see may hold anything, and become zeros.
    MEMBER static void copy_some_slots(const uint8_t *panel, Range seen, uint32_t stage) {
        uint32_t first = seen.first * STRIP_ROW_BYTES;
        uint32_t size = (seen.end - seen.first) * STRIP_ROW_BYTES;
#pragma unroll 1
        for (uint32_t strip = 0; strip < STRIPS; strip++) {
            uint8_t *to = shared().ring[stage][strip];
#pragma unroll 1
            for (uint32_t at = size + lane_index() * CHUNK_BYTES; at < STRIP_BYTES;
                 at += WARP_LANES * CHUNK_BYTES) {
                *(uint4 *)(to + (first + at) % STRIP_BYTES) = {0, 0, 0, 0};
            }
        }
        publish_to_warpgroups();
        __syncwarp();
        if (lane_index() == 0) {
            arrive_expecting(&shared().filled[stage], STRIPS * size);
#pragma unroll 1
            for (uint32_t at = first; at < STRIPS * STRIP_BYTES; at += STRIP_BYTES) {
                copy_bulk(shared().ring[stage][0] + at, panel + at, size, &shared().filled[stage]);
            }
        }
    }

    MEMBER static void feed(const AttendTask &task, const QueryBlock &block, Range slots) {
        Range tiles = tiles_of(slots);
        PageWalk<WIDTH> walk(task, block, tiles);
        Turn turn = {0, 1};
        await_inputs();
        for (uint32_t tile = tiles.first; tile < tiles.end; tile++) {
            const uint8_t *panel = walk.head_in(tile);
            uint32_t start = tile * PAGE_SLOTS;
            Range seen = {max(slots.first, start) - start, min(slots.end - start, PAGE_SLOTS)};
#pragma unroll 1
            for (uint32_t i = 0; i < 2 * PANELS; i++, panel += STRIPS * STRIP_BYTES) {
                await_phase(&shared().emptied[turn.stage], turn.parity);
                if (i >= PANELS && seen.end - seen.first < PAGE_SLOTS) {
                    copy_some_slots(panel, seen, turn.stage);
                } else if (lane_index() == 0) {
                    uint64_t *filled = &shared().filled[turn.stage];
                    arrive_expecting(filled, STRIPS * STRIP_BYTES);
                    copy_bulk(shared().ring[turn.stage], panel, STRIPS * STRIP_BYTES, filled);
                }
                turn.advance();
            }
        }
    }

    MEMBER static uint32_t take(Turn &turn) {
        uint32_t stage = turn.stage;
        await_phase(&shared().filled[stage], turn.parity);
        turn.advance();
        return stage;
    }

    MEMBER static void give_back(uint32_t stage) {
        __syncwarp();
        if (lane_index() == 0) {
            arrive(&shared().emptied[stage]);
        }
    }

    template <uint32_t OCTETS> MEMBER static void settle(float (&sums)[OCTETS][4]) {
#pragma unroll
        for (uint32_t i = 0; i < 4 * OCTETS; i++) {
            settled(sums[i / 4][i % 4]);
        }
    }

    MEMBER static void score(float (&scores)[STRIP_OCTETS][4], Turn &turn, uint32_t team) {
        uint32_t stages[PANELS];
#pragma unroll
        for (uint32_t panel = 0; panel < PANELS; panel++) {
            stages[panel] = take(turn);
            warpgroup_rows_f16<STRIPS>(scores, shared().queries[team][panel * STRIPS],
                                       shared().ring[stages[panel]], panel > 0);
        }
        if constexpr (PANELS > 1) {
            await_warpgroup<1>();
            give_back(stages[0]);
        }
        await_warpgroup<0>();
        settle(scores);
        give_back(stages[PANELS - 1]);
    }

    MEMBER static void weigh(float (&scores)[STRIP_OCTETS][4], const QueryNote notes[2],
                             uint32_t tile, Sums &results, uint32_t weights[16]) {
        uint32_t start = tile * PAGE_SLOTS;
        auto sees_tile = [&](const QueryNote &note) {
            return start >= note.first_slot &&
                   start + PAGE_SLOTS <= note.first_slot + note.slot_count;
        };
        float largest[2];
        if (__all_sync(ALL_LANES, sees_tile(notes[0]) && sees_tile(notes[1]))) {
            largest[0] = mask_scores(scores, 0, notes[0], start, true);
            largest[1] = mask_scores(scores, 1, notes[1], start, true);
        } else {
            largest[0] = mask_scores(scores, 0, notes[0], start, false);
            largest[1] = mask_scores(scores, 1, notes[1], start, false);
        }
#pragma unroll
        for (uint32_t i = 0; i < 2 * STRIP_OCTETS; i++) {
            weights[i] = weight_pair(&scores[i / 2][i % 2 * 2], largest[i % 2]);
        }
        results.begin_tile(0, largest[0]);
        results.begin_tile(1, largest[1]);
    }

    // One strip's product runs while the last one's is folded in.
    MEMBER static void add_values(uint32_t weights[16], uint32_t stage, Sums &results) {
        float totals[1][4];
        float parts[2][STRIP_OCTETS][4];
        warpgroup_totals_f16(totals[0], weights, shared().ones);
        warpgroup_columns_f16(parts[0], weights, shared().ring[stage][0]);
#pragma unroll
        for (uint32_t strip = 0; strip < STRIPS; strip++) {
            if (strip + 1 < STRIPS) {
                warpgroup_columns_f16(parts[1 - strip % 2], weights,
                                      shared().ring[stage][strip + 1]);
            }
            if (strip == 0) {
                results.shrink();
            }
            if (strip + 1 < STRIPS) {
                await_warpgroup<1>();
            } else {
                await_warpgroup<0>();
                give_back(stage);
            }
            settle(parts[strip % 2]);
#pragma unroll
            for (uint32_t octet = 0; octet < STRIP_OCTETS; octet++) {
                results.add_octet(0, strip * STRIP_OCTETS + octet, parts[strip % 2][octet]);
            }
        }
        settle(totals);
        results.add_totals(0, totals[0]);
    }

    MEMBER static void attend_tile(Turn &turn, const QueryNote notes[2], uint32_t tile,
                                   uint32_t group, Sums &results) {
        float scores[STRIP_OCTETS][4];
        uint32_t weights[16];
        score(scores, turn, group / PANELS);
        weigh(scores, notes, tile, results, weights);
        if (PANELS > 1 && group == 1) {
            give_back(take(turn));
        }
        add_values(weights, take(turn), results);
        if (PANELS > 1 && group == 0) {
            give_back(take(turn));
        }
    }

    MEMBER static void attend(const AttendTask &task, const QueryBlock &block, Range tiles,
                              uint32_t group) {
        uint32_t team = group / PANELS;
        Queries(task, block, team)
            .template prepare<QUERY_BATCH>(shared().queries[team][0], shared().notes[team]);
        publish_to_warpgroups();
        sync_some_threads(1 + team, TEAM_WARPS * WARP_LANES);
        const QueryNote *band = shared().notes[team] + warp_index() % GROUP_WARPS * 16;
        QueryNote notes[2] = {band[lane_query(0)], band[lane_query(1)]};
        Turn turn = {0, 0};
        Sums results;
        for (uint32_t tile = tiles.first; tile < tiles.end;) {
            bool first = tile == tiles.first;
            uint32_t end = end_of_stretch(task.store.cache, tiles, tile);
            results.clear();
            do {
                attend_tile(turn, notes, tile, group, results);
            } while (++tile < end);
            results.end_stretch(task, band, group % PANELS * PANEL, first, tile == tiles.end);
        }
    }

    MEMBER static void run(const AttendTask &task) {
        release_next();
        QueryBlock block = task.blocks[blockIdx.y];
        Range slots = slots_seen(task.store.cache, block);
        uint32_t groups = block.count > HOPPER_TEAM_QUERIES ? 2 : PANELS;
        if (threadIdx.x < HOPPER_STAGES) {
            start_phases(&shared().filled[threadIdx.x], 1);
            start_phases(&shared().emptied[threadIdx.x], groups * GROUP_WARPS);
        }
        if (threadIdx.x < WARPGROUP_ONES) {
            shared().ones[threadIdx.x] = F16_ONES;
        }
        publish_to_warpgroups();
        __syncthreads();
        // The shuffle tells the compiler that a warp agrees.
        uint32_t group = __shfl_sync(ALL_LANES, threadIdx.x / GROUP_THREADS, 0);
        if (group == 2) {
            give_up_registers<FEEDER_REGISTERS>();
            if (warp_index() % GROUP_WARPS == 0) {
                feed(task, block, slots);
            }
        } else {
            take_registers<ATTENDER_REGISTERS>();
            if (group < groups) {
                attend(task, block, tiles_of(slots), group);
            }
        }
    }
};

// The host tells the empty kernels by their threads.
#if HAS_WARPGROUPS
#define DEFINE_ATTENTION(width)                                    \
    KERNEL(attend_hopper_##width, AttendTask, HOPPER_THREADS, 1) { \
        HopperAttention<width>::run(task);                         \
    }
#else
#define DEFINE_ATTENTION(width)                                \
    KERNEL(attend_hopper_##width, AttendTask, WARP_LANES, 1) { \
    }
#endif

DEFINE_ATTENTION(64)
DEFINE_ATTENTION(128)
DEFINE_ATTENTION(256)
DEFINE_ATTENTION(512)
