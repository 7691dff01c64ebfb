// tokenizer_driver TOKENIZER_JSON REQUESTS_JSON prints a line for each request in the array:
//   {"text", "add_special", "untrusted": [[start, end], ...]} gives a JSON array of ids.
//   {"ids", "skip_special"} gives a JSON array of what each id and the end emit, in hexadecimal.
#include <stdio.h>

#include "base/json.h"
#include "text/tokenizer.h"

static int64_t integer(const Json *value) {
    int64_t number = 0;
    json_to_int(value, &number);
    return number;
}

static bool encode(const Tokenizer *tokenizer, const Json *request, Arena *arena, Error *error) {
    const Json *list = json_get(request, "untrusted");
    ByteRange *ranges = arena_alloc(arena, list->count * sizeof *ranges, error);
    if (!ranges) {
        return false;
    }
    for (size_t i = 0; i < list->count; i++) {
        const Json *ends = list->items[i].items;
        ranges[i] = (ByteRange){(size_t)integer(&ends[0]), (size_t)integer(&ends[1])};
    }
    EncodeOptions options = {json_is_true(json_get(request, "add_special")), ranges, list->count};
    TokenList tokens = {.budget = arena->budget};
    bool ok = tokenizer_encode(tokenizer, json_get(request, "text")->text, options, &tokens, error);
    printf("[");
    for (size_t i = 0; i < tokens.count; i++) {
        printf("%s%d", i > 0 ? "," : "", tokens.ids[i]);
    }
    printf("]\n");
    token_list_free(&tokens);
    return ok;
}

static void print_delta(Buffer *delta, const char *after) {
    printf("\"");
    for (size_t i = 0; i < delta->length; i++) {
        printf("%02x", (uint8_t)delta->bytes[i]);
    }
    printf("\"%s", after);
    buffer_truncate(delta, 0);
}

static bool decode(const Tokenizer *tokenizer, const Json *request, Budget *budget, Error *error) {
    Detokenizer detokenizer = {.tokenizer = tokenizer,
                               .skip_special = json_is_true(json_get(request, "skip_special")),
                               .starts_text = true};
    const Json *ids = json_get(request, "ids");
    Buffer delta = {.budget = budget};
    printf("[");
    for (size_t i = 0; i < ids->count; i++) {
        detokenizer_push(&detokenizer, (int32_t)integer(&ids->items[i]), &delta);
        print_delta(&delta, ",");
    }
    detokenizer_finish(&detokenizer, &delta);
    print_delta(&delta, "]\n");
    bool ok = buffer_check(&delta, error);
    buffer_free(&delta);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: tokenizer_driver TOKENIZER_JSON REQUESTS_JSON\n");
        return 2;
    }
    Budget budget;
    budget_init(&budget, (size_t)4 << 30);
    Arena arena = {.budget = &budget};
    Error error;
    Tokenizer *tokenizer = tokenizer_load(&budget, argv[1], &error);
    const Json *requests = tokenizer ? json_read_file(&arena, argv[2], &error) : NULL;
    bool ok = requests != NULL;
    for (size_t i = 0; ok && i < requests->count; i++) {
        const Json *request = &requests->items[i];
        ok = json_get(request, "text") ? encode(tokenizer, request, &arena, &error)
                                       : decode(tokenizer, request, &budget, &error);
    }
    tokenizer_free(tokenizer);
    arena_free(&arena);
    if (budget.used != 0) {
        fprintf(stderr, "%zu bytes were not returned to the budget\n", (size_t)budget.used);
        return 3;
    }
    if (!ok) {
        fprintf(stderr, "%s\n", error.message);
    }
    return ok ? 0 : 1;
}
