#include "models/tied_head.h"

#include "base/checked.h"
#include "models/naming.h"

#define PIECE_SIZE (256 * KIB)

static bool compare(const Tensor *a, const Tensor *b, Budget *budget, bool *same, Error *error) {
    uint8_t *pieces = budget_alloc(budget, 2 * PIECE_SIZE, error);
    bool ok = pieces != NULL;
    *same = a->size == b->size;
    for (size_t at = 0; ok && *same && at < a->size; at += PIECE_SIZE) {
        size_t size = size_min(PIECE_SIZE, a->size - at);
        ok = tensor_read(a, at, size, pieces, error) &&
             tensor_read(b, at, size, pieces + size, error);
        *same = memcmp(pieces, pieces + size, size) == 0;
    }
    budget_free(pieces);
    return ok;
}

bool tied_head_check(const Network *network, const Binding *bindings, const Checkpoint *checkpoint,
                     Error *error) {
    if (!network->head) {
        return true;
    }
    const Binding *used = bindings;
    while (used->weight->matrix != network->head) {
        used++;
    }
    // A copy in another type is a converter's leftover, and cannot be compared.
    Name name = name_join(naming_detect(network, checkpoint).head_name, "weight");
    const Tensor *stored = checkpoint_find(checkpoint, name.text);
    if (!stored || stored == used->stored->values || stored->type != used->stored->values->type) {
        return true;
    }
    bool same;
    if (!compare(stored, used->stored->values, network->arena->budget, &same, error)) {
        return false;
    }
    return same ||
           error_set(
               error, ERROR_INVALID,
               "%s: tensor %s differs from the embedding; to use it, set tie_word_embeddings to false in config.json",
               stored->path, stored->name);
}
