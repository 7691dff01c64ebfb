// A growing list of token ids.
#include "base/checked.h"
#include "text/tokenizer.h"

#define SMALLEST_CAPACITY 48

bool token_list_append(TokenList *tokens, const int32_t *ids, size_t count, Error *error) {
    if (count > tokens->capacity - tokens->count) {
        size_t capacity = size_max(size_add(tokens->count, count),
                                   size_max(SMALLEST_CAPACITY, tokens->capacity / 2 * 3));
        int32_t *grown =
            budget_resize(tokens->budget, tokens->ids, size_mul(capacity, sizeof *grown), error);
        if (!grown) {
            return false;
        }
        tokens->ids = grown;
        tokens->capacity = capacity;
    }
    for (size_t i = 0; i < count; i++) {
        tokens->ids[tokens->count++] = ids[i];
    }
    return true;
}

void token_list_free(TokenList *tokens) {
    budget_free(tokens->ids);
    *tokens = (TokenList){.budget = tokens->budget};
}
