// Times store_kv and attend for one layer of real models, in decode and in prefill.
//
//   bench_attention [--general] [LAYER STREAMS ROWS CONTEXT]
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/checked.h"
#include "gpu/support/side.h"

#define MOST_ROWS ((size_t)4096)
#define MOST_STREAMS ((size_t)32)
#define MOST_PAGES ((size_t)2048)
#define MOST_HEAD_FLOATS ((size_t)24 * 512)
// Far more than a card's cache holds.
#define POOL_SIZE (4608 * MIB)
#define RUNS 5

typedef struct {
    const char *name;
    size_t heads;
    size_t kv_heads;
    size_t size;
    size_t pairs;
    size_t window;
    bool gated;
} Layer;

static const Layer LAYERS[] = {
    {"gemma-window", 16, 8, 256, 128, 1024, false}, {"gemma-full", 16, 2, 512, 256, 0, false},
    {"qwen-35b", 16, 2, 256, 32, 0, true},          {"qwen-27b", 24, 4, 256, 32, 0, true},
    {"llama-8b", 32, 8, 128, 64, 0, false},
};

typedef struct {
    size_t streams;
    size_t rows; // Of each.
    size_t context;
} Load;

static const Load LOADS[] = {
    {1, 1, 100},   {1, 1, 250},   {1, 1, 1100},    {1, 1, 4000},     {1, 1, 5000},    {1, 1, 17000},
    {1, 1, 32800}, {1, 1, 50000}, {1, 1, 80000},   {32, 1, 200},     {32, 1, 1100},   {32, 1, 8000},
    {1, 4, 8000},  {1, 512, 512}, {1, 4096, 4096}, {1, 2048, 12288}, {1, 512, 65536},
};

typedef struct {
    Side *side;
    uint8_t *pool;
    float *inputs;
    float *out;
    float *weights;
    Rotary rotary;
    const Layer *layer;
    size_t layer_size;
    size_t distinct; // Layers that have their own place in a page.
    size_t repeats;
    size_t row_count;
    Row rows[MOST_ROWS];
    void *pages[MOST_STREAMS][MOST_PAGES];
} Bench;

static void run_layers(Side *side, const void *context) {
    const Bench *bench = context;
    const Layer *layer = bench->layer;
    Heads heads = {bench->inputs, {bench->weights, 1e-6F}};
    Heads values = {bench->inputs + MOST_ROWS * MOST_HEAD_FLOATS / 2, {0}};
    Queries queries = {heads, layer->heads, 0.1F, layer->gated};
    KvAccess cache = {.rows = bench->rows,
                      .row_count = bench->row_count,
                      .rotary = &bench->rotary,
                      .kind = layer->window ? STATE_WINDOW : STATE_FULL,
                      .window = layer->window,
                      .format = {SCALAR_F16, layer->kv_heads, layer->size, KV_PLAIN}};
    OPERATE(side, prepare_rotary, &bench->rotary, bench->rows, bench->row_count);
    for (size_t i = 0; i < bench->repeats; i++) {
        cache.page_offset = i % bench->distinct * bench->layer_size;
        OPERATE(side, store_kv, &cache, heads, values);
        OPERATE(side, attend, &cache, &queries, bench->out);
    }
}

static size_t keys_seen(const Layer *layer, size_t slot) {
    return layer->window ? size_min(layer->window, slot + 1) : slot + 1;
}

// Returns how many keys all the rows see together.
static size_t arrange(Bench *bench, const Layer *layer, Load load) {
    size_t past = load.context - load.rows;
    size_t first = (past + 1 - keys_seen(layer, past)) / KV_PAGE_TOKENS;
    size_t pages = size_div_up(load.context, KV_PAGE_TOKENS) - first;
    bench->layer = layer;
    bench->rotary.pairs = layer->pairs;
    bench->layer_size = bench->side->backend->kv_page_size(
        (KvFormat){SCALAR_F16, layer->kv_heads, layer->size, KV_PLAIN});
    bench->distinct = size_min(256, POOL_SIZE / (load.streams * pages * bench->layer_size));
    bench->row_count = 0;
    memset((void *)bench->pages, 0, sizeof bench->pages);
    size_t keys = 0;
    for (uint32_t stream = 0; stream < load.streams; stream++) {
        void **table = bench->pages[stream];
        for (size_t page = 0; page < pages; page++) {
            table[first + page] =
                bench->pool + (stream * pages + page) * bench->distinct * bench->layer_size;
        }
        for (uint32_t slot = (uint32_t)past; slot < load.context; slot++) {
            Row row = {.sequence = stream, .position = slot, .slot = slot, .last_visible = slot};
            row.pages[layer->window ? STATE_WINDOW : STATE_FULL] = table;
            bench->rows[bench->row_count++] = row;
            keys += keys_seen(layer, slot);
        }
    }
    return keys;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// Leaves out the host's recording of the launches.
static double time_layers(Bench *bench, size_t repeats) {
    Backend *backend = bench->side->backend;
    bench->repeats = repeats;
    double best = 1e9;
    for (size_t run = 0; run < RUNS; run++) {
        Error error;
        run_layers(bench->side, bench);
        double start = now();
        assert_ok(backend->finish(backend, &error), &error);
        double seconds = now() - start;
        best = seconds < best ? seconds : best;
    }
    return best;
}

static void measure(Bench *bench, const Layer *layer, Load load) {
    double keys = (double)arrange(bench, layer, load);
    size_t repeats = load.rows > 64 ? 2 : keys > 20000 ? 16 : 128;
    double seconds = (time_layers(bench, repeats + 1) - time_layers(bench, 1)) / (double)repeats;
    double bytes = keys / (double)load.rows * (double)bench->layer_size / KV_PAGE_TOKENS;
    double operations = keys * 4 * (double)(layer->heads * layer->size);
    printf("%-13s %2zu x %4zu rows at %5zu: %8.1f us %6.0f GB/s %6.1f TFLOP/s\n", layer->name,
           load.streams, load.rows, load.context, seconds * 1e6, bytes / seconds * 1e-9,
           operations / seconds * 1e-12);
}

// Zeros would let the card run faster than it does on real numbers.
static void *alloc_repeating(Side *side, const void *pattern, size_t pattern_size, size_t size) {
    uint8_t *memory = side_alloc(side, size);
    side->backend->copy(side->backend, memory, pattern, pattern_size);
    for (size_t done = pattern_size; done < size; done *= 2) {
        side->backend->copy(side->backend, memory + done, memory, size_min(done, size - done));
    }
    return memory;
}

static Bench *open_bench(SideKind kind) {
    Side *side = side_open(kind);
    Bench *bench = side_alloc_host(side, sizeof *bench);
    size_t count = 100003;
    size_t heads_size = MOST_ROWS * MOST_HEAD_FLOATS * sizeof(float);
    const float *floats = side_draw_floats(side, &(Random){0}, count, 1.7F);
    uint16_t *halves = side_alloc_host(side, count * sizeof *halves);
    for (size_t i = 0; i < count; i++) {
        halves[i] = f32_to_f16(floats[i]);
    }
    bench->side = side;
    bench->pool = alloc_repeating(side, halves, count * sizeof *halves, POOL_SIZE);
    bench->inputs = alloc_repeating(side, floats, count * sizeof *floats, heads_size);
    bench->out = side_alloc(side, heads_size);
    bench->weights = side_upload(side, floats, KV_MAX_HEAD_SIZE * sizeof *floats);
    bench->rotary = (Rotary){
        floats, 0, .turns = side_alloc(side, MOST_ROWS * KV_MAX_HEAD_SIZE * sizeof(float))};
    arrange(bench, &LAYERS[1], (Load){1, MOST_ROWS, MOST_ROWS});
    bench->repeats = 1;
    side_run(side, run_layers, bench);
    return bench;
}

int main(int argc, char **argv) {
    gpu_require_card();
    bool general = argc > 1 && strcmp(argv[1], "--general") == 0;
    Bench *bench = open_bench(general ? SIDE_GPU_GENERAL : SIDE_GPU);
    char **chosen = argc - general == 5 ? argv + general + 1 : NULL;
    for (const Layer *layer = LAYERS; layer < LAYERS + sizeof LAYERS / sizeof *LAYERS; layer++) {
        for (size_t i = 0; !chosen && i < sizeof LOADS / sizeof *LOADS; i++) {
            measure(bench, layer, LOADS[i]);
        }
        if (chosen && strcmp(chosen[0], layer->name) == 0) {
            size_t streams = size_min(strtoul(chosen[1], NULL, 10), MOST_STREAMS);
            size_t rows = size_min(strtoul(chosen[2], NULL, 10), MOST_ROWS / size_max(streams, 1));
            size_t context = size_min(strtoul(chosen[3], NULL, 10), MOST_PAGES * KV_PAGE_TOKENS);
            measure(bench, layer, (Load){streams, rows, size_max(context, rows)});
        }
    }
    side_close(bench->side);
    return 0;
}
