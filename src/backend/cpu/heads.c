// What happens to attention heads before they meet: norms, rotation, and writing to the cache.
#include "backend/cpu/compression.h"
#include "backend/cpu/device.h"
#include "base/elementary.h"

typedef struct {
    const Rotary *rotary;
    const Row *rows;
} RotaryTasks;

static void write_turns(const void *context, size_t row, size_t worker) {
    (void)worker;
    const RotaryTasks *tasks = context;
    size_t pairs = tasks->rotary->pairs;
    float *turns = tasks->rotary->turns + row * 2 * pairs;
    for (size_t i = 0; i < pairs; i++) {
        uint32_t offset = grid_offset(tasks->rotary->grid, tasks->rows[row].grid, (uint32_t)i);
        // The angle is rounded to float32, as it was when the model was trained.
        float angle = (float)(tasks->rows[row].position + offset) * tasks->rotary->frequencies[i];
        double sine;
        double cosine;
        elementary_sincos(angle, &sine, &cosine);
        turns[i] = (float)cosine;
        turns[pairs + i] = (float)sine;
    }
}

void cpu_prepare_rotary(Backend *backend, const Rotary *rotary, const Row *rows, size_t count) {
    thread_pool_run(cpu_of(backend)->pool, count, write_turns, &(RotaryTasks){rotary, rows});
}

void cpu_prepare_head(const Cpu *cpu, const KvAccess *cache, size_t row, const float *head,
                      Norm norm, float *out) {
    cpu_apply_norm(cpu->kernels, norm, out, head, cache->format.head_size);
    size_t pairs = cache->rotary->pairs;
    cpu->kernels->rotate(out, cache->rotary->turns + row * 2 * pairs, pairs);
}

// A page's keys are columns, so each number goes to a cache line of its own.
static void store_key(const Kernels *kernels, KvFormat format, uint8_t *head, size_t slot,
                      float *key) {
    if (kv_is_compressed(format)) {
        kv_compress(format, head, KV_KEYS, slot, key);
        return;
    }
    if (format.scalar == SCALAR_F32) {
        for (size_t i = 0; i < format.head_size; i++) {
            ((float *)head)[i * KV_PAGE_TOKENS + slot] = key[i];
        }
        return;
    }
    uint16_t halves[KV_MAX_HEAD_SIZE];
    kernels->narrow_to_f16(halves, key, format.head_size);
    for (size_t i = 0; i < format.head_size; i++) {
        ((uint16_t *)head)[i * KV_PAGE_TOKENS + slot] = halves[i];
    }
}

static void store_value(const Kernels *kernels, KvFormat format, uint8_t *head, size_t slot,
                        float *value) {
    if (kv_is_compressed(format)) {
        kv_compress(format, head, KV_VALUES, slot, value);
        return;
    }
    for (size_t first = 0; first < format.head_size; first += STRIP) {
        void *out = head + kv_value_offset(format, slot, first);
        size_t count = size_min(STRIP, format.head_size - first);
        if (format.scalar == SCALAR_F32) {
            memcpy(out, value + first, count * sizeof *value);
        } else {
            kernels->narrow_to_f16(out, value + first, count);
        }
    }
}

typedef struct {
    const Cpu *cpu;
    const KvAccess *cache;
    Heads keys;
    Heads values;
} StoreTasks;

// An odd slot stays with the one before it, whose bytes it may share.
static size_t first_row_of(const KvAccess *cache, size_t part) {
    size_t row = part * KV_PAGE_TOKENS;
    if (row >= cache->row_count) {
        return cache->row_count;
    }
    return row > 0 ? row + cache->rows[row].slot % 2 : 0;
}

// One head of a page's worth of rows, which keeps two threads off each other's cache lines.
static void store_heads(const void *context, size_t task, size_t worker) {
    (void)worker;
    const StoreTasks *tasks = context;
    const KvAccess *cache = tasks->cache;
    const Kernels *kernels = tasks->cpu->kernels;
    KvFormat format = cache->format;
    size_t head = task % format.heads;
    size_t part = task / format.heads;
    for (size_t row = first_row_of(cache, part); row < first_row_of(cache, part + 1); row++) {
        if (!kv_takes_row(cache, row)) {
            continue;
        }
        size_t slot = cache->rows[row].slot;
        uint8_t *stored = kv_head_at(cache, row, slot / KV_PAGE_TOKENS, head);
        size_t at = (row * format.heads + head) * format.head_size;
        float prepared[KV_MAX_HEAD_SIZE];
        cpu_prepare_head(tasks->cpu, cache, row, tasks->keys.values + at, tasks->keys.norm,
                         prepared);
        store_key(kernels, format, stored, slot % KV_PAGE_TOKENS, prepared);
        cpu_apply_norm(kernels, tasks->values.norm, prepared, tasks->values.values + at,
                       format.head_size);
        store_value(kernels, format, stored, slot % KV_PAGE_TOKENS, prepared);
    }
}

void cpu_store_kv(Backend *backend, const KvAccess *cache, Heads keys, Heads values) {
    Cpu *cpu = cpu_of(backend);
    size_t count = size_div_up(cache->row_count, KV_PAGE_TOKENS) * cache->format.heads;
    thread_pool_run(cpu->pool, count, store_heads, &(StoreTasks){cpu, cache, keys, values});
}
