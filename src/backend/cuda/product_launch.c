#include "backend/cuda/product_launch.h"

// A shorter segment would cost more to add than to multiply.
#define SHORTEST_SEGMENT 4
// Groups of tokens that pass over the weights together.
#define BAND_GROUPS 16
// The narrow kernel is cut into so many blocks a multiprocessor, which leaves room for the next.
#define NARROW_BLOCKS 3
#define NARROW_MOST_TOKENS_SIZE (48 * KIB)
#define NARROW_MOST_SUMS_SIZE (16 * KIB)
// With fewer tokens the narrow kernel is quicker, and with more the wide one.
#define BATCH_FEWEST_TOKENS 3
#define BATCH_MOST_TOKENS 256
// The weights for each multiprocessor up to which its quick start and end outweigh its slow pace.
#define BATCH_MOST_WEIGHTS_SIZE (144 * KIB)
// Of a multiprocessor's shared memory, for the small kernel that comes next.
#define BATCH_SPARE_SIZE (3 * KIB)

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

// How the batch kernel would take a task. It cannot if there are no `waves`.
typedef struct {
    size_t tokens; // That a block has room for.
    size_t tiles;  // Of a block, in both matrices of a pair.
    size_t stages;
    size_t warp_size;
    size_t waves; // Of blocks that run at once.
} BatchShape;

static BatchShape shape_batch(const Card *card, ProductTask *task, size_t tiles) {
    bool has_own_kernel = task->common && task->tokens <= BATCH_TOKENS / 2;
    size_t tokens = has_own_kernel ? size_round_up(task->tokens, 8) : BATCH_TOKENS;
    size_t room = (card->shared_size - BATCH_SPARE_SIZE) / MOST_SEGMENTS;
    size_t stage_size = tokens * TOKEN_BLOCK_SIZE + tiles * task->record_size;
    size_t stages = size_min(room / stage_size, BATCH_MOST_STAGES);
    size_t warp_size = size_max(stages * stage_size, tiles * TILE_ROWS * tokens * sizeof(float));
    if (stages < BATCH_FEWEST_STAGES || warp_size > room) {
        return (BatchShape){0};
    }
    size_t blocks = cut_strips(task, (tiles >> task->paired) * TILE_ROWS) *
                    size_div_up(task->tokens, BATCH_TOKENS);
    size_t waves = size_div_up(blocks * task->segments, card->multiprocessors * MOST_SEGMENTS);
    return (BatchShape){tokens, tiles, stages, warp_size, waves};
}

// A wave's start, its end and its tokens cost about what two tiles do.
static size_t batch_cost(BatchShape shape) {
    return shape.waves ? shape.waves * (shape.tiles + 2) : SIZE_MAX;
}

// It has no waves if another kernel would be quicker.
static BatchShape choose_batch(const Card *card, ProductTask *task) {
    BatchShape best = {0};
    if (task->expert_size || task->tokens < BATCH_FEWEST_TOKENS ||
        task->tokens > BATCH_MOST_TOKENS) {
        return best;
    }
    size_t step = 1 + task->paired;
    for (size_t tiles = step; tiles <= BATCH_MOST_TILES(task->common); tiles += step) {
        BatchShape shape = shape_batch(card, task, tiles);
        best = batch_cost(shape) < batch_cost(best) ? shape : best;
    }
    // Every block reads all of its tokens, which slows it only if there are more than an octet.
    size_t allowance = best.tokens == 8 ? 3 : 1;
    size_t weights_size = best.waves * best.tiles * task->blocks * task->record_size;
    bool suits = best.waves <= allowance && weights_size <= allowance * BATCH_MOST_WEIGHTS_SIZE;
    return suits ? best : (BatchShape){0};
}

static void launch_batch(Cuda *cuda, ProductTask *task, BatchShape shape) {
    cut_groups(task, BATCH_TOKENS);
    task->strip_tiles = (uint32_t)shape.tiles >> task->paired;
    task->stages = (uint32_t)shape.stages;
    task->warp_size = (uint32_t)shape.warp_size;
    Grid grid =
        lay_out(task, (size_t)task->strip_tiles * TILE_ROWS, (size_t)task->segments * WARP_LANES);
    grid.shared_size = task->segments * task->warp_size;
    KernelName kernel =
        task->common ? KERNEL_multiply_batch_8 + shape.tokens / 16 : KERNEL_multiply_batch_any;
    launches_add(cuda, kernel, grid, task, sizeof *task);
}

static size_t wide_strip_rows(const ProductTask *task, size_t warps) {
    return warps * (task->paired ? 1 : 2) * TILE_ROWS;
}

static size_t count_wide_blocks(ProductTask *task, size_t warps) {
    Grid grid = lay_out(task, wide_strip_rows(task, warps), warps * WARP_LANES);
    return (size_t)grid.blocks[0] * grid.blocks[1];
}

// The warps sort their results where the ring was.
static size_t wide_shared_size(const ProductTask *task, size_t tokens, size_t warps) {
    size_t stage = tokens * TOKEN_BLOCK_SIZE + warps * 2 * task->record_size;
    return size_max(WIDE_STAGES(task->common) * stage,
                    warps * tokens * WIDE_RESULT_PITCH * sizeof(float));
}

// Room for the product to be split if it had few enough tokens.
typedef struct {
    size_t most_warps; // For each segment.
    float *partial_sums;
    uint32_t *tickets;
} SplitRoom;

static SplitRoom carve_split_room(Carver *scratch, ProductTask *task) {
    Cuda *cuda = scratch->cuda;
    if (task->expert_size || task->segments == 1) {
        return (SplitRoom){0};
    }
    size_t blocks =
        size_min(count_wide_blocks(task, WIDE_WARPS), cuda->options.card.multiprocessors);
    size_t block_size = (size_t)WIDE_WARPS * 2 * TILE_ROWS * WIDE_TOKENS * sizeof(float);
    return (SplitRoom){blocks * WIDE_WARPS, carve(scratch, blocks * task->segments * block_size),
                       carve(&(Carver){cuda, AREA_TICKETS, 0}, blocks * sizeof(uint32_t))};
}

// Split, a product fills the card and goes a third faster on each multiprocessor. But a segment's
// partial sums cost as much as one more record for every four tokens.
static bool is_worth_splitting(const Card *card, ProductTask *task, size_t tokens, SplitRoom room) {
    size_t blocks = count_wide_blocks(task, WIDE_WARPS);
    size_t split_length = task->blocks + task->segments * tokens / 4;
    return blocks * WIDE_WARPS <= room.most_warps &&
           3 * blocks * split_length < 4 * card->multiprocessors * task->blocks;
}

// One block for each multiprocessor spreads the work most evenly.
static size_t choose_few_warps(const Card *card, ProductTask *task, bool splits, SplitRoom room) {
    for (size_t warps = WIDE_WARPS; !task->expert_size && warps <= FEW_MOST_WARPS; warps++) {
        size_t blocks = count_wide_blocks(task, warps);
        if (blocks * (splits ? task->segments : 1) <= card->multiprocessors &&
            (!splits || blocks * warps <= room.most_warps) &&
            wide_shared_size(task, WIDE_FEW_TOKENS, warps) + 2 * KIB <= card->shared_size) {
            return warps;
        }
    }
    return WIDE_WARPS;
}

// Blocks start early, wherever there is room, so several might share a multiprocessor while others
// stay idle. They cannot if each claims over half of its shared memory. Larger blocks are kept
// apart by their registers.
static void keep_apart(const Card *card, Grid *grid) {
    size_t blocks = (size_t)grid->blocks[0] * grid->blocks[1] * grid->blocks[2];
    if (blocks <= card->multiprocessors && grid->threads <= FEW_MOST_WARPS / 2 * WARP_LANES) {
        grid->shared_size = (uint32_t)size_max(grid->shared_size, card->shared_size / 2 + KIB);
    }
}

static void launch_wide(Cuda *cuda, ProductTask *task, SplitRoom room) {
    const Card *card = &cuda->options.card;
    bool few = task->common && task->group_tokens <= WIDE_FEW_TOKENS;
    size_t tokens = few ? WIDE_FEW_TOKENS : WIDE_TOKENS;
    bool splits = is_worth_splitting(card, task, tokens, room);
    size_t warps = few ? choose_few_warps(card, task, splits, room) : WIDE_WARPS;
    Grid grid = lay_out(task, wide_strip_rows(task, warps), warps * WARP_LANES);
    grid.shared_size = (uint32_t)wide_shared_size(task, tokens, warps);
    if (splits) {
        task->partial_sums = room.partial_sums;
        task->tickets = room.tickets;
        grid.blocks[2] = task->segments;
    }
    if (!task->expert_size) {
        keep_apart(card, &grid);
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
    BatchShape batch = choose_batch(&cuda->options.card, task);
    if (batch.waves > 0) {
        launch_batch(cuda, task, batch);
    } else if (suits_narrow(cuda, task)) {
        launch_narrow(cuda, task);
    } else {
        launch_wide(cuda, task, room);
    }
}
