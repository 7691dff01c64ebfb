#include "verify/peer.h"

#include <math.h>

#include "base/checked.h"
#include "verify/replay.h"

#define FORMAT "apus-logprobs"
#define VERSION 1
// Rounding leaves the mass outside a row's tokens uncertain by about this much.
#define LEAST_REST 1e-6
#define MOST_MASS 1.001

static bool read_token(const Json *value, size_t vocabulary, int32_t *token) {
    int64_t id;
    if (!json_to_int(value, &id) || id < 0 || (size_t)id >= vocabulary) {
        return false;
    }
    *token = (int32_t)id;
    return true;
}

static bool read_tokens(Arena *arena, const Json *file, const char *key, size_t vocabulary,
                        int32_t **tokens, size_t *count, Error *error) {
    const Json *list = json_get(file, key);
    if (!json_is(list, JSON_ARRAY) || list->count == 0) {
        return error_set(error, ERROR_INVALID, "%s must be a list of tokens, and not empty", key);
    }
    *count = list->count;
    *tokens = arena_alloc(arena, list->count * sizeof **tokens, error);
    for (size_t i = 0; *tokens && i < list->count; i++) {
        if (!read_token(&list->items[i], vocabulary, *tokens + i)) {
            return error_set(error, ERROR_INVALID, "%s[%zu] must be a token below %zu", key, i,
                             vocabulary);
        }
    }
    return *tokens != NULL;
}

static bool read_score(const Json *pair, size_t vocabulary, TokenScore *score) {
    double logprob;
    if (!json_is(pair, JSON_ARRAY) || pair->count != 2 ||
        !read_token(&pair->items[0], vocabulary, &score->token) ||
        !json_to_double(&pair->items[1], &logprob)) {
        return false;
    }
    score->logprob = (float)logprob;
    return isfinite(score->logprob);
}

static bool read_row(Arena *arena, const Json *list, size_t vocabulary, PeerRow *row,
                     Error *error) {
    if (!json_is(list, JSON_ARRAY) || list->count == 0) {
        return error_set(error, ERROR_INVALID, "it must be a list, and not empty");
    }
    row->count = list->count;
    row->top = arena_alloc(arena, list->count * sizeof *row->top, error);
    if (!row->top) {
        return false;
    }
    double mass = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (!read_score(&list->items[i], vocabulary, &row->top[i])) {
            return error_set(error, ERROR_INVALID, "entry %zu must be [token below %zu, logprob]",
                             i, vocabulary);
        }
        mass += exp((double)row->top[i].logprob);
    }
    return mass <= MOST_MASS ||
           error_set(error, ERROR_INVALID, "its probabilities add up to %g", mass);
}

static bool read_rows(Arena *arena, const Json *file, Peer *peer, Error *error) {
    const Json *rows = json_get(file, "top_logprobs");
    if (!json_is(rows, JSON_ARRAY) || rows->count != peer->reply_length) {
        return error_set(error, ERROR_INVALID, "top_logprobs must have %zu rows, as reply has",
                         peer->reply_length);
    }
    peer->rows = arena_alloc(arena, rows->count * sizeof *peer->rows, error);
    for (size_t i = 0; peer->rows && i < rows->count; i++) {
        if (!read_row(arena, &rows->items[i], peer->vocabulary, &peer->rows[i], error)) {
            return error_prefix(error, "top_logprobs[%zu]", i);
        }
    }
    return peer->rows != NULL;
}

static bool read_header(Arena *arena, const Json *file, Peer *peer, Error *error) {
    int64_t number;
    if (!json_is_text(json_get(file, "format"), FORMAT)) {
        return error_set(error, ERROR_INVALID, "it was not written by tools/peer_logprobs.py");
    }
    if (!json_to_int(json_get(file, "version"), &number) || number != VERSION) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "it is not version %d of the format, which this Apus reads", VERSION);
    }
    if (!json_to_int(json_get(file, "vocabulary"), &number) || number < 1 || number > INT32_MAX) {
        return error_set(error, ERROR_INVALID, "vocabulary must be a positive whole number");
    }
    peer->vocabulary = (size_t)number;
    const Json *engine = json_get(file, "engine");
    if (!json_is(engine, JSON_STRING)) {
        return error_set(error, ERROR_INVALID, "engine must be a string");
    }
    peer->engine = arena_copy(arena, engine->text.bytes, engine->text.length, error);
    return peer->engine != NULL;
}

static bool read_file(Arena *arena, const Json *file, Peer *peer, Error *error) {
    return read_header(arena, file, peer, error) &&
           read_tokens(arena, file, "prompt", peer->vocabulary, &peer->prompt, &peer->prompt_length,
                       error) &&
           read_tokens(arena, file, "reply", peer->vocabulary, &peer->reply, &peer->reply_length,
                       error) &&
           read_rows(arena, file, peer, error);
}

bool peer_read(Arena *arena, const char *path, Peer *peer, Error *error) {
    *peer = (Peer){.path = path};
    Arena tree = {.budget = arena->budget};
    const Json *file = json_read_file(&tree, path, error);
    bool ok = file && (read_file(arena, file, peer, error) || error_prefix(error, "%s", path));
    arena_free(&tree);
    return ok;
}

bool peer_check(const Peer *peer, const ModelInfo *info, Error *error) {
    if (peer->vocabulary != info->vocabulary) {
        return error_set(error, ERROR_INVALID,
                         "%s is for a vocabulary of %zu tokens, but the model has one of %zu",
                         peer->path, peer->vocabulary, info->vocabulary);
    }
    size_t length = peer->prompt_length + peer->reply_length;
    return length <= info->context ||
           error_set(error, ERROR_CONTEXT_FULL, "%s has %zu tokens, but the context holds %zu",
                     peer->path, length, info->context);
}

typedef struct {
    const Peer *peer;
    double limit;
    PeerDistance *distance; // Of sums, until the last row.
} Measure;

static double divergence(const PeerRow *row, const float *logits, double normalizer) {
    double sum = 0;
    double peer_rest = 1;
    double own_rest = 1;
    for (const TokenScore *score = row->top; score < row->top + row->count; score++) {
        double theirs = score->logprob;
        double own = logits[score->token] - normalizer;
        sum += exp(theirs) * (theirs - own);
        peer_rest -= exp(theirs);
        own_rest -= exp(own);
    }
    peer_rest = fmax(peer_rest, LEAST_REST);
    return fmax(sum + peer_rest * log(peer_rest / fmax(own_rest, LEAST_REST)), 0);
}

static bool measure_row(void *context, size_t index, const float *logits, Error *error) {
    const Measure *measure = context;
    const PeerRow *row = &measure->peer->rows[index];
    double normalizer;
    if (!logprobs_normalizer(logits, measure->peer->vocabulary, &normalizer, error)) {
        return false;
    }
    TokenScore top;
    logprobs_top(logits, measure->peer->vocabulary, normalizer, &top, 1);
    double nats = divergence(row, logits, normalizer);
    PeerDistance *distance = measure->distance;
    distance->mean_divergence += nats;
    distance->largest_divergence = fmax(distance->largest_divergence, nats);
    distance->same_top_share += top.token == row->top[0].token;
    if (nats > measure->limit) {
        distance->first_beyond = size_min(distance->first_beyond, index);
    }
    return true;
}

bool peer_measure(const Peer *peer, Model *model, double limit, PeerDistance *distance,
                  Error *error) {
    *distance = (PeerDistance){.first_beyond = SIZE_MAX};
    Measure measure = {peer, limit, distance};
    Reading reading = {.prompt = peer->prompt,
                       .prompt_length = peer->prompt_length,
                       .reply = peer->reply,
                       .reply_length = peer->reply_length,
                       .visit = measure_row,
                       .context = &measure};
    bool ok = replay_read(model, &reading, error);
    distance->mean_divergence /= (double)peer->reply_length;
    distance->same_top_share /= (double)peer->reply_length;
    return ok;
}
