// Attention over paged KV.
//
// A query's keys are cut into segments at fixed positions. Each segment is an online softmax over
// its pages, in order, and the segments are folded left to right. So one thread may do all of a
// query's segments, or several may do one each, and the bits are the same.
#include "backend/cpu/arithmetic.h"
#include "backend/cpu/compression.h"
#include "backend/cpu/device.h"

#define SEGMENT_PAGES 8
#define SEGMENT_TOKENS ((size_t)SEGMENT_PAGES * KV_PAGE_TOKENS)
// How many queries share the cost of widening a page.
#define BLOCK_QUERIES ((size_t)96)
// With fewer tasks than this for each thread, segments become tasks of their own.
#define ENOUGH_TASKS 4

// Adjacent rows of one sequence. With a KV head, its queries are [row][query heads of that head].
typedef struct {
    size_t first;
    size_t rows;
} QueryBlock;

// Results over some of the keys, for a block's queries.
typedef struct {
    Softmax *softmax; // [queries]
    float *sums;      // [queries][value width]
} Partials;

typedef struct {
    float *queries;
    float *scores;
    uint8_t *levels;
    SlotRange *visible;
    Partials total;
    Partials segment;
} Scratch;

typedef struct {
    const Cpu *cpu;
    const KvAccess *cache;
    const Queries *queries;
    float *out;
    size_t group; // Query heads for each KV head.
    size_t key_width;
    size_t width; // Of a value.
    const QueryBlock *blocks;
    size_t block_count;
    size_t segments; // The most that any block spans.
} Attention;

// What one task works on.
typedef struct {
    const Attention *attention;
    QueryBlock block;
    size_t kv_head;
    size_t count; // Of queries.
    SlotRange segments;
    Scratch scratch;
    void *stage;
} Work;

static size_t most_queries(size_t group) {
    return size_round_up(size_max(BLOCK_QUERIES, group), LANES);
}

static size_t levels_size(KvFormat format) {
    return kv_is_compressed(format) ? kv_value_width(format) * KV_PAGE_TOKENS : 0;
}

static size_t scratch_floats(KvFormat format, size_t group) {
    size_t each = kv_key_width(format) + KV_PAGE_TOKENS + 2 + 2 * (2 + kv_value_width(format));
    return most_queries(group) * each + levels_size(format) / sizeof(float);
}

static Scratch carve_scratch(const Attention *attention, size_t worker) {
    size_t most = most_queries(attention->group);
    Scratch scratch = {.queries = cpu_scratch(attention->cpu, worker)};
    scratch.scores = scratch.queries + most * attention->key_width;
    scratch.total.sums = scratch.scores + most * KV_PAGE_TOKENS;
    scratch.segment.sums = scratch.total.sums + most * attention->width;
    scratch.total.softmax = (Softmax *)(scratch.segment.sums + most * attention->width);
    scratch.segment.softmax = scratch.total.softmax + most;
    scratch.visible = (SlotRange *)(scratch.segment.softmax + most);
    scratch.levels = (uint8_t *)(scratch.visible + most);
    return scratch;
}

static SlotRange slots_seen(const KvAccess *cache, size_t row) {
    size_t own_end = (size_t)cache->rows[row].slot + 1;
    size_t first = cache->window ? own_end - size_min(own_end, cache->window) : 0;
    return (SlotRange){(uint32_t)first, cache->rows[row].last_visible + 1};
}

// The part of `range` within the `size` slots from `start` on, counted from there.
static SlotRange clip(SlotRange range, size_t start, size_t size) {
    size_t first = size_min(size_max(range.first, start) - start, size);
    size_t end = size_min(size_max(range.end, start) - start, size);
    return (SlotRange){(uint32_t)first, (uint32_t)end};
}

static SlotRange segments_seen(const KvAccess *cache, QueryBlock block) {
    size_t first = slots_seen(cache, block.first).first / SEGMENT_TOKENS;
    size_t end = size_div_up(slots_seen(cache, block.first + block.rows - 1).end, SEGMENT_TOKENS);
    return (SlotRange){(uint32_t)first, (uint32_t)end};
}

static Work work_at(const Attention *attention, size_t index, size_t worker) {
    QueryBlock block = attention->blocks[index % attention->block_count];
    return (Work){.attention = attention,
                  .block = block,
                  .kv_head = index / attention->block_count,
                  .count = block.rows * attention->group,
                  .segments = segments_seen(attention->cache, block),
                  .scratch = carve_scratch(attention, worker),
                  .stage = cpu_stage(attention->cpu, worker)};
}

static size_t row_of(const Work *work, size_t query) {
    return work->block.first + query / work->attention->group;
}

// Where a query is among all rows' heads, in the output.
static size_t offset_of(const Work *work, size_t query) {
    const Attention *attention = work->attention;
    size_t head = work->kv_head * attention->group + query % attention->group;
    size_t index = row_of(work, query) * attention->queries->heads + head;
    return index * attention->cache->format.head_size;
}

static const float *query_input(const Work *work, size_t query) {
    const Queries *queries = work->attention->queries;
    return queries->input.values + offset_of(work, query) * (queries->gated ? 2 : 1);
}

static void prepare_queries(const Work *work) {
    const Attention *attention = work->attention;
    const Queries *queries = attention->queries;
    size_t size = attention->cache->format.head_size;
    for (size_t query = 0; query < work->count; query++) {
        float *out = work->scratch.queries + query * attention->key_width;
        cpu_prepare_head(attention->cpu, attention->cache, row_of(work, query),
                         query_input(work, query), queries->input.norm, out);
        attention->cpu->kernels->scale(out, out, queries->scale * LOG2_E, size);
        if (kv_is_compressed(attention->cache->format)) {
            kv_mix(out, size);
        }
    }
}

// Lists what the queries that see any of a page see of it. Those are consecutive: returns how many
// they are, and the first in `*first`.
static size_t list_visible(const Work *work, size_t page, size_t *first) {
    size_t group = work->attention->group;
    size_t count = 0;
    for (size_t row = 0; row < work->block.rows; row++) {
        SlotRange seen = slots_seen(work->attention->cache, work->block.first + row);
        SlotRange visible = clip(seen, page * KV_PAGE_TOKENS, KV_PAGE_TOKENS);
        if (count == 0) {
            *first = row * group;
        }
        for (size_t i = 0; visible.first < visible.end && i < group; i++) {
            work->scratch.visible[count++] = visible;
        }
    }
    return count;
}

static const uint8_t *head_after(const Work *work, size_t page) {
    const KvAccess *cache = work->attention->cache;
    bool is_seen = (page + 1) * KV_PAGE_TOKENS < slots_seen(cache, work->block.first).end;
    return kv_head_at(cache, work->block.first, page + is_seen, work->kv_head);
}

static void attend_segment(const Work *work, size_t segment, Partials out) {
    const Attention *attention = work->attention;
    KvFormat format = attention->cache->format;
    memset(out.sums, 0, work->count * attention->width * sizeof *out.sums);
    for (size_t query = 0; query < work->count; query++) {
        out.softmax[query] = (Softmax){.largest = -INFINITY};
    }
    for (size_t page = segment * SEGMENT_PAGES; page < (segment + 1) * SEGMENT_PAGES; page++) {
        size_t first = 0;
        size_t count = list_visible(work, page, &first);
        if (count == 0) {
            continue;
        }
        AttentionTile tile = {
            .head = kv_head_at(attention->cache, work->block.first, page, work->kv_head),
            .next_head = head_after(work, page),
            .format = format,
            .count = count,
            .queries = work->scratch.queries + first * attention->key_width,
            .visible = work->scratch.visible,
            .softmax = out.softmax + first,
            .sums = out.sums + first * attention->width,
            .scores = work->scratch.scores,
            .levels = work->scratch.levels,
        };
        attention->cpu->kernels->attend(&tile, work->stage);
    }
}

static void fold_segment(const Work *work, size_t segment, Partials total, Partials part) {
    const Kernels *kernels = work->attention->cpu->kernels;
    size_t width = work->attention->width;
    for (size_t query = 0; query < work->count; query++) {
        SlotRange seen = slots_seen(work->attention->cache, row_of(work, query));
        seen = clip(seen, segment * SEGMENT_TOKENS, SEGMENT_TOKENS);
        if (seen.first == seen.end) {
            continue;
        }
        Softmax before = total.softmax[query];
        Softmax added = part.softmax[query];
        float largest = larger(before.largest, added.largest);
        float before_factor = power_of_two(before.largest - largest);
        float added_factor = power_of_two(added.largest - largest);
        float *sums = total.sums + query * width;
        kernels->scale(sums, sums, before_factor, width);
        kernels->add_scaled(sums, part.sums + query * width, added_factor, width);
        total.softmax[query] =
            (Softmax){largest, before.total * before_factor + added.total * added_factor};
    }
}

static void write_outputs(const Work *work, Partials total) {
    const Attention *attention = work->attention;
    const Kernels *kernels = attention->cpu->kernels;
    size_t size = attention->cache->format.head_size;
    for (size_t query = 0; query < work->count; query++) {
        float *out = attention->out + offset_of(work, query);
        float *sums = total.sums + query * attention->width;
        if (kv_is_compressed(attention->cache->format)) {
            kv_unmix(sums, size);
        }
        kernels->scale(out, sums, 1.0F / total.softmax[query].total, size);
        if (attention->queries->gated) {
            kernels->activate(out, query_input(work, query) + size, out, size, NONLINEAR_SIGMOID);
        }
    }
}

static void attend_whole(const void *context, size_t task, size_t worker) {
    Work work = work_at(context, task, worker);
    prepare_queries(&work);
    attend_segment(&work, work.segments.first, work.scratch.total);
    for (size_t segment = work.segments.first + 1; segment < work.segments.end; segment++) {
        attend_segment(&work, segment, work.scratch.segment);
        fold_segment(&work, segment, work.scratch.total, work.scratch.segment);
    }
    write_outputs(&work, work.scratch.total);
}

// The workspace holds [KV head][segment][row][group] of them.
static Partials shared_partials(const Work *work, size_t segment) {
    const Attention *attention = work->attention;
    const Area *areas = attention->cpu->areas;
    size_t rows_before = (work->kv_head * attention->segments + segment - work->segments.first) *
                         attention->cache->row_count;
    size_t index = (rows_before + work->block.first) * attention->group;
    return (Partials){(Softmax *)areas[AREA_SEGMENT_SOFTMAX].memory + index,
                      (float *)areas[AREA_SEGMENT_SUMS].memory + index * attention->width};
}

static void attend_one_segment(const void *context, size_t task, size_t worker) {
    const Attention *attention = context;
    Work work = work_at(attention, task / attention->segments, worker);
    size_t segment = work.segments.first + task % attention->segments;
    if (segment < work.segments.end) {
        prepare_queries(&work);
        attend_segment(&work, segment, shared_partials(&work, segment));
    }
}

static void fold_shared(const void *context, size_t task, size_t worker) {
    Work work = work_at(context, task, worker);
    Partials total = shared_partials(&work, work.segments.first);
    for (size_t segment = work.segments.first + 1; segment < work.segments.end; segment++) {
        fold_segment(&work, segment, total, shared_partials(&work, segment));
    }
    write_outputs(&work, total);
}

static size_t list_blocks(const KvAccess *cache, size_t group, QueryBlock *blocks) {
    size_t most_rows = size_max(1, BLOCK_QUERIES / group);
    size_t count = 0;
    for (size_t row = 0; row < cache->row_count; row++) {
        if (!kv_takes_row(cache, row)) {
            continue;
        }
        if (count == 0 || blocks[count - 1].rows == most_rows ||
            cache->rows[row].sequence != cache->rows[row - 1].sequence) {
            blocks[count++] = (QueryBlock){.first = row};
        }
        blocks[count - 1].rows++;
    }
    return count;
}

static size_t most_segments(const KvAccess *cache, const QueryBlock *blocks, size_t count) {
    size_t most = 0;
    for (size_t i = 0; i < count; i++) {
        SlotRange segments = segments_seen(cache, blocks[i]);
        most = size_max(most, segments.end - segments.first);
    }
    return most;
}

static bool should_split(const Attention *attention, size_t tasks) {
    const Cpu *cpu = attention->cpu;
    size_t threads = thread_pool_size(cpu->pool);
    size_t partials = attention->cache->row_count * attention->queries->heads * attention->segments;
    return threads > 1 && attention->segments > 1 && tasks < ENOUGH_TASKS * threads &&
           partials * sizeof(Softmax) <= cpu->areas[AREA_SEGMENT_SOFTMAX].size &&
           partials * attention->width * sizeof(float) <= cpu->areas[AREA_SEGMENT_SUMS].size;
}

void cpu_attend(Backend *backend, const KvAccess *cache, const Queries *queries, float *out) {
    Cpu *cpu = cpu_of(backend);
    QueryBlock *blocks = cpu->areas[AREA_RUNS].memory;
    size_t group = queries->heads / cache->format.heads;
    size_t block_count = list_blocks(cache, group, blocks);
    Attention attention = {.cpu = cpu,
                           .cache = cache,
                           .queries = queries,
                           .out = out,
                           .group = group,
                           .key_width = kv_key_width(cache->format),
                           .width = kv_value_width(cache->format),
                           .blocks = blocks,
                           .block_count = block_count,
                           .segments = most_segments(cache, blocks, block_count)};
    size_t tasks = attention.block_count * cache->format.heads;
    if (should_split(&attention, tasks)) {
        thread_pool_run(cpu->pool, tasks * attention.segments, attend_one_segment, &attention);
        thread_pool_run(cpu->pool, tasks, fold_shared, &attention);
    } else {
        thread_pool_run(cpu->pool, tasks, attend_whole, &attention);
    }
}

// There is room to split one row at full context, or more rows at less.
void cpu_rehearse_attend(Backend *backend, const KvAccess *cache, const Queries *queries,
                         float *out) {
    (void)out;
    Cpu *cpu = cpu_of(backend);
    SlotRange seen = slots_seen(cache, 0);
    size_t partials = queries->heads * (size_div_up(seen.end - seen.first, SEGMENT_TOKENS) + 1);
    cpu_need_area(cpu, AREA_SEGMENT_SOFTMAX, partials * sizeof(Softmax));
    cpu_need_area(cpu, AREA_SEGMENT_SUMS, partials * kv_value_width(cache->format) * sizeof(float));
    cpu_need_area(cpu, AREA_RUNS, cache->row_count * sizeof(QueryBlock));
    cpu_need_scratch(cpu, scratch_floats(cache->format, queries->heads / cache->format.heads));
}
