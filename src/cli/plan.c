// apus plan: what `serve` would choose and how much memory it would take, without loading.
#include "base/checked.h"
#include "cli/assistant_flags.h"
#include "cli/report.h"
#include "cli/terminal.h"

static const struct {
    const char *key;
    const char *label;
} STATE_NAMES[STATE_KINDS] = {
    [STATE_FULL] = {"full_attention", "full attention"},
    [STATE_WINDOW] = {"sliding_window", "sliding windows"},
    [STATE_RECURRENT] = {"recurrent", "recurrent"},
};

static bool has_gpu(const Plan *plan) {
    return plan->layout.split.gpu_layers > 0;
}

static const char *strategy_name(const Plan *plan) {
    if (!plan->fits) {
        return "too_large";
    }
    return plan->layout.streams_experts ? "streamed" : "resident";
}

static void write_size(JsonWriter *writer, const char *key, size_t size) {
    json_write_int(writer, key, (int64_t)size_min(size, INT64_MAX));
}

static void write_states(JsonWriter *writer, size_t size, const PlannedState *states) {
    write_size(writer, "state_bytes", size);
    json_begin_object(writer, "state");
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        json_begin_object(writer, STATE_NAMES[kind].key);
        write_size(writer, "layers", states[kind].layers);
        write_size(writer, "bytes", states[kind].size);
        json_end_object(writer);
    }
    json_end_object(writer);
}

static void write_gpu(JsonWriter *writer, const Forecast *forecast) {
    const GpuPlan *gpu = &forecast->plan.gpu;
    Split split = forecast->plan.layout.split;
    json_begin_object(writer, "gpu");
    json_write_text(writer, "placement", forecast->placement);
    write_size(writer, "layers", split.gpu_layers);
    write_size(writer, "cpu_layers", forecast->layers - split.gpu_layers);
    json_write_bool(writer, "host_embedding", split.host_tables);
    write_size(writer, "host_expert_layers", split.host_banks);
    write_size(writer, "host_mlps", split.host_mlps);
    write_size(writer, "weight_bytes", gpu->weights);
    write_states(writer, gpu->state, gpu->states);
    write_size(writer, "scratch_bytes", gpu->scratch);
    write_size(writer, "tower_bytes", gpu->towers);
    write_size(writer, "driver_bytes", gpu->driver);
    write_size(writer, "draft_model_bytes", gpu->drafter);
    write_size(writer, "peak_bytes", gpu->peak);
    write_size(writer, "limit_bytes", gpu->limit);
    json_end_object(writer);
}

static void write_memory(JsonWriter *writer, const Plan *plan) {
    write_size(writer, "weight_bytes", plan->weights);
    write_size(writer, "resident_weight_bytes", plan->resident_weights);
    write_size(writer, "drafting_head_bytes", plan->draft_head);
    write_states(writer, plan->state, plan->states);
    write_size(writer, "scratch_bytes", plan->scratch);
    write_size(writer, "tower_bytes", plan->towers);
    write_size(writer, "expert_cache_bytes", plan->expert_cache);
    write_size(writer, "least_expert_cache_bytes", plan->least_expert_cache);
    write_size(writer, "draft_model_bytes", plan->drafter);
    write_size(writer, "other_bytes", plan->other);
    write_size(writer, "peak_bytes", plan->peak);
    write_size(writer, "limit_bytes", plan->limit);
}

static bool print_json(const Invocation *invocation, const Forecast *forecast, Error *error) {
    const Plan *plan = &forecast->plan;
    Buffer buffer = {.budget = invocation->budget};
    JsonWriter writer = report_begin(&buffer);
    json_write_text(&writer, "model", flag_text(invocation->flags, FLAG_MODEL));
    json_write_text(&writer, "family", forecast->family);
    json_write_text(&writer, "device", forecast->device);
    json_write_text(&writer, "strategy", strategy_name(plan));
    write_size(&writer, "context", plan->layout.context);
    write_size(&writer, "largest_context", forecast->largest_context);
    write_size(&writer, "trained_context", forecast->trained_context);
    write_size(&writer, "prefill_size", plan->layout.prefill_size);
    json_write_text(&writer, "kv_format", forecast->kv_format);
    write_size(&writer, "image_tokens", plan->layout.towers.tokens[MEDIA_IMAGE]);
    write_size(&writer, "audio_tokens", plan->layout.towers.tokens[MEDIA_AUDIO]);
    write_memory(&writer, plan);
    if (has_gpu(plan)) {
        write_gpu(&writer, forecast);
    }
    if (plan->fits) {
        json_write_double(&writer, "prefill_tokens_per_second", forecast->prefill_speed);
        json_write_double(&writer, "decode_tokens_per_second", forecast->decode_speed);
    } else {
        json_write_text(&writer, "refusal", plan->refusal.message);
    }
    return report_print(&writer, error);
}

// Leaves the line open for a remark.
static void print_size(const char *label, size_t size) {
    printf("\n%-17s %9.1f MiB", label, (double)size / MIB);
}

static void print_states(size_t size, const PlannedState *states) {
    print_size("state", size);
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        if (states[kind].layers > 0) {
            printf("\n  %-15s %9.1f MiB  in %zu layers", STATE_NAMES[kind].label,
                   (double)states[kind].size / MIB, states[kind].layers);
        }
    }
}

static void print_towers(size_t size) {
    if (size > 0) {
        print_size("towers", size);
        printf("  from their first use, with one item");
    }
}

static void print_gpu(const GpuPlan *gpu) {
    printf("\nOn the GPU");
    print_size("weights", gpu->weights);
    print_states(gpu->state, gpu->states);
    print_size("scratch", gpu->scratch);
    print_towers(gpu->towers);
    print_size("driver", gpu->driver);
    print_size("peak", gpu->peak);
    print_size("limit", gpu->limit);
    if (gpu->drafter > 0) {
        print_size("draft model", gpu->drafter);
        printf("  beside that limit");
    }
    printf("\n\nIn RAM");
}

static void print_memory(const Plan *plan) {
    print_size("weights", plan->resident_weights);
    if (plan->layout.streams_experts) {
        printf("  and %zu MiB of experts on disk", plan->streamed_weights / MIB);
        print_size("expert cache", plan->expert_cache);
        printf("  %zu MiB would do", size_div_up(plan->least_expert_cache, MIB));
    }
    print_states(plan->state, plan->states);
    print_size("scratch", plan->scratch);
    if (plan->drafter > 0) {
        print_size("draft model", plan->drafter);
    }
    print_towers(plan->towers);
    print_size("other", plan->other);
    printf("  the program, the tokenizer and one request");
    print_size("peak", plan->peak);
}

static void print_text(const Forecast *forecast, bool has_optional_cache) {
    const Plan *plan = &forecast->plan;
    printf("%-17s %s on the %s: %s\n", "model", forecast->family, has_gpu(plan) ? "GPU" : "CPU",
           forecast->device);
    if (plan->fits && *forecast->choice) {
        printf("%-17s %s\n", "device", forecast->choice);
    }
    printf("%-17s %s\n", "strategy", strategy_name(plan));
    printf("%-17s %zu tokens; %zu would fit, of the model's %zu\n", "context", plan->layout.context,
           forecast->largest_context, forecast->trained_context);
    printf("%-17s %zu\n", "prefill size", plan->layout.prefill_size);
    printf("%-17s %s\n", "KV format", forecast->kv_format);
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        if (plan->layout.towers.tokens[kind] > 0) {
            printf("%-17s up to %zu tokens each\n", kind == MEDIA_IMAGE ? "images" : "audio clips",
                   plan->layout.towers.tokens[kind]);
        }
    }
    if (plan->draft_head > 0) {
        printf("%-17s %.1f MiB, counted in the weights\n", "drafting head",
               (double)plan->draft_head / MIB);
    }
    if (has_gpu(plan)) {
        print_gpu(&plan->gpu);
    }
    print_memory(plan);
    printf("  for one sequence at full context%s",
           has_optional_cache ? ", with the least expert cache" : "");
    print_size("limit", plan->limit);
    printf("  which further requests and the prompt cache may fill");
    if (!plan->fits) {
        printf("\n\nIt does not fit: %s.\n", plan->refusal.message);
        return;
    }
    printf("\n\n%-17s about %.0f tokens/s in prefill and %.1f in decode", "speed",
           forecast->prefill_speed, forecast->decode_speed);
    if (has_gpu(plan)) {
        printf(", if the GPU reads %.0f GB/s", forecast->gpu_read_rate / 1e9);
    }
    if (plan->layout.streams_experts) {
        printf("%s the disk reads %.0f GB/s", has_gpu(plan) ? " and" : ", if",
               FORECAST_DISK_RATE / 1e9);
    }
    putchar('\n');
}

bool command_plan(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    AssistantOptions options = assistant_flags_options(invocation);
    options.model.only_plans = true;
    Forecast forecast;
    if (!assistant_forecast(&options, flag_integer(flags, FLAG_PLAN_BITS), &forecast, error)) {
        return false;
    }
    terminal_clear_progress();
    // Whoever asks to stream with no limit wants to know how little will do.
    bool has_optional_cache = forecast.plan.layout.streams_experts &&
                              flag_given(flags, FLAG_STREAM_EXPERTS) &&
                              !flag_given(flags, FLAG_MEM_LIMIT);
    if (has_optional_cache) {
        forecast.plan.peak = forecast.plan.least_peak;
    }
    if (flag_given(flags, FLAG_JSON)) {
        return print_json(invocation, &forecast, error);
    }
    print_text(&forecast, has_optional_cache);
    return true;
}
