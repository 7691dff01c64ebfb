// How a model will use memory, decided before a weight is read.
#pragma once

#include "models/model.h"
#include "models/sequence.h"

// Agents and long documents overflow a context of less than this.
#define PLAN_SHORT_CONTEXT (32 * KIB)

typedef struct {
    size_t tokens[MEDIA_KIND_COUNT]; // The most of one item. 0 leaves that tower out.
    Side side;
} TowerLayout;

// What the planner chooses.
typedef struct {
    bool streams_experts;
    size_t prefill_size;
    size_t context;
    size_t outputs; // Rows of a step that may ask for logits.
    Split split;
    TowerLayout towers;
} Layout;

// What a tower, once it is used, and one item of the largest size take of each side's memory.
typedef struct {
    size_t sizes[SIDE_COUNT];
} PlannedTower;

typedef struct {
    size_t layers;
    size_t size; // Of one sequence at rest, at full context.
} PlannedState;

// The GPU's part of a plan, in bytes. Zeros without one.
typedef struct {
    size_t weights;
    PlannedState states[STATE_KINDS];
    size_t state;   // Their sum.
    size_t scratch; // What a step needs beyond that.
    size_t towers;
    size_t driver;  // The CUDA context.
    size_t drafter; // A draft model's. The peak and the limit are what it leaves.
    size_t peak;    // For one sequence at full context, or for those that the options know of.
    size_t limit;
} GpuPlan;

// Sizes are in bytes, and of the host's memory.
typedef struct {
    Layout layout;
    bool fits;
    Error refusal; // If it does not fit: the numbers, and what would help.

    size_t weights;          // All of them, wherever they are.
    size_t resident_weights; // Those that are always in memory.
    size_t streamed_weights;
    size_t draft_head; // Its part of the weights. They are on the GPU if there is one.
    PlannedState states[STATE_KINDS];
    size_t state;   // Their sum.
    size_t scratch; // What a step needs beyond that.
    size_t towers;
    PlannedTower each_tower[MEDIA_KIND_COUNT];
    size_t expert_cache;
    size_t least_expert_cache;
    size_t drafter;    // A draft model, with its state and scratch.
    size_t other;      // What the budget holds beside that, and one request.
    size_t peak;       // For one sequence at full context, loading included.
    size_t least_peak; // The same with the least expert cache.
    size_t limit;
    GpuPlan gpu;
    Error why_cpu; // If the device was left open and the GPU is not used.
} Plan;

#define PLAN_CHOICE_SIZE 1024

// A plan, and what else a user who has not loaded the model wants to know.
typedef struct {
    Plan plan;
    const char *family;
    char device[256];
    char placement[160]; // As in ModelInfo.
    char choice[PLAN_CHOICE_SIZE];
    size_t layers;
    const char *kv_format;
    size_t trained_context;
    size_t largest_context; // Up to the trained one, whatever it costs in speed. May be 0.
    // Tokens a second near the start of a sequence, from the machine's limits.
    double prefill_speed;
    double decode_speed;
    double gpu_read_rate; // The bytes a second that they assume of a GPU.
} Forecast;

// Bytes a second that a forecast assumes for the disk.
#define FORECAST_DISK_RATE 2e9

// For a model that is prepared and not finished. A plan that does not fit is no failure.
bool plan_choose(Model *model, Plan *plan, Error *error);
bool plan_largest_context(Model *model, const Plan *plan, size_t *context, Error *error);
// Makes the options ask for exactly this split, whatever else they change. They borrow it.
void plan_repeat_split(const Split *split, ModelOptions *options);
// Also times the processor and its memory, for a fraction of a second.
bool plan_forecast(Model *model, Forecast *forecast, Error *error);

// Tokens a second that the machine's limits allow one sequence. With a GPU, those of its part.
typedef struct {
    size_t tokens;
    double prefill; // Of so many tokens, if only arithmetic counted.
    double decode;  // After them, if only reading memory did.
} Ceiling;

// Fills in the rates for each one's tokens. It takes a model and times the machine as a forecast
// does.
bool plan_ceilings(Model *model, Ceiling *ceilings, size_t count, Error *error);

// The one that a finished model was loaded by.
const Plan *model_plan(const Model *model);

// Tokens a second of a finished model, as if the processor were a usual one. It times nothing.
double plan_guess_decode_speed(Model *model);

// For example "f16" or "k8v4".
const char *plan_kv_format(const Model *model);
// One line on the device that was chosen, and why. Empty if the options asked for the CPU.
void plan_describe_choice(const Model *model, const Plan *plan, char *text, size_t size);
// Warns of what the user asked for and will not get, or may not expect.
void plan_warn(const Model *model, const Plan *plan, const Log *log);
void plan_log(const Model *model, const Plan *plan, const Log *log);
