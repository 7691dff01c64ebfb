// Shares out attention among kernels and blocks. No choice made here changes a bit of a result.
#include "backend/cuda/heads.h"

#define LOG2_E 1.44269504F
// Partial results that need more are made and folded in waves.
#define MOST_PARTIALS_SIZE (32 * MIB)
// Coarse counts of segments let a graph serve for many tokens.
#define SMALLEST_BUCKET 8
#define LARGEST_BUCKET_STEP 32
// Of `fold_many_segments`, for each multiprocessor.
#define MOST_FOLD_BLOCKS 16
// The most blocks in a grid's second dimension.
#define MOST_BLOCKS_DOWN 65535

typedef struct {
    Cuda *cuda;
    const KvAccess *cache;
    AttendTask task;
    size_t width_class;  // 0 for a width of 64, 1 for 128, and so on.
    size_t many_queries; // In a block of the `many` kernel.
    uint8_t *partials;
    size_t partials_room;
} Attention;

static size_t run_end(const KvAccess *cache, size_t first) {
    size_t end = first + 1;
    while (end < cache->row_count && cache->rows[end].sequence == cache->rows[first].sequence) {
        end++;
    }
    return end;
}

// Walks the query blocks of the runs that go to one kind of kernel.
typedef struct {
    const Attention *attention;
    bool few;
    size_t run_end; // A row.
    QueryBlock block;
} Walk;

// A run goes to the `few` kernel if it would leave most of the card idle in the other.
static bool has_few_queries(const Attention *attention, size_t rows) {
    size_t queries = rows * attention->task.group * attention->cache->format.heads;
    return rows == 1 ||
           4 * queries <= attention->cuda->options.card.multiprocessors * MANY_TEAM_QUERIES;
}

static bool next_block(Walk *walk) {
    const KvAccess *cache = walk->attention->cache;
    size_t group = walk->attention->task.group;
    size_t first = walk->block.first + walk->block.count;
    while (first == walk->run_end * group) {
        size_t row = walk->run_end;
        if (row == cache->row_count) {
            return false;
        }
        walk->run_end = run_end(cache, row);
        if (!kv_takes_row(cache, row) ||
            has_few_queries(walk->attention, walk->run_end - row) != walk->few) {
            first = walk->run_end * group;
        }
    }
    size_t most = walk->few ? FEW_TEAM_QUERIES : walk->attention->many_queries;
    size_t count = size_min(most, walk->run_end * group - first);
    walk->block = (QueryBlock){(uint32_t)first, (uint32_t)count, cache->rows[first / group].slot,
                               cache->rows[(first + count - 1) / group].last_visible};
    return true;
}

// The `few` kernel's blocks are at the list's start. The others are at its end, and backwards, so
// that those with the most keys start first.
static const QueryBlock *list_blocks(const Attention *attention, size_t capacity) {
    static const char kinds[KV_CODINGS] = {0};
    const KvAccess *cache = attention->cache;
    size_t variant = cache->row_count << 40 | (size_t)attention->task.group << 24 |
                     cache->format.heads << 8 | attention->many_queries;
    // A window takes the rows of every coding.
    variant |= (size_t)(cache->kind == STATE_WINDOW) << 63;
    ListKey key = {cache->rows, &kinds[cache->format.coding], variant};
    StepList list = step_list(attention->cuda, key, capacity * sizeof(QueryBlock));
    QueryBlock *front = list.unfilled;
    if (front) {
        QueryBlock *back = front + capacity;
        for (Walk walk = {.attention = attention, .few = true}; next_block(&walk);) {
            *front++ = walk.block;
        }
        for (Walk walk = {.attention = attention}; next_block(&walk);) {
            *--back = walk.block;
        }
    }
    return list.device;
}

// Hopper's kernel copies panels as they are stored, so it cannot take codes.
static bool uses_hopper(const Attention *attention) {
    return cuda_uses_hopper(attention->cuda) && !has_codes(attention->cache->format);
}

static KernelName kernel_of(const Attention *attention, bool few) {
    KernelName narrowest = few ? KERNEL_attend_few_64 : KERNEL_attend_many_64;
    if (has_codes(attention->cache->format)) {
        narrowest = few ? KERNEL_attend_few_codes_64 : KERNEL_attend_many_codes_64;
    } else if (!few && uses_hopper(attention)) {
        narrowest = KERNEL_attend_hopper_64;
    }
    return narrowest + attention->width_class;
}

// Of the `many` kernel or Hopper's, with so many queries in a block.
static Grid many_grid(const Attention *attention, size_t queries) {
    const CacheView *cache = &attention->task.store.cache;
    if (uses_hopper(attention)) {
        return (Grid){{cache->heads, 0, 1}, HOPPER_THREADS, HOPPER_SHARED_SIZE(cache->width)};
    }
    uint32_t warps = MANY_TEAM_WARPS(cache->width);
    return (Grid){{cache->heads, 0, 1},
                  (uint32_t)queries / MANY_TEAM_QUERIES * warps * WARP_LANES,
                  attention_shared_size(cache->width, MANY_STAGES, (uint32_t)queries, warps)};
}

// Large blocks fetch the keys less often, but must fit, and be enough to fill the card. Heads of
// 128 take all of a desktop card's shared memory, so these kernels may have no static part.
static size_t choose_many_queries(const Attention *attention) {
    const Card *card = &attention->cuda->options.card;
    const CacheView *cache = &attention->task.store.cache;
    size_t all = attention->cache->row_count * attention->task.group;
    size_t fewest = uses_hopper(attention) ? HOPPER_TEAM_QUERIES : MANY_TEAM_QUERIES;
    size_t queries = MANY_MOST_QUERIES(cache->width);
    while (queries > fewest &&
           (many_grid(attention, queries).shared_size > card->shared_size ||
            2 * size_div_up(all, queries) * cache->heads <= card->multiprocessors)) {
        queries /= 2;
    }
    return queries;
}

static void launch_many(const Attention *attention, const QueryBlock *end) {
    size_t count = 0;
    for (Walk walk = {.attention = attention}; next_block(&walk);) {
        count++;
    }
    AttendTask task = attention->task;
    Grid grid = many_grid(attention, attention->many_queries);
    for (; count > 0; count -= grid.blocks[1]) {
        grid.blocks[1] = (uint32_t)size_min(count, MOST_BLOCKS_DOWN);
        task.blocks = end - count;
        launches_add(attention->cuda, kernel_of(attention, false), grid, &task, sizeof task);
    }
}

static size_t bucket_of(const KvAccess *cache, size_t segments) {
    size_t bucket = SMALLEST_BUCKET;
    while (bucket < segments) {
        bucket += size_min(bucket, LARGEST_BUCKET_STEP);
    }
    // A full window spans one tile more or less as it slides.
    size_t of_window = size_div_up(cache->window, KV_PAGE_TOKENS) + 1;
    return cache->window && of_window >= segments ? size_min(bucket, of_window) : bucket;
}

// Consecutive blocks of the `few` kernel that are launched together. Segments and tiles are those
// of buckets.
typedef struct {
    size_t blocks;
    size_t all_tiles;
    // The most of any block.
    size_t queries;
    size_t segments;
    size_t tiles;
} Wave;

static Wave wave_with(const Attention *attention, Wave wave, QueryBlock block) {
    uint32_t window = attention->task.store.cache.window;
    uint32_t first = first_visible(window, block.first_slot) / KV_PAGE_TOKENS;
    size_t segments =
        bucket_of(attention->cache, segment_of_tile(window, block.last_visible / KV_PAGE_TOKENS) +
                                        1 - segment_of_tile(window, first));
    size_t tiles = first_tile_of_segment(window, (uint32_t)segments);
    return (Wave){wave.blocks + 1, wave.all_tiles + tiles, size_max(wave.queries, block.count),
                  size_max(wave.segments, segments), size_max(wave.tiles, tiles)};
}

static size_t partial_count(const Attention *attention, Wave wave) {
    return wave.blocks * attention->cache->format.heads * wave.queries * wave.segments;
}

static size_t partials_size(const Attention *attention, Wave wave) {
    size_t each = attention->task.store.cache.width * sizeof(float) + sizeof(PartialSoftmax);
    return partial_count(attention, wave) * each;
}

static bool partials_fit(const Attention *attention, Wave wave) {
    return partials_size(attention, wave) <= attention->partials_room;
}

static uint32_t few_shared_size(const Attention *attention) {
    uint32_t width = attention->task.store.cache.width;
    return attention_shared_size(width, FEW_STAGES, FEW_TEAM_QUERIES, FEW_TEAM_WARPS);
}

// Into how many shares to cut each block's keys, so that the longest is about what each place on
// the card would have with the work spread evenly. Blocks for half the multiprocessors draw nearly
// all that memory can give, and save the folds.
static uint32_t shares_for(const Attention *attention, Wave wave) {
    const Card *card = &attention->cuda->options.card;
    size_t resident = size_min(FEW_RESIDENT_BLOCKS, card->shared_size / few_shared_size(attention));
    size_t work = size_max(1, wave.all_tiles * attention->cache->format.heads);
    size_t room = card->multiprocessors * wave.tiles;
    return (uint32_t)(room < 2 * work ? 1 : size_min(resident * room / work, wave.segments));
}

// Many segments of few queries are worth the blocks that fetch them all at once.
static void launch_folds(Cuda *cuda, Wave wave, const AttendTask *task) {
    const CacheView *cache = &task->store.cache;
    Grid grid = {
        {1, (uint32_t)wave.blocks, cache->heads * task->block_queries}, cache->width / 2, 0};
    size_t across = size_div_up(cache->head_size, WARP_LANES);
    if (wave.segments <= FOLD_BATCH || across * wave.blocks * grid.blocks[2] >
                                           MOST_FOLD_BLOCKS * cuda->options.card.multiprocessors) {
        launch_fold_segments(cuda, grid, task);
        return;
    }
    grid.blocks[0] = (uint32_t)across;
    grid.threads = (uint32_t)size_min(size_round_up(wave.segments, WARP_LANES), FOLD_MOST_THREADS);
    grid.shared_size = grid.threads * FOLD_SHARED_EACH;
    launch_fold_many_segments(cuda, grid, task);
}

static void launch_wave(Attention *attention, Wave wave) {
    AttendTask task = attention->task;
    const CacheView *cache = &task.store.cache;
    uint32_t shares = partials_fit(attention, wave) ? shares_for(attention, wave) : 1;
    if (shares > 1) {
        task.segments = (uint32_t)wave.segments;
        task.block_queries = (uint32_t)wave.queries;
        task.sums = (float *)attention->partials;
        task.softmaxes =
            (PartialSoftmax *)(task.sums + partial_count(attention, wave) * cache->width);
    }
    Grid grid = {{cache->heads, (uint32_t)wave.blocks, shares},
                 FEW_TEAM_WARPS * WARP_LANES,
                 few_shared_size(attention)};
    launches_add(attention->cuda, kernel_of(attention, true), grid, &task, sizeof task);
    if (shares > 1) {
        launch_folds(attention->cuda, wave, &task);
    }
    attention->task.blocks += wave.blocks;
}

static void launch_few(Attention *attention) {
    Wave all = {0};
    for (Walk walk = {.attention = attention, .few = true}; next_block(&walk);) {
        all = wave_with(attention, all, walk.block);
    }
    if (all.blocks == 0) {
        return;
    }
    bool splits = shares_for(attention, all) > 1;
    Wave wave = {0};
    for (Walk walk = {.attention = attention, .few = true}; next_block(&walk);) {
        Wave larger = wave_with(attention, wave, walk.block);
        bool overflows =
            splits && partials_fit(attention, wave) && !partials_fit(attention, larger);
        if (wave.blocks == MOST_BLOCKS_DOWN || (wave.blocks > 0 && overflows)) {
            launch_wave(attention, wave);
            larger = wave_with(attention, (Wave){0}, walk.block);
        }
        wave = larger;
    }
    launch_wave(attention, wave);
}

// In decode, where each sequence has one row, the block that reads a new slot can store it too.
static void take_over_store(Attention *attention) {
    const KvAccess *cache = attention->cache;
    StoreTask *own = &attention->task.store;
    const StoreTask *last = launches_last(attention->cuda, KERNEL_store_kv);
    if (!last || memcmp(&last->cache, &own->cache, sizeof own->cache) != 0 ||
        attention->task.group > FEW_TEAM_QUERIES || !moves_vectors(&own->cache)) {
        return;
    }
    for (size_t row = 0; row < cache->row_count; row++) {
        if (run_end(cache, row) > row + 1) {
            return;
        }
    }
    *own = *last;
    launches_drop_last(attention->cuda);
}

// Room for a full block, or a row of each sequence, at the longest context.
static void carve_partials(Attention *attention, Carver *carver) {
    StepLimits limits = attention->cuda->options.limits;
    uint32_t window = attention->task.store.cache.window;
    size_t span = window ? size_min(window, limits.context) : limits.context;
    size_t segments = segment_of_tile(window, (uint32_t)(span / KV_PAGE_TOKENS)) + 2;
    Wave largest = {.blocks = 1,
                    .queries = size_max(FEW_TEAM_QUERIES, limits.sequences * attention->task.group),
                    .segments = bucket_of(attention->cache, segments)};
    attention->partials_room = size_min(partials_size(attention, largest), MOST_PARTIALS_SIZE);
    attention->partials = carve(carver, attention->partials_room);
}

static void launch_exact(Cuda *cuda, const KvAccess *cache, const AttendTask *whole) {
    size_t heads = whole->group * cache->format.heads;
    for (RowRange rows = {0}; cuda_next_rows(cache, &whole->store.cache, &rows);) {
        AttendTask task = *whole;
        task.store.cache = cache_view_from(task.store.cache, rows.first);
        task.queries = heads_from(task.queries, rows.first * heads);
        task.out += rows.first * heads * cache->format.head_size;
        launch_attend_exact(cuda, grid_of(rows.count, heads, EXACT_THREADS), &task);
    }
}

static void attend_in_tiles(Carver *carver, const KvAccess *cache, const AttendTask *task) {
    Attention attention = {.cuda = carver->cuda, .cache = cache, .task = *task};
    while ((uint32_t)STRIP_COLUMNS << attention.width_class < task->store.cache.width) {
        attention.width_class++;
    }
    attention.many_queries = choose_many_queries(&attention);
    carve_partials(&attention, carver);
    size_t capacity = cache->row_count * size_div_up(task->group, FEW_TEAM_QUERIES);
    attention.task.blocks = list_blocks(&attention, capacity);
    if (attention.task.blocks && attention.partials) {
        take_over_store(&attention);
        launch_many(&attention, attention.task.blocks + capacity);
        launch_few(&attention);
    }
}

// In decode both kernels are all latency, which they can share.
static void mix_queries(Cuda *cuda, Grid grid, const HeadMixTask *task) {
    const CompressTask *last = launches_last(cuda, KERNEL_compress_kv);
    if (!last) {
        launch_mix_queries(cuda, grid, task);
        return;
    }
    CompressMixTask both = {*last, *task};
    launches_drop_last(cuda);
    const StoreTask *store = &both.compressed.store;
    Grid storing = heads_grid((size_t)store->row_count * store->cache.heads * 2);
    grid.blocks[0] = (uint32_t)size_max(grid.blocks[0], storing.blocks[0]);
    grid.blocks[1] = 2;
    launch_compress_and_mix(cuda, grid, &both);
}

static void launch_mixing(Cuda *cuda, void (*launch)(Cuda *, Grid, const HeadMixTask *),
                          const KvAccess *cache, const HeadMixTask *whole) {
    for (RowRange rows = {0}; whole->mixed && cuda_next_rows(cache, &whole->cache, &rows);) {
        size_t before = rows.first * whole->heads;
        HeadMixTask task = {.cache = cache_view_from(whole->cache, rows.first),
                            .queries = heads_from(whole->queries, before),
                            .mixed = whole->mixed + before * whole->cache.width,
                            .out = whole->out + before * whole->cache.head_size,
                            .heads = whole->heads,
                            .row_count = (uint32_t)rows.count};
        launch(cuda, heads_grid(rows.count * task.heads), &task);
    }
}

// To the kernels between the mixing and its undoing, heads are as wide as they are stored and have
// no norm, rotation or gate. A block has read its queries before their results replace them.
static void attend_to_codes(Carver *carver, const KvAccess *cache, AttendTask task) {
    CacheView *view = &task.store.cache;
    HeadMixTask mixing = {.cache = *view,
                          .queries = task.queries,
                          .mixed = task.out,
                          .out = task.out,
                          .heads = task.group * view->heads};
    if (view->width > view->head_size) {
        mixing.mixed = carve(carver, cache->row_count * mixing.heads * view->width * sizeof(float));
    }
    view->head_size = view->width;
    view->pairs = 0;
    task.queries = (NormedHeads){.values = mixing.mixed, .stride = view->width};
    task.out = mixing.mixed;
    task.bits = code_bits(cache->format.coding);
    launch_mixing(carver->cuda, mix_queries, cache, &mixing);
    attend_in_tiles(carver, cache, &task);
    launch_mixing(carver->cuda, launch_unmix_results, cache, &mixing);
}

void cuda_attend(Backend *backend, const KvAccess *cache, const Queries *queries, float *out) {
    Cuda *cuda = cuda_of(backend);
    size_t stride = cache->format.head_size * (queries->gated ? 2 : 1);
    AttendTask task = {.store = {.cache = cuda_cache_view(cuda, cache)},
                       .queries = normed_heads(queries->input, stride),
                       .out = out,
                       .scale = queries->scale * LOG2_E,
                       .group = (uint32_t)(queries->heads / cache->format.heads)};
    Carver carver = {cuda, AREA_SCRATCH, 0};
    if (has_codes(cache->format)) {
        attend_to_codes(&carver, cache, task);
    } else if (is_exact(cache->format)) {
        launch_exact(cuda, cache, &task);
    } else {
        attend_in_tiles(&carver, cache, &task);
    }
}
