// apus bench: prefill and decode speed, beside the machine's limits.
#include <inttypes.h>

#include "base/checked.h"
#include "cli/bench_profile.h"
#include "cli/harness/harness.h"
#include "cli/model_flags.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "engine/benchmark.h"
#include "engine/draft_benchmark.h"

#define GIGA 1e9

static double hit_rate(ExpertStats stats) {
    return (double)stats.hits / (double)(stats.hits + stats.misses);
}

static void write_phase(JsonWriter *writer, const char *key, const PhaseResult *phase,
                        bool profile) {
    json_begin_object(writer, key);
    json_write_int(writer, "tokens", (int64_t)phase->tokens);
    json_write_double(writer, "tokens_per_second", phase->median);
    json_write_double(writer, "slowest", phase->slowest);
    json_write_double(writer, "fastest", phase->fastest);
    json_write_double(writer, "bytes_per_second", phase->rate.bytes);
    json_write_double(writer, "int8_ops_per_second", phase->rate.integer_ops);
    json_write_double(writer, "float_ops_per_second", phase->rate.float_ops);
    json_write_double(writer, "share_of_compute", phase->share_of_compute);
    json_write_double(writer, "share_of_bandwidth", phase->share_of_bandwidth);
    if (phase->host_bytes_rate > 0) {
        json_write_double(writer, "host_bytes_per_second", phase->host_bytes_rate);
    }
    if (phase->experts.hits + phase->experts.misses > 0) {
        json_write_double(writer, "expert_hit_rate", hit_rate(phase->experts));
        json_write_int(writer, "expert_bytes_read", (int64_t)phase->experts.bytes_read);
    }
    if (profile) {
        bench_profile_write(writer, phase);
    }
    json_end_object(writer);
}

static void write_gpu(JsonWriter *writer, const Model *model) {
    const ModelInfo *info = model_info(model);
    json_begin_object(writer, "gpu");
    json_write_int(writer, "layers", (int64_t)info->gpu_layers);
    json_write_text(writer, "placement", info->placement);
    json_write_int(writer, "planned_peak_bytes", (int64_t)info->gpu_memory_peak);
    json_write_int(writer, "peak_bytes", (int64_t)atomic_load(&model_gpu_budget(model)->peak));
    json_write_int(writer, "limit_bytes", (int64_t)info->gpu_memory_limit);
    json_end_object(writer);
}

static void write_rounds(JsonWriter *writer, const DraftBenchmark *rounds) {
    json_begin_array(writer, "speculation");
    for (size_t i = 0; i < rounds->depths; i++) {
        json_begin_object(writer, NULL);
        json_write_int(writer, "drafts", (int64_t)i + 1);
        json_write_double(writer, "verify_steps", rounds->costs[i].check);
        json_write_double(writer, "round_steps", rounds->costs[i].round);
        json_write_double(writer, "break_even_acceptance", rounds->costs[i].break_even);
        json_end_object(writer);
    }
    json_end_array(writer);
}

static bool print_json(const Invocation *invocation, const Model *model,
                       const BenchmarkResult *result, const DraftBenchmark *rounds, Error *error) {
    const ModelInfo *info = model_info(model);
    Buffer buffer = {.budget = invocation->budget};
    JsonWriter writer = report_begin(&buffer);
    json_write_text(&writer, "model", flag_text(invocation->flags, FLAG_MODEL));
    json_write_text(&writer, "device", info->device);
    json_write_int(&writer, "weight_bytes", (int64_t)info->weight_bytes);
    json_write_int(&writer, "streams", (int64_t)flag_integer(invocation->flags, FLAG_STREAMS));
    if (info->gpu_layers > 0) {
        write_gpu(&writer, model);
    }
    bool profile = flag_given(invocation->flags, FLAG_PROFILE);
    write_phase(&writer, "prefill", &result->prefill, profile);
    write_phase(&writer, "decode", &result->decode, profile);
    if (rounds->depths > 0) {
        write_rounds(&writer, rounds);
    }
    json_begin_object(&writer, "limits");
    json_write_double(&writer, "bytes_per_second", result->limits.read_bytes);
    json_write_double(&writer, "int8_ops_per_second", result->limits.integer_ops);
    json_write_double(&writer, "float_ops_per_second", result->limits.float_ops);
    json_write_double(&writer, "bf16_ops_per_second", result->limits.bf16_ops);
    json_end_object(&writer);
    report_write_hash(&writer, "logit_hash", result->logit_hash);
    return report_print(&writer, error);
}

static void print_phase(const char *name, const PhaseResult *phase) {
    if (phase->tokens > 0) {
        printf("%-8s %7zu %9.1f %9.1f %9.1f %8.0f%% %9.0f%%\n", name, phase->tokens, phase->median,
               phase->slowest, phase->fastest, 100 * phase->share_of_compute,
               100 * phase->share_of_bandwidth);
    }
}

static void print_experts(const char *name, ExpertStats stats) {
    if (stats.hits + stats.misses > 0) {
        printf("experts     %.1f%% hits in %s, and %.3f GB read a run\n", 100 * hit_rate(stats),
               name, (double)stats.bytes_read / GIGA);
    }
}

static void print_gpu(const Model *model, const BenchmarkResult *result) {
    const ModelInfo *info = model_info(model);
    printf("GPU memory  %zu MiB at the peak; the plan is %zu MiB, and the limit %zu MiB\n",
           size_div_up(atomic_load(&model_gpu_budget(model)->peak), MIB),
           size_div_up(info->gpu_memory_peak, MIB), info->gpu_memory_limit / MIB);
    if (result->decode.host_bytes_rate > 0) {
        printf("RAM         %.1f GB/s read in decode, beside the GPU's shares above\n",
               result->decode.host_bytes_rate / GIGA);
    }
}

static void print_table(const Model *model, const BenchmarkResult *result) {
    const ModelInfo *info = model_info(model);
    printf("%-8s %7s %9s %9s %9s %9s %10s\n", "", "tokens", "tokens/s", "slowest", "fastest",
           "compute", "bandwidth");
    print_phase("prefill", &result->prefill);
    print_phase("decode", &result->decode);
    printf("\nlimits      %.1f GB/s read, %.0f Gop/s int8, %.0f GFLOP/s, %.0f in BF16 (%s)\n",
           result->limits.read_bytes / GIGA, result->limits.integer_ops / GIGA,
           result->limits.float_ops / GIGA, result->limits.bf16_ops / GIGA, info->device);
    if (info->gpu_layers > 0) {
        print_gpu(model, result);
    }
    print_experts("prefill", result->prefill.experts);
    print_experts("decode", result->decode.experts);
    printf("logit hash  %016" PRIx64 "\n", result->logit_hash);
}

static void print_rounds(const DraftBenchmark *rounds) {
    if (rounds->depths > 0) {
        printf("\n%-8s %9s %9s %9s %11s\n", "drafts", "positions", "verify", "round", "break-even");
    }
    for (size_t i = 0; i < rounds->depths; i++) {
        RoundCost cost = rounds->costs[i];
        printf("%-8zu %9zu %9.2f %9.2f ", i + 1, i + 2, cost.check, cost.round);
        if (cost.break_even < 1) {
            printf("%10.0f%%\n", 100 * cost.break_even);
        } else {
            printf("%11s\n", "never");
        }
    }
}

static bool measure(const Invocation *invocation, Model *model, Drafter *drafter, Error *error) {
    const Flags *flags = invocation->flags;
    BenchmarkOptions options = {.depth = flag_integer(flags, FLAG_DEPTH),
                                .prompt_tokens = flag_integer(flags, FLAG_PROMPT_TOKENS),
                                .decode_tokens = flag_integer(flags, FLAG_DECODE_TOKENS),
                                .streams = flag_integer(flags, FLAG_STREAMS),
                                .repeats = flag_integer(flags, FLAG_REPEAT),
                                .profile = flag_given(flags, FLAG_PROFILE)};
    BenchmarkResult result;
    DraftBenchmark rounds;
    bool ok = benchmark_run(invocation->budget, model, options, &result, error) &&
              draft_benchmark_run(invocation->budget, model, drafter, options.prompt_tokens,
                                  options.repeats, &rounds, error);
    terminal_clear_progress();
    if (ok && flag_given(flags, FLAG_JSON)) {
        ok = print_json(invocation, model, &result, &rounds, error);
    } else if (ok) {
        print_table(model, &result);
        if (options.profile) {
            bench_profile_print("prefill", &result.prefill);
            bench_profile_print("decode", &result.decode);
        }
        print_rounds(&rounds);
    }
    return ok;
}

// With no drafter, --num-draft-tokens times the checks alone.
static ModelOptions options_for(const Flags *flags, const DraftOptions *drafts) {
    ModelOptions options = model_flags_options(flags);
    drafting_ask_room(drafts, &options);
    if (options.most_drafts == 0) {
        options.most_drafts = size_min(drafts->most_tokens, DRAFT_MOST_TOKENS);
    }
    size_t repeats = flag_integer(flags, FLAG_REPEAT);
    size_t drafted = options.most_drafts ? draft_benchmark_tokens(options.most_drafts, repeats) : 0;
    options.known_tokens = flag_integer(flags, FLAG_DEPTH) +
                           flag_integer(flags, FLAG_PROMPT_TOKENS) +
                           size_max(flag_integer(flags, FLAG_DECODE_TOKENS), drafted);
    options.known_sequences = flag_integer(flags, FLAG_STREAMS);
    return options;
}

bool command_bench(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    if (harness_is_wanted(flags)) {
        return harness_run(invocation, error);
    }
    Path folder;
    if (!model_flags_resolve_to_run(invocation, flag_text(flags, FLAG_MODEL), &folder, error) ||
        !budget_charge_program(invocation->budget, error)) {
        return false;
    }
    DraftOptions drafts = model_flags_drafts(flags);
    DraftTarget target = {.options = options_for(flags, &drafts),
                          .hub = {.budget = invocation->budget,
                                  .log = invocation->log,
                                  .update = flag_given(flags, FLAG_UPDATE)}};
    Drafting drafting = {0};
    if (!drafting_find_head(&drafting, &drafts, target.hub, &target.options, error)) {
        return false;
    }
    target.model = model_prepare(invocation->budget, folder.text, &target.options, error);
    bool ok = target.model && drafting_prepare(&drafting, &drafts, &target, error) &&
              model_finish(target.model, &invocation->log, error) &&
              drafting_finish(&drafting, &invocation->log, error) &&
              measure(invocation, target.model, drafting.drafter, error);
    drafting_free(&drafting);
    model_free(target.model);
    return ok;
}
