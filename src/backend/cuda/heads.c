// What happens to attention heads before they meet: norms, rotation, and writing to the cache.
#include "backend/cuda/heads.h"

_Static_assert(PAGE_SLOTS == KV_PAGE_TOKENS, "kernels know the size of a page");
_Static_assert(STRIP_COLUMNS == KV_LEAST_WIDTH, "F16 heads are padded as compressed ones are");
_Static_assert(WIDEST_HEAD == KV_MAX_HEAD_SIZE, "kernels take every head");

static size_t kv_width(KvFormat format) {
    return is_exact(format) ? format.head_size : kv_mixed_width(format.head_size);
}

size_t cuda_kv_page_size(KvFormat format) {
    if (has_codes(format)) {
        return format.heads * coded_head_size(code_bits(format.coding), (uint32_t)kv_width(format));
    }
    return format.heads * 2 * KV_PAGE_TOKENS * kv_width(format) * scalar_size(format.scalar);
}

CacheView cuda_cache_view(Cuda *cuda, const KvAccess *cache) {
    return (CacheView){.rows = step_rows(cuda, cache->rows, cache->row_count),
                       .turns = cache->rotary->turns,
                       .page_offset = cache->page_offset,
                       .pairs = (uint32_t)cache->rotary->pairs,
                       .kind = cache->kind,
                       .window = (uint32_t)size_min(cache->window, UINT32_MAX),
                       .heads = (uint32_t)cache->format.heads,
                       .head_size = (uint32_t)cache->format.head_size,
                       .width = (uint32_t)kv_width(cache->format)};
}

// NULL if no row is of an image.
static const GridPlace *list_places(Cuda *cuda, const Row *rows, size_t count) {
    static const char kind = 0;
    bool has_places = cuda->rehearses;
    for (size_t i = 0; i < count; i++) {
        has_places |= rows[i].grid.down > 0 || rows[i].grid.across > 0;
    }
    if (!has_places) {
        return NULL;
    }
    StepList list = step_list(cuda, (ListKey){rows, &kind, count}, count * sizeof(GridPlace));
    for (size_t i = 0; list.unfilled && i < count; i++) {
        ((GridPlace *)list.unfilled)[i] = rows[i].grid;
    }
    return list.device;
}

void cuda_prepare_rotary(Backend *backend, const Rotary *rotary, const Row *rows, size_t count) {
    static const char kind = 0;
    Cuda *cuda = cuda_of(backend);
    size_t size = rotary->pairs * sizeof *rotary->frequencies;
    StepList frequencies = step_list(cuda, (ListKey){rotary->frequencies, &kind, 0}, size);
    if (frequencies.unfilled) {
        memcpy(frequencies.unfilled, rotary->frequencies, size);
    }
    RotaryTask task = {
        step_rows(cuda, rows, count),   frequencies.device, rotary->turns, rotary->pairs,
        list_places(cuda, rows, count), rotary->grid};
    launch_prepare_rotary(cuda, grid_of(count, 1, HEADS_THREADS), &task);
}

bool cuda_next_rows(const KvAccess *cache, const CacheView *view, RowRange *rows) {
    size_t first = rows->first + rows->count;
    while (first < cache->row_count && !kv_takes_row(cache, first)) {
        first++;
    }
    size_t end = first;
    while (end < cache->row_count && kv_takes_row(cache, end)) {
        end++;
    }
    *rows = (RowRange){first, end - first};
    return view->rows && end > first;
}

void cuda_store_kv(Backend *backend, const KvAccess *cache, Heads keys, Heads values) {
    Cuda *cuda = cuda_of(backend);
    KvFormat format = cache->format;
    CacheView view = cuda_cache_view(cuda, cache);
    for (RowRange rows = {0}; cuda_next_rows(cache, &view, &rows);) {
        size_t before = rows.first * format.heads;
        StoreTask task = {.cache = cache_view_from(view, rows.first),
                          .heads = {heads_from(normed_heads(keys, format.head_size), before),
                                    heads_from(normed_heads(values, format.head_size), before)},
                          .row_count = (uint32_t)rows.count,
                          .exact = is_exact(format)};
        Grid grid = heads_grid(rows.count * format.heads * 2);
        if (has_codes(format)) {
            launch_compress_kv(cuda, grid, &(CompressTask){task, code_bits(format.coding)});
        } else {
            launch_store_kv(cuda, grid, &task);
        }
    }
}
