// A checkpoint's safetensors and configs.
#include "checkpoint/checkpoint.h"
#include "chat/assistant.h"
#include "fuzz.h"

#define DATA_SIZE 64
#define PLAN_LIMIT (64 * MIB)

// An input that looks like a header gets its length, and bytes for its tensors.
static size_t write_weights(Trial *trial, const char **path) {
    Buffer file = {.budget = trial->arena->budget};
    bool is_header = slice_starts_with(trial->input, "{");
    buffer_append(&file, &(uint64_t){trial->input.length}, is_header ? sizeof(uint64_t) : 0);
    buffer_append(&file, trial->input.bytes, trial->input.length);
    buffer_append(&file, (char[DATA_SIZE]){0}, is_header ? DATA_SIZE : 0);
    *path = fuzz_write(CHECKPOINT_WEIGHTS, buffer_slice(&file));
    size_t size = file.length;
    buffer_free(&file);
    return size;
}

static void check_tensor(Trial *trial, const Tensor *tensor, size_t file_size) {
    const TensorEncoding *encoding = tensor_encoding_named(slice_of(tensor->type_name));
    REQUIRE(encoding && tensor->rank <= TENSOR_MAX_RANK);
    size_t bits = encoding->bits;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        bits *= tensor->shape[axis];
    }
    REQUIRE(bits == 8 * tensor->size);
    REQUIRE(tensor->offset <= file_size && tensor->size <= file_size - tensor->offset);
    void *bytes = arena_alloc(trial->arena, tensor->size, trial->error);
    REQUIRE(bytes && tensor_read(tensor, 0, tensor->size, bytes, trial->error));
}

void fuzz_safetensors(Trial *trial) {
    const char *path;
    size_t file_size = write_weights(trial, &path);
    Checkpoint *checkpoint = checkpoint_open_file(trial->arena->budget, path, trial->error);
    if (!checkpoint) {
        fuzz_check_refusal(trial->error);
        return;
    }
    size_t count;
    const Tensor *tensors = checkpoint_tensors(checkpoint, &count);
    for (const Tensor *a = tensors; count > 0 && a < tensors + count; a++) {
        check_tensor(trial, a, file_size);
        REQUIRE(checkpoint_find(checkpoint, a->name) == a);
        for (const Tensor *b = tensors; b < a; b++) {
            REQUIRE(a->offset + a->size <= b->offset || b->offset + b->size <= a->offset);
        }
    }
    checkpoint_close(checkpoint);
}

// Planning declares the model and its towers, and so reads every key that loading does.
void fuzz_config(Trial *trial) {
    AssistantOptions options = {
        .name = fuzz_write("config.json", trial->input),
        .memory_limit = PLAN_LIMIT,
        .model = {.threads = 1, .device = "cpu", .towers = {TOWER_DETECTED, TOWER_DETECTED}},
    };
    Plan plan;
    if (!assistant_sketch_plan(&options, &plan, trial->error)) {
        fuzz_check_refusal(trial->error);
    } else if (!plan.fits) {
        fuzz_check_refusal(&plan.refusal);
    } else {
        REQUIRE(plan.resident_weights <= plan.weights && plan.weights > 0);
        REQUIRE(size_add(plan.resident_weights, plan.state) <= plan.peak);
        REQUIRE(plan.peak <= PLAN_LIMIT && plan.layout.context > 0);
    }
}
