// bench_tokenizer TOKENIZER_JSON TEXT_FILE times loading, encoding and decoding, and shows whether
// the time per byte holds as the worst kinds of input grow. Times are the best of several, in CPU
// time.
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "base/checked.h"
#include "base/file.h"
#include "text/tokenizer.h"

#define REPEATS 3

static const struct {
    const char *name;
    const char *unit;
} runs[] = {
    {"one letter", "a"},
    {"one capital", "A"},
    {"spaces", " "},
    {"spaces and line ends", " \n"},
    {"digits", "7"},
    {"misordered marks", "\u0301\u0323"},
    {"words without spaces", "theswiftsleepsonthewing"},
    {"ideographs", "\u96e8\u71d5"},
    {"unfinished added tokens", "<unused1<|im_"},
};

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static Tokenizer *time_loading(Budget *budget, const char *path, Error *error) {
    Tokenizer *tokenizer = NULL;
    double best = INFINITY;
    for (int i = 0; i < REPEATS; i++) {
        tokenizer_free(tokenizer);
        double start = cpu_seconds();
        tokenizer = tokenizer_load(budget, path, error);
        if (!tokenizer) {
            return NULL;
        }
        best = fmin(best, cpu_seconds() - start);
    }
    printf("load: %zu tokens, %.3f s, %.1f MiB kept, %.1f MiB at the peak\n",
           tokenizer_size(tokenizer), best, (double)budget->used / MIB, (double)budget->peak / MIB);
    return tokenizer;
}

static bool time_encoding(const Tokenizer *tokenizer, Slice text, TokenList *tokens, Error *error) {
    double best = INFINITY;
    for (int i = 0; i < REPEATS; i++) {
        tokens->count = 0;
        double start = cpu_seconds();
        if (!tokenizer_encode(tokenizer, text, (EncodeOptions){0}, tokens, error)) {
            return false;
        }
        best = fmin(best, cpu_seconds() - start);
    }
    printf("  %6.1f MB/s on %.1f MB", (double)text.length / best / 1e6, (double)text.length / 1e6);
    return true;
}

static bool time_file(const Tokenizer *tokenizer, const char *path, TokenList *tokens, Buffer *text,
                      Error *error) {
    printf("%-24s", "the text");
    if (!file_read_text(path, GIB, text, error) ||
        !time_encoding(tokenizer, buffer_slice(text), tokens, error)) {
        return false;
    }
    buffer_truncate(text, 0);
    Detokenizer detokenizer = {.tokenizer = tokenizer, .starts_text = true};
    double start = cpu_seconds();
    for (size_t i = 0; i < tokens->count; i++) {
        detokenizer_push(&detokenizer, tokens->ids[i], text);
    }
    printf("; %zu tokens, decoded in %.0f ns each\n", tokens->count,
           (cpu_seconds() - start) * 1e9 / (double)tokens->count);
    return buffer_check(text, error);
}

static bool time_runs(const Tokenizer *tokenizer, TokenList *tokens, Buffer *text, Error *error) {
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        printf("%-24s", runs[i].name);
        buffer_truncate(text, 0);
        for (size_t size = 100000; size <= 1600000; size *= 16) {
            while (text->length < size && !text->failed) {
                buffer_append_text(text, runs[i].unit);
            }
            if (!buffer_check(text, error) ||
                !time_encoding(tokenizer, buffer_slice(text), tokens, error)) {
                return false;
            }
        }
        printf("\n");
    }
    return true;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: bench_tokenizer TOKENIZER_JSON TEXT_FILE\n");
        return 2;
    }
    Budget budget;
    budget_init(&budget, 4 * GIB);
    TokenList tokens = {.budget = &budget};
    Buffer text = {.budget = &budget};
    Error error;
    Tokenizer *tokenizer = time_loading(&budget, argv[1], &error);
    bool ok = tokenizer && time_file(tokenizer, argv[2], &tokens, &text, &error) &&
              time_runs(tokenizer, &tokens, &text, &error);
    if (!ok) {
        fprintf(stderr, "%s\n", error.message);
    }
    buffer_free(&text);
    token_list_free(&tokens);
    tokenizer_free(tokenizer);
    return ok ? 0 : 1;
}
