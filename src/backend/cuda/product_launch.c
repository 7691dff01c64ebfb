#include "backend/cuda/product_launch.h"

// A shorter segment would cost more to add than to multiply.
#define SHORTEST_SEGMENT 4
// Groups of tokens that pass over the weights together.
#define BAND_GROUPS 16
#define FEWEST_WIDE_WARPS 4

// It decides the bits, so it may depend on nothing but the columns.
static uint32_t count_segments(size_t blocks) {
    uint32_t segments = 1;
    while (segments < MOST_SEGMENTS && (size_t)2 * segments * SHORTEST_SEGMENT <= blocks) {
        segments *= 2;
    }
    return segments;
}

void product_add_matrix(Cuda *cuda, ProductTask *task, const Matrix *matrix, void *out) {
    matrix_rehearse_loading(cuda, matrix);
    RecordFormat format = record_format(matrix->format);
    bool common = format.scales == SCALES_BF16 && format.bits == 4 && format.parts == 1;
    task->common = common && (task->count == 0 || task->common);
    task->record_size = (uint32_t)size_max(task->record_size, format.size);
    task->blocks = (uint32_t)matrix_blocks(matrix);
    task->segments = count_segments(task->blocks);
    task->matrices[task->count++] =
        (ProductMatrix){matrix->data, matrix->bias, out, format, .rows = (uint32_t)matrix->rows};
}

// Numbers the matrices' strips, and counts them.
static size_t cut_strips(ProductTask *task, size_t strip_rows) {
    if (task->paired) {
        return size_div_up(task->hidden_stride, strip_rows);
    }
    size_t strips = 0;
    for (size_t i = 0; i < task->count; i++) {
        task->matrices[i].first_strip = (uint32_t)strips;
        strips += size_div_up(task->matrices[i].rows, strip_rows);
    }
    return strips;
}

static void cut_groups(ProductTask *task, size_t most_tokens) {
    if (!task->expert_size) {
        task->group_tokens = (uint32_t)size_min(task->tokens, most_tokens);
        task->group_count = (uint32_t)size_div_up(task->tokens, most_tokens);
    }
}

static Grid lay_out(ProductTask *task, size_t strip_rows, size_t threads) {
    size_t bands = size_div_up(task->group_count, BAND_GROUPS);
    task->band = (uint32_t)size_div_up(task->group_count, bands);
    return grid_of(cut_strips(task, strip_rows) * task->band, bands, threads);
}

static size_t narrow_ring_size(const ProductTask *task) {
    size_t parts = task->paired ? 2 : 1;
    size_t stages =
        size_min(NARROW_STAGES(task->common), size_div_up(task->blocks, task->segments));
    size_t stage = parts * task->record_size + (size_t)task->group_tokens * NARROW_TOKEN_PITCH;
    return size_max(stages * stage, parts * NARROW_TOKENS * TILE_ROWS * sizeof(float));
}

static bool suits_narrow(const Cuda *cuda, const ProductTask *task) {
    return task->group_tokens <= NARROW_TOKENS &&
           NARROW_WARPS * narrow_ring_size(task) <= cuda->options.card.shared_size;
}

static void launch_narrow(Cuda *cuda, ProductTask *task) {
    task->ring_size = (uint32_t)narrow_ring_size(task);
    size_t strip_rows = (size_t)NARROW_WARPS / task->segments * TILE_ROWS;
    Grid grid = lay_out(task, strip_rows, (size_t)NARROW_WARPS * WARP_LANES);
    grid.shared_size = NARROW_WARPS * task->ring_size;
    (task->paired ? launch_multiply_narrow_pair : launch_multiply_narrow)(cuda, grid, task);
}

static size_t wide_strip_rows(const ProductTask *task, size_t warps) {
    return warps * (task->paired ? 1 : 2) * TILE_ROWS;
}

static size_t wide_blocks(ProductTask *task, size_t warps) {
    return cut_strips(task, wide_strip_rows(task, warps)) * task->group_count;
}

static size_t wide_shared_size(const ProductTask *task, size_t warps) {
    size_t stage = (size_t)WIDE_TOKENS * TOKEN_BLOCK_SIZE + warps * 2 * task->record_size;
    return size_max(WIDE_STAGES(task->common) * stage,
                    warps * WIDE_TOKENS * WIDE_RESULT_PITCH * sizeof(float));
}

// Larger blocks read their tokens fewer times, if there are enough to fill the card.
static size_t choose_wide_warps(const Cuda *cuda, ProductTask *task) {
    const Card *card = &cuda->options.card;
    bool fits = wide_shared_size(task, WIDE_MOST_WARPS) + KIB <= card->shared_size;
    bool fills = wide_blocks(task, WIDE_MOST_WARPS) >= 4 * card->multiprocessors;
    return fits && fills && !task->expert_size ? WIDE_MOST_WARPS : FEWEST_WIDE_WARPS;
}

// Room for the product to be split if it had few enough tokens.
typedef struct {
    size_t most_blocks;
    float *partial_sums;
    uint32_t *tickets;
} SplitRoom;

static SplitRoom carve_split_room(Carver *scratch, ProductTask *task) {
    Cuda *cuda = scratch->cuda;
    if (task->expert_size || task->segments == 1) {
        return (SplitRoom){0};
    }
    size_t blocks =
        size_min(wide_blocks(task, FEWEST_WIDE_WARPS), cuda->options.card.multiprocessors);
    size_t block_size = (size_t)FEWEST_WIDE_WARPS * 2 * TILE_ROWS * WIDE_TOKENS * sizeof(float);
    return (SplitRoom){blocks, carve(scratch, blocks * task->segments * block_size),
                       carve(&(Carver){cuda, AREA_TICKETS, 0}, blocks * sizeof(uint32_t))};
}

static void launch_wide(Cuda *cuda, ProductTask *task, SplitRoom room) {
    size_t warps = choose_wide_warps(cuda, task);
    Grid grid = lay_out(task, wide_strip_rows(task, warps), warps * WARP_LANES);
    grid.shared_size = (uint32_t)wide_shared_size(task, warps);
    if ((size_t)grid.blocks[0] * grid.blocks[1] <= room.most_blocks) {
        task->partial_sums = room.partial_sums;
        task->tickets = room.tickets;
        grid.blocks[2] = task->segments;
    }
    (cuda_uses_hopper(cuda) ? launch_multiply_wide_hopper : launch_multiply_wide)(cuda, grid, task);
}

void product_launch(Carver scratch, ProductTask *task, bool exact) {
    Cuda *cuda = scratch.cuda;
    cut_groups(task, WIDE_TOKENS);
    task->input_divisor = (uint32_t)size_max(task->input_divisor, 1);
    task->groups_settled = task->groups && cuda->routes_settled;
    cuda->routes_settled = true;
    if (exact) {
        launch_multiply_exact(cuda, lay_out(task, TILE_ROWS, EXACT_THREADS), task);
        return;
    }
    SplitRoom room = carve_split_room(&scratch, task);
    if (suits_narrow(cuda, task)) {
        launch_narrow(cuda, task);
    } else {
        launch_wide(cuda, task, room);
    }
}
