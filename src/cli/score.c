// apus score: the perplexity of a text, and the divergence from another model or from saved logits.
#include "engine/score.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "cli/model_flags.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "text/tokenizer.h"

#define LONGEST_SINGLE_WINDOW (64 * KIB)
#define MAX_TEXT_SIZE GIB

typedef struct {
    Model *model;
    TokenList tokens;
} Reader;

static bool is_same_file(const char *first, const char *second) {
    struct stat a;
    struct stat b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static bool read_text(const Flags *flags, Buffer *text, Error *error) {
    const char *path = flag_text(flags, FLAG_FILE);
    if (!path == !flags->argument) {
        return error_set(error, ERROR_INVALID,
                         "name one text file, as the argument or with --file");
    }
    path = path ? path : flags->argument;
    bool is_piped = strcmp(path, "-") == 0;
    path = is_piped ? "/dev/stdin" : path;
    if (flag_given(flags, FLAG_SAVE) && is_same_file(path, flag_text(flags, FLAG_SAVE))) {
        return error_set(error, ERROR_INVALID, "--save would overwrite the text, %s", path);
    }
    return is_piped ? file_read_standard_input(MAX_TEXT_SIZE, text, error)
                    : file_read_text(path, MAX_TEXT_SIZE, text, error);
}

static bool encode(const Invocation *invocation, const char *folder, Slice text, TokenList *tokens,
                   Error *error) {
    Path path;
    if (!path_format(&path, error, "%s/tokenizer.json", folder)) {
        return false;
    }
    Tokenizer *tokenizer = tokenizer_load(invocation->budget, path.text, error);
    bool ok = tokenizer && tokenizer_encode(tokenizer, text, (EncodeOptions){.add_special = true},
                                            tokens, error);
    tokenizer_free(tokenizer);
    if (flag_given(invocation->flags, FLAG_SCORE_MAX_TOKENS)) {
        tokens->count =
            size_min(tokens->count, flag_integer(invocation->flags, FLAG_SCORE_MAX_TOKENS));
    }
    return ok;
}

// Two models share a GPU's limit, so neither keeps room for more context than the text needs.
static ModelOptions reader_options(const Flags *flags, size_t tokens, const Model *earlier) {
    ModelOptions options = model_flags_options(flags);
    options.known_tokens = tokens <= LONGEST_SINGLE_WINDOW ? tokens : 0;
    const ModelInfo *info = earlier ? model_info(earlier) : NULL;
    if (info && info->gpu_layers > 0) {
        options.gpu_memory_limit = size_max(info->gpu_memory_limit - info->gpu_memory_peak, 1);
    }
    return options;
}

static bool open_reader(const Invocation *invocation, const char *name, Slice text,
                        const Model *earlier, Reader *reader, Error *error) {
    Path folder;
    if (!model_flags_resolve_to_run(invocation, name, &folder, error) ||
        !encode(invocation, folder.text, text, &reader->tokens, error)) {
        return false;
    }
    ModelOptions options = reader_options(invocation->flags, reader->tokens.count, earlier);
    reader->model = model_load(invocation->budget, folder.text, &options, &invocation->log, error);
    return reader->model != NULL;
}

static void close_reader(Reader *reader) {
    model_free(reader->model);
    token_list_free(&reader->tokens);
}

static bool check_same_tokens(const TokenList *a, const TokenList *b, Error *error) {
    Slice a_bytes = {(const char *)a->ids, a->count * sizeof *a->ids};
    Slice b_bytes = {(const char *)b->ids, b->count * sizeof *b->ids};
    return slice_equal(a_bytes, b_bytes) ||
           error_set(error, ERROR_INVALID, "the two models tokenize the text differently");
}

static bool print_json(const Invocation *invocation, size_t tokens, const Score *score,
                       Error *error) {
    Buffer buffer = {.budget = invocation->budget};
    JsonWriter writer = report_begin(&buffer);
    json_write_text(&writer, "model", flag_text(invocation->flags, FLAG_MODEL));
    json_write_int(&writer, "tokens", (int64_t)tokens);
    json_write_int(&writer, "window", (int64_t)score->window);
    json_write_double(&writer, "perplexity", score->perplexity);
    if (flag_given(invocation->flags, FLAG_AGAINST)) {
        json_write_double(&writer, "reference_perplexity", score->reference_perplexity);
        json_write_double(&writer, "mean_kl", score->mean_divergence);
        json_write_double(&writer, "max_kl", score->largest_divergence);
        json_write_double(&writer, "same_top_token", score->same_top_share);
    }
    report_write_hash(&writer, "logit_hash", score->logit_hash);
    return report_print(&writer, error);
}

static bool print_score(const Invocation *invocation, size_t tokens, const Score *score,
                        Error *error) {
    terminal_clear_progress();
    if (flag_given(invocation->flags, FLAG_JSON)) {
        return print_json(invocation, tokens, score, error);
    }
    printf("tokens          %zu, in windows of %zu\n", tokens, score->window);
    printf("perplexity      %.4f\n", score->perplexity);
    if (flag_given(invocation->flags, FLAG_AGAINST)) {
        printf("reference's     %.4f\n", score->reference_perplexity);
        printf("KL divergence   %.3g on average, %.3g at most\n", score->mean_divergence,
               score->largest_divergence);
        printf("same top token  %.2f%%\n", 100 * score->same_top_share);
    }
    printf("logit hash      %016" PRIx64 "\n", score->logit_hash);
    return true;
}

static bool score_with(const Invocation *invocation, Slice text, Reader *subject, Reader *reference,
                       Error *error) {
    const Flags *flags = invocation->flags;
    if (!open_reader(invocation, flag_text(flags, FLAG_MODEL), text, NULL, subject, error)) {
        return false;
    }
    ScoreRequest request = {subject->tokens.ids, subject->tokens.count,
                            .save_path = flag_text(flags, FLAG_SAVE)};
    const char *against = flag_text(flags, FLAG_AGAINST);
    if (against && path_is_file(against)) {
        request.reference_path = against;
    } else if (against) {
        if (!open_reader(invocation, against, text, subject->model, reference, error) ||
            !check_same_tokens(&subject->tokens, &reference->tokens, error)) {
            return error_prefix(error, "--against");
        }
        request.reference_model = reference->model;
    }
    Score score;
    return score_text(invocation->budget, subject->model, &request, &invocation->log, &score,
                      error) &&
           print_score(invocation, request.count, &score, error);
}

bool command_score(const Invocation *invocation, Error *error) {
    Buffer text = {.budget = invocation->budget};
    Reader subject = {.tokens.budget = invocation->budget};
    Reader reference = subject;
    bool ok = budget_charge_program(invocation->budget, error) &&
              read_text(invocation->flags, &text, error) &&
              score_with(invocation, buffer_slice(&text), &subject, &reference, error);
    close_reader(&reference);
    close_reader(&subject);
    buffer_free(&text);
    return ok;
}
