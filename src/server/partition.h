// A loaded model's plan, in SwiftLM's terms.
#pragma once

#include "base/json_writer.h"
#include "chat/assistant.h"

#define PARTITION_NO_GPU "none"
#define SWIFTLM_GB 1e9

// Sizes are in bytes.
typedef struct {
    bool streams_experts;
    bool is_split; // Between a GPU and the CPU.
    size_t layers;
    size_t gpu_layers;
    size_t weights;
    size_t state;
    size_t required; // The peaks of RAM and of the GPU together.
    double fullness; // The larger share that one of them has of its limit.
    double decode_speed;
    char gpu[64];
} Partition;

typedef enum {
    PARTITION_FOR_HEALTH,
    PARTITION_FOR_READY
} PartitionShape;

Partition partition_of(const Assistant *assistant);
// Writes the member "partition" of an open object.
void partition_write(JsonWriter *json, const Partition *partition, PartitionShape shape);
