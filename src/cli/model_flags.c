#include "cli/model_flags.h"

#include "base/checked.h"
#include "base/system.h"
#include "chat/assistant.h"
#include "models/inventory.h"

void model_flags_budget(const Flags *flags, const Log *log, Budget *budget) {
    if (!flag_given(flags, FLAG_MEM_LIMIT)) {
        budget_init(budget, assistant_default_memory_limit());
        return;
    }
    budget_init(budget, size_mul(flag_integer(flags, FLAG_MEM_LIMIT), MIB));
    size_t available = system_free_memory();
    if (budget->limit > available) {
        log_printf(log, LOG_WARNING, "--mem-limit is %zu MiB, but only %zu MiB are free",
                   budget->limit / MIB, available / MIB);
    }
}

static bool check_config(const void *context, const Json *config, Budget *budget, Error *error) {
    (void)context;
    Arena arena = {.budget = budget};
    Inventory inventory;
    bool ok = inventory_from_config(&arena, config, &inventory, error);
    arena_free(&arena);
    return ok;
}

static bool check_fit(const void *context, const Json *config, Budget *budget, Error *error) {
    ModelOptions options = model_flags_options(context);
    return model_check_fit(config, &options, budget->limit, system_program_size(), error);
}

static HubOptions hub_options(const Invocation *invocation, bool must_fit) {
    return (HubOptions){
        .budget = invocation->budget,
        .log = invocation->log,
        .update = flag_given(invocation->flags, FLAG_UPDATE),
        .check_config = must_fit ? check_fit : check_config,
        .context = invocation->flags,
    };
}

bool model_flags_resolve(const Invocation *invocation, const char *name, Path *folder,
                         Error *error) {
    HubOptions options = hub_options(invocation, false);
    return hub_resolve(name, &options, folder, error);
}

bool model_flags_resolve_newest(const Invocation *invocation, const char *name, Path *folder,
                                Error *error) {
    HubOptions options = hub_options(invocation, false);
    options.update = true;
    return hub_resolve(name, &options, folder, error);
}

bool model_flags_resolve_to_run(const Invocation *invocation, const char *name, Path *folder,
                                Error *error) {
    HubOptions options = hub_options(invocation, true);
    return hub_resolve(name, &options, folder, error);
}

static bool flag_is(const Flags *flags, FlagId id, const char *word) {
    return flag_text(flags, id) && strcmp(flag_text(flags, id), word) == 0;
}

ModelOptions model_flags_options(const Flags *flags) {
    size_t gpu_layers = flag_integer(flags, FLAG_GPU_LAYERS);
    bool has_none = gpu_layers == 0 && !flag_is(flags, FLAG_GPU_LAYERS, "auto");
    return (ModelOptions){
        .isa = flag_text(flags, FLAG_ISA),
        .threads = flag_integer(flags, FLAG_THREADS),
        .kv_bits = flag_integer(flags, FLAG_KV_BITS),
        .turbo_kv = flag_given(flags, FLAG_TURBO_KV),
        .prefill_size = flag_integer(flags, FLAG_PREFILL_SIZE),
        .context = flag_integer(flags, FLAG_CTX_SIZE),
        .stream_experts = flag_given(flags, FLAG_STREAM_EXPERTS),
        .device = has_none ? "cpu" : flag_text(flags, FLAG_DEVICE),
        .gpu_layers = gpu_layers,
        .has_gpu_spill =
            flag_given(flags, FLAG_GPU_SPILL) && !flag_is(flags, FLAG_GPU_SPILL, "auto"),
        .gpu_spill = flag_integer(flags, FLAG_GPU_SPILL),
        .gpu_memory_limit = size_mul(flag_integer(flags, FLAG_GPU_MEM_LIMIT), MIB),
        .general_kernels = flag_is(flags, FLAG_GPU_KERNELS, "general"),
    };
}

DraftOptions model_flags_drafts(const Flags *flags) {
    return (DraftOptions){
        .model = flag_text(flags, FLAG_DRAFT_MODEL),
        .mtp = flag_given(flags, FLAG_MTP) || flag_given(flags, FLAG_MTP_MODEL),
        .mtp_model = flag_text(flags, FLAG_MTP_MODEL),
        .mtp_bits = flag_integer(flags, FLAG_MTP_BITS),
        .mtp_tokens = flag_integer(flags, FLAG_NUM_MTP_TOKENS),
        .ngram = flag_given(flags, FLAG_NGRAM),
        .most_tokens = flag_integer(flags, FLAG_NUM_DRAFT_TOKENS),
        .context = flag_integer(flags, FLAG_DRAFT_CTX_SIZE),
    };
}
