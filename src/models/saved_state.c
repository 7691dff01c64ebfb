#include "models/saved_state.h"

#include "base/checked.h"
#include "base/random.h"
#include "models/loaded.h"
#include "models/sequence.h"
#include "models/state_cost.h"

#define PROBE_TOKENS 4
#define PROBE_PIECE (64 * KIB)

typedef struct {
    size_t first;
    size_t end;
} PageRange;

static PageRange pages_in_part(const Model *model, StateKind kind, size_t length, size_t part) {
    size_t end = pages_for(model, kind, length);
    if (part != SAVED_TAIL) {
        return kind == STATE_FULL && part < end ? (PageRange){part, part + 1} : (PageRange){0};
    }
    size_t first =
        kind == STATE_FULL ? length / KV_PAGE_TOKENS : first_page_seen(model, kind, length);
    return (PageRange){size_min(first, end), end};
}

size_t saved_part_size(const Model *model, KvCoding coding, size_t length, size_t part) {
    size_t size = 0;
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        PageRange range = pages_in_part(model, kind, length, part);
        for (Side side = 0; side < SIDE_COUNT; side++) {
            size += (range.end - range.first) * model->sides[side].page_sizes[coding][kind];
        }
    }
    return size;
}

// Copies what the piece has of a page that begins at `start` in its part.
static void copy_page(Backend *backend, uint8_t *page, size_t start, size_t size, SavedPiece piece,
                      bool is_out) {
    size_t from = size_max(start, piece.offset);
    size_t to = size_min(start + size, piece.offset + piece.size);
    if (from < to) {
        uint8_t *device = page + (from - start);
        uint8_t *host = (uint8_t *)piece.bytes + (from - piece.offset);
        backend->copy(backend, is_out ? host : device, is_out ? device : host, to - from);
    }
}

// A part has the host's pages first, and then the GPU's. Returns where the next side starts.
static size_t copy_side(const Sequence *sequence, Side side, size_t start, SavedPiece piece,
                        bool is_out) {
    const ModelSide *home = &sequence->model->sides[side];
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        PageRange range = pages_in_part(sequence->model, kind, sequence->length, piece.part);
        size_t size = home->page_sizes[sequence_coding(sequence)][kind];
        for (size_t index = range.first; size > 0 && index < range.end; index++) {
            copy_page(home->backend, sequence->tables[kind].pages[side][index], start, size, piece,
                      is_out);
            start += size;
        }
    }
    return start;
}

static bool copy_piece(const Sequence *sequence, SavedPiece piece, bool is_out, Error *error) {
    size_t start = 0;
    for (Side side = 0; side < SIDE_COUNT; side++) {
        Backend *backend = sequence->model->sides[side].backend;
        start = copy_side(sequence, side, start, piece, is_out);
        if (backend && !backend->finish(backend, error)) {
            return false;
        }
    }
    return true;
}

bool saved_copy_out(const Sequence *sequence, SavedPiece piece, Error *error) {
    return copy_piece(sequence, piece, true, error);
}

bool saved_copy_in(Sequence *sequence, SavedPiece piece, Error *error) {
    return copy_piece(sequence, piece, false, error);
}

static bool run_probe(Model *model, Sequence *sequence, Digest *identity, Error *error) {
    const ModelInfo *info = &model->info;
    int32_t tokens[PROBE_TOKENS];
    size_t count = size_min(PROBE_TOKENS, info->context);
    for (size_t i = 0; i < count; i++) {
        tokens[i] = (int32_t)(random_at(0, i) % info->vocabulary);
    }
    const float *logits = NULL;
    for (size_t done = 0; done < count; done += info->max_rows) {
        Span span = {.sequence = sequence,
                     .tokens = tokens + done,
                     .count = size_min(count - done, info->max_rows),
                     .outputs = 1};
        logits = model_step(model, &span, 1, error);
        if (!logits) {
            return false;
        }
    }
    *identity = digest_extend(*identity, logits, info->vocabulary * sizeof *logits);
    return true;
}

static bool digest_tail(const Sequence *sequence, Digest *identity, Error *error) {
    uint8_t bytes[PROBE_PIECE];
    size_t size =
        saved_part_size(sequence->model, sequence_coding(sequence), sequence->length, SAVED_TAIL);
    for (size_t offset = 0; offset < size; offset += sizeof bytes) {
        SavedPiece piece = {SAVED_TAIL, offset, size_min(size - offset, sizeof bytes), bytes};
        if (!saved_copy_out(sequence, piece, error)) {
            return false;
        }
        *identity = digest_extend(*identity, bytes, piece.size);
    }
    return true;
}

// A list of what matters would one day miss something. The logits and the state of a few tokens
// answer for the rest: the KV format, the layout of pages, and kernels that changed within a
// version.
bool saved_identity(Model *model, KvCoding coding, Digest *identity, Error *error) {
    *identity = digest_extend(model->checkpoint_digest, APUS_VERSION, sizeof APUS_VERSION);
    *identity = digest_extend(*identity, model->info.placement, strlen(model->info.placement));
    Sequence *sequence = sequence_create_coded(model, coding, error);
    bool ok = sequence && run_probe(model, sequence, identity, error) &&
              digest_tail(sequence, identity, error);
    sequence_free(sequence);
    return ok;
}
