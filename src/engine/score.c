#include "engine/score.h"

#include <math.h>

#include "base/checked.h"
#include "base/system.h"
#include "engine/logit_file.h"
#include "engine/logit_hash.h"

#define SECONDS_BETWEEN_REPORTS 0.5

// Logits for consecutive tokens, from a model or from a file.
typedef struct {
    Model *model;
    Sequence *sequence;
    LogitFile saved;
    float *rows; // Read from the file.
} Source;

typedef struct {
    ScoredText text;
    size_t step_rows;
    Source subject;
    Source reference;
    bool has_reference;
    SafetensorsWriter *writer;
    Score *score; // Holds sums until the end.
} Scorer;

typedef struct {
    const float *logits;
    size_t top;
    double normalizer;
} Distribution;

// In double precision throughout: divergences near 1e-7 are of interest.
static bool read_distribution(const float *logits, size_t count, Distribution *out, Error *error) {
    size_t top = 0;
    for (size_t i = 0; i < count; i++) {
        top = logits[i] > logits[top] ? i : top;
    }
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        total += exp((double)logits[i] - logits[top]);
    }
    *out = (Distribution){logits, top, logits[top] + log(total)};
    return isfinite(out->normalizer) ||
           error_set(error, ERROR_INVALID, "a row of logits is not finite");
}

static double divergence(Distribution from, Distribution to, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        double logprob = from.logits[i] - from.normalizer;
        double probability = exp(logprob);
        sum += probability > 0 ? probability * (logprob - (to.logits[i] - to.normalizer)) : 0;
    }
    return sum;
}

static bool add_row(Scorer *scorer, size_t index, const float *logits,
                    const float *reference_logits, Error *error) {
    const ScoredText *text = &scorer->text;
    Score *score = scorer->score;
    Distribution subject;
    Distribution reference;
    if (!read_distribution(logits, text->vocabulary, &subject, error) ||
        (reference_logits &&
         !read_distribution(reference_logits, text->vocabulary, &reference, error))) {
        return error_prefix(error, "after token %zu", index);
    }
    score->logit_hash = logit_hash_add(score->logit_hash, logits, text->vocabulary);
    if (index + 1 < text->count && (index + 1) % text->window != 0) {
        int32_t next = text->tokens[index + 1];
        score->predicted++;
        score->perplexity += subject.normalizer - logits[next];
        score->reference_perplexity +=
            reference_logits ? reference.normalizer - reference_logits[next] : 0;
    }
    if (reference_logits) {
        double apart = divergence(reference, subject, text->vocabulary);
        score->mean_divergence += apart;
        score->largest_divergence = fmax(score->largest_divergence, apart);
        score->same_top_share += reference.top == subject.top;
    }
    return true;
}

static const float *next_logits(Source *source, const ScoredText *text, size_t first, size_t count,
                                Error *error) {
    if (!source->model) {
        return logit_file_read(&source->saved, first, count, source->rows, error) ? source->rows
                                                                                  : NULL;
    }
    sequence_truncate(source->sequence, first % text->window);
    return model_step(source->model,
                      &(Span){.sequence = source->sequence,
                              .tokens = text->tokens + first,
                              .count = count,
                              .outputs = count},
                      1, error);
}

static bool add_step(Scorer *scorer, size_t first, size_t count, Error *error) {
    size_t vocabulary = scorer->text.vocabulary;
    const float *logits = next_logits(&scorer->subject, &scorer->text, first, count, error);
    if (!logits ||
        (scorer->writer && !logit_file_append(scorer->writer, logits, count * vocabulary, error))) {
        return false;
    }
    const float *reference = NULL;
    if (scorer->has_reference) {
        reference = next_logits(&scorer->reference, &scorer->text, first, count, error);
        if (!reference) {
            return false;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (!add_row(scorer, first + i, logits + i * vocabulary,
                     reference ? reference + i * vocabulary : NULL, error)) {
            return false;
        }
    }
    return true;
}

static bool add_text(Scorer *scorer, const Log *log, Error *error) {
    const ScoredText *text = &scorer->text;
    double reported = system_seconds();
    for (size_t first = 0; first < text->count;) {
        size_t left = size_min(text->count - first, text->window - first % text->window);
        size_t count = size_min(left, scorer->step_rows);
        if (!add_step(scorer, first, count, error)) {
            return false;
        }
        first += count;
        if (system_seconds() - reported > SECONDS_BETWEEN_REPORTS) {
            log_printf(log, LOG_PROGRESS, "scoring: %zu of %zu tokens", first, text->count);
            reported = system_seconds();
        }
    }
    Score *score = scorer->score;
    score->window = text->window;
    score->perplexity = exp(score->perplexity / (double)score->predicted);
    score->reference_perplexity = exp(score->reference_perplexity / (double)score->predicted);
    score->mean_divergence /= (double)text->count;
    score->same_top_share /= (double)text->count;
    return true;
}

static bool open_model(Scorer *scorer, Source *source, Model *model, Error *error) {
    const ModelInfo *info = model_info(model);
    if (info->vocabulary != scorer->text.vocabulary) {
        return error_set(error, ERROR_INVALID,
                         "the models' vocabularies differ: %zu and %zu tokens",
                         scorer->text.vocabulary, info->vocabulary);
    }
    scorer->text.window = size_min(scorer->text.window, info->context);
    scorer->step_rows = size_min(scorer->step_rows, info->max_outputs);
    source->model = model;
    source->sequence = sequence_create(model, error);
    return source->sequence != NULL;
}

// The text is then cut where it was cut for the file.
static bool open_saved(Scorer *scorer, Budget *budget, const char *path, Error *error) {
    Source *source = &scorer->reference;
    ScoredText *text = &scorer->text;
    if (!logit_file_open(budget, path, text, &source->saved, error)) {
        return false;
    }
    size_t window = size_min(source->saved.window, text->count);
    if (window > text->window) {
        return error_set(error, ERROR_CONTEXT_FULL, "%s needs a context of %zu tokens, not %zu",
                         path, window, text->window);
    }
    text->window = window;
    source->rows =
        budget_alloc(budget, scorer->step_rows * text->vocabulary * sizeof(float), error);
    return source->rows != NULL;
}

static bool open_scorer(Scorer *scorer, Budget *budget, Model *model, const ScoreRequest *request,
                        Error *error) {
    for (size_t i = 0; i < request->count; i++) {
        if ((size_t)request->tokens[i] >= scorer->text.vocabulary) {
            return error_set(error, ERROR_INVALID, "token %d is outside the model's vocabulary",
                             request->tokens[i]);
        }
    }
    if (!open_model(scorer, &scorer->subject, model, error) ||
        (request->reference_model &&
         !open_model(scorer, &scorer->reference, request->reference_model, error)) ||
        (request->reference_path && !open_saved(scorer, budget, request->reference_path, error))) {
        return false;
    }
    if (scorer->text.window < 2) {
        return error_set(error, ERROR_INVALID,
                         "scoring needs a text and a context of 2 tokens or more");
    }
    if (request->save_path) {
        scorer->writer = logit_file_create(budget, request->save_path, &scorer->text, error);
    }
    return scorer->writer || !request->save_path;
}

bool score_text(Budget *budget, Model *model, const ScoreRequest *request, const Log *log,
                Score *score, Error *error) {
    *score = (Score){0};
    Scorer scorer = {
        .text = {request->tokens, request->count, model_info(model)->vocabulary, request->count},
        .step_rows = SIZE_MAX,
        .has_reference = request->reference_path || request->reference_model,
        .score = score};
    bool ok = open_scorer(&scorer, budget, model, request, error) &&
              add_text(&scorer, log, error) &&
              (!scorer.writer || safetensors_writer_finish(scorer.writer, error));
    safetensors_writer_free(scorer.writer);
    sequence_free(scorer.subject.sequence);
    sequence_free(scorer.reference.sequence);
    checkpoint_close(scorer.reference.saved.file);
    budget_free(scorer.reference.rows);
    return ok;
}
