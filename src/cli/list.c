// apus list: the models in the cache, and how each would run here.
#include "base/checked.h"
#include "checkpoint/hub.h"
#include "checkpoint/hub/progress.h"
#include "cli/assistant_flags.h"
#include "cli/report.h"
#include "cli/suggestions.h"

#define ID_WIDTH 44

typedef enum {
    FIT_RESIDENT,
    FIT_STREAMED,
    FIT_TOO_LARGE,
    FIT_UNSUPPORTED,
    FIT_INCOMPLETE,
} Fit;

static const struct {
    const char *key; // The first three are the plan's strategies.
    const char *label;
} FIT_NAMES[] = {
    [FIT_RESIDENT] = {"resident", "yes"},
    [FIT_STREAMED] = {"streamed", "yes, streaming experts"},
    [FIT_TOO_LARGE] = {"too_large", "no"},
    [FIT_UNSUPPORTED] = {"unsupported", "Apus cannot run it"},
    [FIT_INCOMPLETE] = {"incomplete", "files are missing"},
};

typedef struct {
    const Invocation *invocation;
    JsonWriter *json; // NULL for a table.
    size_t rows;
    size_t supported;
} Listing;

// `plan` has the refusal unless the model fits.
static Fit judge(const Invocation *invocation, const StoredModel *model, Plan *plan) {
    *plan = (Plan){0};
    if (!model->folder) {
        error_format(&plan->refusal, ERROR_NOT_FOUND,
                     "its main branch lacks files that Apus needs");
        return FIT_INCOMPLETE;
    }
    AssistantOptions options = assistant_flags_options(invocation);
    options.name = model->folder;
    options.model.only_plans = true;
    options.log = (Log){0};
    Error error;
    if (!assistant_sketch_plan(&options, plan, &error)) {
        plan->refusal = error;
        return error.code == ERROR_MEMORY ? FIT_TOO_LARGE : FIT_UNSUPPORTED;
    }
    if (!plan->fits) {
        return FIT_TOO_LARGE;
    }
    return plan->layout.streams_experts ? FIT_STREAMED : FIT_RESIDENT;
}

static void write_model(JsonWriter *json, const StoredModel *model, Fit fit, const Plan *plan) {
    json_begin_object(json, NULL);
    json_write_text(json, "id", model->id);
    json_write_int(json, "size_bytes", (int64_t)model->size);
    if (model->folder) {
        json_write_text(json, "folder", model->folder);
    }
    json_write_text(json, "strategy", FIT_NAMES[fit].key);
    if (fit <= FIT_STREAMED) {
        json_write_int(json, "context", (int64_t)plan->layout.context);
        json_write_int(json, "peak_bytes", (int64_t)plan->peak);
    } else {
        json_write_text(json, "refusal", plan->refusal.message);
    }
    json_end_object(json);
}

static void print_model(const StoredModel *model, Fit fit, const Plan *plan) {
    printf("%-*s %9s  %s", ID_WIDTH, model->id, progress_size_text(model->size).text,
           FIT_NAMES[fit].label);
    if (fit <= FIT_STREAMED) {
        printf(", %swith %zu tokens", plan->layout.split.gpu_layers > 0 ? "on the GPU, " : "",
               plan->layout.context);
    }
    putchar('\n');
}

static void add_model(void *context, const StoredModel *model) {
    Listing *listing = context;
    Plan plan;
    Fit fit = judge(listing->invocation, model, &plan);
    if (listing->json) {
        write_model(listing->json, model, fit, &plan);
    } else {
        if (listing->rows == 0) {
            printf("%-*s %9s  %s\n", ID_WIDTH, "MODEL", "SIZE", "FITS HERE");
        }
        print_model(model, fit, &plan);
    }
    listing->rows++;
    listing->supported += fit <= FIT_TOO_LARGE;
}

static Fit judge_suggestion(const Suggestion *suggestion, size_t limit) {
    if (suggestion->resident_mib <= limit / MIB) {
        return FIT_RESIDENT;
    }
    bool streams = suggestion->streamed_mib > 0 && suggestion->streamed_mib <= limit / MIB;
    return streams ? FIT_STREAMED : FIT_TOO_LARGE;
}

static void write_suggestions(JsonWriter *json, size_t limit) {
    json_begin_array(json, "suggestions");
    for (size_t i = 0; i < suggestion_count; i++) {
        Fit fit = judge_suggestion(&suggestions[i], limit);
        if (fit != FIT_TOO_LARGE) {
            json_begin_object(json, NULL);
            json_write_text(json, "id", suggestions[i].id);
            json_write_text(json, "strategy", FIT_NAMES[fit].key);
            json_end_object(json);
        }
    }
    json_end_array(json);
}

static void print_suggestions(const Listing *listing, size_t limit) {
    printf("%s Those that fit in %zu MiB, with %d tokens of context:\n\n",
           listing->rows ? "\nNone of these is for Apus, so here are some."
                         : "No model is downloaded yet.",
           limit / MIB, SUGGESTIONS_CONTEXT);
    const char *smallest = NULL;
    for (size_t i = 0; i < suggestion_count; i++) {
        Fit fit = judge_suggestion(&suggestions[i], limit);
        if (fit != FIT_TOO_LARGE) {
            smallest = suggestions[i].id;
            printf("  %-39s %s%s\n", smallest, suggestions[i].remark,
                   fit == FIT_STREAMED ? " (streams from disk)" : "");
        }
    }
    if (smallest) {
        printf("\nFor example: apus run --model %s\n", smallest);
    } else {
        puts("  none that Apus knows of");
    }
}

static void print_name(void *context, const char *id, const char *folder) {
    (void)context;
    (void)folder;
    puts(id);
}

static bool list_as_json(const Invocation *invocation, Error *error) {
    Buffer buffer = {.budget = invocation->budget};
    JsonWriter json = report_begin(&buffer);
    Listing listing = {.invocation = invocation, .json = &json};
    json_write_int(&json, "limit_bytes", (int64_t)invocation->budget->limit);
    json_begin_array(&json, "models");
    if (!hub_list_stored(invocation->budget, add_model, &listing, error)) {
        buffer_free(&buffer);
        return false;
    }
    json_end_array(&json);
    write_suggestions(&json, invocation->budget->limit);
    return report_print(&json, error);
}

bool command_list(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    if (flag_given(flags, FLAG_JSON)) {
        return flag_given(flags, FLAG_NAMES)
                   ? error_set(error, ERROR_INVALID, "give --names or --json, not both")
                   : list_as_json(invocation, error);
    }
    if (flag_given(flags, FLAG_NAMES)) {
        return hub_list_cached(invocation->budget, print_name, NULL, error);
    }
    Listing listing = {.invocation = invocation};
    if (!hub_list_stored(invocation->budget, add_model, &listing, error)) {
        return false;
    }
    if (listing.supported == 0) {
        print_suggestions(&listing, invocation->budget->limit);
    }
    return true;
}
