#include "server/partition.h"

#include <math.h>

#include "base/system.h"

Partition partition_of(const Assistant *assistant) {
    const Plan *plan = assistant_plan(assistant);
    Partition partition = {
        .streams_experts = plan->layout.streams_experts,
        .weights = plan->weights,
        .state = plan->state,
        .required = plan->peak,
        .available = plan->limit,
        .gpu = PARTITION_NO_GPU,
    };
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        partition.layers += plan->states[kind].layers;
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
    double ratio = (double)partition->required / (double)partition->available;
    json_begin_object(json, "partition");
    json_write_text(json, "strategy", strategy_name(partition));
    json_write_double(json, "overcommit_ratio", round(ratio * 100) / 100);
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
