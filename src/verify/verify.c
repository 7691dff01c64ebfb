// First the engine generates, under the user's options. Then the bare model replays those tokens,
// once plainly and then with one thing changed at a time. Every run is compared with the plain one.
#include "verify/verify.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/system.h"
#include "verify/generation.h"
#include "verify/prompt.h"
#include "verify/replay.h"

typedef struct {
    const VerifyOptions *options;
    Budget *budget;
    Arena *arena;
    Verification *result;
    Peer peer;
    TokenList prompt;
    Exercise exercise;
    Generation runs[CHECK_PEER];

    // From the first load.
    Path folder;
    Split split;
    size_t layers;
    bool has_drafter;

    Assistant *assistant; // At most one of this and `model` is loaded.
    Model *model;
    Sampler *sampler;
} Verifier;

const char *check_name(CheckId id) {
    static const char *const names[CHECK_COUNT] = {
        [CHECK_GENERATION] = "generation", [CHECK_SPECULATION] = "speculation",
        [CHECK_CACHE] = "cache",           [CHECK_BATCHING] = "batching",
        [CHECK_DISK_CACHE] = "disk_cache", [CHECK_CHUNKS] = "chunks",
        [CHECK_THREADS] = "threads",       [CHECK_STREAMING] = "streaming",
        [CHECK_PEER] = "against",
    };
    return names[id];
}

// A check that ran has passed until it is compared with plain decoding.
PRINTF_LIKE(4)
static void note(Verifier *verifier, CheckId id, Verdict verdict, const char *format, ...) {
    Check *check = &verifier->result->checks[id];
    check->verdict = verdict;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(check->note, sizeof check->note, format, arguments);
    va_end(arguments);
}

static void announce(const Verifier *verifier, const char *name) {
    log_printf(&verifier->options->assistant.log, LOG_INFO, "Checking: %s", name);
}

static void unload(Verifier *verifier) {
    assistant_close(verifier->assistant);
    sampler_free(verifier->sampler);
    model_free(verifier->model);
    verifier->assistant = NULL;
    verifier->sampler = NULL;
    verifier->model = NULL;
}

static bool check_placement(const Verifier *verifier, const ModelInfo *info, Error *error) {
    const char *first = verifier->result->placement;
    return strcmp(info->placement, first) == 0 ||
           error_set(error, ERROR_DEVICE,
                     "the model was first placed as '%s' and then as '%s', which has other bits: "
                     "name a card with --device",
                     first, info->placement);
}

// Through the engine

static void set_exercise(Verifier *verifier) {
    // Without penalties, the greedy pick is the top logit, and a reply can resume as a prompt.
    Sampling seeded = settings_sampling(assistant_settings(verifier->assistant));
    seeded.repetition_penalty = 1;
    seeded.presence_penalty = 0;
    seeded.frequency_penalty = 0;
    Sampling greedy = SAMPLING_NEUTRAL;
    greedy.temperature = 0;
    verifier->exercise = (Exercise){.prompt = verifier->prompt.ids,
                                    .prompt_length = verifier->prompt.count,
                                    .reply_length = verifier->options->reply_length,
                                    .sampling = {[REPLY_GREEDY] = greedy, [REPLY_SEEDED] = seeded}};
    verifier->result->prompt_length = verifier->prompt.count;
}

static bool open_first(Verifier *verifier, Error *error) {
    const VerifyOptions *options = verifier->options;
    Assistant *assistant = assistant_open(&options->assistant, error);
    verifier->assistant = assistant;
    if (!assistant) {
        return false;
    }
    const ModelInfo *info = assistant_model_info(assistant);
    verifier->split = assistant_plan(assistant)->layout.split;
    verifier->layers = info->layers;
    verifier->has_drafter = info->max_drafts > 0;
    verifier->result->window = info->window;
    snprintf(verifier->result->placement, sizeof verifier->result->placement, "%s",
             info->placement);
    if (!path_format(&verifier->folder, error, "%s", assistant_folder(assistant)) ||
        (options->peer_path && !peer_check(&verifier->peer, info, error)) ||
        !prompt_make(assistant, options->text, options->prompt_length, options->reply_length,
                     &verifier->prompt, error)) {
        return false;
    }
    set_exercise(verifier);
    return true;
}

// An engine that measures may well draft nothing, so from here on it has no choice.
static bool reopen(Verifier *verifier, Error *error) {
    unload(verifier);
    AssistantOptions options = verifier->options->assistant;
    options.name = verifier->folder.text;
    options.update = false;
    options.log = (Log){0};
    options.engine.always_drafts = true;
    plan_repeat_split(&verifier->split, &options.model);
    verifier->assistant = assistant_open(&options, error);
    return verifier->assistant &&
           check_placement(verifier, assistant_model_info(verifier->assistant), error);
}

static bool generate(Verifier *verifier, CheckId id, Manner manner, Error *error) {
    announce(verifier, check_name(id));
    Generation *run = &verifier->runs[id];
    Check *check = &verifier->result->checks[id];
    check->has_hash = true;
    bool ok = generation_run(assistant_engine(verifier->assistant), verifier->budget,
                             &verifier->exercise, manner, run, error);
    check->drafts = run->drafts;
    check->accepted_drafts = run->accepted_drafts;
    return ok;
}

static bool keep_texts(Verifier *verifier, Error *error) {
    const Trace *trace = &verifier->runs[CHECK_GENERATION].trace;
    bool ok = true;
    for (ReplyKind kind = 0; ok && kind < REPLY_KINDS; kind++) {
        Buffer text = {.budget = verifier->budget};
        ok = assistant_decode(verifier->assistant, trace->replies[kind].tokens, trace->length,
                              &text, error) &&
             (verifier->result->texts[kind] =
                  arena_copy(verifier->arena, buffer_slice(&text).bytes, text.length, error));
        buffer_free(&text);
    }
    return ok;
}

static bool run_generation(Verifier *verifier, Error *error) {
    note(verifier, CHECK_GENERATION, CHECK_PASSED, "under the given flags");
    return generate(verifier, CHECK_GENERATION, GENERATE_ALONE, error) &&
           keep_texts(verifier, error);
}

static bool run_speculation(Verifier *verifier, Error *error) {
    if (!verifier->has_drafter) {
        note(verifier, CHECK_SPECULATION, CHECK_SKIPPED,
             "it needs --ngram, --mtp or --draft-model");
        return true;
    }
    if ((!verifier->options->assistant.engine.always_drafts && !reopen(verifier, error)) ||
        !generate(verifier, CHECK_SPECULATION, GENERATE_ALONE, error)) {
        return false;
    }
    const Generation *run = &verifier->runs[CHECK_SPECULATION];
    if (run->drafts == 0) {
        note(verifier, CHECK_SPECULATION, CHECK_SKIPPED, "the drafter offered nothing");
    } else {
        note(verifier, CHECK_SPECULATION, CHECK_PASSED, "%zu drafts accepted, and %zu taken back",
             run->accepted_drafts, run->drafts - run->accepted_drafts);
    }
    return true;
}

static void note_hit(Verifier *verifier, CheckId id, const char *when) {
    size_t cached = verifier->runs[id].cached;
    if (cached == 0) {
        note(verifier, id, CHECK_SKIPPED, "nothing was cached %s", when);
    } else {
        note(verifier, id, CHECK_PASSED, "%zu tokens restored %s", cached, when);
    }
}

static bool run_cache(Verifier *verifier, Error *error) {
    if (verifier->options->assistant.engine.no_memory_cache) {
        note(verifier, CHECK_CACHE, CHECK_SKIPPED, "--cache-ram is 0");
        return true;
    }
    if (!generate(verifier, CHECK_CACHE, GENERATE_RESUMED, error)) {
        return false;
    }
    note_hit(verifier, CHECK_CACHE, "in the middle of each reply");
    return true;
}

static bool run_batching(Verifier *verifier, Error *error) {
    note(verifier, CHECK_BATCHING, CHECK_PASSED, "%d sequences submitted at once",
         BATCHED_SEQUENCES);
    return generate(verifier, CHECK_BATCHING, GENERATE_BATCHED, error);
}

static bool run_disk_cache(Verifier *verifier, Error *error) {
    if (!verifier->options->assistant.engine.cache_folder) {
        note(verifier, CHECK_DISK_CACHE, CHECK_SKIPPED, "it needs --cache-dir");
        return true;
    }
    if (!reopen(verifier, error) || !generate(verifier, CHECK_DISK_CACHE, GENERATE_ALONE, error)) {
        return false;
    }
    note_hit(verifier, CHECK_DISK_CACHE, "after a restart");
    return true;
}

// With the bare model

// Only what the bits may depend on carries over: the KV format and the placement.
static ModelOptions plain_options(const Verifier *verifier) {
    const ModelOptions *given = &verifier->options->assistant.model;
    const Exercise *exercise = &verifier->exercise;
    ModelOptions options = {
        .isa = given->isa,
        .threads = given->threads,
        .kv_bits = given->kv_bits,
        .turbo_kv = given->turbo_kv,
        .context = size_max(exercise->prompt_length + exercise->reply_length,
                            verifier->peer.prompt_length + verifier->peer.reply_length),
        .device = given->device,
        .gpu_memory_limit = given->gpu_memory_limit,
        .general_kernels = given->general_kernels,
    };
    plan_repeat_split(&verifier->split, &options);
    return options;
}

static bool prepare(Verifier *verifier, const ModelOptions *options, Error *error) {
    unload(verifier);
    verifier->model = model_prepare(verifier->budget, verifier->folder.text, options, error);
    if (verifier->model) {
        size_t vocabulary = model_info(verifier->model)->vocabulary;
        verifier->sampler = sampler_create(verifier->budget, vocabulary, error);
    }
    return verifier->sampler != NULL;
}

static bool load(Verifier *verifier, const ModelOptions *options, Error *error) {
    return prepare(verifier, options, error) && model_finish(verifier->model, &(Log){0}, error) &&
           check_placement(verifier, model_info(verifier->model), error);
}

static bool replay(Verifier *verifier, Stride stride, Trace *trace, Error *error) {
    return replay_trace(verifier->model, verifier->sampler, &verifier->exercise,
                        &verifier->runs[CHECK_GENERATION].trace, stride, trace, error);
}

static bool replay_for(Verifier *verifier, CheckId id, Stride stride, Error *error) {
    announce(verifier, check_name(id));
    verifier->result->checks[id].has_hash = true;
    return replay(verifier, stride, &verifier->runs[id].trace, error);
}

static bool run_plain(Verifier *verifier, Error *error) {
    announce(verifier, "plain decoding");
    ModelOptions options = plain_options(verifier);
    return load(verifier, &options, error) &&
           replay(verifier, STRIDE_PLAIN, &verifier->result->plain, error);
}

static bool run_chunks(Verifier *verifier, Error *error) {
    note(verifier, CHECK_CHUNKS, CHECK_PASSED, "steps of 2, 3, 5, 8 and more, against %zu and 1",
         model_info(verifier->model)->prefill_size);
    return replay_for(verifier, CHECK_CHUNKS, STRIDE_UNEVEN, error);
}

static bool run_peer(Verifier *verifier, Error *error) {
    if (!verifier->options->peer_path) {
        note(verifier, CHECK_PEER, CHECK_SKIPPED, "it needs --against");
        return true;
    }
    announce(verifier, verifier->options->peer_path);
    PeerDistance *distance = &verifier->result->peer;
    double limit = verifier->options->most_divergence;
    if (!peer_measure(&verifier->peer, verifier->model, limit, distance, error)) {
        return false;
    }
    note(verifier, CHECK_PEER, distance->mean_divergence <= limit ? CHECK_PASSED : CHECK_FAILED,
         "mean KL %.2g (limit %g) and %.0f%% the same top token, beside %s",
         distance->mean_divergence, limit, 100 * distance->same_top_share, verifier->peer.engine);
    Check *check = &verifier->result->checks[CHECK_PEER];
    if (check->verdict == CHECK_FAILED) {
        check->reply = "recorded";
        check->cause = "logits";
        check->position = verifier->peer.prompt_length + distance->first_beyond;
    }
    return true;
}

// It must follow the plain load, whose plan it reads.
static bool run_streaming(Verifier *verifier, Error *error) {
    if (model_plan(verifier->model)->layout.streams_experts) {
        note(verifier, CHECK_STREAMING, CHECK_SKIPPED,
             "the experts do not fit, so plain decoding streams them too");
        return true;
    }
    ModelOptions options = plain_options(verifier);
    options.stream_experts = true;
    Plan plan;
    if (!prepare(verifier, &options, error) || !plan_choose(verifier->model, &plan, error)) {
        return false;
    }
    if (!plan.fits || !plan.layout.streams_experts) {
        note(verifier, CHECK_STREAMING, CHECK_SKIPPED, "%s",
             plan.fits ? "the model has no experts in RAM" : "it would not fit the memory limit");
        return true;
    }
    note(verifier, CHECK_STREAMING, CHECK_PASSED, "experts read from disk, against resident");
    return load(verifier, &options, error) &&
           replay_for(verifier, CHECK_STREAMING, STRIDE_PLAIN, error);
}

// Any other number divides the work differently, and a near one keeps a large model's time.
static bool run_threads(Verifier *verifier, Error *error) {
    Split split = verifier->split;
    if (split.gpu_layers == verifier->layers && split.host_banks + split.host_mlps == 0) {
        note(verifier, CHECK_THREADS, CHECK_SKIPPED, "the whole model runs on the GPU");
        return true;
    }
    ModelOptions options = plain_options(verifier);
    size_t usual = options.threads ? options.threads : system_core_count();
    options.threads = usual > 1 ? usual - 1 : 2;
    note(verifier, CHECK_THREADS, CHECK_PASSED, "%zu against %zu", options.threads, usual);
    return load(verifier, &options, error) &&
           replay_for(verifier, CHECK_THREADS, STRIDE_PLAIN, error);
}

// The verdicts

// Also a run that was skipped for want of a hit or a draft fails if it differs.
static void judge(Verifier *verifier, CheckId id) {
    Check *check = &verifier->result->checks[id];
    const Trace *trace = &verifier->runs[id].trace;
    Comparison comparison = trace_compare(trace, &verifier->result->plain);
    size_t position = verifier->exercise.prompt_length + comparison.index;
    check->hash = trace_hash(trace);
    if (comparison.agreement == TRACES_PART) {
        note(verifier, id, CHECK_SKIPPED, "from position %zu on, generation had other tokens",
             position);
    } else if (comparison.agreement != TRACES_SAME) {
        check->verdict = CHECK_FAILED;
        check->reply = reply_name(comparison.reply);
        check->cause = comparison.agreement == TRACES_DIFFER_IN_LOGITS ? "logits" : "pick";
        check->position = position;
    }
}

// Before any load, so that the plans count them.
static bool take_inputs(Verifier *verifier, Error *error) {
    const VerifyOptions *options = verifier->options;
    Arena *arena = verifier->arena;
    bool ok =
        (!options->peer_path || peer_read(arena, options->peer_path, &verifier->peer, error)) &&
        trace_init(&verifier->result->plain, arena, options->reply_length, error);
    for (size_t i = 0; ok && i < COUNT_OF(verifier->runs); i++) {
        ok = trace_init(&verifier->runs[i].trace, arena, options->reply_length, error);
    }
    return ok;
}

bool verify_model(const VerifyOptions *options, Arena *arena, Verification *result, Error *error) {
    static bool (*const stages[])(Verifier *, Error *) = {
        take_inputs,    open_first, run_generation, run_speculation, run_cache,     run_batching,
        run_disk_cache, run_plain,  run_chunks,     run_peer,        run_streaming, run_threads,
    };
    *result = (Verification){0};
    Verifier verifier = {.options = options,
                         .budget = options->assistant.budget,
                         .arena = arena,
                         .result = result,
                         .prompt.budget = options->assistant.budget};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(stages); i++) {
        ok = stages[i](&verifier, error);
    }
    for (CheckId id = 0; ok && id < CHECK_PEER; id++) {
        if (result->checks[id].has_hash) {
            judge(&verifier, id);
        }
    }
    unload(&verifier);
    token_list_free(&verifier.prompt);
    return ok;
}
