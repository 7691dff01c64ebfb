// apus verify: whether this model, on this machine, gives the same bits however it is run.
#include "verify/verify.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "cli/assistant_flags.h"
#include "cli/report.h"
#include "cli/terminal.h"

#define MAX_TEXT_SIZE GIB

static const char *const verdict_names[] = {
    [CHECK_SKIPPED] = "skipped", [CHECK_PASSED] = "passed", [CHECK_FAILED] = "failed"};

// CHECK_COUNT if there is none.
static CheckId first_failure(const Verification *result) {
    CheckId id = 0;
    while (id < CHECK_COUNT && result->checks[id].verdict != CHECK_FAILED) {
        id++;
    }
    return id;
}

typedef struct {
    float largest_gap;
    size_t same_picks;
} ReplySummary;

static ReplySummary summarize(const Trace *plain, ReplyKind kind) {
    const ReplyTrace *reply = &plain->replies[kind];
    ReplySummary summary = {0};
    for (size_t i = 0; i < plain->length; i++) {
        summary.largest_gap = fmaxf(summary.largest_gap, reply->gaps[i]);
        summary.same_picks += reply->picks[i] == reply->tokens[i];
    }
    return summary;
}

static void write_reply(JsonWriter *writer, const Verification *result, ReplyKind kind) {
    const ReplyTrace *reply = &result->plain.replies[kind];
    ReplySummary summary = summarize(&result->plain, kind);
    json_begin_object(writer, reply_name(kind));
    json_write_text(writer, "text", result->texts[kind]);
    json_write_int(writer, "same_picks", (int64_t)summary.same_picks);
    json_write_float(writer, "largest_gap", summary.largest_gap);
    json_begin_array(writer, "tokens");
    for (size_t i = 0; i < result->plain.length; i++) {
        json_write_int(writer, NULL, reply->tokens[i]);
    }
    json_end_array(writer);
    json_begin_array(writer, "gaps");
    for (size_t i = 0; i < result->plain.length; i++) {
        json_write_float(writer, NULL, reply->gaps[i]);
    }
    json_end_array(writer);
    json_end_object(writer);
}

static void write_check(JsonWriter *writer, const Verification *result, CheckId id) {
    const Check *check = &result->checks[id];
    json_begin_object(writer, check_name(id));
    json_write_text(writer, "result", verdict_names[check->verdict]);
    json_write_text(writer, "note", check->note);
    if (check->has_hash) {
        report_write_hash(writer, "logit_hash", check->hash);
        json_write_int(writer, "draft_n", (int64_t)check->drafts);
        json_write_int(writer, "draft_n_accepted", (int64_t)check->accepted_drafts);
    }
    if (id == CHECK_PEER && check->verdict != CHECK_SKIPPED) {
        json_write_double(writer, "mean_kl", result->peer.mean_divergence);
        json_write_double(writer, "max_kl", result->peer.largest_divergence);
        json_write_double(writer, "same_top_token", result->peer.same_top_share);
    }
    if (check->verdict == CHECK_FAILED) {
        json_begin_object(writer, "first_difference");
        json_write_text(writer, "reply", check->reply);
        json_write_int(writer, "position", (int64_t)check->position);
        json_write_text(writer, "in", check->cause);
        json_end_object(writer);
    }
    json_end_object(writer);
}

static bool print_json(const Invocation *invocation, const Verification *result, Error *error) {
    Buffer buffer = {.budget = invocation->budget};
    JsonWriter writer = report_begin(&buffer);
    json_write_text(&writer, "model", flag_text(invocation->flags, FLAG_MODEL));
    json_write_bool(&writer, "passed", first_failure(result) == CHECK_COUNT);
    json_write_text(&writer, "placement", result->placement);
    json_write_int(&writer, "window", (int64_t)result->window);
    json_write_int(&writer, "prompt_tokens", (int64_t)result->prompt_length);
    report_write_hash(&writer, "logit_hash", trace_hash(&result->plain));
    for (ReplyKind kind = 0; kind < REPLY_KINDS; kind++) {
        write_reply(&writer, result, kind);
    }
    json_begin_object(&writer, "checks");
    for (CheckId id = 0; id < CHECK_COUNT; id++) {
        write_check(&writer, result, id);
    }
    json_end_object(&writer);
    return report_print(&writer, error);
}

static void print_check(const Check *check, CheckId id) {
    bool has_failed = check->verdict == CHECK_FAILED;
    printf("%-12s %-8s ", check_name(id), has_failed ? "FAILED" : verdict_names[check->verdict]);
    if (check->has_hash) {
        printf("%016" PRIx64 "  ", check->hash);
    } else {
        printf("%18s", "");
    }
    terminal_write(stdout, slice_of(check->note));
    if (has_failed) {
        printf("\n%22sfirst in the %s at position %zu, in the %s reply", "", check->cause,
               check->position, check->reply);
    }
    putchar('\n');
}

static void print_text(const Verification *result) {
    printf("%-12s %zu tokens", "prompt", result->prompt_length);
    if (result->window > 0) {
        printf(", with a window of %zu", result->window);
    }
    printf("\n%-12s %s\n", "placement", result->placement);
    for (ReplyKind kind = 0; kind < REPLY_KINDS; kind++) {
        ReplySummary summary = summarize(&result->plain, kind);
        printf("%-12s %zu of %zu picks are plain decoding's; the largest gap below the top logit "
               "is %g\n",
               reply_name(kind), summary.same_picks, result->plain.length, summary.largest_gap);
    }
    printf("\n%-21s %016" PRIx64 "\n", "plain decoding", trace_hash(&result->plain));
    for (CheckId id = 0; id < CHECK_COUNT; id++) {
        print_check(&result->checks[id], id);
    }
}

static bool conclude(const Invocation *invocation, const Verification *result, Error *error) {
    terminal_clear_progress();
    if (!flag_given(invocation->flags, FLAG_JSON)) {
        print_text(result);
    } else if (!print_json(invocation, result, error)) {
        return false;
    }
    CheckId id = first_failure(result);
    if (id == CHECK_COUNT) {
        return true;
    }
    fflush(stdout);
    const Check *check = &result->checks[id];
    return error_set(error, ERROR_INVALID,
                     "the check '%s' failed: first in the %s at position %zu, in the %s reply",
                     check_name(id), check->cause, check->position, check->reply);
}

static bool read_settings(const Flags *flags, Settings *settings, Error *error) {
    if (!assistant_flags_settings(flags, settings, error)) {
        return false;
    }
    settings->has_seed = true;
    settings->seed = flag_integer(flags, FLAG_VERIFY_SEED);
    return settings_set(settings, SETTING_TEMPERATURE, flag_real(flags, FLAG_VERIFY_TEMP), error);
}

static bool verify_text(const Invocation *invocation, const Slice *text, Error *error) {
    const Flags *flags = invocation->flags;
    VerifyOptions options = {.assistant = assistant_flags_options(invocation),
                             .text = text,
                             .prompt_length = flag_integer(flags, FLAG_VERIFY_PROMPT_TOKENS),
                             .reply_length = flag_integer(flags, FLAG_VERIFY_MAX_TOKENS),
                             .peer_path = flag_text(flags, FLAG_VERIFY_AGAINST),
                             .most_divergence = flag_real(flags, FLAG_MAX_KL)};
    // All loads share one budget, in which the program counts once.
    options.assistant.budget = invocation->budget;
    options.assistant.limits_process = false;
    Arena arena = {.budget = invocation->budget};
    Verification result;
    bool ok = read_settings(flags, &options.assistant.settings, error) &&
              assistant_flags_check_cache(flags, error) &&
              budget_charge_program(invocation->budget, error) &&
              verify_model(&options, &arena, &result, error) &&
              conclude(invocation, &result, error);
    arena_free(&arena);
    return ok;
}

bool command_verify(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    if (flag_given(flags, FLAG_MAX_KL) && !flag_given(flags, FLAG_VERIFY_AGAINST)) {
        return error_set(error, ERROR_INVALID, "--max-kl applies to --against, which is not given");
    }
    const char *path = flag_text(flags, FLAG_VERIFY_FILE);
    if (!path) {
        return verify_text(invocation, NULL, error);
    }
    Buffer file = {.budget = invocation->budget};
    bool ok =
        file_read_text(strcmp(path, "-") == 0 ? "/dev/stdin" : path, MAX_TEXT_SIZE, &file, error);
    Slice text = buffer_slice(&file);
    ok = ok && verify_text(invocation, &text, error);
    buffer_free(&file);
    return ok;
}
