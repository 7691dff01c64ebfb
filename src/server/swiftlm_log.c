#include "server/swiftlm_log.h"

#include <stdio.h>

#include "base/system.h"
#include "server/timings.h"

typedef struct {
    char text[96];
} MemoryFields;

static double gigabytes(size_t size) {
    return (double)size / SWIFTLM_GB;
}

static MemoryFields memory_fields(ModelPool *pool) {
    PoolStatus status = pool_status(pool);
    MemoryFields fields;
    snprintf(fields.text, sizeof fields.text, "OS_RAM=%.1fGB | MEM_DEMAND=%.1fGB | GPU_MEM=%.1fGB",
             gigabytes(system_resident_memory()), gigabytes(status.memory + status.gpu_memory),
             gigabytes(status.gpu_memory));
    return fields;
}

static const char *strategy_words(const Partition *partition) {
    if (partition->streams_experts) {
        return "SSD STREAMING";
    }
    return partition->is_split ? "LAYER PARTITIONED" : "FULL GPU";
}

void swiftlm_log_strategy(const Log *log, const Assistant *assistant) {
    const ModelInfo *info = assistant_model_info(assistant);
    if (info->image) {
        log_printf(log, LOG_INFO, "Loading VLM (vision-language model)");
    } else if (info->has_faulty_tower) {
        log_printf(log, LOG_INFO, "Auto-detected VLM failed to load");
    }
    Partition partition = partition_of(assistant);
    log_printf(log, LOG_INFO, "Memory strategy: %s (%.1fGB model, %zu of %zu layers on the CPU)",
               strategy_words(&partition), gigabytes(partition.weights),
               partition.layers - partition.gpu_layers, partition.layers);
}

void swiftlm_log_prefill(const Log *log, ModelPool *pool, const ReplyUsage *usage) {
    if (usage->cached_tokens > 0) {
        log_printf(log, LOG_INFO, "Prompt cache HIT: %zu/%zu tokens reused", usage->cached_tokens,
                   usage->prompt_tokens);
    }
    MemoryFields memory = memory_fields(pool);
    log_printf(log, LOG_INFO,
               "srv  slot update: id 0 | prefill done | n_tokens=%zu, t=%.2fs, %.1ft/s | %s",
               usage->prompt_tokens, usage->prefill_seconds,
               timings_rate((double)usage->prompt_tokens, usage->prefill_seconds), memory.text);
}

void swiftlm_log_reply(const Log *log, ModelPool *pool, const ReplyUsage *usage) {
    MemoryFields memory = memory_fields(pool);
    log_printf(log, LOG_INFO, "srv  slot done: id 0 | gen_tokens=%zu | %s",
               usage->completion_tokens, memory.text);
}
