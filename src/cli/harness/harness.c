#include "cli/harness/harness.h"

#include <ctype.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/file.h"
#include "base/system.h"
#include "cli/harness/probe.h"
#include "cli/harness/results.h"
#include "cli/terminal.h"

typedef struct {
    const Invocation *invocation;
    const Flags *flags;
    Arena arena;
    size_t lengths[HARNESS_MOST_LENGTHS]; // Ascending.
    size_t length_count;
    Configuration *configurations[FLAG_MAX_REPEATS];
    size_t configuration_count;
    int results_file; // Or -1.
    Buffer runs;      // Of Run.
} Harness;

static bool read_lengths(Harness *harness, Error *error) {
    bool has_one = flag_given(harness->flags, FLAG_PROMPT_TOKENS);
    const char *text = flag_text(harness->flags, has_one ? FLAG_PROMPT_TOKENS : FLAG_LENGTHS);
    const char *at = text;
    for (size_t previous = 0; harness->length_count < HARNESS_MOST_LENGTHS;) {
        char *end;
        size_t length = strtoull(at, &end, 10);
        if (!isdigit((unsigned char)*at) || length <= previous || length > INT32_MAX ||
            (*end && *end != ',')) {
            break;
        }
        harness->lengths[harness->length_count++] = length;
        if (!*end) {
            return true;
        }
        previous = length;
        at = end + 1;
    }
    return error_set(error, ERROR_INVALID,
                     "--lengths takes up to %d rising whole numbers, as in 512,4096, not '%s'",
                     HARNESS_MOST_LENGTHS, text);
}

static Guard begin_guard(const Flags *flags) {
    return guard_begin(size_mul(flag_integer(flags, FLAG_MAX_SWAP_GROWTH), MIB),
                       flag_real(flags, FLAG_MIN_FREE) / 100);
}

static bool add_configuration(Harness *harness, const char *text, Error *error) {
    Guard guard = begin_guard(harness->flags);
    Configuration *added =
        configuration_parse(&harness->arena, harness->flags, text, guard_room(&guard), error);
    for (size_t i = 0; added && i < harness->configuration_count; i++) {
        if (strcmp(harness->configurations[i]->name, added->name) == 0) {
            return error_set(error, ERROR_INVALID, "two configurations are named '%s'",
                             added->name);
        }
    }
    harness->configurations[harness->configuration_count++] = added;
    return added != NULL;
}

// All are read before any runs, so that a typo does not come to light after an hour.
static bool read_configurations(Harness *harness, Error *error) {
    const Flags *flags = harness->flags;
    for (size_t i = 0; i < flags->repeat_count; i++) {
        if (flags->repeats[i].id == FLAG_CONFIG &&
            !add_configuration(harness, flags->repeats[i].text, error)) {
            return false;
        }
    }
    return flag_given(flags, FLAG_CONFIG) || flag_given(flags, FLAG_URL) ||
           add_configuration(harness, "default", error);
}

static bool open_results(Harness *harness, Error *error) {
    const char *path = flag_text(harness->flags, FLAG_RESULTS);
    if (!path) {
        return true;
    }
    harness->results_file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return harness->results_file >= 0 || error_from_errno(error, "cannot open %s", path);
}

static Run blank_run(const char *name, const Subject *subject, size_t length, size_t repeat) {
    return (Run){.configuration = name,
                 .model = subject->model,
                 .length = length,
                 .repeat = repeat,
                 .first_token_seconds = NAN,
                 .prefill_rate = NAN,
                 .decode_rate = NAN,
                 .share_of_compute = NAN,
                 .share_of_bandwidth = NAN};
}

// Each line goes out at once, so an interrupted harness loses only the run under way.
static bool record(Harness *harness, const Subject *subject, Run *run, bool has_reply,
                   Error *error) {
    run->peak_memory = subject->peak_memory;
    run->peak_gpu_memory = subject->peak_gpu_memory;
    if (!has_reply) {
        run->status = subject->has_tripped ? RUN_MEM_ABORT : RUN_ERROR;
        log_printf(&harness->invocation->log, LOG_WARNING, "%s: %s", run->configuration,
                   run->reason.message);
    }
    buffer_append(&harness->runs, run, sizeof *run);
    Buffer line = {.budget = harness->runs.budget};
    results_write_line(run, &line);
    bool ok = buffer_check(&harness->runs, error) && buffer_check(&line, error) &&
              (harness->results_file < 0 ||
               file_write(harness->results_file, flag_text(harness->flags, FLAG_RESULTS),
                          buffer_slice(&line), error));
    if (ok && flag_given(harness->flags, FLAG_JSON)) {
        terminal_clear_progress();
        terminal_write(stdout, buffer_slice(&line));
    }
    buffer_free(&line);
    return ok;
}

// A run with no reply ends the configuration: a longer prompt would fare no better.
static bool run_lengths(Harness *harness, const char *name, Trial *trial, const Survey *survey,
                        Error *error) {
    size_t repeats = flag_integer(harness->flags, FLAG_REPEAT);
    bool has_reply = true;
    for (size_t i = 0; has_reply && i < harness->length_count * repeats; i++) {
        size_t index = i / repeats;
        Run run = blank_run(name, trial->subject, harness->lengths[index], i % repeats + 1);
        log_printf(&harness->invocation->log, LOG_PROGRESS, "%s: %zu tokens, run %zu of %zu", name,
                   run.length, run.repeat, repeats);
        has_reply = trial_run(trial, &run);
        if (index < survey->count) {
            run.share_of_compute = run.prefill_rate / survey->ceilings[index].prefill;
            run.share_of_bandwidth = run.decode_rate / survey->ceilings[index].decode;
        }
        if (!record(harness, trial->subject, &run, has_reply, error)) {
            return false;
        }
    }
    return true;
}

static bool start_own(Harness *harness, const Configuration *configuration, Trial *trial,
                      Survey *survey, Error *error) {
    survey->count = harness->length_count;
    for (size_t i = 0; i < survey->count; i++) {
        survey->ceilings[i].tokens = harness->lengths[i];
    }
    trial->subject->model = flag_text(&configuration->flags, FLAG_MODEL);
    if (!configuration_survey(configuration, &harness->invocation->log, survey, error)) {
        return false;
    }
    trial->has_random_weights |= survey->has_random_weights;
    return subject_start(trial->subject, configuration, trial->timeout, error);
}

static bool check_reply_length(const Trial *trial, Error *error) {
    return trial->has_random_weights || trial->reply_tokens >= PROBE_LEAST_REPLY_TOKENS ||
           error_set(error, ERROR_INVALID, "the checks need --decode-tokens of at least %d",
                     PROBE_LEAST_REPLY_TOKENS);
}

// `configuration` is NULL for --url. A server's failure is a result, and not this function's.
static bool measure(Harness *harness, const Configuration *configuration, Error *error) {
    const Flags *flags = harness->flags;
    const char *url = flag_text(flags, FLAG_URL);
    const char *name = configuration ? configuration->name : url;
    Subject subject = {.server = {harness->arena.budget, url, flag_text(flags, FLAG_URL_API_KEY)},
                       .guard = begin_guard(flags)};
    Trial trial = {.subject = &subject,
                   .reply_tokens = flag_integer(flags, FLAG_DECODE_TOKENS),
                   .timeout = flag_real(flags, FLAG_TIMEOUT),
                   .has_random_weights = flag_given(flags, FLAG_RANDOM_WEIGHTS)};
    Survey survey = {0};
    Error why;
    log_printf(&harness->invocation->log, LOG_PROGRESS, "%s: starting", name);
    bool is_up = configuration ? start_own(harness, configuration, &trial, &survey, &why)
                               : subject_attach(&subject, flag_text(flags, FLAG_MODEL),
                                                &harness->arena, &why);
    bool ok;
    if (is_up && check_reply_length(&trial, &why) && trial_warm_up(&trial, &why)) {
        ok = run_lengths(harness, name, &trial, &survey, error);
    } else {
        Run run = blank_run(name, &subject, harness->lengths[0], 1);
        run.reason = why;
        ok = record(harness, &subject, &run, false, error);
    }
    subject_stop(&subject);
    return ok;
}

static bool conclude(const Harness *harness, Error *error) {
    const Run *runs = (const Run *)harness->runs.bytes;
    size_t count = harness->runs.length / sizeof *runs;
    terminal_clear_progress();
    if (!flag_given(harness->flags, FLAG_JSON) &&
        !results_print_table(harness->runs.budget, runs, count, error)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (runs[i].status <= RUN_CHECK_FAILED) {
            return true;
        }
    }
    return error_set(error, ERROR_IO, "no run came to its end");
}

bool harness_run(const Invocation *invocation, Error *error) {
    // --mem-limit is the servers'.
    Budget budget;
    budget_init(&budget, system_free_memory());
    Harness harness = {.invocation = invocation,
                       .flags = invocation->flags,
                       .arena.budget = &budget,
                       .results_file = -1,
                       .runs.budget = &budget};
    bool ok = read_lengths(&harness, error) && read_configurations(&harness, error) &&
              open_results(&harness, error);
    if (ok && flag_given(harness.flags, FLAG_URL)) {
        ok = measure(&harness, NULL, error);
    }
    for (size_t i = 0; ok && i < harness.configuration_count; i++) {
        ok = measure(&harness, harness.configurations[i], error);
    }
    ok = ok && conclude(&harness, error);
    if (harness.results_file >= 0) {
        close(harness.results_file);
    }
    buffer_free(&harness.runs);
    arena_free(&harness.arena);
    return ok;
}
