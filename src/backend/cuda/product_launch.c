#include "backend/cuda/product_launch.h"

// A shorter segment would cost more to add than to multiply.
#define SHORTEST_SEGMENT 4
// Groups of tokens that pass over the weights together.
#define BAND_GROUPS 16
// The narrow kernel is cut into so many blocks a multiprocessor, which leaves room for the next.
#define NARROW_BLOCKS 3
#define NARROW_MOST_TOKENS_SIZE (48 * KIB)
#define NARROW_MOST_SUMS_SIZE (16 * KIB)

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

static size_t narrow_tokens_size(const ProductTask *task) {
    return task->group_tokens * ((size_t)task->blocks * TOKEN_BLOCK_SIZE + NARROW_TOKEN_PADDING);
}

static size_t narrow_fixed_size(const ProductTask *task) {
    return (size_t)NARROW_WARPS * NARROW_STAGES * task->record_size + narrow_tokens_size(task);
}

static bool suits_narrow(const Cuda *cuda, const ProductTask *task) {
    return task->group_tokens <= NARROW_TOKENS &&
           narrow_tokens_size(task) <= NARROW_MOST_TOKENS_SIZE &&
           narrow_fixed_size(task) + NARROW_MOST_SUMS_SIZE + 2 * KIB <=
               cuda->options.card.shared_size;
}

// One token is quicker encoded again by every block than by a kernel of its own.
static void absorb_encoding(Cuda *cuda, ProductTask *task) {
    const EncodeTask *last = launches_last(cuda, KERNEL_encode_rows);
    bool can =
        last && last->out == task->input && task->group_tokens == 1 && last->input.width % 4 == 0;
    for (size_t i = 0; can && i < task->count; i++) {
        can = task->matrices[i].out != last->input.values;
    }
    if (can) {
        task->unencoded = last->input;
        launches_drop_last(cuda);
    }
}

// Each warp of a block gets the same number of segments.
static void launch_narrow(Cuda *cuda, ProductTask *task) {
    size_t tile_segments = (size_t)task->segments << task->paired;
    size_t tile_size = tile_segments * task->group_tokens * TILE_ROWS * sizeof(float);
    size_t multiple = size_div_up(NARROW_WARPS, tile_segments);
    size_t tiles = size_div_up(cut_strips(task, TILE_ROWS) * task->group_count,
                               NARROW_BLOCKS * cuda->options.card.multiprocessors);
    task->strip_tiles = (uint32_t)size_min(size_round_up(tiles, multiple),
                                           NARROW_MOST_SUMS_SIZE / tile_size / multiple * multiple);
    Grid grid = lay_out(task, (size_t)task->strip_tiles * TILE_ROWS, ROW_THREADS);
    grid.shared_size = (uint32_t)(narrow_fixed_size(task) + task->strip_tiles * tile_size);
    absorb_encoding(cuda, task);
    launch_multiply_narrow(cuda, grid, task);
}

static size_t wide_strip_rows(const ProductTask *task) {
    return (size_t)WIDE_WARPS * (task->paired ? 1 : 2) * TILE_ROWS;
}

// The warps sort their results where the ring was.
static size_t wide_shared_size(const ProductTask *task, size_t tokens) {
    size_t stage = tokens * TOKEN_BLOCK_SIZE + (size_t)WIDE_WARPS * 2 * task->record_size;
    return size_max(WIDE_STAGES(task->common) * stage,
                    WIDE_WARPS * tokens * WIDE_RESULT_PITCH * sizeof(float));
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
    size_t blocks = size_min(cut_strips(task, wide_strip_rows(task)) * task->group_count,
                             cuda->options.card.multiprocessors);
    size_t block_size = (size_t)WIDE_WARPS * 2 * TILE_ROWS * WIDE_TOKENS * sizeof(float);
    return (SplitRoom){blocks, carve(scratch, blocks * task->segments * block_size),
                       carve(&(Carver){cuda, AREA_TICKETS, 0}, blocks * sizeof(uint32_t))};
}

static void launch_wide(Cuda *cuda, ProductTask *task, SplitRoom room) {
    bool few = task->common && task->group_tokens <= WIDE_FEW_TOKENS;
    Grid grid = lay_out(task, wide_strip_rows(task), WIDE_THREADS);
    grid.shared_size = (uint32_t)wide_shared_size(task, few ? WIDE_FEW_TOKENS : WIDE_TOKENS);
    if ((size_t)grid.blocks[0] * grid.blocks[1] <= room.most_blocks) {
        task->partial_sums = room.partial_sums;
        task->tickets = room.tickets;
        grid.blocks[2] = task->segments;
    }
    if (few) {
        launch_multiply_few(cuda, grid, task);
    } else if (cuda_uses_hopper(cuda)) {
        launch_multiply_wide_hopper(cuda, grid, task);
    } else {
        launch_multiply_wide(cuda, grid, task);
    }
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
