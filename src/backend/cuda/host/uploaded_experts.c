// A piece of a bank is some whole experts. As on the CPU, each choice's result gets a row of its
// own, and a token's are summed at the end.
#include "backend/cuda/host/uploaded_experts.h"

#include "backend/cpu/routes.h"

// A piece of this size gives a large card enough blocks, and the slots then keep the bus busy for a
// few milliseconds.
#define AMPLE_PIECE (56 * MIB)

typedef struct {
    const UploadedExperts *uploaded;
    Routes routes;
    Slot slot;
    RowSpans spans; // One for each expert in the slot.
} Piece;

static void fill_from_bank(const UploadedExperts *uploaded, Slot slot, size_t place, size_t first,
                           size_t count) {
    const ExpertBank *bank = &uploaded->experts->bank;
    slot_fill(uploaded->cuda, slot, place * bank->block_size,
              (const uint8_t *)bank->blocks + first * bank->block_size, count * bank->block_size);
}

// So many rows need most experts, and the bus has nothing else to do until the scores are known.
static void start_early(UploadedExperts *uploaded) {
    size_t count = uploaded->experts->bank.count;
    for (size_t first = 0; first < count && uploaded->early_count < UPLOAD_SLOTS;
         first += uploaded->piece_size) {
        Slot slot = slot_open(uploaded->cuda);
        fill_from_bank(uploaded, slot, 0, first, size_min(uploaded->piece_size, count - first));
        uploaded->early[uploaded->early_count++] = slot;
    }
}

UploadedExperts uploaded_experts_begin(Cuda *cuda, const Experts *experts, const Input *input) {
    const ExpertBank *bank = &experts->bank;
    GatedMlp shape = {bank->matrices[EXPERT_GATE], bank->matrices[EXPERT_UP],
                      bank->matrices[EXPERT_DOWN], experts->nonlinearity};
    size_t choices = input->rows * experts->chosen;
    Carver carver = {cuda, AREA_SCRATCH, 0};
    UploadedExperts uploaded = {.cuda = cuda, .experts = experts, .rows = input->rows};
    uploaded.mlp_rows = mlp_rows_prepare(&carver, &shape, input, choices);
    uploaded.results = carve(&carver, size_mul(choices, shape.down.rows * sizeof(float)));
    uploaded.routes = carve(&carver, 2 * choices * sizeof(uint32_t));
    size_t most = size_min(MOST_SPANS, AMPLE_PIECE / bank->block_size);
    uploaded.piece_size = uploads_divide(cuda, bank->count, bank->block_size, most);
    if (!cuda->rehearses && bank->blocks) {
        start_early(&uploaded);
    }
    return uploaded;
}

static void add_expert(Piece *piece, size_t expert) {
    const uint32_t *starts = piece->routes.starts + expert;
    piece->spans.at[piece->spans.count++] = (RowSpan){starts[0], starts[1] - starts[0]};
}

static void run_piece(Piece *piece) {
    const UploadedExperts *uploaded = piece->uploaded;
    Cuda *cuda = uploaded->cuda;
    GatedMlp mlp = expert_mlp(uploaded->experts, piece->slot.memory);
    slot_use(cuda, piece->slot);
    launch_hidden(cuda, &mlp, 0, &uploaded->mlp_rows, &piece->spans);
    launch_down(cuda, &mlp.down, 0, &uploaded->mlp_rows, &piece->spans,
                (Destination){uploaded->results, false}, mlp.down.rows);
    slot_close(cuda, piece->slot);
    piece->spans.count = 0;
}

// Gives the number of the first expert that was not among them.
static size_t run_early_pieces(Piece *piece) {
    const UploadedExperts *uploaded = piece->uploaded;
    size_t expert = 0;
    for (size_t i = 0; i < uploaded->early_count; i++) {
        size_t end = size_min(expert + uploaded->piece_size, uploaded->experts->bank.count);
        for (; expert < end; expert++) {
            add_expert(piece, expert);
        }
        piece->slot = uploaded->early[i];
        run_piece(piece);
    }
    return expert;
}

// Neighbours go in one copy.
static void fill_needed(Piece *piece, const uint32_t *needed, size_t count) {
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (; end < count && needed[end] - needed[first] == end - first; end++) {
            add_expert(piece, needed[end]);
        }
        fill_from_bank(piece->uploaded, piece->slot, first, needed[first], end - first);
    }
}

static void run_resident(Piece *piece) {
    const uint32_t *needed = piece->routes.needed;
    const uint32_t *end = needed + *piece->routes.needed_count;
    size_t early_end = run_early_pieces(piece);
    while (needed < end && *needed < early_end) {
        needed++;
    }
    while (needed < end) {
        size_t count = size_min(piece->uploaded->piece_size, (size_t)(end - needed));
        piece->slot = slot_open(piece->uploaded->cuda);
        fill_needed(piece, needed, count);
        run_piece(piece);
        needed += count;
    }
}

static void run_streamed(Piece *piece, ExpertSource *source) {
    const UploadedExperts *uploaded = piece->uploaded;
    size_t block_size = uploaded->experts->bank.block_size;
    for (size_t count = 1; count > 0;) {
        ReadyExpert ready[MOST_SPANS];
        count = source->next(source, ready, uploaded->piece_size - piece->spans.count);
        for (size_t i = 0; i < count; i++) {
            if (piece->spans.count == 0) {
                piece->slot = slot_open(uploaded->cuda);
            }
            slot_fill(uploaded->cuda, piece->slot, piece->spans.count * block_size, ready[i].block,
                      block_size);
            add_expert(piece, ready[i].expert);
        }
        size_t held = piece->spans.count;
        if (held == uploaded->piece_size || (count == 0 && held > 0)) {
            run_piece(piece);
        }
        if (count > 0) {
            slot_await(uploaded->cuda, piece->slot);
        }
    }
}

static void sum_results(const UploadedExperts *uploaded, Destination out) {
    size_t width = uploaded->experts->bank.matrices[EXPERT_DOWN].rows;
    ChoicesTask task = {.results = uploaded->results,
                        .weights = (const float *)uploaded->routes,
                        .out = out.values,
                        .width = (uint32_t)width,
                        .chosen = (uint16_t)uploaded->experts->chosen,
                        .accumulate = out.accumulate};
    Grid grid = grid_of(uploaded->rows, size_div_up(width, HOST_THREADS), HOST_THREADS);
    launch_sum_host_choices(uploaded->cuda, grid, &task);
}

void uploaded_experts_run(const UploadedExperts *uploaded, ExpertSource *source, Destination out) {
    Cuda *cuda = uploaded->cuda;
    const Experts *experts = uploaded->experts;
    size_t choices = uploaded->rows * experts->chosen;
    Mapped sent = exchange_part(cuda, EXCHANGE_ROUTES, 2 * choices);
    if (cuda->rehearses) {
        return;
    }
    Piece piece = {.uploaded = uploaded,
                   .routes = cpu_routes(cuda->options.host, experts, uploaded->rows),
                   .spans = {.choices = uploaded->routes + choices,
                             .weights_stride = experts->bank.block_size,
                             .chosen = (uint32_t)experts->chosen}};
    memcpy(sent.host, piece.routes.weights, choices * sizeof(float));
    memcpy((uint32_t *)sent.host + choices, piece.routes.grouped, choices * sizeof(uint32_t));
    exchange_move(cuda, uploaded->routes, sent.device, 2 * choices, false);
    if (experts->bank.blocks) {
        run_resident(&piece);
    } else {
        run_streamed(&piece, source);
    }
    sum_results(uploaded, out);
}
