#include "server/partition.h"

#include <math.h>
#include <stdio.h>

#include "base/system.h"

Partition partition_of(const Assistant *assistant) {
    const Plan *plan = assistant_plan(assistant);
    const ModelInfo *info = assistant_model_info(assistant);
    Split split = plan->layout.split;
    Partition partition = {
        .streams_experts = plan->layout.streams_experts,
        .layers = info->layers,
        .gpu_layers = split.gpu_layers,
        .weights = plan->weights,
        .state = plan->state + plan->gpu.state,
        .required = plan->peak + plan->gpu.peak,
        .fullness = (double)plan->peak / (double)plan->limit,
        .decode_speed = assistant_guessed_speed(assistant),
        .gpu = PARTITION_NO_GPU,
    };
    if (split.gpu_layers > 0) {
        partition.is_split =
            split.gpu_layers < info->layers || split.host_banks + split.host_mlps > 0;
        partition.fullness =
            fmax(partition.fullness, (double)plan->gpu.peak / (double)plan->gpu.limit);
        snprintf(partition.gpu, sizeof partition.gpu, "%s", info->gpu_name);
    }
    return partition;
}

// SwiftLM's machines have one memory, and "full_gpu" is its name for a model that lies whole in it.
static const char *strategy_name(const Partition *partition) {
    if (partition->streams_experts) {
        return "ssd_streaming";
    }
    return partition->is_split ? "layer_partitioned" : "full_gpu";
}

static void write_tenths(JsonWriter *json, const char *key, double value) {
    json_write_double(json, key, round(value * 10) / 10);
}

void partition_write(JsonWriter *json, const Partition *partition, PartitionShape shape) {
    json_begin_object(json, "partition");
    json_write_text(json, "strategy", strategy_name(partition));
    json_write_double(json, "overcommit_ratio", round(partition->fullness * 100) / 100);
    write_tenths(json, "model_weight_gb", (double)partition->weights / SWIFTLM_GB);
    write_tenths(json, "kv_cache_gb", (double)partition->state / SWIFTLM_GB);
    write_tenths(json, "total_required_gb", (double)partition->required / SWIFTLM_GB);
    if (shape == PARTITION_FOR_READY) {
        write_tenths(json, "system_ram_gb", (double)system_total_memory() / SWIFTLM_GB);
    }
    json_write_int(json, "gpu_layers", (int64_t)partition->gpu_layers);
    json_write_int(json, "cpu_layers", (int64_t)(partition->layers - partition->gpu_layers));
    json_write_int(json, "total_layers", (int64_t)partition->layers);
    write_tenths(json, "estimated_tok_s", partition->decode_speed);
    if (shape == PARTITION_FOR_HEALTH || partition->streams_experts) {
        json_write_bool(json, "ssd_stream", partition->streams_experts);
    }
    json_end_object(json);
}
