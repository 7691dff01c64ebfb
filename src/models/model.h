// A loaded model, and its one forward pass over rows from several sequences.
// A model and its sequences belong to one thread at a time.
#pragma once

#include <stdint.h>

#include "backend/kv_coding.h"
#include "base/budget.h"
#include "base/json.h"
#include "base/log.h"
#include "media/media.h"

// The prefill sizes that the plan gives a model when memory allows.
#define MODEL_PREFILL_SIZE 512
#define MODEL_GPU_PREFILL_SIZE 2048
#define MODEL_LARGE_PREFILL_SIZE 4096 // For streamed experts, or a GPU with room to spare.

typedef enum {
    TOWER_UNWANTED,
    TOWER_DETECTED, // It is used if the checkpoint has one that works, and memory has room.
    TOWER_REQUIRED,
} TowerWish;

typedef struct Split Split;

// A zeroed field asks for the default.
typedef struct {
    const char *isa;     // The best that the processor has.
    size_t threads;      // One a physical core.
    size_t kv_bits;      // 16; or 8 or 4; or 32, which also spares BF16 weights' inputs a rounding.
    bool turbo_kv;       // 8-bit keys and 4-bit values.
    size_t prefill_size; // The most rows in a step. The plan chooses it,
    size_t context;      // and this too.
    size_t most_drafts;  // Of a span: none.
    bool stream_experts; // Only if they do not fit.
    bool mtp;            // Loads a drafting head: see models/drafters/drafts.h.
    const char *mtp_model; // Its folder, or for a plan its config. The model's own checkpoint.
    size_t mtp_bits;       // For its float matrices: 4, 8, or 16 to keep them. As suits the model.
    // What the plan keeps for the caller's work on one request, and more for each of its tokens.
    size_t request_size;
    size_t request_size_a_token;
    TowerWish towers[MEDIA_KIND_COUNT];
    size_t image_tokens; // The most of one image: the processor's limit, as far as memory allows.

    const char *device;      // "auto"; or "cpu", "cuda" or "cuda:N".
    size_t gpu_layers;       // As many as fit.
    bool has_gpu_spill;      // Otherwise as few as must:
    size_t gpu_spill;        // those layers' banks of experts, and then MLPs, that stay in RAM.
    const Split *split;      // Another plan's, to get its bits. See plan_repeat_split.
    size_t gpu_memory_limit; // What is free on the card, less a reserve.
    bool general_kernels;    // Uses nothing that only some cards have.
    bool only_plans;         // It will not be finished, so a limit may stand in for the card.
    // All that the caller will run, if it knows. A GPU then keeps room for that and no more.
    size_t known_tokens; // Of a sequence.
    size_t known_sequences;
} ModelOptions;

typedef struct {
    const char *family;
    const char *device;        // For example "avx512-vnni, 2 threads".
    const char *drafting_head; // Its model_type. NULL if there is none.
    size_t vocabulary;
    size_t context;     // The most tokens that a sequence may hold.
    KvCoding kv_coding; // That of the plan, and of a sequence that asks for no other.
    // What the plan's memory holds of a sequence of each coding, up to `context`. It may be 0.
    size_t coded_contexts[KV_CODINGS];
    size_t max_rows;     // In one step.
    size_t prefill_size; // The same, unless it has an image that cannot be split.
    size_t max_outputs;  // Rows of one step that may ask for logits.
    size_t max_spans;    // In one step.
    size_t max_drafts;   // In one span.
    size_t weight_bytes;
    size_t layers;
    size_t window; // Of its sliding layers, or 0.
    size_t gpu_layers;
    size_t gpu_memory_peak; // The plan's, in bytes. Both are 0 without a GPU.
    size_t gpu_memory_limit;
    const char *gpu_name; // NULL without one.
    // All that the bits of logits and state depend on, beside the checkpoint and the KV format.
    char placement[160];
    bool rewinds; // It has neither windows nor recurrent state, so a sequence can always go back.
    // How it takes images and clips. NULL if it takes none; `why_absent` then has the reason.
    const ImageSettings *image;
    const AudioSettings *audio;
    const char *why_absent[MEDIA_KIND_COUNT];
    bool has_faulty_tower; // The checkpoint claims one that cannot be used.
    bool two_way_images;   // An image's rows see each other both ways, so one span has them all.
    bool towers_on_gpu;
} ModelInfo;

typedef struct Model Model;

// What a model remembers of one run of tokens.
typedef struct Sequence Sequence;

// An image or a clip in a prompt. A tower's outputs stand in for the item's `token_count` tokens
// from `start` on, which are its placeholders.
typedef struct {
    size_t start;
    MediaItem item; // Opened with the settings in the model's information.
} PromptMedia;

static inline size_t prompt_media_end(const PromptMedia *media) {
    return media->start + media->item.token_count;
}

static inline bool model_reads_two_way(const ModelInfo *info, const MediaItem *item) {
    return info->two_way_images && item->kind == MEDIA_IMAGE;
}

// Consecutive new tokens of one sequence. A sequence appears at most once in a step.
typedef struct {
    Sequence *sequence;
    const int32_t *tokens;
    size_t count;
    size_t outputs; // How many of the last tokens ask for logits.
    size_t drafts;  // How many of the last, but not all, sequence_reject may then take back.
    // All the items of the sequence, in order: even those long past may move its positions. A span
    // has rows of at most one, and brings all of that one's embeddings.
    const PromptMedia *media;
    size_t media_count;
    const float *embeddings;
} Span;

// Whether a config.json describes a model that can run.
bool model_check_config(const Json *config, Budget *budget, Error *error);
// Whether it would also fit a limit, of which `taken` bytes are in other use.
bool model_check_fit(const Json *config, const ModelOptions *options, size_t limit, size_t taken,
                     Error *error);

// Logs the plan before it reads any weights, and refuses what does not fit the budget.
Model *model_load(Budget *budget, const char *folder, const ModelOptions *options, const Log *log,
                  Error *error);
// The same in two halves. What the caller takes from the budget between them is part of the plan.
// After the first, the information has the family, the vocabulary and a bound on `max_rows`.
Model *model_prepare(Budget *budget, const char *folder, const ModelOptions *options, Error *error);
bool model_finish(Model *model, const Log *log, Error *error);
// A model that can be planned but not finished. Unless `bits` is 0, it is sized as if converted to
// so many. `folder` has its processor's settings, or is NULL.
Model *model_sketch(Budget *budget, const char *folder, const Json *config, size_t bits,
                    const ModelOptions *options, Error *error);
// Its sequences must be freed first.
void model_free(Model *model);
const ModelInfo *model_info(const Model *model);
// Leaves the processor's cores to another model, until the next step.
void model_rest(Model *model);
// What a finished model has taken on its GPU. NULL if it has none.
const Budget *model_gpu_budget(const Model *model);

// Appends each span to its sequence. Returns [outputs of all spans, in order][vocabulary], which
// the caller may change and the next step overwrites. A step that fails appends nothing, and
// if it could not read its experts or its GPU failed it leaves its sequences empty.
float *model_step(Model *model, const Span *spans, size_t span_count, Error *error);

// The coding that a caller's `kv_bits` of 8 or 4 stand for, and for any other number `otherwise`.
static inline KvCoding kv_coding_of_bits(size_t bits, KvCoding otherwise) {
    return bits == 8 ? KV_K8V8 : bits == 4 ? KV_K4V4 : otherwise;
}

// In the model's own coding.
Sequence *sequence_create(Model *model, Error *error);
Sequence *sequence_create_coded(Model *model, KvCoding coding, Error *error);
KvCoding sequence_coding(const Sequence *sequence);
// A second sequence with the same past. They share memory until they differ.
Sequence *sequence_fork(const Sequence *sequence, Error *error);
void sequence_free(Sequence *sequence);
size_t sequence_length(const Sequence *sequence);
// Takes the memory for `count` more tokens. A step does this itself; calling it first tells a
// scheduler which sequence lacks room (ERROR_MEMORY). A window takes room for one step only.
// A failure keeps what was taken, for another try or until sequence_truncate.
bool sequence_reserve(Sequence *sequence, size_t count, Error *error);
// Forgets all but the first `length` tokens, and gives their memory back. A recurrent state cannot
// go back past the latest drafts, nor a window further than it reaches: then it forgets them all.
void sequence_truncate(Sequence *sequence, size_t length);
// Follows each step with drafts: forgets the last `count` of them, which may be 0, without a trace.
void sequence_reject(Sequence *sequence, size_t count);
// Whether sequence_truncate would keep that many.
bool sequence_can_rewind(const Sequence *sequence, size_t length);

// Bytes of the pages that it holds on any device, shared or not.
size_t sequence_size(const Sequence *sequence);
// Bytes of its own beside those pages. Truncating does not change them.
size_t sequence_overhead(const Sequence *sequence);
// These are safe from any thread. Bytes of all sequences' pages, each counted once:
size_t model_state_size(const Model *model);
// The part of that which the model's own budget pays for, and not a GPU's:
size_t model_host_state_size(const Model *model);
// The most that this budget pays for a sequence that grows to `tokens`:
size_t model_host_sequence_cost(const Model *model, size_t tokens);
