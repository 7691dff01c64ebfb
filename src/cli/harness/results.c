#include "cli/harness/results.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "base/checked.h"
#include "base/json_writer.h"
#include "cli/terminal.h"

#define FORMAT "apus-bench"
#define VERSION 1

static const char *const STATUS_NAMES[] = {
    [RUN_OK] = "OK",
    [RUN_CHECK_FAILED] = "CHECK_FAILED",
    [RUN_MEM_ABORT] = "MEM_ABORT",
    [RUN_ERROR] = "ERROR",
};

static void write_if_known(JsonWriter *json, const char *key, size_t value, bool is_known) {
    if (is_known) {
        json_write_int(json, key, (int64_t)size_min(value, INT64_MAX));
    } else {
        json_write_null(json, key);
    }
}

static void write_figures(JsonWriter *json, const Run *run) {
    bool has_reply = run->status <= RUN_CHECK_FAILED;
    write_if_known(json, "prompt_tokens", run->stats.prompt_tokens, has_reply);
    write_if_known(json, "cached_tokens", run->stats.cached_tokens, has_reply);
    write_if_known(json, "completion_tokens", run->stats.completion_tokens, has_reply);
    json_write_double(json, "first_token_seconds", run->first_token_seconds);
    json_write_double(json, "prefill_tokens_per_second", run->prefill_rate);
    json_write_double(json, "decode_tokens_per_second", run->decode_rate);
    json_write_double(json, "share_of_compute", run->share_of_compute);
    json_write_double(json, "share_of_bandwidth", run->share_of_bandwidth);
    write_if_known(json, "peak_bytes", run->peak_memory, run->peak_memory > 0);
    write_if_known(json, "gpu_peak_bytes", run->peak_gpu_memory, run->peak_gpu_memory > 0);
    if (run->is_checked) {
        json_write_bool(json, "recalled", run->is_recalled);
    } else {
        json_write_null(json, "recalled");
    }
    write_if_known(json, "lines", run->lines, run->is_checked);
    write_if_known(json, "wanted_lines", run->wanted_lines, run->is_checked);
}

void results_write_line(const Run *run, Buffer *line) {
    JsonWriter json = {.out = line};
    json_begin_object(&json, NULL);
    json_write_text(&json, "format", FORMAT);
    json_write_int(&json, "version", VERSION);
    json_write_text(&json, "apus", APUS_VERSION);
    json_write_int(&json, "time", (int64_t)time(NULL));
    json_write_text(&json, "configuration", run->configuration);
    if (run->model) {
        json_write_text(&json, "model", run->model);
    } else {
        json_write_null(&json, "model");
    }
    json_write_int(&json, "length", (int64_t)run->length);
    json_write_int(&json, "repeat", (int64_t)run->repeat);
    json_write_text(&json, "status", STATUS_NAMES[run->status]);
    if (run->status != RUN_OK) {
        json_write_text(&json, "reason", run->reason.message);
    }
    write_figures(&json, run);
    json_end_object(&json);
    buffer_append_byte(line, '\n');
}

typedef struct {
    const Run *runs;
    size_t count;
    double *values; // Room for one a run.
} Group;

static int compare_values(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Of the known values of the figure at `offset` in a Run. NAN if there is none.
static double median_of(Group group, size_t offset, double *spread) {
    size_t known = 0;
    for (size_t i = 0; i < group.count; i++) {
        memcpy(&group.values[known], (const char *)&group.runs[i] + offset, sizeof(double));
        known += isfinite(group.values[known]) != 0;
    }
    *spread = NAN;
    if (known == 0) {
        return NAN;
    }
    qsort(group.values, known, sizeof(double), compare_values);
    double median = (group.values[(known - 1) / 2] + group.values[known / 2]) / 2;
    if (known > 1) {
        *spread = (group.values[known - 1] - group.values[0]) / 2 / median;
    }
    return median;
}

static void add_figure(Buffer *table, Group group, size_t offset, int decimals) {
    double spread;
    double median = median_of(group, offset, &spread);
    buffer_printf(table, isnan(median) ? " -" : " %.*f", decimals, median);
    buffer_printf(table, isnan(spread) ? " |" : " ±%.0f%% |", 100 * spread);
}

static void add_share(Buffer *table, Group group, size_t offset) {
    double spread;
    double median = median_of(group, offset, &spread);
    buffer_printf(table, isnan(median) ? " - |" : " %.0f%% |", 100 * median);
}

// The worst, and of equals the first.
static const Run *worst_of(Group group) {
    const Run *worst = group.runs;
    for (size_t i = 1; i < group.count; i++) {
        worst = group.runs[i].status > worst->status ? &group.runs[i] : worst;
    }
    return worst;
}

static void add_checks(Buffer *table, Group group) {
    size_t checked = 0;
    size_t recalled = 0;
    size_t counted = 0;
    for (const Run *run = group.runs; run < group.runs + group.count; run++) {
        checked += run->is_checked;
        recalled += run->is_checked && run->is_recalled;
        counted += run->is_checked && run->lines == run->wanted_lines;
    }
    if (checked > 0) {
        buffer_printf(table, " %zu/%zu | %zu/%zu |", recalled, checked, counted, checked);
    } else {
        buffer_append_text(table, group.runs->status == RUN_OK ? " n/a | n/a |" : " - | - |");
    }
}

static void add_text(Buffer *table, const char *text) {
    for (; *text; text++) {
        buffer_printf(table, *text == '|' ? "\\%c" : "%c", *text == '\n' ? ' ' : *text);
    }
}

static void add_row(Buffer *table, Group group) {
    const Run *last = &group.runs[group.count - 1];
    buffer_append_text(table, "| ");
    add_text(table, last->configuration);
    buffer_printf(table, " | %zu |", last->length);
    add_figure(table, group, offsetof(Run, prefill_rate), 1);
    add_figure(table, group, offsetof(Run, decode_rate), 1);
    add_figure(table, group, offsetof(Run, first_token_seconds), 2);
    buffer_printf(table, last->peak_memory ? " %zu" : " -", size_div_up(last->peak_memory, MIB));
    buffer_printf(table, last->peak_gpu_memory ? " + %zu GPU |" : " |",
                  last->peak_gpu_memory / MIB);
    add_share(table, group, offsetof(Run, share_of_compute));
    add_share(table, group, offsetof(Run, share_of_bandwidth));
    add_checks(table, group);
    buffer_printf(table, " %s |\n", STATUS_NAMES[worst_of(group)->status]);
}

// Takes the runs that begin `rest` and share a configuration, and if asked a length too.
static Group take_group(Group *rest, bool by_length) {
    Group group = {rest->runs, 0, rest->values};
    while (rest->count > 0 && rest->runs->configuration == group.runs->configuration &&
           (!by_length || rest->runs->length == group.runs->length)) {
        group.count++;
        rest->runs++;
        rest->count--;
    }
    return group;
}

static void add_verdict(Buffer *table, Group configuration) {
    buffer_append_text(table, "| ");
    add_text(table, configuration.runs->configuration);
    size_t longest = 0;
    const Run *failure = NULL;
    while (configuration.count > 0) {
        const Run *worst = worst_of(take_group(&configuration, true));
        longest = worst->status == RUN_OK ? worst->length : longest;
        failure = worst->status == RUN_OK ? failure : worst;
    }
    buffer_printf(table, longest ? " | %zu | " : " | none | ", longest);
    if (failure) {
        buffer_printf(table, "At %zu, ", failure->length);
        add_text(table, failure->reason.message);
    }
    buffer_append_text(table, " |\n");
}

bool results_print_table(Budget *budget, const Run *runs, size_t count, Error *error) {
    double *values = budget_alloc(budget, count * sizeof *values, error);
    if (!values) {
        return false;
    }
    Buffer table = {.budget = budget};
    buffer_append_text(&table,
                       "| Configuration | Prompt | Prefill, tok/s | Decode, tok/s | First token, s "
                       "| Peak, MiB | Compute | Bandwidth | Recall | Lines | Status |\n"
                       "|---|---|---|---|---|---|---|---|---|---|---|\n");
    for (Group rest = {runs, count, values}; rest.count > 0;) {
        add_row(&table, take_group(&rest, true));
    }
    buffer_append_text(&table, "\n| Configuration | Longest prompt that passed | Last failure |\n"
                               "|---|---|---|\n");
    for (Group rest = {runs, count, values}; rest.count > 0;) {
        add_verdict(&table, take_group(&rest, false));
    }
    bool ok = buffer_check(&table, error);
    if (ok) {
        terminal_write(stdout, buffer_slice(&table));
    }
    buffer_free(&table);
    budget_free(values);
    return ok;
}
